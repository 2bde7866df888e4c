import numpy as np
import pandas as pd
import pytest

from benchmarks import guard as plain
from recs_core.config.periods import DAY
from recs_core.history.overlap import bound_overlap, measure_overlap, measure_usual_ids
from tests.support.frames import frame


@pytest.mark.slow
def test_spark_measures_what_the_replay_of_real_logs_does(spark):
    random = np.random.default_rng(0)
    days = random.integers(40, size=3000)
    # Ids drift upward, so that each day has some new ones.
    columns = {role: 10 * days + random.integers(200, size=len(days)) for role in ("user", "item")}
    events = pd.DataFrame(columns | {"time": days * DAY})
    strangers = pd.DataFrame({"user": range(900, 912), "item": range(900, 912), "time": 39 * DAY})
    stored = events[days < 38]
    new = pd.concat([events[days >= 38], strangers], ignore_index=True)

    overlap = measure_overlap(frame(spark, new), frame(spark, stored))
    assert overlap == plain.overlap_of(new, stored)
    assert overlap.foreign_users >= 12
    bound = bound_overlap(frame(spark, new), frame(spark, stored))
    earlier_items = stored.item[stored.user.isin(new.user)]
    assert (bound.events, bound.ids["user"]) == (overlap.events, overlap.ids["user"])
    assert bound.ids["item"] == (new.item.nunique(), len(set(new.item) & set(earlier_items)))
    assert overlap.foreign_events <= bound.foreign_events < overlap.events / 2
    assert overlap.foreign_users <= bound.foreign_users
    assert overlap.foreign_items <= bound.foreign_items

    usual = measure_usual_ids(frame(spark, stored), plain.count_by_day(stored), plain.count_by_day(new))
    assert usual == plain.usual_ids_of(new, stored)
    assert 0 < usual["user"].known_share < 1
