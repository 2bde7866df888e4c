"""Erasing forgotten users from a backtest's report, which shows a dozen users with their latest items."""

import html
import re

import pyarrow as pa

from recs_core.columns import USER
from recs_core.inputs.id_sets import IdSet
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import to_frame
from recs_core.storage.entries import Entry

REPORT = "report.html"
# One user's part of the page. Its heading shows the user's label, or else their id.
_EXAMPLE_USER = re.compile(
    r'<article( data-user="(?P<id>[^"]*)")?>\s*<h3>User (?P<heading>.*?)</h3>.*?</article>', re.DOTALL
)


def erase_from_report(run: Entry, forgotten: IdSet) -> None:
    """Take the forgotten users out of the run's report, if it has one. All of its figures stay."""
    file = run.folder / REPORT
    if not forgotten or not file.exists():
        return
    page = file.read_text()
    shown_ids = [_id_of(example) for example in _EXAMPLE_USER.finditer(page)]
    if not shown_ids:
        return
    with Backend(run.folder.spark) as backend:
        shown = to_frame(backend, pa.table({USER: shown_ids}))
        forgotten_ids = {row[USER] for row in forgotten.rows_in(shown).collect()}
    shows_labels = bool(run.manifest["settings"].get("users", {}).get("label"))

    def kept_text(example: re.Match[str]) -> str:
        could_be_anyone = example["id"] is None and shows_labels
        return "" if could_be_anyone or _id_of(example) in forgotten_ids else example[0]

    amended = _EXAMPLE_USER.sub(kept_text, page)
    if amended != page:
        file.write_text(amended)


def _id_of(example: re.Match[str]) -> str:
    return html.unescape(example["id"] or example["heading"])
