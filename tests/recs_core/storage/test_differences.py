"""Which lists differ between two tables of lists."""

from recs_core.storage.differences import keys_whose_list_differs

SCHEMA = "user string, item string, rank int, score float, because string"


def test_a_list_differs_if_it_is_new_or_gone_or_any_cell_has_changed(spark):
    tea_then_jam = [("tea", 1, 0.5, None), ("jam", 2, 0.25, "egg")]
    old = dict.fromkeys(["same", "gone", "swapped", "shorter", "scored", "explained"], tea_then_jam)
    new = {
        "same": tea_then_jam[::-1],
        "new": tea_then_jam,
        "swapped": [("jam", 1, 0.5, "egg"), ("tea", 2, 0.25, None)],
        "shorter": tea_then_jam[:1],
        "scored": [("tea", 1, 0.75, None), tea_then_jam[1]],
        "explained": [("tea", 1, 0.5, "egg"), tea_then_jam[1]],
    }
    frames = [
        spark.createDataFrame([(user, *row) for user, rows in lists.items() for row in rows], SCHEMA)
        for lists in (old, new)
    ]
    differing = [row.user for row in keys_whose_list_differs(*frames, "user").collect()]
    assert sorted(differing) == ["explained", "gone", "new", "scored", "shorter", "swapped"]
