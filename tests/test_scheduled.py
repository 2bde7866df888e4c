"""The jobs as a scheduler runs them: period after period, on one history."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark import SparkFiles

from recs_core import open_latest
from tests.support.frames import rows
from tests.support.logs import saved, two_tastes


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fire", "dfm"])
def test_a_backfill_starts_warm_serves_newcomers_and_repeats_itself(spark, tmp_path, capsys, model):
    log = two_tastes()
    april = log.time >= "2024-04-01"
    log = log[april | ~(log.user.isin([1]) | log.item.isin([0, 20]))]
    items = pd.DataFrame({"item": range(40), "shelf": np.arange(40) // 10})
    main, home = import_module(f"{model}_spark.job").main, tmp_path / "out" / model
    flags = ["--set", "events.time=time", f"output.path={home.parent}", f"history.path={tmp_path}/history"]
    flags += [f"items.path={saved(items, tmp_path / 'items.parquet')['path']}", 'items.categorical=["shelf"]']
    flags += [
        "output.top_n=3",
        "fire.rank=2",
        "dfm.bits=8",
        "dfm.rounds=1",
        "events.path=" + f"{tmp_path}/log.parquet",
    ]

    saved(log, tmp_path / "log.parquet")
    before = set(Path(SparkFiles.getRootDirectory()).iterdir())
    main([*flags, "--period", "2024-03..2024-05"])
    assert set(Path(SparkFiles.getRootDirectory()).iterdir()) <= before
    first = open_latest(spark, home)
    found = rows(first.table("recommendations"))
    assert "Skipped. Period 2024-05 has no events" in capsys.readouterr().out
    assert (first.period, first.manifest["warm_start"][:7]) == ("2024-04", "2024-03")
    assert set(found.user) == set(log.user)
    assert np.mean(found.item // 20 == found.user % 2) > 0.95

    saved(log.tail(5), tmp_path / "log.parquet")
    main(flags)
    again = open_latest(spark, home)
    assert again.path != first.path
    pd.testing.assert_frame_equal(rows(again.table("recommendations")), found, check_exact=True)

    main([*flags, "dfm.side_weight=1"])
    assert bool(open_latest(spark, home).manifest["warm_start"]) == (model == "fire")
