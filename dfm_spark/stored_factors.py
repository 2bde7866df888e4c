"""DFM's parameters and its scorer, read back from a saved model. This needs no Spark."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from dfm_spark.kernels.factors import Factors, Parameters
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.objective import Objective
from dfm_spark.scorer import DfmScorer, build_scorer
from dfm_spark.warm_start import factors_from_table, values_of
from recs_core.numerics.arrow import as_csr
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import Stack, stack_in_memory
from recs_core.numerics.users import Users
from recs_core.runs.stored_items import StoredItems

OBJECTIVE_NUMBERS = ("scale", "confidence", "penalty", "balance")  # As the manifest keeps them.


def load_machine(stored: StoredItems, stack: Stack) -> tuple[DfmScorer, Parameters, Parameters]:
    """Return the scorer, the codes and the real-valued model. `stack` holds the items' towers."""
    manifest = stored.entry.manifest
    item_count = len(stored.catalogue)
    # This table has a row for each item, and then one for each shared feature.
    factors = stored.entry.read("model/factors")
    real_factors, code_factors = factors_from_table(factors, manifest, item_count)
    codes, real = parameters_of(manifest, code_factors, real_factors)

    space = _feature_space(stored, shared_features=factors[item_count:])
    lowest, highest = manifest["ratings"] or (0, 0)  # Ranking ignores the range.
    scorer = build_scorer(
        stored.settings.dfm, stored.catalogue.profiles, space, (lowest, highest), codes, real, stack
    )
    return scorer, codes, real


def load_locally(stored: StoredItems, blocks: Iterable[Users]) -> tuple[DfmScorer, None]:
    """Return the scorer for one process. It needs nothing of other users, so their `blocks` are not read."""
    scorer, _, _ = load_machine(stored, stack_in_memory)
    return scorer, None


def parameters_of(manifest: dict[str, Any], codes: Factors, real: Factors) -> tuple[Parameters, Parameters]:
    """Give the codes and the real-valued factors the objectives that a run's manifest describes."""
    numbers = {name: manifest[name] for name in OBJECTIVE_NUMBERS}
    # "ratings" is the lowest and the highest rating, or None for a model that ranks.
    objective = Objective(ranking=manifest["ratings"] is None, binary=True, ridge=0.0, **numbers)
    # `relaxed` is the same loss for real-valued factors, with a ridge on their vectors.
    return Parameters(objective, codes), Parameters(objective.relaxed(manifest["ridge"]), real)


def _feature_space(stored: StoredItems, shared_features: pa.Table) -> FeatureSpace:
    """Restore a saved run's numbering of the shared features, and each user and item profile's x over them.

    `shared_features` is their rows of `model/factors`. Each has a field, such as "user.country", and a value.
    """

    def read_profiles(name: str) -> Csr:
        table = stored.entry.read(name)
        return as_csr(table["features"], table["x"], len(shared_features))

    manifest = stored.entry.manifest
    fields = {name: values_of(shared_features, name) for name in manifest["fields"]}
    return FeatureSpace(
        fields,
        read_profiles("model/user_profiles"),
        read_profiles("model/item_profiles"),
        manifest["contexts"],
    )
