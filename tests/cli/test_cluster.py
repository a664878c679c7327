import contextlib
import json
import os
import signal

import distributed
import numpy as np
import pytest

import bayesmorph
from bayesmorph import cli, io, scenes
from bayesmorph.cli import workers


def die_once(marker):
    """A plugin that kills the first worker to get part way. It is local, so that it is pickled by value."""

    class DieOnce(distributed.WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **_):
            if "bayesmorph" in str(key) or "store" in str(key):
                self.finished += finish == "memory"
                if finish == "executing" and self.finished > 3:
                    with contextlib.suppress(FileExistsError):
                        marker.touch(exist_ok=False)
                        os.kill(os.getpid(), signal.SIGKILL)

    return DieOnce()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_worker_changes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers, "CHUNK_BYTES", 1 << 18)
    np.save("in.npy", scenes.flip(np.tile(scenes.blobs((500, 500), 3), (4, 4)), 0.15))
    expected = bayesmorph.clean(io.read("in.npy"), method="morphology")
    layout = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**layout) as local, distributed.Client(local) as client:
        client.register_plugin(die_once(tmp_path / "died"))
        line = ["--method", "morphology", "--scheduler", local.scheduler_address, "--json"]
        assert cli.run(["clean", "in.npy", "out.tif", *line]) == 1
        assert cli.run(["clean", "in.npy", "out.zarr", *line]) == 0
    assert (tmp_path / "died").exists()
    assert json.loads(capsys.readouterr().out) == expected.summary()
    np.testing.assert_array_equal(io.read("out.zarr").data, expected.labels)
