"""DFM: a factorization machine whose embeddings are bit codes (Liu et al., IJCAI 2018)."""

from recs_core.exports import on_demand

__all__ = ["Codes", "DfmModel", "fit", "load"]
__getattr__ = on_demand(__name__, Codes="codes", DfmModel="model", fit="model", load="model")
