"""The command `fire-period`."""

from functools import partial

from fire_spark.model import Fire
from recs_core.app.cli import run_model

main = partial(run_model, Fire)
