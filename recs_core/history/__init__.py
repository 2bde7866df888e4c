"""The event store: every checked event so far, in immutable batches."""
