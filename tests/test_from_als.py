"""The examples of docs/from-als.md, as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.frames import frame, lists, rows

PAGE = Path(__file__).parents[1] / "docs/from-als.md"
DRINKS = ["tea", "milk", *(f"drink {number}" for number in range(10))]
FOOD = ["bread", "jam", *(f"food {number}" for number in range(10))]


@pytest.mark.parametrize("package", ["fire_spark", "dfm_spark"])
@pytest.mark.slow
def test_the_examples_run(spark, tmp_path, package):
    random = np.random.default_rng(0)
    bought = [(f"c{n}", x) for n in range(200) for x in random.permutation([DRINKS, FOOD][n % 2])[:4]]
    customers, products = zip(("ann", "bread"), ("ann", "jam"), *bought, strict=True)
    events = frame(spark, customer=customers, product=products, quantity=[1] * len(products))
    names = {"spark": spark, "events": events, "folder": str(tmp_path / "model")}
    page = PAGE.read_text().replace("fire_spark", package).replace("FIRE", package.partition("_")[0].upper())
    estimating, fitting, *later = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(estimating.replace("True)", "True, rank=8, maxIter=1)"), names)
    assert names["by_user"].where("size(recommendations) = 10").count() == 201

    exec(
        fitting.replace('"output":', '"dfm": {"bits": 8, "rounds": 1}, "fire": {"rank": 2}, "output":'), names
    )
    before = lists(names["lists"])
    exec(later[0], names)
    nested = names["nested"].where("user = 'ann'").head()["recommendations"]
    exec("".join(later[1:]), names)

    assert [x["item"] for x in nested] == before["ann"]
    assert set(before["ann"]) == set(FOOD[2:])
    fallback = rows(names["model"].fallback()).item.tolist()
    assert lists(names["some_lists"]) == {"ann": before["ann"], "a stranger": fallback}
    assert np.isfinite(rows(names["scores"]).score).tolist() == [True] * 3
    baskets = lists(names["basket_lists"])
    assert set(baskets[1]) == set(DRINKS[2:])
    assert set(baskets[2]) < set(FOOD[1:])
    names["model"].close()
