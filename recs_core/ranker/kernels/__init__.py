"""The ranker's numerics. Nothing here imports Spark."""
