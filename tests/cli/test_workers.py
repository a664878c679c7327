"""A batch whose workers are killed."""

import subprocess
import sys

import pytest

from bayesmorph.cli import workers
from bayesmorph.cli.tasks import Task

# Each worker ends itself as a kill would: always in one file, and once just after it has written another.
SCRIPT = """
import os, sys
from pathlib import Path
from bayesmorph import cli
from bayesmorph.cli import running, workers

write, process = running.Runner._write, running.Runner._process

def dying_write(self, task, *more):
    write(self, task, *more)
    if task.source.name == "2.tif":
        os._exit(9)

def dying_process(self, task, *more):
    outcome = process(self, task, *more)
    if task.source.name == "4.tif" and not Path("died").exists():
        Path("died").touch()
        os._exit(9)
    return outcome

running.Runner._write, running.Runner._process = dying_write, dying_process
workers.FILES_FOR_A_PROCESS = 1
if __name__ == "__main__":
    cli.main()
"""


def test_every_input_gets_a_result_or_an_error(run, tmp_path):
    names = [f"{number}.tif" for number in range(7)]
    for name in names:
        (tmp_path / name).write_bytes((tmp_path / "noisy.tif").read_bytes())
    (tmp_path / "dying.py").write_text(SCRIPT)
    line = [sys.executable, "dying.py", "clean", *names, "--out-dir=out", "--threads=2", "--json"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=200)
    reports = done.stdout.splitlines()
    assert ["killed 2 times" in report for report in reports] == [name == "2.tif" for name in names]
    assert done.returncode == 1 and "1 of 7 inputs failed" in done.stderr and (tmp_path / "died").exists()
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(names) - {"2.tif"}


@pytest.mark.parametrize(("platform", "count"), [("win32", 61), ("linux", 100)])
def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch, tmp_path, platform, count):
    task = Task(*[tmp_path / "a.tif"] * len(Task.__dataclass_fields__))
    monkeypatch.setattr(sys, "platform", platform)
    assert workers.process_count([task] * 3000, threads=100) == count
