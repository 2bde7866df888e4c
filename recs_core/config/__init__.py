"""Settings and periods."""
