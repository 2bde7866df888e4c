"""Times the jobs beside MLlib's ALS, each as a whole command: python benchmarks/speed.py EVENTS"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    command = ["spark-submit", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", help="Parquet with integer columns user and item")
    parser.add_argument("--models", nargs="+", default=["fire", "dfm"])
    parser.add_argument("--blocks", nargs="+", type=int, default=[2, 4], help="ALS gets the best of these")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        peer = min(
            seconds(ROOT / "benchmarks/als_peer.py", flags.events, f"{out}/als", n) for n in flags.blocks
        )
        print(f"| Command | Seconds | Speed against ALS |\n|---|---|---|\n| MLlib ALS | {peer:.0f} | 1 |")
        for model in flags.models:
            settings = [f"events.path={flags.events}", f"output.path={out}"]
            ours = seconds(ROOT / f"jobs/{model}_period.py", "--set", *settings)
            print(f"| {model.upper()} | {ours:.0f} | {peer / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
