"""Training the ranker: fit the model on a training split, and learn from what its users chose next."""

from dataclasses import replace
from typing import Any, NamedTuple

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.splitting import NotEnoughData, Split, split_for_learning
from recs_core.errors import InputError
from recs_core.model import Model
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.users import Users
from recs_core.ranker.examples import examples_of
from recs_core.ranker.feature_tables import feature_tables_of, with_own_items
from recs_core.ranker.kernels.learning import (
    VALIDATION_TOP_N,
    Examples,
    RankingModel,
    ValidationScores,
    concatenate_examples,
    learn,
)
from recs_core.ranker.totals import count_totals
from recs_core.spark.blocks import Blocks

_MIN_USERS_WITH_A_HIT = 100  # Users who chose one of their candidates.
_HEAP_FACTOR = 2  # While the examples are collected, their cached copy takes as much of the heap again.


class RankerTraining(NamedTuple):
    """The outcome of training a ranker."""

    ranking_model: RankingModel | None  # None if the lists are to come from the fixed blend.
    reason: str  # Why, as the end of a sentence.
    scores: ValidationScores | None = None  # None if training did not get as far as validation.

    def as_json(self) -> dict[str, Any]:
        """Return the manifest's entry `ranker`.

        It says whether the ranker is used and why, with the validation's scores, or nulls if there was none.
        """
        scores = self.scores._asdict() if self.scores else dict.fromkeys(ValidationScores._fields)
        return {"used": self.ranking_model is not None, "reason": self.reason, **scores}


def train_ranker(model_class: type[Model], data: Dataset) -> RankerTraining:
    """Learn to rank users' lists from the log's last period, and keep the result if it passes validation.

    It passes if its NDCG is at least the fixed blend's. Otherwise, or if the settings or a small log rule a
    ranker out, the result has no ranking model. It always has the reason.
    """
    if reason := why_not_ranked(model_class, data.settings):
        return RankerTraining(ranking_model=None, reason=reason)
    # The same data with a backend of its own, so that leaving the `with` frees only this fit.
    side_data = data.for_one_fit()
    try:
        with data.timer.step("fit the training split") as step, side_data.backend:
            split = split_for_learning(side_data, data.settings.ranker.horizon_days)
            examples = user_examples(model_class, split)
            step.sizes(sampled_users=examples.user_count, examples=len(examples.gains.values))
    except NotEnoughData as error:
        return RankerTraining(ranking_model=None, reason=str(error))

    with data.timer.step("learn the ranker") as step:
        # The last argument says whether the log has times, without which the latest trend gets no extra
        # weight.
        ranking_model, scores = learn(examples, data.settings.seed, bool(data.settings.events.time))
        step.sizes(signals=len(ranking_model.names))
    reason = (
        f"the ranker's NDCG@{VALIDATION_TOP_N} is {scores.ndcg:.4f} "
        f"and the fixed blend's {scores.fixed_ndcg:.4f}, "
        f"tested on {split.description} for {scores.users:,} users"
    )
    return RankerTraining(ranking_model if scores.ndcg >= scores.fixed_ndcg else None, reason, scores)


def why_not_ranked(model_class: type[Model], settings: Settings) -> str | None:
    """Give the reason, if the settings rule a ranker out before any data is read."""
    if not settings.ranker.enabled:
        return "the config turns the ranker off"
    return model_class.why_not_ranked(settings)


def describe_ranker(report: dict[str, Any]) -> str:
    """Put a manifest's entry `ranker` in a sentence."""
    origin = "ranker" if report["used"] else "fixed blend"
    return f"The lists come from the {origin}, since {report['reason']}."


def user_examples(model_class: type[Model], split: Split) -> Examples:
    """Make the examples for users' lists: each sampled user's candidates as of the split, with labels."""
    model = fit_training_split(model_class, split)
    # The signals need to know how often and how lately each user had each of their items.
    model = replace(model, users=with_own_items(split.training, model))
    return collect_examples(model, split, labelled_users(model, split))


def fit_training_split(model_class: type[Model], split: Split) -> Model:
    """Fit from a cold start, since an earlier run may have seen the held-out events."""
    try:
        return model_class.fit(split.training)
    except InputError as error:  # If the whole log has the same error, its own fit raises it.
        cause = str(error).rstrip(".")
        raise NotEnoughData(f"the model cannot be fitted without {split.description}: {cause}") from None


def labelled_users(model: Model, split: Split) -> Blocks[tuple[Users, Labels]]:
    """Look up each user who has labels in a model of the training split. A new user has an empty state."""

    def look_up(block: tuple[Users, Labels]) -> tuple[Users, Labels]:
        """Give a block a row for each labelled user, in the labels' order and with the labels' contexts."""
        known_users, labels = block
        return replace(known_users.find(labels.users), contexts=labels.contexts), labels

    return model.users.zip(split.labels(model.catalogue.index, model.default_context)).map(look_up)


def collect_examples(model: Model, split: Split, cases: Blocks[tuple[Users, Labels]]) -> Examples:
    """Compute the ranker's training examples on the workers, and bring them to the driver.

    `cases` has users, or baskets as users, with their labels, and `model` was fitted on the training split.
    An example is a candidate with its signals and gain. Raises `NotEnoughData` if too few users have a hit.
    """
    totals = count_totals(split.training, model.catalogue.index)
    feature_tables = feature_tables_of(totals, split.training, model.catalogue)
    constraints = model.catalogue.constraints(model.trend, VALIDATION_TOP_N)
    broadcast = cases.broadcast((model.scorer, feature_tables, constraints))

    def examples_with_size(block: tuple[Users, Labels]) -> tuple[Examples | None, int]:
        """Return a block's training examples, or None if it has no users, and the bytes of their signals."""
        scorer, feature_tables, constraints = broadcast.value
        users, labels = block
        examples = examples_of(scorer, feature_tables, constraints, users, labels)
        return examples, examples.signals.nbytes if examples else 0

    # The 2 results are cached apart, so that the sizes can be read first. Large examples go through disk.
    blocks, sizes = cases.cache_parts("examples", examples_with_size, part_count=2)
    parts = [part for part in blocks.collect(_HEAP_FACTOR * sum(sizes.collect())) if part]
    # The examples keep only the users with a hit, and have one hash for each.
    users_with_a_hit = sum(len(part.hashes) for part in parts)
    if users_with_a_hit < _MIN_USERS_WITH_A_HIT:
        raise NotEnoughData(
            f"the log is too small: in {split.description}, {users_with_a_hit} users chose one of their "
            f"candidates, and it takes {_MIN_USERS_WITH_A_HIT}"
        )
    return concatenate_examples(parts)
