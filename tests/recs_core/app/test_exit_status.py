"""Status 2 tells a scheduler not to retry, so only a fault that is known to last may get it."""

import pytest

from recs_core.app.exit_status import expected_failure
from recs_core.errors import InputError, SeveralErrors, StoreError


def store_error(answer):
    error = StoreError("Cannot write to output.path.")
    error.__context__ = answer
    return error


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (PermissionError("/srv/out"), 2),
        (OSError("org.apache.hadoop.security.AccessControlException: user=shop"), 2),
        (OSError('FATAL:  password authentication failed for user "shop"'), 2),
        (OSError('FATAL:  database "shp" does not exist'), 2),
        (OSError("FATAL:  sorry, too many clients already"), 1),
        (OSError("Operation failed: 'The server is busy.', 503, PUT, ServerBusy"), 1),
        (OSError("429 The object exceeded the rate limit for mutation operations"), 1),
        (OSError("something new\n\tat org.apache.hadoop.fs.FileSystem.setPermission(FileSystem.java)"), 1),
    ],
)
def test_a_stores_answer_decides_the_status(answer, status):
    assert expected_failure(store_error(answer)).exit_status == status


def test_a_bad_setting_beside_an_unknown_answer_still_needs_a_change():
    errors = SeveralErrors([store_error(OSError("something new")), InputError("No such column.")])
    assert expected_failure(errors).exit_status == 2
