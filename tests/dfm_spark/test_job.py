"""The job with contexts, sessions and requests, and its codes read without Spark."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dfm_spark
from dfm_spark.model import Dfm
from recs_core import InputError, Settings, open_latest
from recs_core.app.job import run_period
from tests.support.frames import frame, rows
from tests.support.logs import saved, two_tastes

USERS, STEPS = 150, 20
DEVICES = ["desk", "phone", "tv", "watch"]


def walks(decided_by):
    """Each choice is one of four shelves, of five items. Only the device, or the last item, says which."""
    random, events = np.random.default_rng(0), []
    for user in range(USERS):
        shelf = random.integers(4)
        for step in range(STEPS + 1):
            device = random.integers(4)
            shelf = device if decided_by == "context" else (shelf + 1) % 4
            events.append((user, 5 * shelf + random.integers(5), step, DEVICES[device]))
    events = pd.DataFrame(events, columns=["user", "item", "time", "device"])
    return events[events.time < STEPS], events[events.time == STEPS]


@pytest.mark.slow
@pytest.mark.parametrize("decided_by", ["context", "session"])
def test_the_field_that_decides_the_choice_is_learnt(spark, tmp_path, decided_by):
    train, test = walks(decided_by)
    train.to_parquet(tmp_path / "events.parquet")
    test.to_csv(tmp_path / "requests.csv")
    events = {"path": f"{tmp_path}/events.parquet", "time": "time", "time_format": "seconds"}
    output = {"path": str(tmp_path), "top_n": 5, "exclude_seen": False}
    dfm = {"bits": 16, "rerank": 0, "rounds": 3}
    if decided_by == "context":
        events["context"], dfm["requests"] = ["lower(device) AS device"], {"path": f"{tmp_path}/requests.csv"}
    else:
        dfm["session"] = 1

    run_period(Dfm, spark, Settings(events=events, output=output, dfm=dfm, ranker={"enabled": False}), None)

    run = open_latest(spark, tmp_path / "dfm")
    found = rows(run.table("recommendations"))
    # Without the field, every shelf is as likely as any other, and no list of five can beat a quarter.
    assert len(found.merge(test, on=["user", "item"])) / USERS > 0.8
    assert (np.diff([report["objective"] for report in run.manifest["rounds"]]) <= 1e-3).all()
    codes = dfm_spark.Codes(tmp_path / "dfm")
    np.testing.assert_allclose(codes.score(found.to_dict("records")), found.code_score, atol=1e-5)
    other = {"context": {"device": "tv"}} if decided_by == "context" else {"session": [7]}
    assert set(codes.recommend("a stranger", **other)["item"].to_pylist()) == set(range(10, 15))


@pytest.mark.slow
def test_ratings_with_features_are_served_alike_without_spark(spark, tmp_path, caplog):
    random = np.random.default_rng(0)
    ratings = {"user": random.integers(12, size=60), "item": random.integers(14, size=60)}
    ratings |= {"stars": random.integers(1, 6, 60), "device": random.choice(DEVICES[:2], 60)}
    tables = {
        "events": ratings,
        "users": {"user": range(13), "club": [*"ab" * 6, "never seen"]},
        "items": {"item": range(16), "tags": ["x|y", "y", "z|x", None] * 3 + ["once", "x", "y|z", "unseen"]},
        "requests": {"user": [0, 0, 99], "device": [" desk", "fridge", "desk"]},
    }
    for name, table in tables.items():
        pd.DataFrame(table).to_parquet(tmp_path / f"{name}.parquet")
    path = {name: {"path": f"{tmp_path}/{name}.parquet"} for name in tables}
    settings = Settings(
        events=path["events"] | {"weight": "stars", "context": ["device"]},
        users=path["users"] | {"categorical": ["club"]},
        items=path["items"] | {"multi": {"tags": "|"}},
        output={"path": str(tmp_path), "top_n": 4},
        dfm={"objective": "rating", "bits": 24, "rerank": 0, "rounds": 2, "context": {"device": "phone"}}
        | {"requests": path["requests"]},
    )

    run_period(Dfm, spark, settings, None)

    run, codes = open_latest(spark, tmp_path / "dfm"), dfm_spark.Codes(tmp_path / "dfm")
    found, stored = rows(run.table("recommendations")), rows(run.table("codes"))
    lists = found.groupby(["user", found.context.str["device"]])
    assert set(lists.groups) == {
        (0, "desk"),
        (0, "fridge"),
        (99, "desk"),
        *((u, "phone") for u in range(1, 13)),
    }
    for (user, device), expected in lists:
        served = codes.recommend(user, None if device == "phone" else {"device": device})
        np.testing.assert_allclose(served["score"], expected.code_score, atol=1e-3)
    assert set(stored.field) == {"user", "item", "user.club", "item.tags", "context.device"}
    assert {"never seen", "unseen", "15"}.isdisjoint(stored.value)
    assert set(stored.code.map(len)) == {3}

    assert "such as 'fridge'" in caplog.text
    flat, nested = (
        {"user": 0.0, "item": 3, "device": "desk"},
        {"user": 0, "item": 3, "context": {"device": "desk"}},
    )
    assert codes.score([flat]) == codes.score([nested]) != codes.score([{"user": 0, "item": 3}])
    for mistake, message in [({"context": {"devise": "tv"}}, "no context"), ({"session": "3"}, "a list")]:
        with pytest.raises(ValueError, match=message):
            codes.recommend(0, **mistake)

    blocked = "import sys; sys.modules.update(pyspark=None, numba=None, scipy=None, pydantic=None)"
    program = f"{blocked}; from dfm_spark import Codes; print(len(Codes(sys.argv[1]).recommend(1)))"
    assert subprocess.check_output([sys.executable, "-c", program, run.path], text=True) == "4\n"


@pytest.mark.slow
def test_users_who_are_folded_in_keep_their_ratings(spark):
    """Even users love the even items and hate the odd ones, and odd users the other way round."""
    users, items = np.divmod(np.arange(40 * 20), 20)
    ratings = pd.DataFrame({"user": users, "item": items, "stars": np.where(users % 2 == items % 2, 5, 1)})
    dfm = {"objective": "rating", "bits": 16, "rounds": 3}
    model = dfm_spark.fit(
        frame(spark, ratings), Settings(events={"weight": "stars"}, dfm=dfm, output={"top_n": 5})
    )

    # The two new users have rated the same items, in opposite ways.
    newcomers = ratings[(ratings.user < 2) & (ratings.item < 10)].assign(user=lambda rated: rated.user + 100)
    found = rows(model.recommendations(events=frame(spark, newcomers)))

    assert len(found) == 10
    assert (found.user % 2 == found.item % 2).all()


@pytest.mark.slow
def test_the_most_rounds_that_the_settings_allow_are_run(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("dfm_spark.training.train._MIN_GAIN", -np.inf)
    dfm = {"bits": 8, "rounds": 100, "scale": 0.05, "confidence": 5, "penalty": 0}
    events = saved(two_tastes(), tmp_path / "events.parquet")
    settings = Settings(events=events, output={"path": str(tmp_path)}, dfm=dfm, ranker={"enabled": False})

    run_period(Dfm, spark, settings, None)

    objectives = [report["objective"] for report in open_latest(spark, tmp_path / "dfm").manifest["rounds"]]
    assert len(objectives) == 100
    assert (np.diff(objectives) <= 1e-3).all()


@pytest.mark.slow
def test_equal_ratings_give_finite_scores(spark):
    settings = Settings(events={"weight": "stars"}, dfm={"objective": "rating"})
    model = dfm_spark.fit(frame(spark, user=[1, 1, 2], item=[1, 2, 3], stars=[4, 4, 4]), settings)
    assert np.isfinite(rows(model.recommendations()).score).tolist() == [True] * 3


@pytest.mark.parametrize(
    ("events", "dfm", "message"),
    [
        ({}, {"objective": "rating"}, "needs events.weight"),
        ({}, {"session": 2}, "needs events.time"),
        ({"context": ["device"]}, {"context": {"devise": "tv"}}, "Did you mean 'device'"),
        ({"context": ["device"]}, {"context": {"device": "TV"}}, "No event has.*'tv'"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(spark, events, dfm, message):
    with pytest.raises(InputError, match=message):
        dfm_spark.fit(frame(spark, user=[1], item=[1], device=["tv"]), Settings(events=events, dfm=dfm))
