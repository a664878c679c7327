import subprocess
import sys


def test_the_library_and_the_command_line_import_no_qt():
    script = (
        "import sys, bayesmorph, bayesmorph.cli, bayesmorph.napari\n"
        "[getattr(bayesmorph, name) for name in bayesmorph.__all__]\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    imported = set(run.stdout.split())
    assert "numba" in imported and not imported & {"napari", "qtpy", "PySide6", "PyQt5", "PyQt6"}
