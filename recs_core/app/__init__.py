"""The commands and the Python calls. Each is a short sequence of the steps in `pipeline`."""
