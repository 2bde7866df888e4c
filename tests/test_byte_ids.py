"""Ids of bytes that are no UTF-8, as UUIDs are often stored."""

import pandas as pd
import pytest

from recs_core import Settings, open_latest
from recs_core.app.job import run_period
from recs_core.config.periods import requested_period
from recs_models.registry import MODELS
from tests.support.frames import rows
from tests.support.logs import saved, two_tastes


def as_bytes(number):
    return b"\xff" + bytes([number])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fire", "dfm"])
def test_two_nights_and_a_forgotten_user(spark, tmp_path, model):
    log = two_tastes()
    log = log.assign(user=log.user.map(as_bytes), item=log.item.map(as_bytes))
    settings = Settings(
        events=saved(log, tmp_path / "log.parquet") | {"time": "time"},
        output={"path": str(tmp_path)},
        dfm={"bits": 16, "rounds": 1, "session": 1},
    )
    run_period(MODELS[model], spark, settings, requested_period("2024-02", settings))
    forget = saved(pd.DataFrame({"user": [as_bytes(0)]}), tmp_path / "forget.parquet")

    run_period(MODELS[model], spark, settings.changed({"events.forget": forget}), None)

    run = open_latest(spark, tmp_path / model)
    assert set(rows(run.table("recommendations")).user) == set(log.user) - {as_bytes(0)}
    assert run.manifest["health"]["hit_rate"] > 0
