"""DFM: a factorization machine whose embeddings are bit codes (Liu et al., IJCAI 2018)."""

from recs_core.exports import on_demand

__all__ = ["Codes", "DfmModel", "fit", "load"]
__getattr__ = on_demand(**dict.fromkeys(__all__, "dfm_spark.model") | {"Codes": "dfm_spark.codes"})
