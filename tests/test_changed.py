"""The table `changed` names the users whose list differs from the previous run's, but no forgotten one."""

import pandas as pd
import pytest

from recs_core.runs.erasure_notes import add_note
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location
from tests.support.nights import Nights, night_log, shop_log

pytestmark = pytest.mark.slow


@pytest.fixture
def nights(spark, tmp_path, capsys):
    return Nights(tmp_path, capsys).with_history()


def lists_of(nights):
    rows = nights.table().sort_values("rank").astype(str)
    return {user: own.to_numpy().tolist() for user, own in rows.groupby("user")}


def changed(nights):
    return sorted(nights.table("changed").user)


def publish_and_compare(nights, *flags, events=None):
    """Run a night, and return the users whose list differs in the published tables."""
    old, previous = lists_of(nights), nights.run.name
    nights.publish(*flags, events=events)
    assert nights.manifest["changed_since"] == previous
    new = lists_of(nights)
    return sorted(user for user in old.keys() | new.keys() if old.get(user) != new.get(user))


def test_changed_has_exactly_the_users_whose_list_is_new_different_or_gone(nights):
    nights.publish(events=shop_log())
    assert (len(changed(nights)), nights.manifest["changed_since"]) == (200, None)
    assert publish_and_compare(nights) == changed(nights) == []

    listed_pair = nights.table().query("user == 'u3' and rank == 2")[["user", "item"]]
    blocked = nights.write(listed_pair, "blocked.csv")
    nights.settings.append(f"output.exclude.path={blocked}")
    assert publish_and_compare(nights) == changed(nights) == ["u3"]

    newcomer = night_log(1, count=1, user="new{}")
    events = pd.concat([night_log(1), newcomer])
    differing = publish_and_compare(nights, "output.active_days=10", events=events)
    assert differing == changed(nights)
    assert set(differing) > {*newcomer.user} | (set(shop_log().user) - lists_of(nights).keys())
    assert len(lists_of(nights)) < 200


def test_changed_names_no_forgotten_or_left_out_user(spark, nights):
    users = nights.write({"user": [f"u{n}" for n in range(200)]}, "users.csv")
    forget = nights.write({"user": ["someone else"]}, "forget.csv")
    nights.settings += [f"users.path={users}", f"events.forget={forget}"]
    nights.publish(events=shop_log())
    first_run = nights.run.name

    nights.write({"user": ["U7"]}, "forget.csv")
    assert {"u7", "u8"} < set(publish_and_compare(nights, "users.where=user != 'u8'"))
    assert changed(nights)
    assert not {"u7", "u8"} & set(changed(nights))

    nights.publish("--rollback", first_run)
    assert len(changed(nights)) == 199


def test_changed_names_no_user_whom_only_the_previous_runs_notes_remember(spark, tmp_path, capsys):
    nights = Nights(tmp_path, capsys)
    log = shop_log()
    nights.publish(events=log)
    run = Entry(Location.of(spark, str(nights.run)), nights.manifest)
    add_note(run, spark.createDataFrame([("u7",), ("u8",)], "user string"))

    differing = publish_and_compare(nights.with_history(), events=log[log.user != "u7"])
    assert "u8" in differing
    assert set(differing) - set(changed(nights)) == {"u7"}
