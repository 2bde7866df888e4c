"""From a fitted model to its tables of lists."""
