import numpy as np
import pytest

from recs_core.numerics import cooccurrence
from recs_core.numerics.cooccurrence import Terms, graph_rows, sample_terms, sampling_budgets
from recs_core.numerics.sparse import from_scipy
from tests.support.dense_fire import keep_largest

ITEM_POPULARITY = 1.5 / np.arange(2, 32)
HAS_ITEM = np.random.default_rng(1).random((80, 30)) < ITEM_POPULARITY
USERS = np.random.default_rng(0).integers(1, 4, (80, 30)) * HAS_ITEM
PRODUCT_COUNTS = (USERS > 0).T @ (USERS > 0).sum(axis=1)


@pytest.mark.parametrize("entries", [1, 40, 150, 10_000])
@pytest.mark.parametrize("cells", [1, 100, 10_000])
def test_rows_of_the_graph_do_not_depend_on_what_memory_holds(monkeypatch, entries, cells):
    monkeypatch.setattr(cooccurrence, "_MAX_ENTRIES_IN_MEMORY", entries)
    monkeypatch.setattr(cooccurrence, "_MAX_DENSE_CELLS", cells)
    items = slice(2, 27)
    blocks = [Terms(rows, rows).for_items(items) for rows in map(from_scipy, np.split(USERS, [0, 10, 45]))]

    graph = graph_rows(blocks, PRODUCT_COUNTS[items], 30, keep=5)

    np.testing.assert_array_equal(graph.scipy().toarray(), keep_largest(USERS.T @ USERS, 5)[items])


@pytest.mark.parametrize(("entries", "cells"), [(1, 100), (150, 1), (10_000, 1)])
@pytest.mark.parametrize("rows_per_user", [1, 5])
def test_entries_of_under_three_distinct_users_go_before_the_cut(monkeypatch, entries, cells, rows_per_user):
    monkeypatch.setattr(cooccurrence, "_MAX_ENTRIES_IN_MEMORY", entries)
    monkeypatch.setattr(cooccurrence, "_MAX_DENSE_CELLS", cells)
    owners = np.arange(80) // rows_per_user
    rows = from_scipy(USERS)
    rows.values[::7] = 0  # Stored zeros, as of refunded items.
    weights = rows.scipy().toarray()
    parts = (slice(0, 10), slice(10, 45), slice(45, 80))
    blocks = [Terms(rows.take(part), rows.take(part), owners[part] / 80) for part in parts]

    graph = graph_rows(blocks, PRODUCT_COUNTS, 30, keep=5, min_users=3)

    support = sum(weights[owners == user].T @ weights[owners == user] > 0 for user in set(owners))
    expected = keep_largest(weights.T @ weights * (support >= 3), 5)
    assert (expected != keep_largest(weights.T @ weights, 5)).any()
    np.testing.assert_array_equal(graph.scipy().toarray(), expected)


def test_a_sample_keeps_to_its_budget_and_gives_the_graph_on_average():
    rows = from_scipy(USERS)
    budgets = np.where(PRODUCT_COUNTS > 40, PRODUCT_COUNTS / 5, PRODUCT_COUNTS)
    degrees = USERS.sum(axis=0)
    rates = np.where(budgets < PRODUCT_COUNTS, budgets / np.maximum(degrees, 1), np.inf)
    # Evenly spread hashes make the mean exact but for their spacing.
    hashes = np.arange(0.5, 1000) / 1000

    samples = [sample_terms(rows, rows.values, rates, np.full(80, value)) for value in hashes]

    coefficients = np.array([terms.coefficients.scipy().toarray() for terms in samples])
    np.testing.assert_allclose(coefficients.mean(axis=0), USERS, rtol=0.03)
    np.testing.assert_allclose((USERS > 0).sum(axis=1) @ (coefficients > 0).mean(axis=0), budgets, rtol=0.1)


def test_a_budget_spares_rare_items_and_items_of_a_few_heavy_users():
    product_counts = np.array([0, 2000, 100_000, 30_000_000])
    user_counts = np.array([0, 100, 20, 100_000])
    np.testing.assert_allclose(sampling_budgets(product_counts, user_counts), [0, 2000, 100_000, 300_000])
