"""The command `fire-period`."""

from functools import partial

from fire_spark.model import FIRE
from recs_core.cli import run_model

main = partial(run_model, FIRE)
