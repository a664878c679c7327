"""Which of the images in one file `variable` means."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from bayesmorph.core.guards import FileError


def choose_variable(path: Path, names: list[str], variable: str | None) -> str:
    variable = variable and variable.strip("/")
    if variable in names or (variable is None and len(names) == 1):
        return variable or names[0]
    if not names:
        raise FileError(f"{path} holds no variable with two or more axes.")
    raise FileError(f"{path} holds {', '.join(names)}. Pick one with variable= / --variable.")


def choose_image(path: Path, names: list[str], variable: str | None) -> str:
    """Return the variable that is named, or else the only one at the root, or the only one of all."""
    at_root = [name for name in names if "/" not in name]
    return choose_variable(path, at_root if len(at_root) == 1 and variable is None else names, variable)


def choose_series(
    path: Path, names: Sequence[str], variable: str | None, notes: Sequence[object] = ()
) -> int:
    """Return the index of the only image, or of the one that is given by name or by number from 1.

    The `notes` help the user to tell the images apart.
    """
    numbers = [str(number) for number in range(1, len(names) + 1)]
    for choices in names, numbers:
        if variable in choices:
            return choices.index(variable)
    if variable is None and len(names) == 1:
        return 0
    entries = zip_longest(numbers, names, map(str, notes))
    listed = "; ".join(" ".join(filter(None, entry)) for entry in entries)
    raise FileError(f"{path} holds these images: {listed}. Pick one with variable= / --variable.")
