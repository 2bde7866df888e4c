"""The rankers as Parquet tables, and back. docs/output.md has their columns."""

import pyarrow as pa

from recs_core.numerics.arrow import as_lists, as_matrix, as_vector, matrix_table, table_matrix
from recs_core.numerics.sharing import Share
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.learning import RankingModel
from recs_core.ranker.kernels.network import Network, Scaling
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.ranker.scorer import RankedScorer
from recs_core.runs.warm_start import RunTables
from recs_core.scorer import Scorer

# How the names of each ranker's tables begin. The feature tables, which both use, are under the first.
USER_RANKER = "model/ranker"
_BASKET_RANKER = "model/basket_ranker"


def ranker_tables(ranker: RankedScorer | None, basket_ranker: RankedScorer | None) -> dict[str, pa.Table]:
    """Return the tables of whichever rankers there are, by their folders in the run.

    `ranker` orders users' lists, and `basket_ranker` those of baskets. They share their feature tables, which
    are stored once.
    """
    tables: dict[str, pa.Table] = {}
    if either := ranker or basket_ranker:
        tables |= _save_feature_tables(either.feature_tables.value)
    if ranker:
        tables |= _save_ranking_model(ranker.ranking_model, USER_RANKER)
    if basket_ranker:
        tables |= _save_ranking_model(basket_ranker.ranking_model, _BASKET_RANKER)
    return tables


def load_rankers(
    entry: RunTables, model: Scorer, share: Share
) -> tuple[RankedScorer | None, RankedScorer | None]:
    """Return the ranker for users and the ranker for baskets, with None for one that was not saved."""
    for_users, for_baskets = load_ranking_models(entry)
    if for_users is None and for_baskets is None:
        return None, None
    feature_tables = share(_load_feature_tables(entry))
    return (
        for_users and RankedScorer(model, feature_tables, for_users),
        for_baskets and RankedScorer(model, feature_tables, for_baskets),
    )


def load_ranking_models(entry: RunTables) -> tuple[RankingModel | None, RankingModel | None]:
    """Return the learned functions for users and for baskets, with None for one that was not saved."""
    return _load_ranking_model(entry, USER_RANKER), _load_ranking_model(entry, _BASKET_RANKER)


def _save_feature_tables(tables: FeatureTables) -> dict[str, pa.Table]:
    """Turn the feature tables, which both rankers share, into Arrow tables by their folders in the run.

    `items` has each item's signals, and `features` its feature vector. `follows` links an item to those in
    later visits, and `near` to those in the same or earlier visits.
    """
    return {
        f"{USER_RANKER}_items": pa.table(tables.items),
        f"{USER_RANKER}_follows": matrix_table(tables.follows),
        f"{USER_RANKER}_near": matrix_table(tables.near),
        f"{USER_RANKER}_features": matrix_table(tables.features),
    }


def _load_feature_tables(entry: RunTables) -> FeatureTables:
    """Read a saved run's feature tables: the items' signals, the two graphs of visits and the features.

    The graph `follows` links an item to those in later visits, and `near` to those in the same or earlier
    visits. The rankers for users and for baskets share these tables.
    """

    items = entry.read(f"{USER_RANKER}_items")
    signals = {name: as_vector(items[name]) for name in items.column_names}
    follows, near, features = (read_matrix(entry, name) for name in ("follows", "near", "features"))
    return FeatureTables.of(signals, follows, near, features)


def read_matrix(entry: RunTables, name: str) -> Csr:
    """Read one of the feature tables' sparse matrices."""
    matrix = table_matrix(entry.read(f"{USER_RANKER}_{name}"))
    assert isinstance(matrix, Csr)
    return matrix


def _save_ranking_model(ranking_model: RankingModel, prefix: str) -> dict[str, pa.Table]:
    """Turn a ranker's network into a table with a row per signal, and one with a row per hidden unit.

    A signal is standardised as (signal − mean) · factor. `linear` is its direct weight in the logit, and
    `hidden` has its weights into the hidden units. `prefix` tells the users' ranker from the baskets'.
    """
    network = ranking_model.network
    signals = {
        "signal": ranking_model.names,
        "mean": ranking_model.scaling.means,
        "factor": ranking_model.scaling.factors,
        "linear": network.linear,
        "hidden": as_lists(network.hidden),
    }
    units = {"bias": network.biases, "output": network.output}
    return {f"{prefix}_signals": pa.table(signals), f"{prefix}_units": pa.table(units)}


def _load_ranking_model(entry: RunTables, prefix: str) -> RankingModel | None:
    """Read a ranker's network, if the run has it. `prefix` tells the users' ranker from the baskets'.

    One table has a row per signal, which is standardised as (signal − mean) · factor, with its direct weight
    in the logit and its weights into the hidden units. The other has a row per hidden unit.
    """
    if f"{prefix}_signals" not in entry.manifest["rows"]:
        return None
    signals = entry.read(f"{prefix}_signals")
    units = entry.read(f"{prefix}_units")
    scaling = Scaling(means=as_vector(signals["mean"]), factors=as_vector(signals["factor"]))
    network = Network(
        linear=as_vector(signals["linear"]),
        hidden=as_matrix(signals["hidden"]),
        biases=as_vector(units["bias"]),
        output=as_vector(units["output"]),
    )
    return RankingModel(signals["signal"].to_pylist(), scaling, network)
