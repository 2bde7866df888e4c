"""When expired events and dropped input batches become deletable. The clock stands at 100."""

import pytest

from recs_core.history import retention as retention_module
from recs_core.history.retention import BEFORE_ALL_EVENTS, Retention


@pytest.fixture(autouse=True)
def _fixed_clock(monkeypatch):
    monkeypatch.setattr(retention_module, "now", lambda: 100)


def test_events_are_deletable_if_past_their_grace_and_still_expired():
    retention = Retention(expiries={3: 90, 5: 110})
    assert retention.deletable_before(expired_before=6) == 3
    assert retention.deletable_before(expired_before=2) == 2
    assert Retention().deletable_before(expired_before=6) == BEFORE_ALL_EVENTS


@pytest.mark.parametrize(
    ("before", "expired_before", "after"),
    [
        pytest.param({3: 110, 5: 112}, 4, {3: 110, 4: 112}, id="a later cutoff is lowered"),
        pytest.param({2: 80, 3: 90}, 4, {3: 90, 4: 120}, id="one cutoff past its grace is enough"),
        pytest.param({3: 90}, BEFORE_ALL_EVENTS, {}, id="keeping all periods cancels every expiry"),
    ],
)
def test_a_run_records_its_cutoff(before, expired_before, after):
    retention = Retention(expiries=before)
    retention.record_expiry(expired_before, grace_end=120)
    assert retention.expiries == after


def test_a_second_drop_keeps_the_first_grace_period_and_a_drop_can_be_cancelled():
    retention = Retention()
    retention.drop(1, grace_end=90)
    retention.drop(1, grace_end=120)
    retention.drop(2, grace_end=120)
    assert retention.drops_past_grace() == {1}
    retention.cancel_drop(1)
    assert retention.drops == {2: 120}
