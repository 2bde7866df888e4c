"""Training the ranker: fit the model on training splits, and learn from what their users chose next."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import NotEnoughData, SplitNeeds
from recs_core.dataset.increment import Increment
from recs_core.dataset.splitting import Split, splits_for_learning
from recs_core.errors import InputError
from recs_core.model import Model
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.users import Users
from recs_core.ranker.examples import examples_of
from recs_core.ranker.feature_tables import feature_tables_of, signal_set_of, with_own_items
from recs_core.ranker.kernels.contest import Contender, Contest, ValidationScores, hold_contest
from recs_core.ranker.kernels.learning import Examples, RankingModel, concatenate_examples
from recs_core.ranker.kernels.measures import VALIDATION_TOP_N
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.totals import count_totals
from recs_core.spark.blocks import Blocks

# A quiet log needs several splits for its users, and a feed needs them to show enough items rise and fall.
_NEEDS = SplitNeeds(wanted_cases=3000, wanted_items=300, max_splits=12)
_MIN_LISTS_WITH_A_HIT = 100  # A user has a list in each split.
_HEAP_FACTOR = 2  # While the examples are collected, their cached copy takes as much of the heap again.


class RankerTraining(NamedTuple):
    """The outcome of training a ranker."""

    reason: str  # Why the lists come from the choice, as the end of a sentence.
    choice: Contender = "fixed blend"
    ranking_model: RankingModel | None = None  # Orders candidates as the ranker or the rule does.
    scores: ValidationScores | None = None  # None if training did not get as far as validation.
    model_choices: Mapping[str, Any] = {}  # The `Model.choices` of the model that was fitted on a split.

    @staticmethod
    def of(contest: Contest, tested_on: str) -> "RankerTraining":
        """Put a contest's figures in words. `tested_on` describes its cases."""
        scores = contest.scores
        reason = (
            f"the ranker's NDCG@{VALIDATION_TOP_N} is {scores.ndcg:.4f}, "
            f"the fixed blend's {scores.fixed_ndcg:.4f} "
            f"and the best rule's {scores.rule_ndcg:.4f} ({scores.rule}), tested on {tested_on}"
        )
        return RankerTraining(reason, contest.choice, contest.ranking_model, scores)

    def as_json(self) -> dict[str, Any]:
        """Return the manifest's entry `ranker`.

        It says what orders the lists and why, with the validation's scores, or nulls if there was none.
        """
        scores = self.scores._asdict() if self.scores else dict.fromkeys(ValidationScores._fields)
        return {"used": self.choice == "ranker", "choice": self.choice, "reason": self.reason, **scores}


def train_ranker(model_class: type[Model], data: Dataset) -> RankerTraining:
    """Learn to rank users' lists from the log's last periods, and choose what validates best.

    That is the ranker, a rule of thumb or the fixed blend. The blend also stays if the settings or a small
    log rule a ranker out.
    """
    if reason := why_not_ranked(model_class, data.settings):
        return RankerTraining(reason)
    # The same data with a backend of its own, so that leaving the `with` frees only this fit.
    side_data = data.for_one_fit()
    try:
        with data.timer.step("fit the training split") as step, side_data.backend:
            splits = splits_for_learning(side_data, data.settings.ranker.horizon_days, _NEEDS)
            model = fit_training_split(model_class, splits[0])
            examples = user_examples(model, splits, signal_set_of(data))
            step.sizes(
                splits=len(splits), sampled_users=examples.user_count, examples=len(examples.gains.values)
            )
    except NotEnoughData as error:
        return RankerTraining(str(error))

    with data.timer.step("learn the ranker") as step:
        contest = hold_contest(examples, data.settings.seed, favours_a_trend=bool(data.settings.events.time))
        step.sizes(signals=len(examples.names))
    training = RankerTraining.of(contest, f"{splits[0].description} for {examples.user_count:,} lists")
    return training._replace(model_choices=model.choices())


def why_not_ranked(model_class: type[Model], settings: Settings) -> str | None:
    """Give the reason, if the settings rule a ranker out before any data is read."""
    if not settings.ranker.enabled:
        return "the config turns the ranker off"
    return model_class.why_not_ranked(settings)


def describe_ranker(report: dict[str, Any]) -> str:
    """Put a manifest's entry `ranker` in a sentence."""
    return f"{origin_of_lists(report)}, since {report['reason']}."


def origin_of_lists(report: dict[str, Any]) -> str:
    """Begin a sentence with what orders the lists, by a manifest's entry `ranker`."""
    origin = "best rule of thumb" if report["choice"] == "rule" else report["choice"]
    return f"The lists come from the {origin}"


def user_examples(oldest_model: Model, splits: list[Split], signal_set: SignalSet) -> Examples:
    """Make the examples for users' lists: each sampled user's candidates as of each split, with labels."""
    parts = []
    for number, (split, model) in enumerate(zip(splits, _models_of(oldest_model, splits), strict=True)):
        # The signals need to know how often and how lately each user had each of their items.
        model = replace(model, users=with_own_items(split.training, model, signal_set))
        for part in collect_examples(model, split, labelled_users(model, split), signal_set):
            # Each row gets its split's number, so that validation can leave whole splits out.
            parts.append(part._replace(splits=np.full(part.gains.height, number)))
    return enough_examples(parts, splits[0])


def _models_of(model: Model, splits: list[Split]) -> Iterator[Model]:
    """Yield the `model` of the oldest training split, and then a model of each later split.

    A split marks its events after the previous cut as new, and the model is updated by those. A model that
    has no update is fitted anew.
    """
    model_class = type(model)
    yield model
    for earlier, split in pairwise(splits):
        if model_class.why_not_updated(split.training.settings):
            model = fit_training_split(model_class, split)
        else:
            period, latest = earlier.training.period, earlier.training.latest
            model = model.updated_in_memory(
                Increment.of(split.training, model.catalogue.index, period, latest)
            )
        yield model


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


def collect_examples(
    model: Model, split: Split, cases: Blocks[tuple[Users, Labels]], signal_set: SignalSet
) -> list[Examples]:
    """Compute the ranker's training examples on the workers, and bring each block's to the driver.

    `cases` has users, or baskets as users, with their labels, and `model` was fitted on the training split.
    An example is a candidate with its signals and gain.
    """
    totals = count_totals(split.training, model.catalogue.index, signal_set)
    feature_tables = feature_tables_of(totals, split.training, model.catalogue)
    constraints = model.catalogue.constraints(model.trend, VALIDATION_TOP_N)
    broadcast = cases.broadcast((model.scorer, feature_tables, constraints))

    def examples_with_size(block: tuple[Users, Labels]) -> tuple[Examples | None, int]:
        """Return a block's training examples, or None if it has no users, and the bytes of their signals."""
        scorer, feature_tables, constraints = broadcast.value
        users, labels = block
        examples = examples_of(scorer, feature_tables, constraints, users, labels)
        if examples is None:
            return None, 0
        signals = examples.signals.astype(np.float16)  # Three digits are enough, and halve the transfer.
        return examples._replace(signals=signals), signals.nbytes

    # The 2 results are cached apart, so that the sizes can be read first. Large examples go through disk.
    blocks, sizes = cases.cache_parts("examples", examples_with_size, part_count=2)
    return [part for part in blocks.collect(_HEAP_FACTOR * sum(sizes.collect())) if part]


def enough_examples(parts: list[Examples], oldest_split: Split) -> Examples:
    """Join the examples of all blocks and splits. Raises `NotEnoughData` if too few lists have a hit."""
    # The examples have a row only for the lists with a hit.
    lists_with_a_hit = sum(part.gains.height for part in parts)
    if lists_with_a_hit < _MIN_LISTS_WITH_A_HIT:
        raise NotEnoughData(
            f"the log is too small: in {oldest_split.description}, {lists_with_a_hit} lists had a chosen "
            f"item among their candidates, and it takes {_MIN_LISTS_WITH_A_HIT}"
        )
    return concatenate_examples(parts)
