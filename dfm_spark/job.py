"""The command `dfm-period`."""

from functools import partial

from dfm_spark.model import DFM
from recs_core.cli import run_model

main = partial(run_model, DFM)
