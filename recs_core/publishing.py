"""A fitted model's tables, written as a run."""

from contextlib import AbstractContextManager

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import REASON, ROW, TABLE
from recs_core.config import Config
from recs_core.data import Dataset
from recs_core.errors import InputError
from recs_core.health import TrackRecord, add_health
from recs_core.model import Model
from recs_core.ranking.top_n import TopN
from recs_core.saving import description, model_tables
from recs_core.store.entries import Entry
from recs_core.store.warm_start import PreviousRun

_NO_REJECTS = pa.schema([(name, pa.string()) for name in (TABLE, REASON, ROW)]).empty_table()


def warm_start_from(earlier: Entry | None, model: Model, settings: Config) -> PreviousRun | None:
    is_wanted = getattr(model.settings_in(settings), "warm_start", False)
    return PreviousRun(earlier, settings, model.warm_start) if earlier and is_wanted else None


def publish(
    draft: AbstractContextManager[Entry],
    top_n: TopN,
    data: Dataset,
    requests: DataFrame | None,
    previous: PreviousRun | None,
    record: TrackRecord,
) -> Entry:
    """Write the run's tables and its manifest, and move the pointer to it."""
    tables = {
        "recommendations": top_n.for_everyone(requests),
        "similar_items": top_n.similar_items(),
        "fallback": top_n.fallback(),
        **({"audiences": top_n.audiences(size)} if (size := data.settings.output.audience_size) else {}),
        **model_tables(top_n, whole=data.settings.output.save_model),
    }
    with draft as run:
        for name, table in tables.items():
            with data.steps.step(name.partition("/")[0], quiet="/" in name) as step:
                step.sizes(rows=run.write(name, table))
        if not run.manifest["rows"]["recommendations"] and data.settings.guard.users:
            raise InputError(
                "Nothing was published, since no user has a list: the rules leave no item, or no user. Check "
                "output.exclude_seen, exclude and active_days. To publish it all the same, run again with "
                "--set guard.users=0"
            )
        run.write("rejected", _NO_REJECTS if data.rejected is None else data.rejected)
        add_health(run, data, record)
        run.manifest.update(
            description(top_n, data.settings),
            warm_start=previous.run.name if previous and top_n.fitted.started_warm else None,
            input=data.counts,
            event_rows=data.tally.as_json(),
            rejected=data.rejected_counts,
            guard=data.sizes,
            seconds=data.steps.seconds,
        )
    return run
