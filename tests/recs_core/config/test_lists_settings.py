import re

import pytest

from recs_core import InputError
from recs_core.config.loading import validate_settings

ITEMS = {"items": {"path": "items.csv", "multi": {"tags": "|"}}}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"lists": {"Sale page": {}}}, "lists.Sale page = 'Sale page': a list's name has up to 30"),
        ({"lists": {"sale_lookup": {}}}, "cannot end in 'lookup'"),
        (
            {"lists": {"sale": {"eligble": "x"}}},
            "Unknown setting lists.sale.eligble. Did you mean 'eligible'",
        ),
        ({"lists": {"eligible": "x"}}, "Bad setting lists.eligible"),
        ({"lists": {"sale": {"eligible": "x"}}}, "[lists.sale] needs [items]"),
        ({"lists": {"sale": {"groups": 2}}}, "groups needs per"),
        ({"lists": {"sale": {"top_n": 0}}}, "lists.sale.top_n = 0"),
        (ITEMS | {"lists": {"aisles": {"per": "tags"}}}, "lists.aisles.per needs one value for each item"),
        (ITEMS | {"lists": {"a": {"top_n": 2}}, "output": {"new_item_slots": 3}}, "more than lists.a.top_n"),
        ({"experiment": {"control": 0.05}}, "experiment.control needs events.time"),
        ({"experiment": {"control": 5}}, "experiment.control = 5"),
        ({"experiment": {"name": "spring"}}, "experiment.control"),
    ],
)
def test_a_bad_list_or_experiment_is_refused(config, words):
    with pytest.raises(InputError, match=re.escape(words)):
        validate_settings(config)
