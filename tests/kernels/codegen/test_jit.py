"""The cache of machine code never runs stale code, and never stops a run."""

import errno
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching

from bayesmorph import kernels


@pytest.fixture
def run_afresh(tmp_path, monkeypatch):
    """Call a kernel as a new process would, and say whether it came from the cache."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "doubling.py"
    path.write_text("from bayesmorph.kernels.compiler import kernel\n@kernel\ndef double(x): return 2 * x")

    def run():
        spec = importlib.util.spec_from_file_location("doubling", path)
        monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        return bool(module.double.stats.cache_hits)

    return run


@pytest.mark.parametrize(
    "damage",
    [lambda good: b"", lambda good: good[:-100], lambda good: good[:2000] + bytes(64) + good[2064:]],
    ids=["empty", "short", "zeroed"],
)
def test_a_damaged_file_is_rebuilt(run_afresh, tmp_path, damage):
    assert [run_afresh(), run_afresh()] == [False, True]
    (file,) = (tmp_path / "cache").rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run_afresh(), run_afresh()] == [False, True]


def test_a_full_disk_costs_only_the_compilation(run_afresh, monkeypatch):
    def fill_up(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert [run_afresh(), run_afresh()] == [False, False]


def test_no_writable_folder_costs_only_the_compilation(run_afresh, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert [run_afresh(), run_afresh()] == [False, False]


def test_a_change_to_a_helper_in_another_file_is_noticed(tmp_path):
    folder = tmp_path / "bayesmorph" / "kernels"
    shutil.copytree(Path(kernels.__file__).parent, folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder.parent / "__init__.py").touch()
    head = "from bayesmorph.kernels.compiler import helper, kernel\n"
    (folder / "outer.py").write_text(f"{head}from .inner import value\n@kernel\ndef run(): return value()")
    for value in "1", "22":
        (folder / "inner.py").write_text(f"{head}@helper\ndef value(): return {value}")
        command = [sys.executable, "-c", "from bayesmorph.kernels.outer import run; print(run())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == value
