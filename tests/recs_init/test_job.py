"""From files as people have them to a config that reads them right."""

import tomllib

import pandas as pd
import pytest

from recs_core import Settings
from recs_core.inputs.table import name_in_sql
from recs_init.column_names import looks_like_an_id
from recs_init.job import config_for, main
from tests.support.logs import orders

LOG = orders()
ITEMS = pd.DataFrame({"item": range(40), "title": [f"Café cup {n}" for n in range(40)], "tags": "a|b"})


def written(spark, *paths, encoding=None):
    text, is_readable = config_for(spark, list(map(str, paths)), encoding)
    assert is_readable, text
    return text, Settings(**tomllib.loads(text))


@pytest.mark.slow
def test_a_spreadsheets_export_with_guests_and_returns(spark, tmp_path):
    sales = LOG.assign(time=LOG.time.dt.strftime("%d.%m.%Y %H:%M"), Qty=1)
    guests, returns = sales[:200].assign(user=None), sales[:5].assign(Qty=-1, item=99)
    names = {"user": "Customer ID", "item": "SKU", "time": "Order date", "order": "Order No"}
    pd.concat([sales, guests, returns]).rename(columns=names).to_csv(tmp_path / "a.csv", sep=";", index=False)
    ITEMS.assign(in_stock=ITEMS.item > 3, margin=ITEMS.item / 50).rename(columns=names).to_csv(
        tmp_path / "b.csv", index=False, encoding="cp1252"
    )

    text, settings = written(spark, tmp_path / "b.csv", tmp_path / "a.csv", encoding="windows-1252")

    events, items = settings.events, settings.items
    assert [events.user, events.item, events.time, events.basket] == list(names.values())
    assert (items.id, items.label, items.multi, items.options) == (
        "SKU",
        "title",
        {"tags": "|"},
        {"encoding": "windows-1252"},
    )
    assert f"{len(sales.drop_duplicates(['user', 'item', 'time'])):,} events, 120 users and 40 items" in text
    assert "UNSURE: a negative Qty" in text
    assert (items.categorical, items.numeric, '# eligible = "in_stock"' in text) == ([], [], True)


@pytest.mark.slow
def test_files_without_a_header(spark, tmp_path):
    lines = [f"{x.user}::{x.item}::5::{x.time.timestamp():.0f}" for x in LOG.itertuples()]
    (tmp_path / "ratings.dat").write_text("\n".join(lines))
    (tmp_path / "movies.dat").write_text("\n".join(f'{n}::"A" film {n}::a|b' for n in range(40)))
    text, settings = written(spark, tmp_path / "ratings.dat", tmp_path / "movies.dat")
    assert (settings.events.columns, settings.events.time_format) == (
        ["user", "item", "column3", "time"],
        "seconds",
    )
    assert (settings.items.id, settings.users) == ("item", None)
    assert "UNSURE: no name says which column is the user" in text
    taken_up = tomllib.loads(text.replace("# eligible =", "eligible =").replace("POSTAGE", "7"))
    ids = spark.range(6, 9).toDF("item").where(taken_up["items"]["eligible"])
    assert [row.item for row in ids.collect()] == [6, 8]


@pytest.mark.slow
def test_nested_json_and_a_test_table(spark, tmp_path):
    nested = pd.DataFrame({"user": [{"id": x} for x in LOG.user], "product\n#": LOG.item})
    for name in ("train", "test"):
        nested.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    text, settings = written(spark, tmp_path / "test.jsonl", tmp_path / "train.jsonl")
    assert (settings.events.user, settings.events.item) == ("user.id", "product\n#")
    assert settings.evaluation.test.path.endswith("test.jsonl")
    assert "UNSURE: no column of times" in text


@pytest.mark.slow
def test_a_news_feed_with_kinds_of_event_and_a_catalogue_that_repeats_its_ids(spark, tmp_path):
    """Each day has one article, which is read on that day alone."""
    clicks = [
        (
            1704067200 + 86_400 * day + reader,
            "LIKE" if reader == 0 else "VIEW",
            100 + day,
            (day + reader) % 30,
        )
        for day in range(130)
        for reader in range(10)
    ]
    pd.DataFrame(clicks, columns=["timestamp", "eventType", "contentId", "personId"]).to_csv(
        tmp_path / "log.csv", index=False
    )
    rows = [f"{100 + day},Story of day {day}\n{100 + day}," for day in range(130)]
    (tmp_path / "articles.csv").write_text("\n".join(["contentId,title", *rows]))
    (tmp_path / "README.md").write_text("A news feed.")

    text, settings = written(spark, tmp_path)

    assert (settings.events.item, settings.items.id, settings.period.length) == (
        "contentId",
        "contentId",
        "day",
    )
    assert "CASE eventType WHEN 'VIEW' THEN 1 WHEN 'LIKE' THEN 3 ELSE 1 END" in text


@pytest.mark.slow
def test_a_folder_of_files_with_the_same_columns_is_one_table(spark, tmp_path):
    LOG[:500].to_csv(tmp_path / "spring.csv", index=False)
    LOG[500:].to_csv(tmp_path / "summer.csv", index=False)
    _, settings = written(spark, tmp_path)
    assert (settings.events.path, settings.items) == (str(tmp_path), None)


@pytest.mark.slow
def test_dates_with_a_weekday_and_prices_with_grouped_thousands(spark, tmp_path):
    log = LOG[["user", "item"]].assign(t=LOG.time.dt.strftime("%a, %d.%m.%Y %H:%M"))
    log.to_csv(tmp_path / "log.csv", index=False)
    ITEMS.assign(price=[f"{99.5 * n:,.2f}" for n in range(40)]).to_csv(tmp_path / "items.csv", index=False)
    text, settings = written(spark, tmp_path)
    assert (settings.events.time, settings.items.numeric, "not a number" in text) == ("t", ["price"], False)


def test_a_config_that_exists_is_not_written_over(tmp_path, capsys):
    (config := tmp_path / "shop.toml").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["log.csv", "--output", str(config)])
    assert ("a new file" in capsys.readouterr().err, config.read_text()) == (True, "mine")


def test_names_of_ids_are_told_from_words_that_end_alike():
    ids = ["userid", "festivalId", "approval_id", "ORDER_NO"]
    assert list(filter(looks_like_an_id, [*ids, "amount_paid", "VALID", "isVoid"])) == ids


def test_a_name_gets_backticks_unless_spark_reads_it_as_a_column():
    assert list(map(name_in_sql, ["Qty", "Stück", "null", "a b"])) == ["Qty", "`Stück`", "`null`", "`a b`"]
