"""What the sinks with a server's URL share. The URL is read from the environment, and shown nowhere."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import ClassVar
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.errors import InputError, StoreError
from recs_core.sinks.sink import Sink

Partition = Iterable[pa.RecordBatch]  # The rows of one Spark task.

# The password of "scheme://user:password@host", and that of "password=...".
_PASSWORD = re.compile(r"://[^:/@]*:([^@]+)@|password=([^&]+)")


class ServerSink(Sink):
    """A sink where workers load a run beside the old one, and the driver then switches in one step."""

    client_package: ClassVar[str]  # The Python package that talks to the server.
    url_schemes: ClassVar[tuple[str, ...]]  # Messages show the first.

    @abstractmethod
    def check_permissions(self) -> None:
        """From the driver, try on a small scale all that an export does, and leave nothing behind."""

    @staticmethod
    @abstractmethod
    def parse_url(url: str) -> None:
        """Have the client parse the URL, with no connection, and raise if it cannot."""

    @staticmethod
    @abstractmethod
    def ping(url: str) -> None:
        """Connect to the server, and raise if that fails. This runs on a worker."""

    @property
    def url(self) -> str:
        """The server's URL, or "" if its environment variable is not set."""
        return os.environ.get(self._url_variable, "").strip()

    def check(self) -> None:
        """Check the client package and the URL, and try the server from the driver and from an executor."""
        self._require_client_package()
        self._require_well_formed_url()
        with self._reporting_failure_from("the driver"):
            self.check_permissions()
        with self._reporting_failure_from("an executor"):
            self._ping_from_an_executor()

    def describe_error(self, error: BaseException) -> str:
        """Return the cause of an error as one sentence, with secrets and the server's password masked.

        A client may quote the URL's password in its escaped or its plain form, so both are masked.
        """
        cause = super().describe_error(error)
        for password in map("".join, _PASSWORD.findall(self.url)):
            cause = cause.replace(password, "***").replace(unquote(password), "***")
        return cause

    @property
    def _url_variable(self) -> str:
        """The name of the environment variable with the server's URL: the sink's setting `url_env`."""
        return self.settings.value(f"{self.setting}.url_env")

    def _require_client_package(self) -> None:
        """Refuse the sink if the optional Python package that talks to its server is not installed."""
        if not find_spec(self.client_package):
            extra = self.setting.removeprefix("deliver.")  # Each sink's pip extra has the sink's name.
            raise InputError(f"[{self.setting}] needs {self.client_package}. Run: pip install '.[{extra}]'")

    def _require_well_formed_url(self) -> None:
        """Refuse a URL of another scheme, or with a password that is not escaped.

        A client's own complaint would quote a part of that password, so it is never shown.
        """
        scheme = "|".join(self.url_schemes)
        credentials = r"[^/?#@\s]*@"
        if re.fullmatch(rf"({scheme})://({credentials})?[^@\s]*", self.url):
            with suppress(Exception):
                self.parse_url(self.url)
                return
        problem = "holds something else" if self.url else "is not set"
        raise InputError(
            f"[{self.setting}] needs a URL such as {self.url_schemes[0]}://user:password@host "
            f"in the environment variable {self._url_variable}, which {problem}. In a "
            "password, write @ as %40, / as %2F, ? as %3F, # as %23, [ as %5B, ] as %5D and % as %25."
        )

    @contextmanager
    def _reporting_failure_from(self, machine: str) -> Iterator[None]:
        """Turn any error of the block into a `StoreError` that says from which machine the server failed."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = self.describe_error(error)
            raise StoreError(f"[{self.setting}] does not work from {machine}: {cause}") from None

    def _ping_from_an_executor(self) -> None:
        """Connect to the server from one Spark task, since executors load the rows and may lack access."""
        # The task must not capture `self`, whose Spark session cannot be pickled.
        url = self.url
        ping = self.ping

        def ping_and_load_nothing(_: Partition) -> int:
            """Connect to the server, and return 0 as the number of rows that this task has loaded."""
            ping(url)
            return 0

        load_partitions(self.spark.range(0, 1, numPartitions=1), ping_and_load_nothing)


def load_partitions(rows: DataFrame, load: Callable[[Partition], int]) -> int:
    """Call `load` on each partition of `rows`, on the workers, and add up the counts that it returns.

    `load` writes a partition's Arrow batches to a sink's server, and returns a count of what it wrote.
    """

    def load_and_count(partition: Partition) -> Iterator[pa.RecordBatch]:
        """Load one partition into the sink's server, and yield one row with the count that `load` gives."""
        count = load(partition)
        for _ in partition:  # Spark takes a task that leaves rows unread for one that has failed.
            pass
        yield pa.RecordBatch.from_pydict({"count": [count]})

    counts = rows.mapInArrow(load_and_count, "count long")
    [(total,)] = counts.agg(F.sum("count")).collect()
    return total or 0  # The sum of no rows is null.
