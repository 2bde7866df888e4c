"""Blocks of arrays on Spark, and the back end. Nothing outside this package touches a session's internals."""
