"""`Codes` repeats the job's scores and rules in a file of its own, so its lists must equal the job's."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dfm_spark import Codes, codes
from dfm_spark.model import Dfm
from recs_core import Settings, open_latest
from recs_core.app.job import run_period
from tests.support.frames import lists, rows
from tests.support.logs import saved, two_tastes

USERS = 30
ITEMS = 40
TOP_N = 8
CAP = 2


@pytest.mark.slow
def test_lists_equal_the_jobs_under_a_category_cap_markets_and_boosts(spark, tmp_path):
    random = np.random.default_rng(0)
    users = pd.DataFrame({"user": range(USERS), "country": random.choice(["UK", "FR", None], USERS)})
    items = pd.DataFrame(
        {
            "item": range(ITEMS),
            "shelf": random.choice([*"aabbcd", None], ITEMS),
            "sold_in": random.choice(["UK", "FR", None, None], ITEMS),
            "in_stock": random.random(ITEMS) > 0.1,
            "margin": random.choice([0.5, 1, 2], ITEMS),
        }
    )
    item_rules = {"category": "shelf", "market": "sold_in", "eligible": "in_stock", "boost": "margin"}
    settings = Settings(
        events=saved(two_tastes(USERS), tmp_path / "events.parquet") | {"time": "time"},
        users=saved(users, tmp_path / "users.parquet") | {"market": "country"},
        items=saved(items, tmp_path / "items.parquet") | item_rules,
        output={"path": str(tmp_path), "top_n": TOP_N, "max_per_category": CAP},
        dfm={"bits": 16, "rounds": 1, "rerank": 0},
        ranker={"enabled": False},
    )

    run_period(Dfm, spark, settings, None)

    run = open_latest(spark, tmp_path / "dfm")
    published = lists(rows(run.table("recommendations")))
    served = Codes(run.path)

    def served_lists():
        return {user: served.recommend(user)["item"].to_pylist() for user in range(USERS)}

    assert served_lists() == published
    in_uk, respelled, elsewhere = (served.recommend("new", market=name) for name in ("UK", " uk", "JP"))
    assert respelled == in_uk != elsewhere
    served._settings["output"]["max_per_category"] = None
    assert served_lists() != published, "The cap must matter to these lists."

    # A copy of the file works with nothing else of the project, and with no library but NumPy and Arrow.
    shutil.copy(codes.__file__, tmp_path)
    blocked = dict.fromkeys(["recs_core", "dfm_spark", "pyspark", "numba", "scipy", "pydantic"])
    program = (
        f"import sys; sys.modules.update({blocked}); from codes import Codes; "
        "print(Codes('dfm').recommend(0)['item'].to_pylist())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output == f"{published[0]}\n"
