"""The `implicit` library's ALS as a whole command, without Spark: implicit_peer.py EVENTS OUTPUT"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares

events, output = sys.argv[1:]
log = pq.read_table(events, columns=["user", "item"])
pairs = log["user"].to_numpy(), log["item"].to_numpy()
counts = scipy.sparse.csr_matrix((np.ones(len(log), np.float32), pairs))
als = AlternatingLeastSquares(factors=64, iterations=10, random_state=0)
als.fit(counts, show_progress=False)
users = np.unique(pairs[0])
items, _ = als.recommend(users, counts[users], N=20)
ranks = np.tile(np.arange(1, 21), len(users))
pq.write_table(pa.table({"user": users.repeat(20), "item": items.ravel(), "rank": ranks}), output)
