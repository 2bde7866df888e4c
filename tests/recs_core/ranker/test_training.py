"""What the ranker learns from, and when it stands back."""

import numpy as np
import pandas as pd
import pytest

from dfm_spark.model import Dfm
from dfm_spark.training.selection import Choice
from fire_spark.model import Fire
from recs_core import InputError, Settings
from recs_core.config.periods import DAY
from recs_core.dataset import hold_outs
from recs_core.dataset.hold_outs import HoldOut, SplitNeeds, learning_horizon
from recs_core.dataset.splitting import split_whole, splits_for_learning
from recs_core.pipeline.fit import fit
from recs_core.ranker import training
from recs_core.ranker.feature_tables import signal_set_of
from recs_core.ranker.training import train_ranker, user_examples, why_not_ranked
from tests.support.frames import dataset, events_of
from tests.support.logs import saved, two_tastes, walks

END = pd.Timestamp("2024-03-31 23:59:59", tz="UTC")
SPLIT = END - pd.Timedelta(days=31)


@pytest.fixture
def data_of(spark, tmp_path):
    made = []

    def encoded(log, through=None, **sections):
        events = saved(log, tmp_path / f"{len(made)}.parquet") | ({"time": "time"} if "time" in log else {})
        made.append(dataset(spark, through, events=events, fire={"rank": 4}, **sections))
        return made[-1]

    yield encoded
    for data in made:
        data.backend.release()


def last_split(data):
    [split] = splits_for_learning(data)
    return split


def signals_by_user(data):
    """The candidates and signals of each user that has a hit, by the split and that user's random number."""
    splits = splits_for_learning(data, needs=SplitNeeds(wanted_cases=10_000, max_splits=2))
    examples = user_examples(Fire.fit(splits[0].training), splits, signal_set_of(data))
    keys = zip(examples.splits, examples.hashes, strict=True)
    spans = map(slice, examples.gains.indptr, examples.gains.indptr[1:])
    return {
        key: np.vstack([examples.gains.indices[span], examples.signals[:, span]])
        for key, span in zip(keys, spans, strict=True)
    }


@pytest.mark.slow
def test_events_after_the_split_or_after_the_period_change_no_signal(data_of, tmp_path):
    log = pd.concat([walks(), pd.DataFrame({"user": [0], "item": [0], "time": END})], ignore_index=True)
    later = log[log.time > SPLIT]
    rewritten = [
        log[log.time <= SPLIT],
        later.assign(item=np.where(later.user % 2, later.item, 7), time=END),
        later.assign(item=later.item + 300),  # New items.
        later.assign(user=later.user + 500),  # New users.
        log.assign(item=5, time=END + pd.Timedelta(days=9)),  # After the period.
    ]
    items = pd.DataFrame({"item": range(600), "shelf": np.arange(600) % 7})
    sections = {"items": saved(items, tmp_path / "items.parquet") | {"categorical": ["shelf"]}}

    before = signals_by_user(data_of(log, "2024-03", **sections))
    after = signals_by_user(data_of(pd.concat(rewritten), "2024-03", **sections))

    in_both = before.keys() & after.keys()
    assert min(np.bincount([split for split, _ in in_both], minlength=2)) > 200
    for user in in_both:
        np.testing.assert_array_equal(before[user], after[user])


def test_a_large_log_gives_the_training_split_whole_users_including_all_with_labels(data_of, monkeypatch):
    monkeypatch.setattr(hold_outs, "_MAX_TRAINING_EVENTS", 2000)
    data = data_of(log := walks())
    split, earlier = last_split(data), log[log.time <= log.time.max() - pd.Timedelta(days=31)]
    counts = pd.Series([user for user, *_ in events_of(split.training)]).value_counts()
    labelled = {
        user
        for block in split.labels(split.training.catalogue.index, {}).collect()
        for user in block.users.to_pylist()
    }
    assert 1700 < counts.sum() < 2300
    assert counts.to_dict() == earlier.user.value_counts()[counts.index].to_dict()
    assert set(counts.index) >= labelled & set(earlier.user) > set()


@pytest.mark.parametrize(
    ("needs", "count"),
    [({}, 1), ({"wanted_cases": 700}, 3), ({"wanted_items": 350}, 2), ({"wanted_cases": 10_000}, 5)],
)
def test_a_log_is_split_as_often_as_it_takes_and_each_split_adds_the_last_ones_labels(data_of, needs, count):
    """A week has about 320 users and 200 items."""
    data = data_of(log := walks(), period={"length": "week"})
    splits = splits_for_learning(data, needs=SplitNeeds(**needs, max_splits=5))
    cuts = [log.time.max() - pd.Timedelta(weeks=back) for back in range(count, -1, -1)]
    assert len(splits) == count
    for number, split in enumerate(splits):
        blocks = split.training.events.collect()
        assert sum(len(block.times) for block in blocks) == (log.time <= cuts[number]).sum()
        held_out = sum(len(block.times) for block in split.held_out.collect())
        assert held_out == log.time.between(cuts[number], cuts[number + 1], "right").sum()
        if number > 0:
            new_count = sum(block.is_new.sum() for block in blocks)
            assert new_count == log.time.between(cuts[number - 1], cuts[number], "right").sum()


def test_a_quiet_last_day_is_made_up_for_by_earlier_days(data_of):
    log = walks()
    is_kept = (log.time <= log.time.max() - pd.Timedelta(days=1)) | (log.time == log.time.max())
    splits = splits_for_learning(
        data_of(log[is_kept], period={"length": "day"}), needs=SplitNeeds(max_splits=12)
    )
    assert splits[-1].labelled_users == 1
    assert sum(split.labelled_users for split in splits) >= 200


@pytest.mark.parametrize(("length", "minutes"), [("hour", 50), ("day", 180), ("month", 20_000)])
def test_a_log_that_is_shorter_than_a_period_holds_out_a_quarter_of_its_span(data_of, length, minutes):
    times = pd.Timestamp("2024-01-01 20:00", tz="UTC") + pd.to_timedelta([0, minutes], unit="m")
    data = data_of(pd.DataFrame({"user": [1, 2], "item": [1, 2], "time": times}), period={"length": length})
    assert learning_horizon(data) / DAY == pytest.approx(minutes / 4 / (24 * 60))


def test_without_times_a_fifth_of_the_pairs_are_held_out(data_of):
    log = walks().drop(columns="time").drop_duplicates()
    split = last_split(data_of(log))
    ids = split.training.catalogue.ids.to_pylist()
    chosen = {
        (block.users[row].as_py(), ids[item])
        for block in split.labels(split.training.catalogue.index, {}).collect()
        for row, item in zip(block.weights.rows, block.weights.indices, strict=True)
    }
    assert 0.17 < len(chosen) / len(log) < 0.23
    assert {event[:2] for event in events_of(split.training)} == set(map(tuple, log.to_numpy())) - chosen


@pytest.mark.slow
def test_tunings_split_excludes_blocked_and_training_pairs_and_no_held_out_one(data_of, tmp_path):
    blocked = saved(pd.DataFrame({"user": [0], "item": [25]}), tmp_path / "blocked.parquet")
    log = two_tastes()[["user", "item"]].query("user != 0 or item != 25")
    data = data_of(log, output={"exclude": blocked})
    training = split_whole(data, HoldOut.of(data)).training
    ids = training.catalogue.ids.to_pylist()
    excluded = {
        (users.ids[row].as_py(), ids[item])
        for users in training.users.collect()
        for row, item in zip(users.excluded.rows, users.excluded.indices, strict=True)
    }
    training_pairs = {event[:2] for event in events_of(training)}
    assert len(training_pairs) < len(log.drop_duplicates())
    assert excluded == training_pairs | {(0, 25)}


def test_only_the_events_of_ranker_where_are_aimed_for(data_of):
    split = last_split(data_of(walks(), ranker={"where": "item % 2 = 0"}))
    chosen = np.concatenate(
        [block.weights.indices for block in split.labels(split.training.catalogue.index, {}).collect()]
    )
    assert set(split.training.catalogue.ids.to_numpy()[chosen] % 2) == {0}
    assert {item % 2 for _, item, *_ in events_of(split.training)} == {0, 1}


@pytest.mark.parametrize(
    ("log", "ranker", "reason"),
    [
        (two_tastes(), {}, "UTC are of 120 users, and it takes 200"),
        (walks(), {"horizon_days": 88}, "too short: 97% of it is the events after 2024-01-03"),
        (walks(), {"enabled": False}, "the config turns the ranker off"),
    ],
    ids=["small", "short", "off"],
)
def test_a_log_that_cannot_teach_keeps_the_fixed_blend_and_says_why(data_of, log, ranker, reason):
    report = train_ranker(Fire, data_of(log, ranker=ranker)).as_json()
    assert (report["used"], report["ndcg"]) == (False, None)
    assert reason in report["reason"]


@pytest.mark.slow
def test_a_ranker_that_loses_its_validation_is_not_used(data_of, monkeypatch):
    def blinded(*arguments):
        examples = user_examples(*arguments)
        return examples._replace(signals=np.random.default_rng(0).random(examples.signals.shape, np.float32))

    monkeypatch.setattr(training, "user_examples", blinded)
    report = train_ranker(Fire, data_of(walks())).as_json()
    assert not report["used"]
    assert 0 < report["ndcg"] < report["fixed_ndcg"]
    assert f"{report['ndcg']:.4f}, the fixed blend's {report['fixed_ndcg']:.4f}" in report["reason"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [({"where": "knd = 'buy'"}, "ranker.where.*knd"), ({"signals": ["margn"]}, "Did you mean 'margin'")],
)
def test_a_column_that_is_not_there_is_named(data_of, tmp_path, sections, message):
    items = saved(pd.DataFrame({"item": [1], "margin": [0.5]}), tmp_path / "items.parquet")
    with pytest.raises(InputError, match=message):
        data_of(two_tastes(), items=items, ranker=sections)


@pytest.mark.parametrize("model", [Fire, Dfm])
@pytest.mark.parametrize(
    "blend",
    [
        {},
        {"fire": {"trend_weight": 0.2, "blend": "raw", "user_side": {"weight": 1}}},
        {"dfm": {"rerank": 200}},
    ],
)
def test_only_its_own_setting_turns_the_ranker_off(model, blend):
    assert why_not_ranked(model, Settings(**blend)) is None
    assert "turns the ranker off" in why_not_ranked(model, Settings(**blend, ranker={"enabled": False}))


@pytest.mark.slow
@pytest.mark.parametrize(("sample_entries", "searches"), [(500, 1), (1_000_000, 2)])
def test_dfm_searches_for_its_settings_again_only_if_its_sample_would_grow(
    data_of, monkeypatch, sample_entries, searches
):
    monkeypatch.setattr("dfm_spark.training.selection._SAMPLE_ENTRIES", sample_entries)
    choices = []

    def numbered_choice(*_):
        choices.append(Choice(scale=0.01, confidence=2.0 + len(choices), penalty=0))
        return choices[-1]

    monkeypatch.setattr("dfm_spark.training.train.choose_settings", numbered_choice)
    fitted = fit(Dfm, data_of(walks(), dfm={"bits": 8, "rounds": 1}), similar_items=False)

    assert len(choices) == searches
    assert fitted.model.training_report["choice"] == choices[-1]._asdict()
