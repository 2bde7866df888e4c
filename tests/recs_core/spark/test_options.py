from recs_core.spark.session import sql_options

ZONE = "spark.sql.session.timeZone"


def test_blocks_that_overlap_as_threads_do_give_the_caller_their_option_back(spark):
    before = spark.conf.get(ZONE)
    first, second = (sql_options(spark, {ZONE: "Asia/Tokyo"}) for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert spark.conf.get(ZONE) == "Asia/Tokyo"
    second.__exit__(None, None, None)
    assert spark.conf.get(ZONE) == before != "Asia/Tokyo"
