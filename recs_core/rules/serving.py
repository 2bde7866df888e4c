"""The rules that act whenever a list is made. They need no Spark, so a web process applies them too."""

from recs_core.config.settings import Settings
from recs_core.rules.boosts import Boosts
from recs_core.rules.category_cap import CategoryCap
from recs_core.rules.new_item_slots import NewItemSlots
from recs_core.rules.reasons import StrongReasons
from recs_core.rules.rule import Rule
from recs_core.rules.seen_items import SeenItems
from recs_core.rules.variety import Variety

SERVING_RULES: tuple[type[Rule], ...] = (Boosts, CategoryCap, NewItemSlots, StrongReasons, SeenItems, Variety)


def serving_rules_of(settings: Settings) -> list[Rule]:
    """Return those of these rules that the settings ask for."""
    rules = [rule_class.from_settings(settings) for rule_class in SERVING_RULES]
    return [rule for rule in rules if rule is not None]
