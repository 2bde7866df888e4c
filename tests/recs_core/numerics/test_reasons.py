import numpy as np

from recs_core.numerics.reasons import Reasons, replace_reasons
from tests.support.rules import no_rules


def test_only_an_eligible_item_with_a_strong_link_replaces_a_reason_and_its_strength_is_at_most_one():
    eligible = np.array([True, False, True, True])
    constraints = no_rules(1, 4, 5)._replace(eligible=eligible, min_reason_strength=0.7)
    reasons = Reasons(np.full((1, 5), 3, np.int32), np.full((1, 5), 0.75, np.float32))
    proposed = Reasons(np.int32([[0, 0, 1, -1, 2]]), np.float32([[0.7, 0.69, 0.9, 0.9, 1.5]]))

    replace_reasons(reasons, proposed, constraints)

    columns = reasons.as_details()
    assert columns["because"].tolist() == [[0, 3, 3, 3, 2]]
    np.testing.assert_array_equal(columns["because_strength"], np.float32([[0.7, 0.75, 0.75, 0.75, 1]]))
