"""Prints the table of new items in docs/quality.md: python benchmarks/rules.py"""

from pathlib import Path

import pandas as pd
from commands import FIXED
from pyspark.sql import SparkSession
from quality import settings_of
from tables import Rows, print_tables
from updates import JOBS, retail_lines, run

EMBEDDED = Path("data/online-retail-embedded.parquet")  # From the recipe in docs/input.md.
SLOTS = 2


def new_items(spark: SparkSession) -> Rows:
    """Online Retail: two slots for the items unsold by November, among users who then buy one of them"""
    yield ["Model", "Descriptions as", "Items", "Users", "Precision", "Of a random pick", "Ratio"]
    lines, times = retail_lines()
    plain = settings_of("online-retail", f"output.new_item_slots={SLOTS}", FIXED)
    sales = (lines.CustomerID != "") & (lines.Quantity.astype(int) > 0)
    before, after = lines[sales & (times < "2011-11")], lines[sales & (times.dt.to_period("M") == "2011-11")]
    unsold = set(pd.read_csv(plain.items.path, dtype=str).StockCode) - set(before.StockCode)
    bought = after[after.StockCode.isin(unsold) & after.CustomerID.isin(before.CustomerID)]
    hits = set(zip(bought.CustomerID, bought.StockCode, strict=True))
    users, kinds = bought.CustomerID.nunique(), {"TF-IDF": plain}
    if EMBEDDED.exists():
        embedded = {"path": str(EMBEDDED), "id": "StockCode", "vector": ["embedding"]}
        kinds["embeddings"] = plain.changed({"items": embedded})
    for model in JOBS:
        for kind, settings in kinds.items():
            lists = pd.read_parquet(f"{run(spark, model, settings, '2011-10').path}/recommendations")
            last = lists[lists["rank"] > settings.output.top_n - SLOTS]
            precision = len(hits & set(zip(last.user, last.item, strict=True))) / SLOTS / users
            chance = len(hits) / len(unsold) / users
            yield [model, kind, len(unsold), users, precision, chance, f"{precision / chance:.1f}×"]


if __name__ == "__main__":
    print_tables(__doc__, new_items)
