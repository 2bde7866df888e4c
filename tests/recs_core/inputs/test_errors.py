"""The remedies that an error carries."""

import pickle

import pytest

from recs_core.config.loading import apply_overrides, validate_settings
from recs_core.errors import EmptyPeriod, InputError, Remedy, SeveralErrors

SEPARATOR = Remedy("events.options.sep", ";")


@pytest.mark.parametrize(
    "value", [";", "", "\t", "\r", "\\", "a NOT IN ('', \"é\")", "1", 1, False, [], ["a"]]
)
def test_a_remedy_sets_its_value_as_an_override_and_as_it_is_printed(value):
    remedy = Remedy("events.key", value)
    for text in (remedy.as_override(), str(remedy)):
        assert apply_overrides({}, [text]) == {"events": {"key": value}}


@pytest.mark.parametrize(
    "error",
    [
        InputError("Bad."),
        EmptyPeriod("Empty."),
        InputError(f"Set {SEPARATOR}.", [SEPARATOR]),
        SeveralErrors([InputError("Bad."), InputError(f"Set {SEPARATOR}.", [SEPARATOR])]),
    ],
)
def test_an_error_survives_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error)
    assert str(copy) == str(error)
    assert copy.remedies == error.remedies


def test_the_remedy_for_a_single_value_is_a_list():
    with pytest.raises(InputError) as refusal:
        validate_settings({"events": {"context": "device"}})
    assert refusal.value.remedies == [Remedy("events.context", ["device"])]
