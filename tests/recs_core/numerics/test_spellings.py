import pyarrow as pa
import pytest

from recs_core.numerics.spellings import match_ids, merge_ids


def merged(in_events, in_table=(), exactly=False):
    return merge_ids(pa.array(in_events, pa.string()), pa.array(in_table, pa.string()), exactly)


def test_an_id_matches_itself_first_and_then_another_spelling():
    ids = pa.chunked_array([["ab", "AB", "7", " c 1", "c01", None, "70"]])
    known = pa.array(["AB", "ab", "007", "C1"])
    assert match_ids(ids, known).tolist() == [1, 0, 2, 3, -1, -1, -1]
    assert match_ids(ids, known, exactly=True).tolist() == [1, 0, -1, -1, -1, -1, -1]


@pytest.mark.parametrize(
    ("in_events", "in_table", "kept"),
    [
        (["007"], ["7"], "007"),
        (["7"], ["007"], "007"),
        (["ab"], ["AB"], "ab"),
        (["AB", "ab"], ["ab"], "ab"),
        (["ab "], ["ab"], "ab"),
    ],
)
def test_a_table_with_one_spelling_settles_which_ids_are_the_same(in_events, in_table, kept):
    result = merged([*in_events, "x"], in_table)
    assert (result.ids.to_pylist(), result.twice_in_table, result.twice_in_events) == (
        [kept, "x"],
        None,
        None,
    )


def test_two_spellings_that_nothing_settles_are_reported():
    assert merged(["7", "007", "x"], ["x"]).twice_in_events == ("007", "7")
    assert merged(["7"], ["7", "007"]).twice_in_table == ("007", "7")
    assert merged(["7", "007"], exactly=True) == (pa.array(["007", "7"]), False, None, None)
