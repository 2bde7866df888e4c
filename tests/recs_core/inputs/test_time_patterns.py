import pytest

from recs_core.inputs.time_patterns import patterns_for, without_weekday

CLOCK = "[ H:mm[:ss]]"


@pytest.mark.parametrize(
    ("example", "patterns"),
    [
        ("03/04/2024", [f"d/M/yyyy{CLOCK}", f"M/d/yyyy{CLOCK}"]),
        ("16.03.24 14:30", [f"d.M.yy{CLOCK}", f"M.d.yy{CLOCK}", f"yy.M.d{CLOCK}"]),
        ("2024/3/5 2:30:00 PM", ["yyyy/M/d[ h:mm[:ss] a]"]),
        ("Tue Mar  5 08:58:29 -0700 2024", ["EEE [MMMM][MMM] d H:mm[:ss] XX yyyy"]),
        ("05/Mar/2024:08:58:29 +01:00", ["d/[MMMM][MMM]/yyyy[:H:mm[:ss] XXX]"]),
        ("noon", []),
        ("[3/4/2024]", []),
    ],
)
def test_an_example_gives_a_pattern_for_each_order_of_its_numbers(example, patterns):
    assert list(patterns_for(example)) == patterns


def test_the_weekday_leaves_a_pattern_and_quoted_text_stays():
    assert without_weekday("EEEE, d MMM 'EST'") == "d MMM 'EST'"
