"""A model under its rankers, as Parquet tables, and back. docs/output.md has their columns."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from recs_core.kernels import as_lists, as_matrix, as_vector
from recs_core.kernels.arrow import matrix_table, table_matrix
from recs_core.model import Fitted, State
from recs_core.ranker.kernels.learning import Learned
from recs_core.ranker.kernels.network import Network, Scaling
from recs_core.ranker.kernels.signals import Evidence
from recs_core.ranker.scorer import RankedScorer
from recs_core.store.entries import Entry

_MATRICES = ("follows", "near", "features")
_FOR_USERS, _FOR_BASKETS = "model/ranker", "model/basket_ranker"  # How the names of their tables begin.


def ranked(fitted: Fitted, evidence: Evidence, learned: Learned) -> Fitted:
    """Put the ranker over a model whose users have their own items."""
    scorer = RankedScorer(fitted.scorer, fitted.users.broadcast(evidence), learned)

    def state(whole: bool) -> State:
        own = fitted.state(whole)
        if not whole:
            return own
        tables = {**own.tables, **_tables(scorer, _FOR_USERS)}
        return State(tables, own.item_columns, [*own.user_columns, "own_items"])

    return replace(fitted, scorer=scorer, state=state, with_blend=None)


def with_basket_scorer(fitted: Fitted, scorer: Callable[[], RankedScorer | None]) -> Fitted:
    def state(whole: bool) -> State:
        own = fitted.state(whole)
        if not (whole and (found := scorer())):
            return own
        return own._replace(tables={**own.tables, **_tables(found, _FOR_BASKETS)})

    return replace(fitted, for_baskets=scorer, state=state)


def unranked(fitted: Fitted) -> Fitted | None:
    """Return the same model with its fixed blend, if it has a ranker."""
    return replace(fitted, scorer=fitted.scorer.model) if isinstance(fitted.scorer, RankedScorer) else None


def with_stored_rankers(fitted: Fitted, run: Entry) -> Fitted:
    if (verdict := run.manifest.get("ranker")) is None:
        return fitted
    fitted, model = replace(fitted, manifest=fitted.manifest | {"ranker": verdict}), fitted.scorer
    if f"{_FOR_USERS}_items" not in run.manifest["rows"]:
        return fitted
    items = run.read(f"{_FOR_USERS}_items")
    follows, near, features = (table_matrix(run.read(f"{_FOR_USERS}_{name}")) for name in _MATRICES)
    evidence = Evidence.of({x: as_vector(items[x]) for x in items.column_names}, follows, near, features)  # type: ignore[arg-type]
    if learned := _learned(run, _FOR_USERS):
        fitted = ranked(fitted, evidence, learned)
    if learned := _learned(run, _FOR_BASKETS):
        shared = getattr(fitted.scorer, "evidence", None) or fitted.users.broadcast(evidence)
        scorer = RankedScorer(model, shared, learned)
        fitted = with_basket_scorer(fitted, lambda: scorer)
    return fitted


def _learned(run: Entry, prefix: str) -> Learned | None:
    if f"{prefix}_signals" not in run.manifest["rows"]:
        return None
    signals, units = run.read(f"{prefix}_signals"), run.read(f"{prefix}_units")
    scaling = Scaling(as_vector(signals["mean"]), as_vector(signals["factor"]))
    by_signal = as_vector(signals["linear"]), as_matrix(signals["hidden"])
    network = Network(*by_signal, as_vector(units["bias"]), as_vector(units["output"]))
    return Learned(signals["signal"].to_pylist(), scaling, network)


def _tables(scorer: RankedScorer, prefix: str) -> dict[str, pa.Table]:
    """Return the function's tables under this prefix, and those of the evidence, which both rankers share."""
    (names, scaling, network), evidence = scorer.learned, scorer.evidence.value
    by_signal = [names, scaling.means, scaling.factors, network.linear, as_lists(network.hidden)]
    return {
        f"{prefix}_signals": pa.table(by_signal, ["signal", "mean", "factor", "linear", "hidden"]),
        f"{prefix}_units": pa.table({"bias": network.biases, "output": network.output}),
        f"{_FOR_USERS}_items": pa.table(evidence.items),
        **{f"{_FOR_USERS}_{name}": matrix_table(getattr(evidence, name)) for name in _MATRICES},
    }
