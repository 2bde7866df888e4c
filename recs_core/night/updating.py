"""An update: the latest run's model is brought up to date, and only the lists that need it are made anew."""

from dataclasses import dataclass
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import RANK
from recs_core.dataset.building import CheckedTables
from recs_core.dataset.dataset import Dataset
from recs_core.model import Model
from recs_core.night.carrying import carried_rows, renumbered
from recs_core.night.checking import check_carried_lists
from recs_core.night.checkpoint import Checkpoint, checkpoint_manifest
from recs_core.night.id_sets import UserSet
from recs_core.night.selecting import pack_users
from recs_core.night.tables import checkpoint_tables, run_tables
from recs_core.pipeline.fit import fit_bought_together
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import list_tables
from recs_core.pipeline.storing import model_manifest
from recs_core.pipeline.update import update, with_users_of
from recs_core.runs.auditing import AuditedRun
from recs_core.runs.contents import RemadeLists, RunContents, Tables
from recs_core.runs.user_tables import LISTS, USER_COUNTS
from recs_core.spark.caching import computed


@dataclass(frozen=True)
class Update:
    """A run that has packed the users whom it is sure to need, and that has yet to be audited."""

    model_class: type[Model]
    tables: CheckedTables
    data: Dataset
    checkpoint: Checkpoint
    reason: str
    outdated: UserSet | None  # The users whose lists may not be carried over. None stands for all.
    user_hashes: DataFrame | None

    def contents(self, audited: AuditedRun) -> RunContents:
        """Update the model, and return the run's tables."""
        checkpoint = self.checkpoint
        fitted = update(self.model_class, checkpoint.run, checkpoint.item_table, self.data)
        fitted = fit_bought_together(fitted, self.data)
        if self.outdated is None:
            tables, remade = self._tables(fitted, self.data), None
        else:
            tables, remade = self._tables_with_carried_lists(fitted, self.outdated)
        manifest = model_manifest(fitted) | {"warm_start": checkpoint.run.name}
        manifest |= checkpoint_manifest(self.tables, self.data, checkpoint.last_refit)
        return RunContents(tables, manifest, "update", self.reason, remade)

    def _tables(self, fitted: FittedModel, data: Dataset) -> Tables:
        """Return all tables, with rows for the users that `fitted` and `data` hold."""
        return run_tables(fitted, data, self.checkpoint.run) | checkpoint_tables(
            fitted, data, self.user_hashes
        )

    def _tables_with_carried_lists(
        self, fitted: FittedModel, outdated: UserSet
    ) -> tuple[Tables, RemadeLists]:
        """Make lists for the `outdated` users and for those whom the check adds, and carry over the rest."""
        data = self.data
        users, loss = self._with_users_who_fell_behind(outdated, fitted)
        if data.is_partial and users.count > outdated.count:
            data = pack_users(users, self.checkpoint, self.tables, self.model_class.block_rows(data.settings))
            fitted = with_users_of(fitted, data)

        new_lists = list_tables(users.kept_in(fitted))
        remade = self._remade_lists(users, new_lists[LISTS], loss)
        new_lists[LISTS] = remade.rows
        tables = (
            self._tables_with_carried_users(users, fitted, data)
            if data.is_partial
            else self._tables(fitted, data)
        )
        for table, rows in new_lists.items():
            tables[table] = carried_rows(self.checkpoint, table, users.ids).unionByName(rows)
        return tables, remade

    def _with_users_who_fell_behind(self, outdated: UserSet, fitted: FittedModel) -> tuple[UserSet, float]:
        """Add to the `outdated` users as many idle ones as the check asks for, and return its loss too.

        The users who were active last come first, since they are the likeliest to come back and see a list.
        """
        with self.data.timer.step("check carried lists") as step:
            verdict = check_carried_lists(fitted, self.data, self.checkpoint, outdated)
            step.summary = f"they lose {verdict.loss:.2%} of fresh lists' worth"
            if verdict.remake_from is None:
                return outdated, verdict.loss
            earlier_users = self.checkpoint.run.frame(USER_COUNTS)
            behind = earlier_users.where(F.col("served") & (F.col("latest") >= verdict.remake_from))
            users = UserSet.of(self.tables, [outdated.frame, behind])
            step.summary += f", so {users.count - outdated.count:,} more are made anew"
        return users, verdict.loss

    def _remade_lists(self, users: UserSet, lists: DataFrame, measured_loss: float) -> RemadeLists:
        """Make these users' lists now and keep them, since the table `changed` reads them too."""
        with self.data.timer.step("new lists") as step:
            rows, _ = computed(self.data.backend, lists, "new lists")
            list_count = rows.where(F.col(RANK) == 1).count()
            step.sizes(lists=list_count)
        return RemadeLists(self.checkpoint.run, users.ids, rows, list_count, measured_loss)

    def _tables_with_carried_users(self, users: UserSet, fitted: FittedModel, data: Dataset) -> Tables:
        """Return the run's tables, in which the model's rows of all but these users are carried over."""
        fitted = users.kept_in(fitted)
        tables = self._tables(fitted, data)
        for name in tables.keys() & {USER_COUNTS, "codes", "model/users"}:
            rows = cast(DataFrame, tables[name])
            carried = carried_rows(self.checkpoint, name, users.ids)
            if name == USER_COUNTS:  # The dataset also has users whose lists are carried.
                rows = users.ids.rows_in(rows)
            if name == "model/users":
                carried = renumbered(
                    carried, self.checkpoint.catalogue, fitted.model.catalogue, fitted.backend
                )
            tables[name] = carried.unionByName(rows)
        return tables
