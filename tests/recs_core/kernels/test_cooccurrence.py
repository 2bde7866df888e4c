import numpy as np
import pytest

from recs_core.kernels import cooccurrence
from recs_core.kernels.sparse import from_scipy
from tests.support.dense_fire import keep_largest


@pytest.mark.parametrize("entries", [1, 40, 150, 10_000])
@pytest.mark.parametrize("cells", [1, 100, 10_000])
def test_rows_of_the_graph_do_not_depend_on_what_memory_holds(monkeypatch, entries, cells):
    monkeypatch.setattr(cooccurrence, "_HELD_ENTRIES", entries)
    monkeypatch.setattr(cooccurrence, "_HELD_CELLS", cells)
    random, items = np.random.default_rng(0), slice(2, 27)
    users = random.integers(1, 4, (80, 30)) * (random.random((80, 30)) < 1.5 / np.arange(2, 32))
    reach = (users > 0).T @ (users > 0).sum(axis=1)
    blocks = [cooccurrence.touching(from_scipy(block), items) for block in np.split(users, [0, 10, 45])]

    found = cooccurrence.graph_rows(blocks, items, reach, keep=5)

    np.testing.assert_array_equal(found.scipy().toarray(), keep_largest(users.T @ users, 5)[items])
