"""The ranker's array code, which never imports Spark."""
