"""The commands of docs/guide.md, run in order in an empty folder, must print what the page shows.

A fenced block's language says what this test does with it:

    sh, python   Run it. The `text` block that comes next is its output. Without one, it must print nothing.
    diff         Apply it to shop.toml. A block that only adds lines appends them.
    crontab      Check that its job is a command that the page has run.

To write the current output into the page, and then read `git diff`:

    REWRITE_GUIDE=1 make test-slow ARGS=tests/test_guide.py
"""

import io
import os
import re
import runpy
import shlex
import subprocess
import tomllib
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/guide.md"
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
CONFIG = Path("shop.toml")
FOLDER_ON_THE_PAGE = "/srv/shop"

BLOCK = re.compile(r"```(?P<language>\w*)\n(?P<code>.*?)```\n(\n```text\n(?P<output>.*?)```\n)?", re.DOTALL)
PROGRESS_LINE = re.compile(r"^  … .*\n", re.MULTILINE)  # Only a slow step prints one.
SECONDS = re.compile(r"\d+\.\d s\b")
RUN_OR_BATCH_NAME = re.compile(r"\d{8}T\d{6}[-.]\w+")
# A score or a metric, which another processor may round otherwise. Counts must be exact.
FIGURE = re.compile(r"-?\d+(?:\.\d+)?%|-?\d+\.\d+")
RELATIVE_TOLERANCE = 0.05
LAST_DIGIT_TOLERANCE = 3.5
# A row of a list, on the console or from pandas. The ranker's training magnifies a processor's rounding, so
# that scores move by a fifth, and close items change places.
LIST_ROW = re.compile(r"^(?:  \d\. (?P<title>.{40})| +7 +(?P<id>\d+) +\d ).*$", re.MULTILINE)
MIN_SHARE_OF_SAME_ITEMS = 0.6


class Output(NamedTuple):
    """What a block printed, in the form that is compared: its text, its figures and its lists' items."""

    lines: list[str]
    figures: list[str]
    listed_items: Counter[str]

    @staticmethod
    def of(text):
        listed_items = Counter(row["title"] or row["id"] for row in LIST_ROW.finditer(text))
        text = LIST_ROW.sub("<row of a list>", text)
        text = RUN_OR_BATCH_NAME.sub("<name>", SECONDS.sub("<seconds>", text))
        # The padding of a column follows the widths of the figures in it.
        lines = [" ".join(line.split()) for line in FIGURE.sub("<figure>", text).splitlines()]
        return Output(lines, FIGURE.findall(text), listed_items)


def assert_same_output(printed, shown):
    actual = Output.of(printed)
    expected = Output.of(shown)
    assert actual.lines == expected.lines
    same_items = actual.listed_items & expected.listed_items
    assert same_items.total() >= MIN_SHARE_OF_SAME_ITEMS * expected.listed_items.total(), printed
    for actual_figure, expected_figure in zip(actual.figures, expected.figures, strict=True):
        digits = expected_figure.removesuffix("%")
        last_digit = 10.0 ** -len(digits.partition(".")[2])
        close_enough = pytest.approx(
            float(digits), rel=RELATIVE_TOLERANCE, abs=LAST_DIGIT_TOLERANCE * last_digit
        )
        assert float(actual_figure.removesuffix("%")) == close_enough, printed


def run_command(line):
    """Run a line of shell, and return its exit status. Our commands run here, to share this Spark."""
    program, *arguments = shlex.split(line, comments=True)
    try:
        if program in SCRIPTS:
            main = EntryPoint(program, SCRIPTS[program], "console_scripts").load()
            main(arguments)
        elif program == "python":
            flag, module, *module_arguments = arguments
            assert flag == "-m"
            with mock.patch("sys.argv", [module, *module_arguments]):
                runpy.run_module(module, run_name="__main__")
        else:
            finished = subprocess.run(line, shell=True, capture_output=True, text=True)
            print(finished.stdout + finished.stderr, end="")
            return finished.returncode
    except SystemExit as stop:
        return stop.code
    return 0


def run_shell(code):
    """Run each line. A command may fail only if the next line shows its status."""
    status = 0
    for line in code.splitlines():
        if line == "echo $?":
            print(status)
            status = 0
        elif status == 0:
            status = run_command(line)
    if status != 0:
        print(f"The block stopped with status {status}.")
    return status


def apply_diff(diff):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if not line.startswith("+"))
    new = "".join(line[1:] for line in lines if not line.startswith("-"))
    config = CONFIG.read_text()
    if old:
        assert config.count(old) == 1, f"{CONFIG} must hold {old!r} once"
        CONFIG.write_text(config.replace(old, new))
    else:
        CONFIG.write_text(f"{config}\n{new}")


def run_block(language, code, python_names):
    """Run a block of the page, and return what it printed."""
    console = io.StringIO()
    status = 0
    with redirect_stdout(console), redirect_stderr(console):
        if language == "sh":
            status = run_shell(code)
        elif language == "python":
            exec(code, python_names)
        elif language == "diff":
            apply_diff(code)
        else:
            pytest.fail(f"This test cannot check a block of {language!r}:\n{code}")
    assert status == 0, console.getvalue()
    printed = console.getvalue().replace(os.getcwd(), FOLDER_ON_THE_PAGE)
    return PROGRESS_LINE.sub("", printed)


def with_output(block, printed):
    output = f"\n```text\n{printed}```\n" if printed else ""
    return f"```{block['language']}\n{block['code']}```\n{output}"


@pytest.fixture
def in_empty_folder(spark, tmp_path, monkeypatch):
    """Start relative paths at an empty folder, both in Python and in the JVM."""
    monkeypatch.chdir(tmp_path)
    hadoop = spark._jvm.org.apache.hadoop.fs
    local_files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    previous_folder = local_files.getWorkingDirectory()
    local_files.setWorkingDirectory(hadoop.Path(os.getcwd()))
    yield
    local_files.setWorkingDirectory(previous_folder)


@pytest.mark.slow
@pytest.mark.classic
@pytest.mark.usefixtures("in_empty_folder")
def test_the_commands_print_what_the_page_shows():
    is_rewriting = bool(os.environ.get("REWRITE_GUIDE"))
    python_names = {}
    shell_lines = []

    def check(block):
        if block["language"] == "crontab":
            job = re.search(r"fire-period[^>]*", block["code"]).group().strip()
            assert job in shell_lines
            return block.group()
        if block["language"] == "sh":
            shell_lines.extend(block["code"].splitlines())
        printed = run_block(block["language"], block["code"], python_names)
        if not is_rewriting:
            assert_same_output(printed, block["output"] or "")
        return with_output(block, printed)

    rewritten_page = BLOCK.sub(check, PAGE.read_text())

    assert {line.split()[0] for line in shell_lines} >= {"recs-init", "fire-period", "recs-backtest"}
    if is_rewriting:
        PAGE.write_text(rewritten_page)


SHOWN = "health   1.2 s  1,000 users, NDCG 0.200, hit rate 40.0% in runs/2024-05-20260101T030000-1a2b3c\n"


def test_seconds_names_and_rounding_may_differ():
    printed = (
        "health  11.0 s  1,000 users, NDCG 0.203, hit rate 40.4% in runs/2024-05-20270202T040000-ffffff\n"
    )
    assert_same_output(printed, SHOWN)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("health", "checks"),
        ("1,000", "1,001"),
        ("0.200", "0.180"),
        ("40.0%", "45.0%"),
        ("2024-05", "2024-06"),
        ("\n", "\nWarning: one more line\n"),
    ],
)
def test_any_other_difference_fails(old, new):
    with pytest.raises(AssertionError):
        assert_same_output(SHOWN.replace(old, new), SHOWN)


def test_a_list_may_have_another_order_but_not_other_items():
    def listed(*titles):
        return "".join(f"  {rank}. {title:<40} 0.5  trend\n" for rank, title in enumerate(titles, 1))

    assert_same_output(listed("jam", "tea", "egg"), listed("tea", "jam", "ham"))
    for other in (listed("tea", "pie", "egg"), listed("tea", "jam")):
        with pytest.raises(AssertionError):
            assert_same_output(other, listed("tea", "jam", "ham"))
