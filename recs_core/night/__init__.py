"""How a scheduled run makes its tables: by a refit, or by an update of the latest run."""
