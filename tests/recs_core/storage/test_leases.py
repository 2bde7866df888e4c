import os
import threading
import time

import pytest

from recs_core.storage import leases
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location


@pytest.mark.parametrize(("silent_minutes", "is_alive"), [(9, True), (11, False)])
def test_a_job_on_another_machine_loses_its_claims_after_ten_silent_minutes(
    spark, tmp_path, silent_minutes, is_alive
):
    (tmp_path / ".leases").mkdir()
    other = "0" * 32
    for name in (other, f"{other}.uses.run", ".DS_Store"):
        (tmp_path / ".leases" / name).touch()
    os.utime(tmp_path / ".leases" / other, (time.time() - 60 * silent_minutes,) * 2)
    with Lease(Location.of(spark, str(tmp_path))).held("path") as lease:
        assert lease.used_by_others() == ({"run"} if is_alive else set())
    assert len(list((tmp_path / ".leases").iterdir())) == 1 + 2 * is_alive


def test_a_lease_is_renewed_and_a_job_that_lost_it_stops(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_HEARTBEAT_SECONDS", 0.02)
    with Lease(Location.of(spark, str(tmp_path))).held("path"):
        [file] = (tmp_path / ".leases").iterdir()
        os.utime(file, (0, 0))
        assert any(threading.Event().wait(0.02) or file.stat().st_mtime > 0 for _ in range(500))
    monkeypatch.undo()
    with Lease(Location.of(spark, str(tmp_path))).held("path") as lease:
        next((tmp_path / ".leases").iterdir()).unlink()
        with pytest.raises(RuntimeError, match="lost its lease"):
            lease.used_by_others()
