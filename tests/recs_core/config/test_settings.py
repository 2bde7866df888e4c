import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from fire_spark.job import main
from recs_core import InputError, Settings, load_settings
from recs_core.config.evaluation import PRESENT, ModelName
from recs_core.config.section import section_type
from recs_core.sample import writing as sample
from recs_models.registry import MODELS

ROOT = Path(__file__).parents[3]
SAMPLE = ROOT / "conf/sample.toml"


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.toml")), ids=lambda path: path.stem)
def test_shipped_configs_load(path):
    assert load_settings(path).events.path


def test_the_sample_config_is_what_a_job_uses_without_one():
    assert load_settings(SAMPLE) == Settings(**sample.config("out"))


def test_an_override_is_toml_or_else_text():
    overrides = ["fire.user_side.coefficients=[0, 1, 2]", "fire.half_life_days=inf", "events.where=a = 'b'"]
    settings = load_settings(SAMPLE, overrides)
    assert settings.fire.user_side.coefficients == [0, 1, 2]
    assert settings.fire.half_life_days == float("inf")
    assert settings.events.where == "a = 'b'"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fire.rnak=3", r"Unknown setting fire.rnak. Did you mean 'rank'\?.*'svd_passes'"),
        ("item.path=x", r"Did you mean 'items'\?"),
        ("items.labl=x", r"Did you mean 'label'\?"),
        ("fire.rank=0", "fire.rank = 0"),
        ("fire.low_pass=nan", "fire.low_pass"),
        ("fire.decay=fast", "'exponential' or 'linear'"),
        ("period.timezone=Paris", "IANA"),
        ("events.table=t", "path or table, not both"),
        ("fire.rank", "KEY=VALUE"),
        ("items.market=sold_in", r"both \[users\] and \[items\]"),
        ("output.max_per_category=2", "items.category"),
        ("output.new_item_slots=21", "more than top_n"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_settings(SAMPLE, [override])


def test_a_config_may_have_a_byte_order_mark_and_a_broken_one_names_its_line(tmp_path):
    config = tmp_path / "shop.toml"
    config.write_bytes(b"\xef\xbb\xbfseed = 3\r\n")
    assert load_settings(config).seed == 3
    config.write_text("seed = 3\n[events\n")
    with pytest.raises(InputError, match="line 2"):
        load_settings(config)


def fields_of(section):
    for field in section.model_fields.values():
        if (inner := section_type(field)) and not field.description:
            yield from fields_of(inner)
        else:
            yield field


def test_every_setting_is_described_in_words():
    assert all(len((field.description or "").split()) >= 4 for field in fields_of(Settings))


def test_the_page_of_settings_is_what_make_docs_writes():
    page = subprocess.check_output([sys.executable, "-m", "recs_core.config.reference"], text=True)
    assert page == (ROOT / "docs/settings.md").read_text()


def test_help_describes_the_settings(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert (
        "max_per_category\n      The most items of one items.category in a list." in capsys.readouterr().out
    )


def test_settings_survive_a_pickle():
    assert pickle.loads(pickle.dumps(load_settings(SAMPLE))) == load_settings(SAMPLE)


@pytest.mark.parametrize(("package", "other_section"), [("fire_spark", "dfm"), ("dfm_spark", "fire")])
def test_a_model_reads_nothing_of_the_other_models_section(package, other_section):
    sources = "".join(path.read_text() for path in ROOT.glob(f"{package}/**/*.py"))
    assert re.search(rf"settings\.{package.removesuffix('_spark')}\b", sources)
    assert not re.findall(rf"""\.{other_section}\b|["']{other_section}[."']""", sources)


def test_the_config_accepts_the_name_of_every_model():
    assert set(get_args(ModelName)) == {*MODELS, PRESENT}
