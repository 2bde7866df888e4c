"""FIRE: time-decayed graph filters with side information (Xia et al., WWW 2022)."""

from recs_core.exports import on_demand

__all__ = ["FireModel", "fit", "load"]
__getattr__ = on_demand(**dict.fromkeys(__all__, "fire_spark.model"))
