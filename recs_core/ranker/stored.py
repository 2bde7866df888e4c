"""A model under its ranker, as Parquet tables, and back. docs/output.md has their columns."""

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


def ranked(fitted: Fitted, evidence: Evidence, learned: Learned) -> Fitted:
    """Put the ranker over a model whose users have their own items."""
    scorer = RankedScorer(fitted.scorer, fitted.users.broadcast(evidence), learned)

    def state(whole: bool) -> State:
        own = fitted.state(whole)
        if not whole:
            return own
        tables = {**own.tables, **_tables(scorer.evidence.value, learned)}
        return State(tables, own.item_columns, [*own.user_columns, "own_items"])

    return replace(fitted, scorer=scorer, state=state, with_blend=None)


def unranked(fitted: Fitted) -> Fitted | None:
    """Return the same model with its fixed blend, if it has a ranker."""
    return replace(fitted, scorer=fitted.scorer.model) if isinstance(fitted.scorer, RankedScorer) else None


def with_stored_ranker(fitted: Fitted, run: Entry) -> Fitted:
    if (verdict := run.manifest.get("ranker")) is None:
        return fitted
    fitted = replace(fitted, manifest=fitted.manifest | {"ranker": verdict})
    if not verdict["used"]:
        return fitted
    signals, units, items = (run.read(f"model/ranker_{name}") for name in ("signals", "units", "items"))
    scaling = Scaling(as_vector(signals["mean"]), as_vector(signals["factor"]))
    by_signal = as_vector(signals["linear"]), as_matrix(signals["hidden"])
    network = Network(*by_signal, as_vector(units["bias"]), as_vector(units["output"]))
    matrices = [table_matrix(run.read(f"model/ranker_{name}")) for name in _MATRICES]
    evidence = Evidence.of({name: as_vector(items[name]) for name in items.column_names}, *matrices)  # type: ignore[arg-type]
    return ranked(fitted, evidence, Learned(signals["signal"].to_pylist(), scaling, network))


def _tables(evidence: Evidence, learned: Learned) -> dict[str, pa.Table]:
    names, scaling, network = learned
    by_signal = [names, scaling.means, scaling.factors, network.linear, as_lists(network.hidden)]
    return {
        "model/ranker_signals": pa.table(by_signal, ["signal", "mean", "factor", "linear", "hidden"]),
        "model/ranker_units": pa.table({"bias": network.biases, "output": network.output}),
        "model/ranker_items": pa.table(evidence.items),
        **{f"model/ranker_{name}": matrix_table(getattr(evidence, name)) for name in _MATRICES},
    }
