import numpy as np
import pytest

from recs_core.numerics import cooccurrence
from recs_core.numerics.cooccurrence import Terms, budgets_of, graph_rows, sampled
from recs_core.numerics.sparse import from_scipy
from tests.support.dense_fire import keep_largest

USERS = np.random.default_rng(0).integers(1, 4, (80, 30)) * (
    np.random.default_rng(1).random((80, 30)) < 1.5 / np.arange(2, 32)
)
REACH = (USERS > 0).T @ (USERS > 0).sum(axis=1)


@pytest.mark.parametrize("entries", [1, 40, 150, 10_000])
@pytest.mark.parametrize("cells", [1, 100, 10_000])
def test_rows_of_the_graph_do_not_depend_on_what_memory_holds(monkeypatch, entries, cells):
    monkeypatch.setattr(cooccurrence, "_HELD_ENTRIES", entries)
    monkeypatch.setattr(cooccurrence, "_HELD_CELLS", cells)
    items = slice(2, 27)
    blocks = [Terms(rows, rows).of(items) for rows in map(from_scipy, np.split(USERS, [0, 10, 45]))]

    found = graph_rows(blocks, REACH[items], 30, keep=5)

    np.testing.assert_array_equal(found.scipy().toarray(), keep_largest(USERS.T @ USERS, 5)[items])


def test_a_sample_keeps_to_its_budget_and_gives_the_graph_on_average():
    rows, budgets, degrees = from_scipy(USERS), np.where(REACH > 40, REACH / 5, REACH), USERS.sum(axis=0)
    rates = np.where(budgets < REACH, budgets / np.maximum(degrees, 1), np.inf)
    # Evenly spread draws make the mean exact but for their grain.
    samples = [sampled(rows, rows.values, rates, np.full(80, x)).factors for x in np.arange(0.5, 1000) / 1000]
    factors = np.array([x.scipy().toarray() for x in samples])
    np.testing.assert_allclose(factors.mean(axis=0), USERS, rtol=0.03)
    np.testing.assert_allclose((USERS > 0).sum(axis=1) @ (factors > 0).mean(axis=0), budgets, rtol=0.1)


def test_a_budget_spares_rare_items_and_items_of_a_few_heavy_users():
    reach, users = np.array([0, 2000, 100_000, 30_000_000]), np.array([0, 100, 20, 100_000])
    np.testing.assert_allclose(budgets_of(reach, users), [0, 2000, 100_000, 300_000])
