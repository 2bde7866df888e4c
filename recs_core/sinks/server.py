"""What the destinations with a URL share. The URL is read from the environment, and shown nowhere."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import ClassVar
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.sinks.sink import Sink

Batches = Iterable[pa.RecordBatch]


class ServerSink(Sink):
    """The workers load a run beside the old one, and the driver then switches in one step."""

    package: ClassVar[str]  # The client's, which is in the extra of the destination's name.
    schemes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def check_rights(self) -> None:
        """Do, in small, all that a delivery does."""

    @staticmethod
    @abstractmethod
    def ping(url: str) -> None: ...

    @property
    def url(self) -> str:
        return os.environ.get(self.settings.value(f"{self.key}.url_env"), "").strip()

    def check(self) -> None:
        variable, url, ping = self.settings.value(f"{self.key}.url_env"), self.url, self.ping
        if not find_spec(self.package):
            extra = self.key.partition(".")[2]
            raise InputError(f"[{self.key}] needs {self.package}. Run: pip install '.[{extra}]'")
        # Without this test, a client would take a password's last part for the host, and quote it.
        if not re.fullmatch(rf"({'|'.join(self.schemes)})://([^/?#@\s]*@)?[^@\s]*", url):
            raise InputError(
                f"[{self.key}] needs a URL such as {self.schemes[0]}://user:password@host in the environment "
                f"variable {variable}, which {'holds something else' if url else 'is not set'}. In a "
                "password, write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25."
            )
        place = "the driver"
        try:
            self.check_rights()
            place = "an executor"
            in_tasks(self.spark.range(0, 1, 1, 1), lambda _: ping(url) or 0)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"[{self.key}] does not work from {place}: {self.cause_of(error)}") from None

    def cause_of(self, error: BaseException) -> str:
        cause = super().cause_of(error)
        for password in re.findall(r"(?:://[^:/@]*:(?=[^@]+@)|password=)([^@&]+)", self.url):
            cause = cause.replace(password, "***").replace(unquote(password), "***")
        return cause


def in_tasks(rows: DataFrame, load: Callable[[Batches], int]) -> int:
    """Hand each partition to `load` on a worker, and add up what that returns."""

    def counted(batches: Batches) -> Iterator[pa.RecordBatch]:
        count = load(batches)
        for _ in batches:  # Spark takes a task that leaves rows unread for one that has failed.
            pass
        yield pa.RecordBatch.from_pydict({"count": [count]})

    return rows.mapInArrow(counted, "count long").agg(F.sum("count")).collect()[0][0] or 0
