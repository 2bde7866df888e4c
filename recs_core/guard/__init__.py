"""The guard: every check that may stop a run, as plain functions of summaries. None of them needs Spark."""
