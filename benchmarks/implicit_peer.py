"""The `implicit` library's ALS as a whole command, without Spark: implicit_peer.py EVENTS OUTPUT"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares

events, output = sys.argv[1:]
log = pq.read_table(events, columns=["user", "item"])
# Ids are numbered without gaps, since the library keeps a vector for every number up to the largest.
users, items = (column.combine_chunks().dictionary_encode() for column in log.columns)
pairs = users.indices.to_numpy(), items.indices.to_numpy()
counts = scipy.sparse.csr_matrix((np.ones(len(log), np.float32), pairs))
als = AlternatingLeastSquares(factors=64, iterations=10, random_state=0)
als.fit(counts, show_progress=False)
user_rows = np.arange(counts.shape[0])
listed, _ = als.recommend(user_rows, counts, N=20)
lists = {
    "user": users.dictionary.take(user_rows.repeat(20)),
    "item": items.dictionary.take(listed.ravel()),
    "rank": np.tile(np.arange(1, 21), len(user_rows)),
}
pq.write_table(pa.table(lists), output)
