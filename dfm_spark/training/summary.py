"""The pass over the queries that counts what the driver needs to know of the training data."""

import numpy as np

from dfm_spark.training.machine import DataSummary, UserBlock
from recs_core.numerics.sparse import Csr
from recs_core.spark.local_blocks import AnyBlocks


def summarize(queries: AnyBlocks[UserBlock], item_features: Csr, ranking: bool, seed: int) -> DataSummary:
    """Count the entries and the queries, and find the items and shared features that have entries.

    `item_features` holds x as items × shared features.
    """
    item_count = item_features.height
    feature_count = item_features.width

    def count_block(block: UserBlock) -> np.ndarray:
        """Return one array for Spark to sum: entries by item, queries by feature, and three totals."""
        entries = block.queries.entries
        values = entries.values.astype(float)
        query_features = block.queries.features.take(entries.has_entries)
        by_item = np.bincount(entries.indices, minlength=item_count)
        by_feature = np.bincount(query_features.indices, minlength=feature_count)
        # The queries with entries, and the sum and the sum of squares of the entries' values.
        totals = [entries.has_entries.sum(), values.sum(), values @ values]
        return np.concatenate([by_item, by_feature, totals])

    counts = queries.map(count_block).sum((item_count + feature_count + 3,))
    entries_by_item, queries_by_feature, totals = np.split(counts, [item_count, item_count + feature_count])
    query_count, value_sum, square_sum = totals

    entry_count = max(entries_by_item.sum(), 1)
    # The typical value is the root mean square of the ranking weights, or the ratings' standard deviation.
    centre = 0 if ranking else value_sum / entry_count
    variance = square_sum / entry_count - centre**2
    trained_item_features = item_features.take(entries_by_item > 0)
    return DataSummary(
        item_features=item_features,
        item_entry_counts=entries_by_item,
        is_query_feature=queries_by_feature > 0,
        is_item_feature=np.bincount(trained_item_features.indices, minlength=feature_count) > 0,
        entry_count=int(entry_count),
        query_count=max(int(query_count), 1),
        typical_value=float(np.sqrt(variance)) if variance > 0 else 1.0,
        seed=seed,
    )
