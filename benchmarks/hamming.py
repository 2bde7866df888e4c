"""DFM's scoring kernel beside faiss and implicit, on one thread. Needs: pip install faiss-cpu implicit"""

import os
import timeit

from dfm_spark.kernels.hamming import CodedQueries, best_by_code, pack_bits, pack_words
from dfm_spark.kernels.scoring import coded_items
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import blank_lists
from recs_core.numerics.markets import all_markets

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import faiss
import numpy as np
import pyarrow as pa
from implicit.cpu.topk import topk

BITS, ITEMS, USERS, TOP_N = 64, 250_000, 512, 20

random = np.random.default_rng(0)
real_items, real_users = (random.standard_normal((count, BITS + 1), np.float32) for count in (ITEMS, USERS))
items, users = np.sign(real_items), np.sign(real_users)

coded = coded_items(items, 1, np.zeros(ITEMS))
rules = Catalogue.of(pa.array(range(ITEMS))).constraints(np.zeros(ITEMS), TOP_N)
rules = rules.for_rows(sparse.empty(USERS, ITEMS), all_markets(USERS))
shared = np.zeros((1, ITEMS), np.float32), np.zeros(USERS, np.int64), np.zeros((USERS, 0), np.float32)
queries = CodedQueries(np.arange(USERS + 1), pack_words(users), np.ones(USERS, np.float32), *shared)
best, index = blank_lists(USERS, TOP_N), faiss.IndexBinaryFlat(BITS)
index.add(pack_bits(items))
floats = [np.ascontiguousarray(factors[:, :-1]) for factors in (real_items, real_users)]

contenders = {
    "DFM's kernel": lambda: best_by_code(queries, coded, rules, best),
    "faiss IndexBinaryFlat": lambda: index.search(pack_bits(users), TOP_N),
    "implicit's float top-k": lambda: topk(*floats, TOP_N, num_threads=1),
}
seconds = {name: min(timeit.repeat(run, number=1, repeat=5)) for name, run in contenders.items()}
distances = (users[:, None, :-1] != items[best, :-1]).sum(axis=2)
assert np.array_equal(distances, index.search(pack_bits(users), TOP_N)[0]), "The two disagree on the nearest."
print("| Top-k | Microseconds a user | Time against ours |\n|---|---|---|")
for name, taken in seconds.items():
    print(f"| {name} | {1e6 * taken / USERS:.0f} | {taken / next(iter(seconds.values())):.1f}× |")
