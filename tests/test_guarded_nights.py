"""A night's input joins the history only if it passes, and a run that succeeds is right, fresh and served."""

import json
import os
import re

import pandas as pd
import pytest

from recs_core.history import appending
from tests.support.jobs import Shop
from tests.support.nights import Nights, night_log, shop_log


@pytest.fixture
def nights(spark, tmp_path, capsys):
    return Nights(tmp_path, capsys)


def test_another_shops_file_is_set_aside_and_can_be_restored(nights):
    nights.with_history().publish(events=shop_log())
    nights.refuse(events=shop_log(seed=1, user="b{}", item="B{}"), saying="shares no user or item")
    [name] = set(re.findall(r"--restore-delivery (\S+)", nights.said))
    nights.publish("--list-deliveries")
    assert re.search(rf"{name} +3,000 .*set aside", nights.said)
    retention_file = nights.folder / "history/_retention.json"
    assert [is_faulty for _, is_faulty in json.loads(retention_file.read_text())["set_aside"]] == [True]
    nights.publish("--restore-delivery", name)
    assert json.loads(retention_file.read_text())["dropped"] == []


BAD_NIGHTS = {
    "another shop": lambda: shop_log(seed=1, user="b{}", item="B{}"),
    "another shop with the same ids": lambda: shop_log(seed=1),
    "another shop beside our own": lambda: pd.concat([night_log(1), night_log(1, user="b{}", item="B{}")]),
    "swapped columns": lambda: night_log(1).rename(columns={"user": "item", "item": "user"}),
    "a thin feed": lambda: shop_log("2024-03-01", days=20, count=40),
    "the wrong year": lambda: shop_log("2025-03-01", days=4, count=200),
}


@pytest.mark.slow
@pytest.mark.parametrize("bad_night", BAD_NIGHTS.values(), ids=BAD_NIGHTS)
def test_a_refused_night_stays_out_until_the_advised_flag_takes_it_in(nights, bad_night):
    nights.with_history().publish(events=shop_log())
    overrides = nights.refuse(events=bad_night(), saying="set aside")
    nights.publish(events=night_log(2))
    assert (nights.event_count, nights.manifest["new_events"]) == (3050, 50)
    nights.publish(*overrides, events=bad_night())
    assert nights.event_count == 3050 + len(bad_night())


@pytest.mark.slow
def test_a_bad_file_in_a_growing_folder_is_never_diluted(nights):
    nights.with_history().settings.append(f"events.path={nights.folder}/log")
    nights.write(shop_log(), "log/0.csv")
    nights.publish()
    bad = nights.write(night_log(1, user="b{}", item="B{}"), "log/1.csv")
    nights.refuse(saying="shares no user or item")
    nights.write(shop_log("2024-03-02", days=40, count=2000), "log/2.csv")
    nights.refuse(saying="still has all the events of the delivery")
    bad.unlink()
    nights.publish()
    assert nights.event_count == 5000


@pytest.mark.slow
def test_a_dropped_delivery_does_not_come_back_and_the_next_run_is_served(nights):
    nights.with_history().publish(events=shop_log())
    nights.publish("guard.dates=false", events=shop_log("2025-03-01", days=4, count=200))
    name = re.search(r"as the delivery (\S+)", nights.said)[1]
    nights.publish("--drop-delivery", name)
    nights.refuse(saying=f"--restore-delivery {name} first")
    nights.publish(events=night_log(1))
    assert (nights.manifest["period"], nights.event_count) == ("2024-03", 3050)


@pytest.mark.slow
@pytest.mark.parametrize("history", [[], ["history.path={}/history", "history.keep_periods=6"]])
def test_a_few_mistyped_years_are_rejected_by_name(nights, history):
    nights.settings += [setting.format(nights.folder) for setting in history]
    nights.publish(events=shop_log())
    nights.publish(events=pd.concat([shop_log(), night_log(1), shop_log("2025-03-01", days=1, count=3)]))
    assert (nights.manifest["period"], nights.event_count) == ("2024-03", 3050)
    rejected = nights.table("rejected")
    assert (set(rejected.reason), sorted(rejected.row_number)) == (
        {"time far after the log"},
        [3051, 3052, 3053],
    )
    stored = [pd.read_parquet(folder) for folder in nights.folder.glob("history/batches/*/events")]
    assert sum(map(len, stored)) == (3050 if history else 0)


@pytest.mark.slow
def test_a_mistyped_keep_periods_stops_and_the_usual_expiry_does_not(nights):
    nights.with_history().publish("history.keep_periods=24", events=shop_log())
    overrides = nights.refuse("history.keep_periods=1", events=night_log(1), saying="history.keep_periods")
    nights.publish("history.keep_periods=24")
    assert nights.event_count == 3050
    nights.publish("history.keep_periods=1", *overrides, events=shop_log("2024-03-02", days=30, count=1500))
    nights.publish("history.keep_periods=1", events=shop_log("2024-04-01", days=1, count=50))
    assert nights.event_count == 50


@pytest.mark.slow
def test_a_catalogue_cut_short_stops_the_run_and_costs_no_event(nights):
    items = pd.DataFrame({"item": [f"i{n}" for n in range(60)], "stock": 1})
    nights.with_history().settings += [
        f"items.path={nights.write(items, 'items.csv')}",
        "items.eligible=stock > 0",
    ]
    nights.publish(events=shop_log())
    nights.write(items[:8], "items.csv")
    overrides = nights.refuse(events=night_log(1), saying="[items] has 8 rows, against 60")
    nights.publish(*overrides, events=night_log(2))
    assert nights.event_count == 3100


@pytest.mark.slow
@pytest.mark.parametrize("ids", [{}, {"user": "b{}", "item": "B{}"}], ids=["same ids", "other ids"])
def test_another_shops_log_at_the_same_path_stops_without_a_history(nights, ids):
    nights.publish(events=shop_log())
    overrides = nights.refuse(events=shop_log(seed=1, **ids), saying="another shop")
    nights.publish(*overrides)


@pytest.mark.slow
@pytest.mark.parametrize("has_history", [False, True])
def test_new_rows_that_are_all_filtered_stop_and_a_rerun_says_that_nothing_is_new(nights, has_history):
    if has_history:
        nights.with_history()
    outcome = nights.folder / "outcome.json"
    nights.settings += ["events.where=kind = 'purchase'", "--outcome", str(outcome)]
    log = shop_log().assign(kind="purchase")
    for new_events in (3000, 0):
        nights.publish(events=log)
        assert json.loads(outcome.read_text())["new_events"] == new_events
    renamed = night_log(1).assign(kind="Purchase")
    nights.refuse(
        events=renamed if has_history else pd.concat([log, renamed]), saying="50 are left out by events.where"
    )


@pytest.mark.slow
def test_a_source_that_stays_silent_stops(nights):
    nights.publish(events=shop_log())
    nights.let_days_pass(3)
    nights.publish()
    nights.let_days_pass(3)
    nights.refuse(saying="no new event for 6.0 days")
    nights.publish(events=pd.concat([shop_log(), night_log(1)]))


@pytest.mark.slow
def test_a_shorter_period_is_served_at_once_and_a_backfill_is_not(nights):
    log = pd.concat([shop_log(), night_log(1)])
    nights.publish(events=log)
    nights.publish("period.length=week", events=pd.concat([log, night_log(2)]))
    assert nights.manifest["period"] == "2024-W09"
    nights.publish("period.length=week", "--period", "2024-W07")
    assert nights.manifest["period"] == "2024-W09"
    nights.publish("--rollback")
    assert nights.manifest["period"] == "2024-03"


@pytest.mark.slow
def test_a_file_that_is_still_being_written_is_not_stored(nights, monkeypatch):
    write_new_rows = appending._write_new_rows

    def while_the_file_grows(*arguments):
        write_new_rows(*arguments)
        os.utime(nights.folder / "events.csv", (1, 1))

    monkeypatch.setattr(appending, "_write_new_rows", while_the_file_grows)
    assert (nights.with_history().job(events=shop_log()), "changed while" in nights.said) == (1, True)
    assert list(nights.folder.glob("history/batches/*")) == []


@pytest.mark.slow
def test_a_later_file_cancels_a_stored_event_and_a_window_of_days_does_not(nights):
    log = shop_log().assign(line=range(3000), status="paid")
    nights.with_history().settings += ["events.id=line", "events.where=status <> 'cancelled'"]
    nights.publish(events=log)
    nights.publish(events=log[:20].assign(status="cancelled", user=None))
    assert (nights.event_count, "20 cancelled" in nights.said) == (2980, True)
    name = re.search(r"as the delivery (\S+)", nights.said)[1]
    manifests = [
        json.loads(file.read_text()) for file in nights.folder.glob("history/batches/*/manifest.json")
    ]
    assert sorted(manifest["format_version"] for manifest in manifests) == [1, 2]

    nights.publish("--drop-delivery", name)
    nights.publish("events.where=status <> 'cancelled' AND time >= '2024-02-20'", events=log)
    assert nights.event_count == 3000


@pytest.mark.slow
def test_event_ids_that_start_again_in_each_file_replace_nothing(nights):
    nights.with_history().publish("events.id=line", events=shop_log().assign(line=range(3000)))
    nights.refuse(
        "events.id=line", events=night_log(1).assign(line=range(50)), saying="another user, item and time"
    )


def test_a_log_without_times_is_published_again(spark, tmp_path, capsys):
    shop = Shop(spark, tmp_path, capsys)
    assert shop.job()[0] == 0
    status, said = shop.job(users=range(8))
    assert (status, shop.latest.manifest["input"]["users"]) == (0, 8), said
