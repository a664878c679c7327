"""The fits whose models are stored. An image must never change once a model of it is stored."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

import bayesmorph
from bayesmorph import Auto, Chain, Learned, Morphology


def ripple(shape):
    """Noise from 0 to 1 without a generator, so that it is the same in every release of NumPy."""
    phase = sum(step * at for step, at in zip((12.9898, 78.233, 37.719), np.indices(shape), strict=False))
    return np.sin(phase) * 43758.5453 % 1


def checkers(shape, sides):
    return (sum(at // side for at, side in zip(np.indices(shape), sides, strict=True)) % 3).astype("u1")


def flipped(truth, share):
    return np.where(ripple(truth.shape) < share, (truth + 1) % 3, truth)


def scores(grey):
    return softmax(-4 * (grey[..., None] - np.arange(3)) ** 2, -1)


TRUTH, RIPPLE = checkers((48, 60), (12, 15)), ripple((48, 60))
GREY = TRUTH + (RIPPLE - 0.5) * 1.2
BANDS = np.stack([GREY + 2, (TRUTH == 1) + RIPPLE[::-1], RIPPLE[:, ::-1] + 1], -1)
SPECTRA = np.stack([np.cos(band * TRUTH / 9) + np.roll(RIPPLE, 7 * band) for band in range(20)], -1)
MAP = flipped(TRUTH, 0.1).astype("i2") * 10
CLUMPED = np.where(ripple((48, 30)).repeat(2, 1) < 0.15, (TRUTH + 1) % 3, flipped(TRUTH, 0.05))
CONFUSION = [[80, 18, 2], [1, 80, 19], [20, 0, 80]]
SEEDS = np.where(RIPPLE > 0.97, np.array([7, 3, 300])[TRUTH], 0)
SPECKLED = (1 + 3.0 * TRUTH**2) * (0.4 + 1.2 * RIPPLE)
ROWS, COLUMNS = np.indices((96, 120))
SHADED = checkers((96, 120), (8, 10)) + ripple((96, 120)) + 0.5 * np.sin(ROWS / 25) + COLUMNS / 150
GRAINS = np.sin(np.choose(checkers((96, 120), (48, 40)), [ROWS, COLUMNS, ROWS + COLUMNS])) + ripple((96, 120))
SOLID = checkers((14, 24, 28), (7, 8, 7))
VOLUME = SOLID + (ripple(SOLID.shape) - 0.5) * 1.4


class Case(NamedTuple):
    verb: str
    image: Any
    options: dict
    channel_axis: int | None = None

    def fit(self):
        options = dict(self.options)
        if "start" in options:
            options["start"] = self._replace(options=options["start"]).fit()
        return getattr(bayesmorph, self.verb)(self.image, channel_axis=self.channel_axis, **options)

    def apply(self, model):
        shared = {name: self.options.get(name) for name in ("spacing", "priors")}
        return model.apply(self.image, channel_axis=self.channel_axis, **shared)


def segmenting(image, method, channel_axis=None, **options):
    return Case("segment", image, {"n_classes": 3, "method": method, **options}, channel_axis)


EVERYTHING = Auto(stabilise="root", outliers=True, shading="broad", smoothing=0.5, rims=True, components=2)
CASES = {
    "auto": segmenting(BANDS, EVERYTHING, -1),
    "auto-plain": segmenting(GREY, "auto"),
    **{f"auto-{kind}": segmenting(SHADED, Auto(shading=kind)) for kind in ("broad", "medium", "fine")},
    "auto-log": segmenting(SPECKLED, Auto(stabilise="log", smoothing=1.0)),
    "auto-seeds": segmenting(GREY, "auto", seeds=SEEDS),
    "auto-network": segmenting(BANDS, "auto", -1, n_classes=2, seeds=np.minimum(SEEDS, 7)),
    "auto-corrected": Case("segment", BANDS, {"seeds": 9 * (SEEDS == 7), "start": {"n_classes": 2}}, -1),
    "auto-priors": segmenting(GREY, "auto", priors=scores(TRUTH + RIPPLE[::-1] - 0.5)),
    "auto-spectra": segmenting(SPECTRA, "auto", -1, transform="standardize-pixels"),
    "auto-volume": segmenting(VOLUME, Auto(shading="medium", smoothing=0.7), spacing=(2, 1, 1)),
    "auto-gain": segmenting(
        (2 + checkers((96, 120), (8, 10)) + ripple((96, 120))) * np.exp(COLUMNS / 80), "auto"
    ),
    "auto-texture": segmenting(GRAINS, Auto(texture=True)),
    "auto-border": segmenting(np.pad(GREY, 8, constant_values=-4), "auto", n_classes=4),
    "mixture-filled": segmenting(
        np.where(ripple(BANDS.shape) < 0.1, np.nan, BANDS), "mixture", -1, missing="fill"
    ),
    "mixture": segmenting(BANDS, "mixture", -1, transform="log"),
    "mixture-power": segmenting(BANDS, "mixture", -1, transform=("sqrt", "standardize-bands")),
    **{name: segmenting(GREY, name) for name in ("morphology", "icm", "chain", "meanfield")},
    **{f"{name}-volume": segmenting(VOLUME, name) for name in ("morphology", "icm", "chain", "meanfield")},
    "chain-scans": segmenting(GREY, Chain(scan="rows", scans=2)),
    "clean-auto": Case("clean", MAP, {"protect": [5]}),
    "clean-auto-passes": Case("clean", flipped(TRUTH, 0.3).astype("f4"), {"method": Learned(passes=2)}),
    "clean-auto-drawing": Case("clean", flipped(TRUTH, 0.002), {}),
    "clean-auto-volume": Case("clean", flipped(SOLID, 0.15), {}),
    "clean-morphology": Case("clean", MAP, {"method": "morphology"}),
    "clean-two-rates": Case("clean", MAP > 10, {"method": Morphology(two_rates=True)}),
    "clean-patterns": Case("clean", MAP > 10, {"method": "patterns"}),
    "clean-not": Case("clean", MAP, {"strength": 0}),
    "clean-clumps": Case("clean", CLUMPED, {"min_size": 9, "protect": [2]}),
    "clean-clumps-confusion": Case("clean", CLUMPED, {"confusion": CONFUSION}),
    "clean-flips-confusion": Case("clean", MAP, {"confusion": CONFUSION}),
    "clean-coarse": Case("clean", MAP, {"strength": 5, "min_size": 6, "connectivity": 4}),
    "refine-min-size": Case("refine", scores(CLUMPED + RIPPLE - 0.5), {"min_size": 9, "protect": 1}, -1),
    "refine": Case("refine", scores(GREY), {"classes": [4, 9, 6]}, -1),
    "refine-logits": Case("refine", 3 * (GREY - 1.5), {"logits": True}),
    "refine-volume": Case("refine", scores(VOLUME), {}, -1),
}
