"""A Redis transaction whose commands are sent as they are made.

The client's own pipeline keeps all commands in memory until the end, and ours may hold a million lists' rows.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# A `redis.Redis`, and one of its connections. The package is optional, so it is not imported here.
Client = Any
Connection = Any
Command = tuple[str, ...]  # A command's name, and then its arguments.


@contextmanager
def watching(client: Client, keys: list[str]) -> Iterator[Connection]:
    """Yield a connection of its own, whose transaction fails if any of these keys changes from now on."""
    connection = client.connection_pool.make_connection()
    try:
        _call(connection, ("WATCH", *keys))
        yield connection
    finally:
        connection.disconnect()  # Redis discards a transaction that was not run.


def run_transaction(connection: Connection, commands: Iterable[Command]) -> None:
    """Run the commands as one step, between which no reader comes. Raises if Redis does not run them."""
    _call(connection, ("MULTI",))
    for command in commands:
        _call(connection, command)  # Redis only queues it.
    results = _call(connection, ("EXEC",))
    if results is None:
        raise RuntimeError("Another job changed the lists in Redis meanwhile, or Redis evicted some.")
    for result in results:
        if isinstance(result, Exception):
            raise result


def _call(connection: Connection, command: Command) -> Any:
    """Send a command, and return the reply. No retry, since a new connection has no transaction."""
    connection.send_command(*command, check_health=False)
    return connection.read_response()
