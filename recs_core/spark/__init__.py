"""Sessions, blocks and broadcasts. Nothing outside this package touches Spark's internals."""
