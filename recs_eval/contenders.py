"""Every model under test behind one face: lists for the exam's users, or scores for its pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dfm_spark.fitting import train
from dfm_spark.requests import check_settings
from dfm_spark.serving import serving_of
from fire_spark.fitting import blended, build
from fire_spark.serving import Serving
from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import try_cast
from recs_core.settings import FireSettings, Settings
from recs_eval import baselines
from recs_eval.exam import Exam
from recs_eval.metrics import list_marks, rated_marks

PRESENT = "present"  # The team's own system, from evaluation.recommendations.


@dataclass(frozen=True)
class Contender:
    lists: Callable[[], DataFrame]
    scores: Callable[[], DataFrame]
    release: Callable[[], None] = lambda: None
    blended: Callable[[FireSettings], "Contender"] | None = None  # FIRE's, with no refit.
    rounds: list[dict[str, float]] | None = None  # DFM's.

    def marks(self, exam: Exam, settings: Settings, ks: list[int]) -> DataFrame:
        if settings.evaluation.candidates == "rated":
            return rated_marks(self.scores(), exam.truth, ks)
        return list_marks(self.lists(), exam.truth, ks)


def check(models: list[str], settings: Settings) -> None:
    """Refuse settings that a model would refuse, before any work."""
    evaluation = settings.evaluation
    if "dfm" in models:
        check_settings(settings)
    if "als" in models:
        baselines.als_estimator(settings)
    if "repeats" in models and not settings.allows_repeats:
        raise InputError("The model 'repeats' needs output.exclude_seen = false, or exclude_seen_days.")
    if ("bias" in models or evaluation.candidates == "rated") and not settings.events.weight:
        raise InputError("The model 'bias' and candidates = 'rated' need events.weight, the ratings' column.")


def fit(name: str, exam: Exam, settings: Settings, steps: Steps) -> Contender:
    """Slots are a list's last places, so with them the list keeps its length if that is enough."""
    top_n = max(*settings.evaluation.k, settings.output.top_n if settings.output.new_item_slots else 0)
    output = settings.output.model_copy(update={"top_n": top_n})
    settings = settings.model_copy(update={"output": output})
    if name == "fire":
        serving = build(exam.data, settings, steps).serving.only(exam.users.select(USER))
        serving = replace(serving, blocks=serving.blocks.pin("W of the test users"))
        return replace(_of_fire(serving, exam), release=serving.release)
    if name == "dfm":
        machine = serving_of(train(exam.data, settings, steps), settings)
        return Contender(
            lists=lambda: machine.lists_for(exam.users.select(USER)),
            scores=lambda: machine.scores(exam.pairs),
            release=machine.release,
            rounds=machine.trained.report["rounds"],
        )
    if name == PRESENT:
        theirs = _present_lists(exam, settings)
        return Contender(lambda: theirs, lambda: theirs.select(USER, ITEM, (-F.col(RANK)).alias(SCORE)))
    baseline: baselines.Baseline = getattr(baselines, name)(exam, settings)
    return Contender(baseline.lists, baseline.scores)


def without_each_part(settings: Settings) -> Iterator[tuple[str, FireSettings]]:
    """FIRE's settings, less one of the parts that are in use."""
    whole = settings.fire
    changes: dict[str, dict[str, object]] = {"history": {"history_weight": 0}}
    for side, table in (("user", settings.users), ("item", settings.items)):
        if table and table.features:
            key = f"{side}_side"
            changes[f"{side} features"] = {key: getattr(whole, key).model_copy(update={"weight": 0})}
    changes["repeats"] = {"repeat_weight": 0}
    changes["trend"] = {"trend_weight": 0, "trend_power": 0}
    for part, change in changes.items():
        if (less := whole.model_copy(update=change)) != whole:
            yield part, less


def _of_fire(serving: Serving, exam: Exam) -> Contender:
    return Contender(
        serving.lists,
        lambda: serving.scores(exam.pairs),
        blended=lambda other: _of_fire(blended(serving, exam.data, other), exam),
    )


def _present_lists(exam: Exam, settings: Settings) -> DataFrame:
    """As delivered, but numbered from 1 and with an item's later repeats left out."""
    section, source, data = "evaluation.recommendations", settings.evaluation.recommendations, exam.data
    assert source is not None
    table = open_table(data.spark, section, source, data.period)
    table = with_ids(with_ids(table, USER, USER, data.scope.user_type), ITEM, ITEM, data.scope.item_type)
    given = table.frame.select(USER, ITEM, table.column(RANK, RANK).alias(RANK)).withColumn(
        "place", try_cast(RANK, "double")
    )
    if bad := given.where(F.col("place").isNull()).head(1):
        raise InputError(
            f"[{section}] has the rank {bad[0][RANK]!r}. Give each row a number, the smallest first."
        )
    places = given.join(exam.users, USER, "left_semi").groupBy(USER, ITEM).agg(F.min("place").alias("place"))
    return places.select(
        USER, ITEM, F.row_number().over(Window.partitionBy(USER).orderBy("place", ITEM)).alias(RANK)
    )
