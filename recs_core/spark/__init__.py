"""How we use Spark: the session, packed blocks, shipped arrays and Hadoop paths."""
