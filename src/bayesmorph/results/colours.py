"""The colours of classes, shared by label files and plots."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

# Okabe and Ito's colours without black, then some of Paul Tol's: both sets suit colour-blind readers.
_SAFE = "0072b2 e69f00 009e73 cc79a7 56b4e9 d55e00 f0e442 332288 999999 882255 44aa99 999933"
_GOLDEN_RATIO = 0.618033988749895


def class_colours(n: int) -> NDArray[np.uint8]:
    """Return the red, green and blue of `n` classes, shape (n, 3). A class's colour does not depend on `n`.

    No large set is safe for every reader, so past twelve, successive classes differ in lightness too.
    """
    safe = np.frombuffer(bytes.fromhex(_SAFE), np.uint8).reshape(-1, 3)
    rest = [
        colorsys.hls_to_rgb(index * _GOLDEN_RATIO % 1, (0.3, 0.72, 0.5)[index % 3], 0.65)
        for index in range(n - len(safe))
    ]
    return np.concatenate([safe[:n], np.rint(255 * np.reshape(rest, (-1, 3))).astype(np.uint8)])


def label_colours(
    labels: Sequence[int], palette: Mapping[int, Sequence[int]] | None = None
) -> dict[int, str]:
    """Return each label's "#rrggbb": from the `palette` if that has them all, or else by its place."""
    if palette is not None and all(label in palette for label in labels):
        chosen = [palette[label][:3] for label in labels]
    else:
        chosen = class_colours(len(labels)).tolist()
    return {label: f"#{bytes(colour).hex()}" for label, colour in zip(labels, chosen, strict=True)}
