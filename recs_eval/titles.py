"""What the report calls each model, and each baseline of a task."""

from recs_core.config.evaluation import PRESENT
from recs_models.registry import MODELS

_MODEL_TITLES = {name: model.title for name, model in MODELS.items()} | {PRESENT: "Your present system"}
TITLES = {
    **_MODEL_TITLES,
    **{f"{name}_without_context": f"{title}, with no context given" for name, title in _MODEL_TITLES.items()},
    "bought_together": "The published table",
    "copurchase_count": "A count of the last two months",
    "most_active": "The most active users",
}


def title_in_sentence(model: str) -> str:
    """Return a model's title for the middle of a sentence: "popular items", but "FIRE"."""
    title = TITLES[model]
    starts_with_acronym = not title[1].islower()
    return title if starts_with_acronym else title[0].lower() + title[1:]
