import pytest

from recs_core import InputError, Settings
from tests.support.destinations import in_catalog, published
from tests.support.jobs import Shop


@pytest.mark.slow
def test_tables_follow_the_runs_and_a_rollback_and_replace_nobody_elses(spark, tmp_path, capsys):
    (folder := tmp_path / "it's $odd").mkdir()
    shop = Shop(spark, folder, capsys, "deliver.catalog.prefix=own_")
    status, said = shop.job("output.audience_size=2")
    assert status == 0, said
    first = published(shop.latest)
    assert in_catalog(spark, "own_audiences") == published(shop.latest, "audiences")
    status, said = shop.job(users=range(1, 7))
    assert status == 0, said
    assert in_catalog(spark, "own_recommendations") == published(shop.latest) != first
    assert not spark.catalog.tableExists("own_audiences")
    assert shop.job("--rollback")[0] == 0
    assert in_catalog(spark, "own_recommendations") == first
    status, said = shop.job(model="trending")
    assert (status, "is another job's" in said, (folder / "out/trending").exists()) == (2, True, False)


def test_an_output_path_that_would_be_globbed_is_refused(capsys, spark, tmp_path):
    status, said = Shop(spark, tmp_path, capsys).job(
        "deliver.catalog.prefix=x_", f"output.path={tmp_path}/[1]"
    )
    assert (status, "as a glob" in said) == (2, True)


def test_a_url_in_the_place_of_a_variables_name_is_not_shown(capsys, spark, tmp_path):
    url = "postgresql://shop:hunter/2@localhost/shop"
    status, said = Shop(spark, tmp_path, capsys, f"deliver.postgres.url_env={url}").job()
    assert (status, "url_env" in said, "hunter" in said) == (2, True, False)
    with pytest.raises((ValueError, InputError), match="url_env") as raised:
        Settings(deliver={"redis": {"url_env": url}})
    assert "hunter" not in str(raised.value)


@pytest.mark.slow
def test_a_named_list_has_a_table_for_as_long_as_it_is_set(spark, tmp_path, capsys):
    shop = Shop(spark, tmp_path, capsys, "deliver.catalog.prefix=pages_")
    assert shop.job("lists.short.top_n=2")[0] == 0
    assert in_catalog(spark, "pages_recommendations_short") == published(shop.latest, "recommendations_short")

    spark.sql("CREATE VIEW pages_recommendations_own AS SELECT 1 AS id")
    assert shop.job()[0] == 0
    assert not spark.catalog.tableExists("pages_recommendations_short")
    status, said = shop.job("lists.own.top_n=2")
    assert (status, "was not made by fire-spark" in said) == (2, True)
