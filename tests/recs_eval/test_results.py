from recs_core import Settings
from recs_core.config.periods import ALL
from recs_eval import results


def three_periods(**measured):
    periods = [results.TestedPeriod(ALL, day) for day in ("Mon", "Tue", "Wed")]
    return results.Results(Settings(), periods=periods, **measured)


def test_a_baselines_label_names_the_variant_of_every_period():
    measured = three_periods(variants={"trending": ["7 days", "7 days", "1 day"], "als": ["alpha 1"] * 3})
    assert measured.describe_variants("trending") == "7 days for Mon, Tue; 1 day for Wed"
    assert measured.describe_variants("als") == "alpha 1"


def test_the_periods_in_which_the_ranker_ran_are_named():
    measured = three_periods(choices={"fire": ["ranker", "rule", "ranker"], "dfm": ["fixed blend"] * 3})
    assert measured.periods_with("fire", "ranker") == ["Mon", "Wed"]
    assert measured.periods_with("fire", "rule") == ["Tue"]
    assert measured.periods_with("dfm", "ranker") == measured.periods_with("als", "ranker") == []
    assert measured.fixed_blend_ndcg("dfm") is None
