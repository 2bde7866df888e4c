"""The ranker, which learns from the log's last period how to put a model's candidates in order."""
