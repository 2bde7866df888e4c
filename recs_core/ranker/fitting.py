"""Learning a ranker from the past, and putting it over the model of the whole log."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from recs_core.config import Config
from recs_core.console import Steps, log
from recs_core.data import Dataset
from recs_core.engine import Blocks
from recs_core.errors import InputError
from recs_core.kernels import Users
from recs_core.model import Fitted, Model
from recs_core.ranker.evidence import gather
from recs_core.ranker.examples import examples_of
from recs_core.ranker.kernels.holding_out import Choices
from recs_core.ranker.kernels.learning import TOP, Check, Examples, Learned, joined, learn
from recs_core.ranker.splitting import Split, Unlearnable, split
from recs_core.ranker.stored import ranked

_FEWEST_HITS = 100  # Users who chose one of their candidates.
_HEADROOM = 2  # The cached examples take as much of the heap again.


class Verdict(NamedTuple):
    """What was learned if it is to be used, and why it is or is not."""

    learned: Learned | None
    reason: str
    check: Check | None = None

    def as_json(self) -> dict[str, Any]:
        figures = self.check._asdict() if self.check else dict.fromkeys(Check._fields)
        return {"used": self.learned is not None, "reason": self.reason, **figures}


def learn_ranker(model: Model, data: Dataset) -> Verdict | None:
    """Learn from the log's last period, and check the result. A model that takes no ranker gives None."""
    if not model.is_ranked:
        return None
    if reason := why_not_ranked(model, data.settings):
        return Verdict(None, reason)
    try:
        with data.steps.step("fit the past") as step:
            own = data.for_one_fit(data.settings, Steps(data.backend.spark, logging.DEBUG))
            with own.backend:
                held = split(own, data.settings.ranker.horizon_days)
                examples = past_examples(model, held)
            step.sizes(sampled_users=examples.users, examples=len(examples.gains.values))
    except Unlearnable as obstacle:
        return Verdict(None, str(obstacle))
    with data.steps.step("learn the ranker") as step:
        learned, check = learn(examples, data.settings.seed, bool(data.settings.events.time))
        step.sizes(signals=len(learned.names))
    is_kept = check.ndcg >= check.fixed_ndcg
    reason = (
        f"the ranker's NDCG@{TOP} is {check.ndcg:.4f} and the fixed blend's {check.fixed_ndcg:.4f}, "
        f"tested on {held.held_out} for {check.users:,} users"
    )
    return Verdict(learned if is_kept else None, reason, check)


def why_not_ranked(model: Model, settings: Config) -> str | None:
    if not settings.ranker.enabled:
        return "the config turns the ranker off, or sets a blend of its own"
    return getattr(model.settings_in(settings), "why_not_ranked", None)


def past_examples(
    model: Model, held: Split, asked: Callable[[Fitted], Blocks[tuple[Users, Choices]]] | None = None
) -> Examples:
    """Fit the model on the past alone, from a cold start. The examples are by default the sampled users."""
    past = held.past
    try:
        fitted = model.fit(past, model.settings_in(past.settings), None)
    except InputError as error:  # If the whole log has the same fault, its own fit says so.
        raise Unlearnable(
            f"the model cannot be fitted without {held.held_out}: {str(error).rstrip('.')}"
        ) from None
    evidence, users = gather(past, fitted)
    known = past.events.broadcast((fitted.scorer, evidence, fitted.catalogue.constraints(fitted.trend, TOP)))
    usual = model.settings_in(past.settings).usual_context(fitted.contexts) if fitted.contexts else {}
    asked = asked or partial(held.asked, usual=usual)
    blocks = asked(replace(fitted, users=users)).map(lambda x: examples_of(*known.value, *x))
    blocks, sizes = blocks.cache_each("examples", lambda x: (x, x.signals.nbytes if x else 0), 2)
    found = [block for block in blocks.collect(_HEADROOM * sum(sizes.collect())) if block]
    if (hits := sum(len(block.draws) for block in found)) < _FEWEST_HITS:
        raise Unlearnable(
            f"the log is too small: in {held.held_out}, {hits} users chose one of their candidates, "
            f"and it takes {_FEWEST_HITS}"
        )
    return joined(found)


def with_ranker(fitted: Fitted, verdict: Verdict | None, data: Dataset) -> Fitted:
    if verdict is None:
        return fitted
    if verdict.learned:
        with data.steps.step("ranker's signals") as step:
            evidence, users = gather(data, fitted)
            fitted = ranked(replace(fitted, users=users), evidence, verdict.learned)
            step.sizes(edges=len(evidence.follows.values) + len(evidence.near.values))
    log.log(data.steps.level, f"  {in_words(verdict.as_json())}")
    return replace(fitted, manifest=fitted.manifest | {"ranker": verdict.as_json()})


def in_words(verdict: dict[str, Any]) -> str:
    origin = "ranker" if verdict["used"] else "fixed blend"
    return f"The lists come from the {origin}, since {verdict['reason']}."
