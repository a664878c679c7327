"""The size of each class, and the mean and spread of its measurements, gathered a window at a time."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesmorph.grid.codes import encode
from bayesmorph.grid.image import Window, unpacked
from bayesmorph.kernels import tables
from bayesmorph.kernels.compiler import Array


@dataclass
class Tally:
    """For each code, its pixels and each band's (mean, sum of squared deviations). Tallies add up."""

    pixels: dict[Any, int] = field(default_factory=dict)
    moments: dict[Any, tuple[Array, Array]] = field(default_factory=dict)
    changed: int = 0

    @classmethod
    def of(cls, verb: str, window: Window, labels: Array) -> "Tally":
        """`labels` covers the whole window."""
        # A class that `clean` removed entirely is still listed.
        known = encode(window.values[0], window.valid)[1] if verb == "clean" else None
        ids, codes = encode(labels, window.valid, known)
        counts = tables.histogram(ids.reshape(-1), len(codes) + 1)[1:]
        tally = cls(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
        if verb == "clean":
            differs = labels != window.values[0]
            tally.changed = int(np.count_nonzero(differs if window.valid is None else differs & window.valid))
        elif verb == "segment":
            means, squares = np.zeros((2, len(window.values), len(codes) + 1))
            for band, values in enumerate(window.values):
                measured = unpacked(
                    values.reshape(1, -1), None if window.packing is None else window.packing[[band]]
                )
                tables.class_moments(measured[0].astype(float), ids.reshape(-1), means[band], squares[band])
            tally.moments = {code: (means[:, k], squares[:, k]) for k, code in enumerate(codes.tolist(), 1)}
        return tally

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(dict(self.pixels), dict(self.moments), self.changed + other.changed)
        for code, m in other.pixels.items():
            n = total.pixels.get(code, 0)
            total.pixels[code] = n + m
            if code in other.moments:
                (mean, squares), (own_mean, own) = (
                    other.moments[code],
                    self.moments.get(code, other.moments[code]),
                )
                gap = mean - own_mean
                total.moments[code] = (
                    own_mean + gap * m / (n + m),
                    squares + (own + gap**2 * n * m / (n + m) if n else 0),
                )
        return total

    def statistics(self, code: Any, as_lists: bool) -> dict[str, Any]:
        """The mean, standard deviation and coefficient of variation; None where they do not exist."""
        if code not in self.moments:
            return {"mean": None, "std": None, "cv": None}
        mean, squares = self.moments[code]
        std = np.sqrt(squares / self.pixels[code])
        with np.errstate(all="ignore"):
            columns = {"mean": mean, "std": std, "cv": std / np.abs(mean)}
        lists = {
            name: [v if math.isfinite(v) else None for v in column.tolist()]
            for name, column in columns.items()
        }
        return lists if as_lists else {name: values[0] for name, values in lists.items()}
