import numpy as np
import pytest

from recs_core.numerics import sparse
from recs_core.numerics.constraints import blank_lists, first_permitted
from recs_core.ranker.kernels import candidates
from recs_core.ranker.kernels.pairs import edge_weights, feature_scores, graph_scores
from recs_core.ranker.kernels.tables import FeatureTables
from tests.support.rules import best_of, filled, permitted, random_rules

USERS, ITEMS, TOP_N = 9, 40, 5


@pytest.fixture(params=range(6))
def random(request):
    return np.random.default_rng(request.param)


def random_matrix(random, height, width, share=0.2):
    dense = np.float32(random.random((height, width)) * (random.random((height, width)) < share))
    return dense, sparse.from_scipy(dense)


def test_linked_candidates_are_the_best_permitted_ones_of_the_product(random):
    (weights, sparse_weights), (graph, sparse_graph) = (
        random_matrix(random, x, ITEMS) for x in (USERS, ITEMS)
    )
    rules, best = random_rules(random, USERS, ITEMS, TOP_N), blank_lists(USERS, TOP_N)
    candidates.fill_best_linked(sparse_weights, sparse_graph, rules, best)
    for row, scores in enumerate(weights @ graph):
        assert filled(best[row]) == best_of(scores, rules, row, scores > 0)


def test_trending_candidates_are_the_first_permitted_ones(random):
    rules, best = random_rules(random, USERS, ITEMS, TOP_N), blank_lists(USERS, TOP_N)
    order = np.int32(random.permutation(ITEMS))
    first_permitted(order, rules, best)
    for row in range(USERS):
        assert filled(best[row]) == order[permitted(rules, row)[order]][:TOP_N].tolist()


def test_tables_that_lead_only_to_eligible_items_give_the_same_candidates(random):
    weights, follows, near = (random_matrix(random, height, ITEMS)[1] for height in (USERS, ITEMS, ITEMS))
    rules = random_rules(random, USERS, ITEMS, TOP_N)
    tables = FeatureTables.of({"trend.day": random.random(ITEMS)}, follows, near, sparse.empty(ITEMS, 0))
    narrowed = tables.leading_only_to(rules.eligible)

    def found_in(tables):
        lists = [blank_lists(USERS, TOP_N) for _ in range(3)]
        candidates.fill_best_linked(weights, tables.follows, rules, lists[0])
        candidates.fill_best_linked(weights, tables.near, rules, lists[1])
        first_permitted(tables.trending[0], rules, lists[2])
        return np.array(lists)

    np.testing.assert_array_equal(found_in(narrowed), found_in(tables))
    led_to = np.concatenate([narrowed.follows.indices, narrowed.near.indices, *narrowed.trending])
    assert not rules.eligible.all()
    assert rules.eligible[led_to].all()


def test_sums_at_pairs_equal_the_dense_products(random):
    (weights, sparse_weights), (graph, sparse_graph) = (
        random_matrix(random, x, ITEMS) for x in (USERS, ITEMS)
    )
    pairs = random_matrix(random, USERS, ITEMS, 0.5)[1]
    cells = pairs.rows, pairs.indices

    sums, contributors = graph_scores(sparse_weights, sparse_graph, pairs)
    np.testing.assert_allclose(sums, (weights @ graph)[cells], rtol=1e-5)
    assert (
        contributors.tolist()
        == np.where(sums > 0, (weights[..., None] * graph).argmax(1)[cells], -1).tolist()
    )
    alike = feature_scores(sparse_weights, sparse_graph, pairs)
    np.testing.assert_allclose(alike, (weights @ graph @ graph.T)[cells], rtol=1e-5)
    entries = candidates.entries_in(sparse_weights, pairs)
    np.testing.assert_array_equal(np.append(sparse_weights.values, 0)[entries], weights[cells])


def test_a_repeated_item_stands_for_its_first_preferred_entry():
    pairs = sparse.csr([0, 5, 7], [3, 4, 3, -1, 3, 3, 3], np.zeros(7), 5)
    is_preferred = np.array([0, 0, 1, 1, 1, 0, 0], bool)
    assert candidates.first_occurrences(pairs, is_preferred).tolist() == [2, 1, 2, -1, 2, 5, 5]


def test_an_edge_has_its_value_and_a_missing_one_zero(random):
    graph, sparse_graph = random_matrix(random, ITEMS, ITEMS)
    sources, targets = (random.integers(low, ITEMS, 200, np.int32) for low in (-1, 0))
    found = edge_weights(sparse_graph, sources, targets)
    np.testing.assert_array_equal(found, graph[sources, targets] * (sources >= 0))
