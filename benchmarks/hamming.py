"""DFM's scoring kernel beside faiss and implicit, on one thread. Needs: pip install faiss-cpu implicit"""

import os
import timeit

from dfm_spark.kernels.hamming import PackedQueries, best_by_code, pack_bytes, pack_items, pack_words
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import blank_lists
from recs_core.numerics.markets import all_markets

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import faiss
import numpy as np
import pyarrow as pa
from implicit.cpu.topk import topk

BITS = 64
ITEMS = 250_000
USERS = 512
TOP_N = 20
OURS = "DFM's kernel"


def plain_queries(user_codes: np.ndarray) -> PackedQueries:
    """Make a query of each user's code alone, so that only the Hamming distance orders the items."""
    return PackedQueries(
        indptr=np.arange(USERS + 1),
        words=pack_words(user_codes),
        feature_values=np.ones(USERS, np.float32),
        base_scores=np.zeros((1, ITEMS), np.float32),
        base_score_rows=np.zeros(USERS, np.int64),
        item_profile_scores=np.zeros((USERS, 0), np.float32),
    )


def main() -> None:
    """Time the three searches on random factors, check ours against faiss, and print a table."""
    random = np.random.default_rng(0)
    # A factor's last number is its weight, which none of the searches scores.
    item_factors = random.standard_normal((ITEMS, BITS + 1), np.float32)
    user_factors = random.standard_normal((USERS, BITS + 1), np.float32)
    item_codes = np.sign(item_factors)
    user_codes = np.sign(user_factors)

    queries = plain_queries(user_codes)
    packed_items = pack_items(item_codes, scale=1, profiles=np.zeros(ITEMS))
    packed_items = packed_items.arranged(packed_items.scan_order)
    constraints = Catalogue.of(pa.array(range(ITEMS))).constraints(np.zeros(ITEMS), TOP_N)
    constraints = constraints.for_rows(sparse.empty(USERS, ITEMS), all_markets(USERS))
    lists = blank_lists(USERS, TOP_N)

    faiss_index = faiss.IndexBinaryFlat(BITS)
    faiss_index.add(pack_bytes(item_codes))

    item_vectors = np.ascontiguousarray(item_factors[:, :-1])
    user_vectors = np.ascontiguousarray(user_factors[:, :-1])

    searches = {
        OURS: lambda: best_by_code(queries, packed_items, constraints, lists),
        "faiss IndexBinaryFlat": lambda: faiss_index.search(pack_bytes(user_codes), TOP_N),
        "implicit's float top-k": lambda: topk(item_vectors, user_vectors, TOP_N, num_threads=1),
    }
    seconds = {name: min(timeit.repeat(search, number=1, repeat=5)) for name, search in searches.items()}

    our_distances = (user_codes[:, None, :-1] != item_codes[lists, :-1]).sum(axis=2)
    faiss_distances, _ = faiss_index.search(pack_bytes(user_codes), TOP_N)
    assert np.array_equal(our_distances, faiss_distances), "The two disagree on the nearest."

    print("| Top-k | Microseconds a user | Time against ours |\n|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {1e6 * taken / USERS:.0f} | {taken / seconds[OURS]:.1f}× |")


if __name__ == "__main__":
    main()
