"""A night that shows less than the earlier ones is read as they were."""

import json

import pytest

from recs_core import Settings
from recs_core.console import StepTimer
from recs_core.dataset.opening import open_inputs
from recs_core.history.event_store import open_event_store
from recs_core.pipeline.ingest import ingest
from recs_core.spark.session import reading_options
from tests.support.frames import events_of

MARCH_28 = 1711584000
APRIL_1 = MARCH_28 + 4 * 86_400


@pytest.mark.slow
def test_the_order_of_day_and_month_the_keys_and_the_type_of_ids_stay(spark, backend, tmp_path):
    source = {"path": f"{tmp_path}/new.json", "time": "time", "basket": "order.id", "max_rejected": 0.5}
    settings = Settings(events=source, history={"path": f"{tmp_path}/history"})

    def night(*rows):
        (tmp_path / "new.json").write_text("\n".join(map(json.dumps, rows)))
        with reading_options(spark, "UTC"), open_event_store(spark, settings, StepTimer(spark)) as history:
            return ingest(
                open_inputs(spark, settings, None), settings, backend, StepTimer(spark), history=history
            )

    night({"user": 1, "item": 5, "time": "28/03/2024", "order": {"id": 9}})
    data = night(*({"user": user, "item": 5, "time": "01/04/2024"} for user in (1, "2", "guest")))

    assert events_of(data) == [(1, 5, MARCH_28, 1), (1, 5, APRIL_1, 1), (2, 5, APRIL_1, 1)]
    assert data.rejected_counts == {"events: user of another type": 1}
