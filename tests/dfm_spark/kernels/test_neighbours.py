import numpy as np

from dfm_spark.kernels import neighbours
from dfm_spark.kernels.hamming import pack_items
from tests.support.rules import no_rules


def test_the_nearest_clusters_hold_nearly_all_of_the_nearest_codes(monkeypatch):
    random = np.random.default_rng(0)
    count = 20_000
    queried = np.arange(200)
    tastes = random.standard_normal((30, 65))[random.integers(30, size=count)]
    codes = np.float32(np.sign(tastes + 0.8 * random.standard_normal((count, 65))))
    codes[0] = 0
    items = pack_items(codes, 1, np.zeros(count))
    rules = no_rules(0, count, 20).for_similar_items(queried)
    clusters = neighbours.cluster_codes(items)
    [(_, exact, _)] = neighbours.nearest_in_code(items, queried, rules)

    def recalls(searched):
        monkeypatch.setattr(neighbours, "_SEARCHED_ITEMS", searched)
        [(_, found, _)] = neighbours.nearest_in_code(items, queried, rules, clusters)
        return np.array([np.isin(ours, theirs).mean() for ours, theirs in zip(found, exact, strict=True)])

    assert recalls(1).mean() < 0.95 < recalls(3000).mean()
    assert recalls(count).min() == recalls(1)[0] == 1
