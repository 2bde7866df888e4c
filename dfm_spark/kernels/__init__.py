"""DFM's numerics on arrays. Nothing here imports Spark."""
