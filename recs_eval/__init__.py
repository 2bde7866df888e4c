"""Backtests, tuning and the report. The commands and their outputs are public; these modules are not."""
