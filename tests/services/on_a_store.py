"""Two nights, a rollback and a much-replaced pointer, all at one URI: spark-submit on_a_store.py URI"""

import sys
from concurrent.futures import ThreadPoolExecutor

from fire_spark.job import main
from recs_core import open_latest
from recs_core.spark.session import start_spark
from recs_core.storage.location import Location

spark, uri = start_spark("on a store"), sys.argv[1]
home, runs = Location.of(spark, uri), []
flags = [
    "--set",
    f"events.path={uri}/in/*.csv",
    "events.time=time",
    f"history.path={uri}/history",
    f"output.path={uri}/out",
]
for month in (1, 2):
    lines = [f"u{n % 5},i{n % (6 + month)},2024-0{month}-{n + 1}" for n in range(12)]
    (home / "in/night.csv").write_text("\n".join(["user,item,time", *lines]))
    main([*flags, "--outcome", f"{uri}/outcome.json"])
    runs.append(open_latest(spark, f"{uri}/out/fire"))
assert [run.manifest["input"]["events"] for run in runs] == [12, 24]
assert runs[1].manifest["warm_start"]
assert runs[1].table("recommendations").count() == runs[1].manifest["rows"]["recommendations"] > 0
assert (home / "outcome.json").read_json()["state"] == "succeeded"
main([*flags, "--rollback"])
assert open_latest(spark, f"{uri}/out/fire").period == "2024-01"

pointers = [
    {"period": run.period, "run": f"runs/{run.path.rpartition('/')[2]}", "note": "x" * 99 * n}
    for n, run in enumerate(runs)
]
with ThreadPoolExecutor() as pool:
    writing = pool.submit(lambda: [(home / "out/fire/latest.json").replace_json(x) for x in pointers * 75])
    periods = []
    while not writing.done():
        periods.append(open_latest(spark, f"{uri}/out/fire").period)
    writing.result()
assert set(periods) == {"2024-01", "2024-02"}
print(f"{len(periods)} reads, each of a whole run")
