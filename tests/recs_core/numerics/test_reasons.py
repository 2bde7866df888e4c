import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.reasons import Reasons, replace_reasons
from tests.support.rules import no_rules


def test_only_an_eligible_item_with_a_strong_link_replaces_a_reason_and_its_strength_is_at_most_one():
    eligible = np.array([True, False, True, True])
    constraints = no_rules(1, 4, 5)._replace(eligible=eligible, min_reason_strength=0.7)
    reasons = Reasons(np.full((1, 5), 3, np.int32), np.full((1, 5), 0.75, np.float32))
    proposed = Reasons(np.int32([[0, 0, 1, -1, 2]]), np.float32([[0.7, 0.69, 0.9, 0.9, 1.5]]))

    replace_reasons(reasons, proposed, np.zeros((1, 5), np.int32), constraints)

    columns = reasons.as_details()
    assert columns["because"].tolist() == [[0, 3, 3, 3, 2]]
    np.testing.assert_array_equal(columns["because_strength"], np.float32([[0.7, 0.75, 0.75, 0.75, 1]]))


def test_a_reason_needs_support_in_either_direction_and_must_not_be_disliked_by_that_user():
    constraints = no_rules(3, 4, 3)._replace(
        supported_pairs=sparse.from_entries([0, 3], [3, 1], 1, (4, 4)),
        disliked=sparse.from_entries([2], [0], 1, (3, 4)),
    )
    proposed = Reasons(np.int32([[0, 1, 2]] * 2), np.ones((2, 3), np.float32))
    for last_two_users in (constraints.view(slice(1, 3)), constraints.take(np.array([1, 2]))):
        reasons = Reasons.none((2, 3))
        replace_reasons(reasons, proposed, np.full((2, 3), 3, np.int32), last_two_users)
        assert reasons.items.tolist() == [[0, 1, -1], [-1, 1, -1]]
