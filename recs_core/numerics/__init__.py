"""Numerics on arrays, shared by the models. Nothing here imports Spark."""
