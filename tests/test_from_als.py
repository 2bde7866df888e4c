"""The examples of docs/from-als.md, as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.frames import frame, lists, rows

PAGE = Path(__file__).parents[1] / "docs/from-als.md"
DRINKS, FOOD = ["tea", "milk", "sugar", "coffee", "cocoa"], ["bread", "butter", "jam", "cheese", "ham"]


@pytest.mark.parametrize("package", ["fire_spark", "dfm_spark"])
def test_the_examples_run(spark, tmp_path, package):
    random = np.random.default_rng(0)
    bought = [(f"c{n}", x) for n in range(80) for x in random.choice([DRINKS, FOOD][n % 2], 4, replace=False)]
    customers, products = zip(("ann", "bread"), ("ann", "jam"), *bought, strict=True)
    events = frame(spark, customer=customers, product=products, quantity=[1] * len(products))
    names = {"spark": spark, "events": events, "folder": str(tmp_path / "model")}
    fitting, *later = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text().replace("fire_spark", package))

    exec(
        fitting.replace('"output":', '"dfm": {"bits": 8, "rounds": 1}, "fire": {"rank": 2}, "output":'), names
    )
    before = lists(names["lists"])
    exec(later[0], names)
    nested = names["nested"].where("user = 'ann'").head()["recommendations"]
    exec("".join(later[1:]), names)

    assert [x["item"] for x in nested] == before["ann"]
    assert set(before["ann"][:3]) == {"butter", "cheese", "ham"}
    fallback = rows(names["model"].fallback()).item.tolist()
    assert lists(names["some_lists"]) == {"ann": before["ann"], "a stranger": fallback}
    assert np.isfinite(rows(names["scores"]).score).tolist() == [True] * 3
    baskets = lists(names["basket_lists"])
    assert set(baskets[1][:3]) == {"sugar", "coffee", "cocoa"}
    assert set(baskets[2][:4]) == set(FOOD) - {"bread"}
    names["model"].unpersist()
