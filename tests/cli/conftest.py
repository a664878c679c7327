import json
from typing import NamedTuple

import pytest

from bayesmorph import cli, io, scenes


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        lines = [line for line in self.err.splitlines() if not line.startswith("note:")]
        assert self.status != 0 and not self.out and len(lines) == 1, self
        return lines[0]


@pytest.fixture
def truth():
    return scenes.blobs((60, 70), 3) + 1


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, truth):
    """Runs a command line in a folder that holds grey.tif, noisy.tif and truth.tif."""
    monkeypatch.chdir(tmp_path)
    io.write("grey.tif", scenes.add_noise(truth, 0.3))
    io.write("noisy.tif", scenes.flip(truth - 1, 0.1) + 1)
    io.write("truth.tif", truth)

    def command(line, *more):
        return Run(cli.run([*line.split(), *map(str, more)]), *capsys.readouterr())

    return command
