"""A real viewer, and a user who works it with the mouse."""

import gc
import os
import subprocess
import sys
import warnings

import pytest

# Where Qt cannot start it ends the whole process, so another one tries first.
PROBE = """
import importlib.metadata; importlib.metadata.version("napari")
from qtpy import QtGui
application = QtGui.QGuiApplication([])
assert QtGui.QOpenGLContext().create(), "there is no OpenGL"
"""


@pytest.fixture(scope="session")
def viewer():
    probe = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    if probe.returncode:
        lines = probe.stderr.strip().splitlines() or [f"exit status {probe.returncode}"]
        cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        reason = f"napari cannot open a window here ({cause}). On Linux without a screen, see .ci/run."
        assert not os.environ.get("BAYESMORPH_REQUIRE_VIEWER"), reason
        warnings.warn(f"The viewer's tests are skipped: {reason}", stacklevel=1)
        pytest.skip(reason)
    os.environ["NAPARI_CONFIG"] = ""  # neither read nor write the developer's own settings
    import napari

    opened = napari.Viewer()
    opened.window.resize(1000, 500)
    gc.freeze()  # napari collects garbage whenever a layer is closed, and most objects are its own modules'
    yield opened
    gc.unfreeze()
    opened.close()


@pytest.fixture
def user(viewer, monkeypatch):
    from napari_user import User

    # Qt hands an exception in a slot to this hook, and goes on.
    faults = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, traceback: faults.append(error))
    with User(viewer) as working:
        yield working
    if faults:
        raise faults[0]
    assert working.notifications() == []
