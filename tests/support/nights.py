"""A shop whose job runs night after night in this process, on generated files."""

import json

import numpy as np
import pandas as pd

from recs_core.app.cli import run_model
from recs_models.registry import MODELS


def shop_log(start="2024-01-01", days=60, count=3000, seed=0, user="u{}", item="i{}"):
    """Events of 200 users on 60 items. Even users choose even items."""
    random = np.random.default_rng(seed)
    users = random.integers(200, size=count)
    items = 2 * random.integers(30, size=count) + users % 2
    times = pd.Timestamp(start) + pd.to_timedelta(
        np.sort(random.integers(days * 86_400, size=count)), unit="s"
    )
    return pd.DataFrame({"user": map(user.format, users), "item": map(item.format, items), "time": times})


def night_log(day, count=50, **options):
    """The events of one day of March 2024, which follows `shop_log`."""
    return shop_log(f"2024-03-{day:02}", days=1, count=count, seed=day, **options)


class Nights:
    def __init__(self, folder, capsys, model="popular"):
        self.folder = folder
        self.capsys = capsys
        self.model = model
        self.settings = [f"events.path={folder}/events.csv", "events.time=time", f"output.path={folder}/out"]
        self.said = ""

    def with_history(self):
        self.settings.append(f"history.path={self.folder}/history")
        return self

    def write(self, table, name="events.csv"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(table).to_csv(self.folder / name, index=False)
        return self.folder / name

    def job(self, *flags, events=None):
        """Run the job, perhaps on new events, and return its status. `flags` may begin with settings."""
        if events is not None:
            self.write(events)
        status = 0
        try:
            run_model(MODELS[self.model], ["--set", *self.settings, *flags])
        except SystemExit as stop:
            status = stop.code
        self.said = "".join(self.capsys.readouterr())
        return status

    def publish(self, *flags, events=None):
        assert self.job(*flags, events=events) == 0, self.said

    def refuse(self, *flags, events=None, saying):
        """Run a job that must stop with this text and move no pointer. Returns the advised overrides."""
        pointers = [file.read_text() for file in self.folder.glob("out/*/latest.json")]
        assert (self.job(*flags, events=events), saying in self.said) == (2, True), self.said
        assert pointers == [file.read_text() for file in self.folder.glob("out/*/latest.json")]
        return self.said.rpartition("--set ")[2].split()

    @property
    def run(self):
        home = self.folder / "out" / self.model
        return home / json.loads((home / "latest.json").read_text())["run"]

    @property
    def manifest(self):
        return json.loads((self.run / "manifest.json").read_text())

    @property
    def event_count(self):
        return self.manifest["input"]["events"]

    def table(self, name="recommendations"):
        return pd.read_parquet(self.run / name)

    def let_days_pass(self, days):
        """Make every run so many days older."""
        for file in self.folder.glob("out/*/runs/*/manifest.json"):
            manifest = json.loads(file.read_text())
            for key in manifest.keys() & {"created", "amended"}:
                manifest[key] = (pd.Timestamp(manifest[key]) - pd.Timedelta(days=days)).isoformat()
            file.write_text(json.dumps(manifest))
