"""Forgotten users, and those whom `where` leaves out, are in nothing that a job writes or serves."""

import pandas as pd
import pytest

import fire_spark
from recs_core.night import refitting
from recs_eval.backtest import main as backtest
from tests.support.nights import Nights, night_log, shop_log

SMALL = ["ranker.enabled=false", "fire.rank=4", "dfm.bits=8", "dfm.rounds=1"]
ALL_TABLES = ["output.audience_size=200", "output.save_model=true"]


@pytest.fixture
def nights_of(spark, tmp_path, capsys):
    def make(model):
        nights = Nights(tmp_path, capsys, model)
        nights.settings += [*SMALL, f"events.forget={forget(nights)}"]
        return nights

    return make


def forget(nights, *users):
    return nights.write({"user": list(users)}, "forget.csv")


def tables_naming(folder, name):
    """Return the folders with a Parquet file in which a text holds this id."""
    found = set()
    for file in folder.rglob("*.parquet"):
        texts = (
            pd.read_parquet(file)
            .select_dtypes(object)
            .map(lambda cell: cell if isinstance(cell, str) else "")
        )
        if any(texts[column].str.contains(rf"\b{name}\b").any() for column in texts if len(texts)):
            found.add(file.parent.name)
    return found


def log_with_a_rejected_row():
    return pd.concat([shop_log(), pd.DataFrame({"user": ["u7"], "item": "i1", "time": "noon"})])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["popular", "fire", "dfm"])
def test_a_rollback_serves_a_copy_without_the_users_forgotten_since(nights_of, model):
    nights = nights_of(model)
    nights.settings += ALL_TABLES if model != "popular" else []
    nights.publish(events=log_with_a_rejected_row())
    first_run = nights.run
    lists = nights.table()
    assert {"recommendations", "rejected"} <= tables_naming(first_run, "u7")
    forget(nights, "U7")
    nights.publish("--rollback", first_run.name)

    assert tables_naming(nights.folder / "out", "u7") == set()
    expected = lists[lists.user != "u7"].sort_values(["user", "rank"], ignore_index=True)
    pd.testing.assert_frame_equal(nights.table().sort_values(["user", "rank"], ignore_index=True), expected)
    if model != "popular":
        audiences = nights.table("audiences").groupby("item")["rank"]
        assert audiences.max().equals(audiences.size().astype("int32"))


@pytest.mark.slow
def test_a_user_who_is_listed_during_the_fit_is_not_served(nights_of, monkeypatch):
    nights = nights_of("popular")
    fit = refitting.fit

    def forget_and_fit(*arguments):
        forget(nights, "u7")
        return fit(*arguments)

    monkeypatch.setattr(refitting, "fit", forget_and_fit)
    nights.publish(events=shop_log())
    assert tables_naming(nights.folder / "out", "u7") == set()
    assert nights.table().user.nunique() == 199


@pytest.mark.slow
def test_a_user_who_is_listed_only_at_a_rollback_stays_forgotten_by_every_model(nights_of):
    other, nights = nights_of("trending").with_history(), nights_of("popular").with_history()
    nights.publish(events=shop_log())
    other.publish()
    forget(nights, "u7")
    nights.publish("--rollback", nights.run.name)
    assert tables_naming(nights.folder, "u7") == set()

    forget(nights, "someone else")
    night = night_log(1)
    nights.publish(events=night[night.user != "u7"])
    assert "u7" not in set(nights.table().user)


@pytest.mark.slow
def test_earlier_runs_and_reports_lose_a_user_who_was_listed_for_one_night(spark, nights_of):
    other = nights_of("trending")
    other.publish(events=log_with_a_rejected_row())
    nights = nights_of("fire")
    nights.settings += [*ALL_TABLES, "guard.silent_days=0", "output.keep_runs=9"]
    nights.publish()
    first_run = nights.run
    backtest(["--set", *nights.settings, 'evaluation.models=["fire"]', "output.exclude_seen=false"])
    [report] = nights.folder.glob("out/backtest/runs/*/report.html")
    shown, kept = pd.Series([report.read_text()]).str.findall(r"<h3>User (\w+)</h3>")[0][:2]

    forget(nights, shown)
    nights.publish()
    assert (f"User {shown}<" in report.read_text(), f"User {kept}<" in report.read_text()) == (False, True)
    forget(nights)
    nights.let_days_pass(14)
    log = shop_log()
    nights.publish(events=log[log.user != shown])
    assert tables_naming(nights.folder / "out", shown) == set()

    nights.publish("--rollback", first_run.name)
    assert (
        fire_spark.load(spark, nights.run.parent.parent).recommendations().select("user").distinct().count()
        == 199
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fire", "dfm"])
def test_what_where_leaves_out_of_its_table_is_in_no_table(nights_of, model):
    nights = nights_of(model)
    items = nights.write(
        {"item": [f"I{n}" for n in range(60)], "recalled": [n == 4 for n in range(60)]}, "items.csv"
    )
    users = nights.write(
        {"user": [f"u{n}" for n in range(200)], "consent": [n != 7 for n in range(200)]}, "users.csv"
    )
    nights.publish(
        *ALL_TABLES,
        *(f"items.path={items}", "items.where=NOT boolean(recalled)", "events.basket=user"),
        *(f"users.path={users}", "users.sql=SELECT * FROM source WHERE boolean(consent)"),
        events=log_with_a_rejected_row(),
    )
    assert [tables_naming(nights.run, name) for name in ("u7", "i4", "I4")] == [set()] * 3
    assert {"recommendations", "audiences", "bought_together"} <= tables_naming(nights.run, "i6")
