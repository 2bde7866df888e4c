import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.matrix import keep_entries, mark_heaviest


def test_only_a_rows_heaviest_entries_stay_and_ties_go_to_the_smaller_column():
    weights = sparse.from_scipy(np.array([[1, 3, 2, 2], [0, 1, 0, 0]]))
    assert keep_entries(weights, mark_heaviest(weights, 2)).scipy().toarray().tolist() == [
        [0, 3, 2, 0],
        [0, 1, 0, 0],
    ]
    assert mark_heaviest(weights, 0).all()
