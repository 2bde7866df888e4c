"""The flags that every job takes, and its --help."""

import argparse

from recs_core.config.reference import as_help

_EPILOGUE = """\
Without --config, the job runs on a small generated shop and writes under out/.

recs-init FILE... writes a config for your files. It looks like this:

  [events]
  path = "logs/*.csv"        # CSV, JSON Lines or Parquet; or table = "db.events"
  user = "customer_id"
  item = "product_id"
  time = "ordered_at"

  [items]                    # optional, and [users] likewise
  path = "products.csv"
  id = "product_id"
  label = "title"
  categorical = ["brand"]    # also: multi, numeric, text, vector

  [output]
  path = "out"               # any Hadoop URI
  top_n = 20

Exit status: 0 on success, 2 for a bad setting or bad input, 1 for anything else.

The settings, which docs/settings.md also lists:
"""


def flag_parser(command: str, description: str, is_model_job: bool) -> argparse.ArgumentParser:
    """Make a command's parser, whose --help also lists every setting.

    A model's job also takes a range of periods, and the flags for repairs, such as --rollback.
    """
    parser = argparse.ArgumentParser(
        command,
        description=description,
        epilog=_EPILOGUE + as_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--config", metavar="FILE", help="the settings, in TOML")
    period_help = "a label (2011-11, 2011-W45, 2011-11-07, 2011-11-07T14) or a date in it (default: the last)"
    if is_model_job:
        period_help += "; FIRST..LAST backfills a range"
    parser.add_argument("--period", metavar="P", help=period_help)
    if is_model_job:
        parser.add_argument(
            "--refit",
            action="store_true",
            help="fit on the whole log, even if the latest run could be updated",
        )
        _add_repair_flags(parser)
    parser.add_argument("--outcome", metavar="URI", help="a JSON file in which to say how the job ended")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="override a setting, such as output.top_n=10; the value is TOML, or else plain text",
    )
    return parser


def _add_repair_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that make a job do something else than a run. A bare --rollback is the empty string."""
    repairs = parser.add_mutually_exclusive_group()
    repairs.add_argument(
        "--rollback",
        metavar="RUN",
        nargs="?",
        const="",
        help="only point latest.json back to this run (default: the one before the latest)",
    )
    repairs.add_argument("--deliver", action="store_true", help="only send the latest run to [deliver]")
    repairs.add_argument("--list-deliveries", action="store_true", help="only list those in the history")
    repairs.add_argument("--drop-delivery", metavar="NAME", help="only take this one out of the history")
    repairs.add_argument(
        "--restore-delivery", metavar="NAME", help="only take in this one, which was dropped or set aside"
    )
