"""The section `[deliver]`, which names the sinks that a published run is exported to."""

from typing import Annotated

from pydantic import AfterValidator

from recs_core.config.section import Section


class CatalogDestination(Section):
    """Tables in Spark's catalog."""

    prefix: str = "recs_"
    """What stands before each table's name, with any database: `"shop.{model}_"`."""


def _variable_name(text: str) -> str:
    """Validate `url_env`, which names an environment variable so that the config holds no password."""
    if not text.isidentifier():
        raise ValueError("it takes the name of an environment variable, and not the URL that this holds")
    return text


VariableName = Annotated[str, AfterValidator(_variable_name)]


class PostgresDestination(Section):
    """Tables in Postgres."""

    url_env: VariableName
    """The environment variable that holds the URL, which is like `postgresql://user:password@host/shop`."""
    prefix: str = "recs_"
    """What stands before each table's name, with any schema: `"shop.{model}_"`."""


class RedisDestination(Section):
    """Hashes in Redis."""

    url_env: VariableName
    """The environment variable that holds the URL, which is like `redis://:password@host:6379/0`."""
    prefix: str = "recs:"
    """What stands before each hash's key, such as `"shop:{model}:"`."""


class DeliverSettings(Section):
    """[Where the lists go](delivery.md) once a run is published."""

    postgres: PostgresDestination | None = None
    redis: RedisDestination | None = None
    catalog: CatalogDestination | None = None
