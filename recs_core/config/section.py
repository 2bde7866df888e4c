"""The base class of the config's sections, and the types that they share.

The docstring under a field is its entry in docs/settings.md and in --help.
"""

from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, SerializationInfo
from pydantic.fields import FieldInfo

from recs_core.config.secrets import public_path

Finite = Annotated[float, Field(ge=-1e6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Days = Annotated[float, Field(gt=0)]
NO_SECRETS = {"hides_secrets": True}  # The pydantic context in which a dump hides secrets.


def _dumped_path(path: str, info: SerializationInfo) -> str:
    return public_path(path) if info.context == NO_SECRETS else path


Uri = Annotated[str, Field(min_length=1), PlainSerializer(_dumped_path)]  # Or a plain path.


class Section(BaseModel):
    """A table of the config, which refuses keys that it does not know."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        ser_json_inf_nan="strings",
        use_attribute_docstrings=True,
    )


def sections_in(section: Section) -> Iterator[Section]:
    """Yield the section, and every section that is nested in it."""
    yield section
    for _, value in section:
        if isinstance(value, Section):
            yield from sections_in(value)


def has_named_sections(field: FieldInfo) -> bool:
    """Say whether a field holds sections by names that the user chooses, as `[lists.NAME]` does."""
    if get_origin(field.annotation) is not dict:
        return False
    _, value_type = get_args(field.annotation)
    return isinstance(value_type, type) and issubclass(value_type, Section)


def section_type(field: FieldInfo) -> type[Section] | None:
    """Return the class of the section that a field holds, or None if the field holds a plain value."""
    annotation: Any = field.annotation
    if has_named_sections(field):
        _, annotation = get_args(annotation)
    while get_args(annotation):  # Unwraps `X | None` and `Annotated[X, ...]`.
        annotation = get_args(annotation)[0]
    is_section = isinstance(annotation, type) and issubclass(annotation, Section)
    return annotation if is_section else None
