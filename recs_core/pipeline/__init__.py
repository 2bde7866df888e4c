"""The three steps that every caller shares: ingest, fit and recommend."""
