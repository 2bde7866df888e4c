"""The tables of a run, which a refit and an update make alike from their fitted model."""

from pyspark.sql import DataFrame

from recs_core.dataset.dataset import Dataset
from recs_core.experiment.outcomes import outcomes, start_of_experiment
from recs_core.night.checkpoint import user_counts
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.latest_events import latest_events
from recs_core.pipeline.recommend import fallback, list_tables, recommend_in_contexts, similar_items
from recs_core.pipeline.storing import model_tables, tables_for_update
from recs_core.runs.contents import Tables
from recs_core.runs.user_tables import LISTS, OUTCOMES, USER_COUNTS, USER_HASHES
from recs_core.storage.entries import Entry
from recs_core.tables.audiences import audiences


def run_tables(fitted: FittedModel, data: Dataset, previous: Entry | None) -> Tables:
    """Return the tables of lists and those of the model, for the users that `fitted` and `data` hold.

    `previous` is the run that this one follows, whose experiment may go on.
    """
    tables: Tables = {
        **list_tables(fitted),
        "similar_items": similar_items(fitted),
        "fallback": fallback(fitted),
    }
    if data.requests is not None:
        tables[LISTS] = recommend_in_contexts(fitted, data.requests)
    if fitted.settings.experiment:
        tables[OUTCOMES] = outcomes(data, start_of_experiment(previous, data))
    if size := fitted.settings.output.audience_size:
        tables["audiences"] = audiences(fitted.model, fitted.scorer, fitted.ids, size)
    tables.update(model_tables(fitted, loadable=fitted.settings.output.save_model))
    if fitted.settings.output.save_model:
        tables["model/events"] = latest_events(data, fitted.model.catalogue.index)
    return tables


def checkpoint_tables(fitted: FittedModel, data: Dataset, user_hashes: DataFrame | None) -> Tables:
    """Return the further tables that let the next run update this one."""
    tables: Tables = {**tables_for_update(fitted), USER_COUNTS: user_counts(data)}
    if user_hashes is not None:
        tables[USER_HASHES] = user_hashes
    return tables
