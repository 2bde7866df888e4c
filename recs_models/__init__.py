"""The baselines that backtests compare with, and the list of all models."""
