"""Each private name of numba that we use, so that a release that moves one fails here."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numba
import numpy as np
import pytest
from pyspark import cloudpickle

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.vectors import dot

SOURCE = "from recs_core.numerics.compiled import kernel\n@kernel\ndef double(x):\n    return {factor} * x\n"


def imported(folder):
    spec = spec_from_file_location(__name__, folder / "doubling.py")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.double


def test_compiled_code_is_found_again_at_another_path_until_the_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    for name, factor in (("first", 2), ("changed", 3)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "doubling.py").write_text(SOURCE.format(factor=factor))
    shutil.copytree(tmp_path / "first", tmp_path / "unpacked again")

    kernels = [imported(tmp_path / name) for name in ("first", "unpacked again", "changed")]

    assert [double(4) for double in kernels] == [8, 8, 12]
    assert [sum(double.stats.cache_hits.values()) for double in kernels] == [0, 1, 0]


@pytest.mark.parametrize(("mode", "hits"), [(0o700, 1), (0o777, 0)])
def test_without_a_home_the_temporary_folder_serves_if_it_is_private(tmp_path, monkeypatch, mode, hits):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "/dev/null/home")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    root = tmp_path / f"fire-spark-{os.getuid()}"
    root.mkdir()
    root.chmod(mode)
    (tmp_path / "doubling.py").write_text(SOURCE.format(factor=2))
    first = imported(tmp_path)
    second = imported(tmp_path)
    assert (first(1), second(1), sum(second.stats.cache_hits.values())) == (2, 2, hits)


def test_an_empty_index_file_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "doubling.py").write_text(SOURCE.format(factor=2))
    imported(tmp_path)(1)
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    mending, later = imported(tmp_path), imported(tmp_path)
    assert (mending(1), later(1), sum(later.stats.cache_hits.values())) == (2, 2, 1)


def test_compiled_code_is_saved_by_one_process_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "doubling.py").write_text(SOURCE.format(factor=2))
    double = imported(tmp_path)
    double(1)
    folder = Path(double._cache.cache_path)
    with ThreadPoolExecutor() as pool:
        with (folder / ".lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            other = pool.submit(double, 1.5)
            assert not wait([other], timeout=1).done
            assert len(list(folder.glob("*.nbc"))) == 1
        assert (other.result(), len(list(folder.glob("*.nbc")))) == (3, 2)


def test_threads_compile_and_load_kernels_at_the_same_time(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "doubling.py").write_text(SOURCE.format(factor=2))
    numbers = [3, 1.5, np.float32(2.5), np.int8(4)] * 4
    for double in (imported(tmp_path), imported(tmp_path)):
        with ThreadPoolExecutor(len(numbers)) as pool:
            assert list(pool.map(double, numbers)) == [2 * number for number in numbers]
    assert sum(double.stats.cache_hits.values()) == 4


def test_a_plain_kernel_counts_no_references_and_so_cannot_allocate():
    assert len(allocating_kernel(lambda size: np.zeros(size))(3)) == 3
    with pytest.raises(Exception, match="NRT"):
        kernel(lambda size: np.empty(size).sum())(3)


def test_a_kernel_in_a_tasks_closure_is_imported_and_so_keeps_its_cache():
    pickled = cloudpickle.dumps(lambda: dot)
    program = (
        "import pickle, sys; from recs_core.numerics.vectors import dot; "
        "assert pickle.load(sys.stdin.buffer)() is dot"
    )
    subprocess.run([sys.executable, "-c", program], input=pickled, check=True)
