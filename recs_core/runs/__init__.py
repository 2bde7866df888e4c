"""A model's published runs: the checks before a new one, publishing, the pointer, and each run's health."""
