"""The sinks that a published run is exported to, one to a module. The config sets them in `[deliver]`."""
