"""A model's job in this process, on a small log with awkward ids."""

import csv

from recs_core import open_latest
from recs_core.app.cli import run_model
from recs_models.registry import MODELS

ITEMS = ["007", "a,b", 'say "hi"', "it's", "\\.", "x'); DROP TABLE t; --", "two\nlines", "zoë", "%s"]


class Shop:
    def __init__(self, spark, folder, capsys, *settings):
        self.spark, self.folder, self.capsys, self.settings = spark, folder, capsys, settings

    def job(self, *flags, users=range(6), model="popular"):
        """Returns the status, and all that was said."""
        lines = [(f"0{user}'", ITEMS[(user + n) % len(ITEMS)]) for user in users for n in range(4)]
        with (log := self.folder / "log.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("user", "item"), *lines])
        own, status = [f"events.path={log}", f"output.path={self.folder}/out", "output.top_n=3"], 0
        try:
            run_model(MODELS[model], ["--set", *own, *self.settings, *flags])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(self.capsys.readouterr())

    @property
    def latest(self):
        return open_latest(self.spark, self.folder / "out/popular")
