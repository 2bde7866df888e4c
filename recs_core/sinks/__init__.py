"""Where a published run is delivered, one destination to a module."""
