"""`events.forget`: the users to leave out of everything."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.config.settings import Settings
from recs_core.inputs.id_tables import id_column_name, with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import INTERNAL_PREFIX, Table

_ROW_USER = f"{INTERNAL_PREFIX}user"
_FORGOTTEN_USER = f"{INTERNAL_PREFIX}forgotten"


@dataclass(frozen=True)
class ForgottenUsers:
    """The users that `events.forget` lists. An instance is falsy if that setting is absent."""

    table: Table | None

    @staticmethod
    def open(spark: SparkSession, settings: Settings) -> "ForgottenUsers":
        """Open `events.forget`, the table of users to leave out of everything, such as on a request to erase.

        Its id column may be named as in the events or in `[users]`. Without the setting, no one is forgotten.
        """
        if not settings.events.forget:
            return ForgottenUsers(table=None)
        table = open_table(spark, "events.forget", settings.events.forget, period=None)
        column_names = [settings.events.user]
        if settings.users:
            column_names.append(settings.users.id)
        name = id_column_name(table, [*column_names, USER])
        return ForgottenUsers(with_ids(table, USER, name))

    def __bool__(self) -> bool:
        """Say whether `events.forget` is set. Its table may still be empty."""
        return self.table is not None

    def remove_from(self, rows: DataFrame, user: Column | str = USER) -> DataFrame:
        """Return the rows whose user is not listed in `events.forget`. `user` is the rows' column of ids."""
        return self._join(rows, user, "left_anti") if self else rows

    def rows_in(self, rows: DataFrame) -> DataFrame:
        """Return the rows of the users that `events.forget` lists, so that the history can erase them."""
        return self._join(rows, USER, "left_semi") if self else rows.limit(0)

    def _join(self, rows: DataFrame, user: Column | str, how: str) -> DataFrame:
        """Keep ("left_semi") or drop ("left_anti") the rows of the users that `events.forget` lists.

        `user` is the rows' column of user ids.
        """
        assert self.table is not None
        rows_with_user = rows.withColumn(_ROW_USER, F.col(user) if isinstance(user, str) else user)
        id_type = rows_with_user.schema[_ROW_USER].dataType
        # Converts the listed ids to the rows' type. One that cannot be converted matches no row anyway.
        forgotten = with_ids(self.table, USER, USER, id_type, strict=False).frame
        forgotten = forgotten.select(F.col(USER).alias(_FORGOTTEN_USER))
        return rows_with_user.join(forgotten, F.col(_ROW_USER) == F.col(_FORGOTTEN_USER), how).drop(_ROW_USER)
