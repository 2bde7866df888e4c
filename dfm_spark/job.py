"""The command `dfm-period`."""

from functools import partial

from dfm_spark.model import Dfm
from recs_core.app.cli import run_model

main = partial(run_model, Dfm)
