import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recs_core import InputError
from recs_core.local import rows_by_user
from recs_core.local.ids import as_texts
from recs_core.local.rows_by_user import RowsByUser
from recs_core.local.run_folder import RunFolder


def run_with(folder, *files):
    (folder / "table").mkdir()
    row_count = 0
    for number, users in enumerate(files):
        rows = pa.table({"user": users, "row": row_count + np.arange(len(users))})
        pq.write_table(rows, folder / f"table/part-{number}.parquet")
        row_count += len(users)
    return RunFolder(folder, {"rows": {"table": row_count}})


def found(table, user):
    return table.find(as_texts([user]))["row"].to_pylist()


def test_a_users_rows_are_found_in_every_file_by_any_spelling(tmp_path):
    table = RowsByUser(run_with(tmp_path, [7, 7, 0, 7], [7, 3]), "table", exactly=False)

    assert [found(table, user) for user in (7, "7", "007", 7.0, np.int64(7))] == [[0, 1, 3, 4]] * 5
    assert [found(table, user) for user in (0, 3, 4, "x", None)] == [[2], [5], [], [], []]


def test_exact_ids_and_ids_of_one_hash_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(rows_by_user, "_hashes_of", lambda keys: np.zeros(len(keys), np.uint64))

    table = RowsByUser(run_with(tmp_path, ["ab", "AB", "c"]), "table", exactly=True)

    assert [found(table, user) for user in ("ab", "AB", "Ab")] == [[0], [1], []]


def test_rows_stay_out_of_memory_and_outlive_their_run(tmp_path):
    run = run_with(tmp_path, np.repeat(np.arange(50_000), 4))
    allocated = pa.total_allocated_bytes()

    table = RowsByUser(run, "table", exactly=False)
    (tmp_path / "table/part-0.parquet").unlink()

    assert pa.total_allocated_bytes() - allocated < 10_000
    assert found(table, 4096) == [16_384, 16_385, 16_386, 16_387]


def test_a_table_that_is_half_copied_is_refused(tmp_path):
    run = run_with(tmp_path, [1, 2], [3])
    (tmp_path / "table/part-1.parquet").unlink()

    with pytest.raises(InputError, match="has 2 of its 3 rows"):
        RowsByUser(run, "table", exactly=False)
