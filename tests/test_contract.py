"""What every model promises, on the cases that break other recommenders. test_rules.py has the rules."""

import json
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

from recs_core import InputError, Settings, open_latest
from recs_core.app.cli import run_model
from tests.support.frames import frame, lists, rows
from tests.support.models import MODELS, QUICK, calls_of, every_model

NOW = pd.Timestamp("2024-03-20", tz="UTC")
BIG = 2**63 - 100  # A float cannot tell such ids apart.
TOP_N = 5
ONE_ORDER_FOR_ALL = ("popular", "trending", "repeats", "bias")
SLOW_DFM = pytest.param("dfm", marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=every_model("fire", "dfm"))
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fit(name):
    return calls_of(name).fit


@pytest.fixture(scope="module")
def shop():
    """Two tastes of ten items, an item that everyone has, and some unusual users."""
    random = np.random.default_rng(0)
    histories = {f"00{n}": n % 2 * 10 + random.choice(10, 6, replace=False) for n in range(80)}
    histories |= {
        "zoë": [0] * 500,
        "zoe": [11],
        "nearly all": range(18),
        "all": range(20),
        "dormant": [10, 12, 13],
    }
    events = pd.DataFrame(
        (user, BIG + int(item), NOW - pd.Timedelta(days=3650 * (user == "dormant"), minutes=minutes))
        for user, items in histories.items()
        for minutes, item in enumerate([*items, 20])
    ).set_axis(["user", "item", "time"], axis=1)
    users = {"user": [*list(histories)[:80], "new even", "new odd"], "club": ["even", "odd"] * 41}
    # Text here and numbers in the events. The last item is new, and the one before it out of stock.
    items = {"item": [str(BIG + n) for n in range(23)], "in_stock": [n != 21 for n in range(23)]}
    return events, users, items | {"shelf": [str(n // 10) for n in range(23)]}


@pytest.fixture(scope="module")
def fit_shop(spark, fit, shop):
    settings = Settings(
        events={"time": "time", "weight": "1"},
        users={"categorical": ["club"]},
        items={"categorical": ["shelf"], "eligible": "in_stock"},
        output={"top_n": TOP_N, "exclude_seen_days": 10_000},
        fire={"rank": 3},
        # ALS needs a factor for each taste and one for popularity, and enough passes to find them.
        evaluation={"als": {"rank": 3, "maxIter": 6, "regParam": 1.0}},
    )

    def tables(events):
        model = fit(
            frame(spark, events),
            settings,
            users=frame(spark, shop[1]),
            items=frame(spark, shop[2]),
            period="2024-03",
        )
        found = rows(model.recommendations()), rows(model.similar_items()), rows(model.fallback())
        return model, found

    return tables


@pytest.fixture(scope="module")
def fitted(fit_shop, shop):
    return fit_shop(shop[0])


@pytest.fixture(scope="module")
def tables(fitted):
    return fitted[1]


def test_every_user_gets_top_n_distinct_unseen_items_or_all_that_are_left(tables, shop):
    events, users, _ = shop
    found, eligible = lists(tables[0]), {BIG + n for n in range(23) if n != 21}
    assert set(found) == {*events.user, *users["user"]}
    for user, items in found.items():
        allowed = eligible - set(events.item[events.user == user])
        assert set(items) <= allowed
        assert len(set(items)) == len(items) == min(TOP_N, len(allowed))
    assert found["all"] == [BIG + 22]


def test_scores_are_finite_and_fall_with_the_rank(tables):
    for table in tables[:2]:
        by_owner = table.groupby(table.columns[0])
        assert np.isfinite(table.score).all()
        assert (by_owner.score.diff().dropna() <= 0).all()
        assert (table["rank"] == by_owner.cumcount() + 1).all()


@pytest.mark.parametrize("name", ["fire", "dfm"], indirect=True)
@pytest.mark.parametrize(
    ("user", "taste"), [("zoë", 0), ("zoe", 1), ("dormant", 1), ("new even", 0), ("new odd", 1)]
)
def test_unusual_users_get_personal_lists(tables, user, taste):
    best = [item for item in lists(tables[0])[user] if item < BIG + 20][
        :3
    ]  # The rest belong to neither taste.
    assert [(item - BIG) // 10 for item in best] == [taste] * 3


def test_similar_items_and_the_fallback_hold_top_n_eligible_items(tables):
    similar = lists(tables[1])
    assert set(similar) == {BIG + n for n in range(23)}
    assert all(len(set(others) - {item, BIG + 21}) == TOP_N for item, others in similar.items())
    assert len(set(tables[2].item) - {BIG + 21}) == TOP_N


def test_similar_items_share_a_taste_unless_the_model_has_one_order_for_all(name, tables):
    similar = lists(tables[1])[BIG]
    if name in ONE_ORDER_FOR_ALL:
        in_fallback = [item for item in tables[2].item if item != BIG]
        assert similar[: len(in_fallback)] == in_fallback
    else:
        nearest_with_a_taste = next(item for item in similar if item < BIG + 20)
        assert nearest_with_a_taste < BIG + 10


def test_chosen_users_get_their_usual_lists_and_a_stranger_the_fallback(spark, fitted):
    model, (everyone, _, fallback) = fitted
    found = lists(model.recommendations(frame(spark, user=["zoë", "new odd", "zoë", "stranger"])))
    assert found == {user: lists(everyone)[user] for user in ("zoë", "new odd")} | {
        "stranger": [*fallback.item]
    }


def test_pairs_get_the_scores_of_the_lists_and_unknown_ones_a_finite_score(spark, fitted):
    model, listed = fitted[0], fitted[1][0][["user", "item", "score"]]
    strangers = pd.DataFrame({"user": ["stranger", "zoe"], "item": [BIG, 5]})
    found = rows(
        model.score(frame(spark, pd.concat([listed[["user", "item"]], strangers], ignore_index=True)))
    )
    assert np.isfinite(found.score).sum() == len(listed) + 2
    np.testing.assert_allclose(listed.merge(found, on=["user", "item"]).score_y, listed.score, atol=1e-5)


def test_no_users_and_no_pairs_give_empty_tables(spark, fitted):
    nothing = frame(spark, user=["zoe"], item=[BIG]).where("user = ''")
    assert fitted[0].recommendations(nothing).count() == fitted[0].score(nothing).count() == 0


def test_an_empty_log_is_refused(spark, fit_shop, shop):
    with pytest.raises(InputError, match="has no events"):
        fit_shop(shop[0].assign(time=NOW + pd.Timedelta(days=60)))


def test_a_saved_model_loads_with_the_same_lists(spark, name, fitted, tmp_path):
    fitted[0].save(tmp_path / "saved")
    loaded = calls_of(name).load(spark, tmp_path / "saved")
    pd.testing.assert_frame_equal(rows(loaded.recommendations()), fitted[1][0], atol=1e-5)
    assert loaded.period == "2024-03"
    loaded.close()


@pytest.mark.slow
def test_order_a_second_delivery_and_later_events_change_no_table(fit_shop, tables, shop):
    future = shop[0].assign(time=NOW + pd.Timedelta(days=30), item=shop[0].item + 3)
    _, again = fit_shop(
        pd.concat([shop[0], shop[0], future]).sample(frac=1, random_state=0, ignore_index=True)
    )
    for first, second in zip(tables, again, strict=True):
        pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ({"user": [1], "item": [7], "weight": [1]}, {}),
        ({"user": [1, 2, 3], "item": [7, 8, 9], "weight": [1, 1, 1]}, {1: {8, 9}, 2: {7, 9}, 3: {7, 8}}),
        ({"user": [1, 2], "item": [7, 8], "weight": [0, -1]}, {1: {8}, 2: {7}}),
    ],
    ids=["one event", "no shared items", "no positive weight"],
)
@pytest.mark.parametrize("name", every_model("fire"), indirect=True)
def test_a_degenerate_log_gives_finite_lists(spark, fit, events, expected):
    model = fit(frame(spark, events), Settings(events={"weight": "weight", "seen": "true"}, **QUICK))
    found = rows(model.recommendations())
    assert {user: set(items) for user, items in lists(found).items()} == expected
    assert np.isfinite([*found.score, *rows(model.similar_items()).score]).all()
    model.close()


def test_a_notebooks_slips_are_named(spark, fit):
    with pytest.raises(InputError, match="must be a Spark DataFrame, not pandas"):
        fit(pd.DataFrame())
    with pytest.raises(InputError, match="Did you mean 'top_n'"):
        fit(spark.range(1), {"output": {"topn": 3}})


@pytest.mark.parametrize(
    "name", [pytest.param("fire", marks=pytest.mark.slow), SLOW_DFM, "affinity"], indirect=True
)
def test_the_job_publishes_and_bad_input_leaves_that_run_alone(spark, name, tmp_path, capsys):
    log = tmp_path / "log.csv"
    log.write_text(
        "user,item,time\n" + "".join(f"0{n % 5},0{n % 7},{1709251200 + n}\n" for n in range(20)) + ",1,1\n"
    )
    (tmp_path / "empty.csv").write_text("user,item,time\n")
    main = partial(run_model, MODELS[name])
    flags = ["--set", f"events.path={log}", "events.time=time", "events.time_format=seconds"]
    flags += [f"output.path={tmp_path}", "output.exclude_seen=false"]

    main(flags)

    run = open_latest(spark, tmp_path / name)
    assert re.search(
        rf"{re.escape(run.path)}\n[\s\S]*An unknown visitor +score\n  1\. ", capsys.readouterr().out
    )
    assert (run.period, run.manifest["rows"]["recommendations"]) == ("2024-03", 35)
    assert set(lists(run.table("recommendations"))["00"]) == {f"0{n}" for n in range(7)}
    rejected = run.table("rejected").collect()
    assert [(row.reason, json.loads(row.row)) for row in rejected] == [
        ("no user", {"item": "1", "time": "1"})
    ]

    before = sorted((tmp_path / name).rglob("*"))
    for mistake, message in [
        (["--period", "2024-04"], "Period 2024-04 has no events"),
        ([f"events.path={tmp_path}/empty.csv"], "The log has no events"),
        (["events.user=usr"], "'user', 'item', 'time'"),
        (["output.topn=3"], "Did you mean 'top_n'"),
        (["events.time_format=millis"], "time_format = 'seconds'"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            main(flags + mistake)
        assert message in capsys.readouterr().err
    assert sorted((tmp_path / name).rglob("*")) == before
