"""A refit: the model is fitted on the whole log, and every list is made anew."""

from dataclasses import dataclass

from recs_core.dataset.building import CheckedTables
from recs_core.dataset.dataset import Dataset
from recs_core.model import Model
from recs_core.night.checkpoint import LastRefit, checkpoint_manifest, user_input_hashes
from recs_core.night.deciding import why_never_updated
from recs_core.night.tables import checkpoint_tables, run_tables
from recs_core.pipeline.fit import fit, fit_basket_ranker, fit_bought_together
from recs_core.pipeline.storing import model_manifest
from recs_core.runs.auditing import AuditedRun
from recs_core.runs.contents import RunContents


@dataclass(frozen=True)
class Refit:
    """A run whose users are all packed, and that has yet to be audited and fitted."""

    model_class: type[Model]
    tables: CheckedTables
    data: Dataset
    reason: str

    def contents(self, audited: AuditedRun) -> RunContents:
        """Fit the model, perhaps warm from an earlier period's run, and return the run's tables."""
        data = self.data
        fitted = fit(self.model_class, data, audited.warm_start)
        fitted = fit_bought_together(fitted, data)
        if data.settings.output.save_model:  # Only a program that loads the model can ask for baskets.
            fitted = fit_basket_ranker(fitted, data)

        tables = run_tables(fitted, data, audited.previous)
        warm_start = audited.warm_start.run.name if audited.warm_start and fitted.model.started_warm else None
        manifest = model_manifest(fitted) | {"warm_start": warm_start}
        if not why_never_updated(self.model_class, data.settings):
            tables |= checkpoint_tables(fitted, data, user_input_hashes(self.tables))
            this_refit = LastRefit(data.latest, data.period.start, self.tables.events.rows)
            manifest |= checkpoint_manifest(self.tables, data, this_refit)
        return RunContents(tables, manifest, "refit", self.reason)
