"""From a dataset to trained codes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace, feature_space
from dfm_spark.kernels.queries import latest_items, queries_of
from dfm_spark.machine import Machine, UserBlock
from dfm_spark.requests import usual_context
from dfm_spark.schedule import real_start, rounds_on_codes, survey, take_signs
from dfm_spark.selection import choose, objective_of
from dfm_spark.trained import Members, Parameters, Trained
from dfm_spark.warm_start import earlier_start
from recs_core import limits
from recs_core.console import Steps, log
from recs_core.inputs.dataset import Dataset
from recs_core.kernels.arrow import sorted_unique
from recs_core.kernels.audience import Audience, audience_of
from recs_core.kernels.blocks import EventBlock
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.stores.runs import Run
from recs_core.trend import trend

_REAL_ROUNDS, _WARM_ROUNDS = 6, 2
_STALLED = 3e-3  # Of the loss.


def train(data: Dataset, settings: Settings, steps: Steps, earlier: Run | None = None) -> Trained:
    dfm, period, seed = settings.dfm, data.period, settings.seed
    limits.FACTORS.check(len(data.catalogue) * dfm.bits, "items × dfm.bits")
    with steps.step("queries") as step:
        space, ratings = _features_and_ratings(data, settings)
        usual_context(settings, space)
        shipped = data.blocks.ship(space)

        def start(numbered: tuple[int, EventBlock]) -> UserBlock:
            queries = queries_of(numbered[1], shipped.open(), period, settings, ratings)
            zeros = np.zeros((len(numbered[1].users), dfm.bits + 1), np.float32)
            return UserBlock(seed + numbered[0], queries, zeros)

        users = data.blocks.numbered().map(start).pin("queries by user")
        layout = survey(
            users, space.item_profiles.take(data.catalogue.profiles), dfm.objective == "ranking", seed
        )
        step.sizes(queries=layout.queries, entries=layout.entries, shared_features=len(space))
    with steps.step("choose settings") as step:
        warm = earlier_start(earlier, data.catalogue.ids, space, layout, settings)
        choice = warm.choice if warm else choose(users, layout, dfm)
        objective = objective_of(choice, dfm, layout)
        shown = ("scale", "confidence", "penalty") if objective.ranking else ("scale", "penalty")
        step.summary = ", ".join(f"{name} {getattr(objective, name):.3g}" for name in shown)
    with steps.step("real-valued start") as step:
        count = _WARM_ROUNDS if warm else _REAL_ROUNDS
        real = real_start(
            users, layout, dfm.bits, objective, count, choice.ridge, warm.real if warm else None
        )
        step.sizes(factors=dfm.bits, rounds=count)
    with steps.step("discrete rounds") as step:
        codes, rounds = take_signs(real, objective, warm.codes if warm else None), []
        most = min(dfm.rounds, _WARM_ROUNDS) if warm else dfm.rounds
        for codes, report in rounds_on_codes(codes, most, _STALLED):  # noqa: B007, B020
            rounds.append(report)
            figures = (
                f"objective {report.objective:,.0f}, {report.flips:,} flips, imbalance {report.imbalance:.3f}"
            )
            log.log(steps.level, f"  round {len(rounds)}: {figures}")
        step.sizes(bits=dfm.bits, rounds=len(rounds))
    with steps.step("gather users", quiet=True):
        members = _members(data, codes, real, settings)
        recent = trend(data, settings.fire.trend_half_life_days)
    summary = {
        "warm_start": warm.run if warm else None,
        "choice": choice._asdict(),
        "chosen_on": warm.chosen_on if warm else layout.entries,
        "rounds": [report._asdict() for report in rounds],
    }
    both = Parameters(codes.objective, codes.factors), Parameters(real.objective, real.factors)
    return Trained(data.scope, space, ratings, *both, members, recent, summary)


def _members(data: Dataset, codes: Machine, real: Machine, settings: Settings) -> Packed[Members]:
    """What only serving needs joins the factors here, so that no step of training has to carry it."""
    now = data.latest

    def known(block: EventBlock) -> tuple[Audience, np.ndarray]:
        return audience_of(block, settings.output, now), latest_items(block, settings.dfm)

    def factors(machine: Machine) -> Packed[list[tuple[int, np.ndarray]]]:
        assert isinstance(machine.users, Packed)
        return machine.users.numbered().map(lambda x: [(x[0], x[1].factors)])

    joined = data.blocks.map(known).with_messages(factors(codes), factors(real))
    members = joined.map(lambda mail: Members(*mail[0], *mail[1])).pin("users to serve")

    def release() -> None:
        members.release()
        codes.users.release()
        real.users.release()

    return replace(members, release=release)


def _features_and_ratings(data: Dataset, settings: Settings) -> tuple[FeatureSpace, tuple[float, float]]:
    def look(block: EventBlock) -> tuple[dict[str, pa.Array], float, float]:
        values = {
            name: column.dictionary[: limits.CONTEXT_VALUES.most + 1]
            for name, column in block.contexts.items()
        }
        return values, float(block.weights.min(initial=np.inf)), float(block.weights.max(initial=-np.inf))

    contexts, ratings = {}, (0.0, 0.0)
    if settings.events.context or settings.dfm.objective == "rating":
        found, lows, highs = zip(*data.blocks.map(look).collect(), strict=True)
        contexts = {
            name: sorted_unique(pa.chunked_array([some[name] for some in found])) for name in found[0]
        }
        ratings = min(lows), max(highs)
    for name, values in contexts.items():
        limits.CONTEXT_VALUES.check(len(values), f"The context {name!r}")
    session_items = data.catalogue.ids.cast(pa.string()) if settings.dfm.session else None
    profiles = data.user_profiles, data.item_profiles
    return feature_space(*profiles, contexts, session_items, settings.dfm.side_weight), ratings
