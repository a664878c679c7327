"""A region of exactly one value that nothing masks, such as padding, as a class beside the others."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.mosaic import Mosaic
from bayesmorph.core.sample import quantile, thinned
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import BANDS, CLASSES, FINITE, Facts, Numbers, Part, Whole, stored
from bayesmorph.methods.shared.shading import Illumination

REACH = 2  # of `constant_region`, within a slice
FEWEST = 16  # sites inside the region, and pairs of pixels across its edge


def _spread(flags: Array, combine: np.ufunc) -> Array:
    """Each flag combined with those of the 3×3 pixels around it."""
    for axis in 1, 2:
        before, flags = flags.swapaxes(0, axis), flags.copy()
        after = flags.swapaxes(0, axis)
        combine(after[1:], before[:-1], out=after[1:])
        combine(after[:-1], before[1:], out=after[:-1])
    return flags


def constant_region(same: Array, used: Array) -> Array:
    """The used pixels in a 3×3 square that has the `same` value. A lone pixel may have it by chance."""
    region: Array = _spread(_spread(same | ~used, np.logical_and) & used, np.logical_or) & same & used
    return region


def constant_value(mosaic: Mosaic, sample: FeatureSample) -> Array | None:
    """The measurements of such a region in a sample of the mosaic, if it has one.

    It must end in a step. Where the values run up to it, it is only the saturated end of a class. And in a
    drawing every class is constant, so none is special.
    """
    (first, second), window = sample.paired(2), mosaic.window
    is_flat = (first == second).all(axis=0)
    levels, counts = np.unique(first[0, is_flat], return_counts=True)
    if counts.max(initial=0) <= FEWEST * len(is_flat) // len(sample.sites):
        return None
    is_level = is_flat & (first[0] == levels[counts.argmax()])
    if 4 * counts.max() < np.count_nonzero(first[0] == levels[counts.argmax()]):
        return None  # whole numbers often repeat by chance
    if 2 * np.count_nonzero(is_flat & ~is_level) >= np.count_nonzero(~is_level):
        return None
    pixel = sample.pairs(2).firsts[is_level][counts.max() // 2]
    value, point = window.at(pixel[None])[:, 0].astype(float), sample.points[:, pixel, None]
    region = constant_region((sample.bands == point[..., None, None]).all(axis=0), window.used)
    inside, rim = region.reshape(-1)[sample.sites], np.zeros_like(region)
    for axis, lines in enumerate(mosaic.lines):
        along, joined = region.swapaxes(axis, 2), np.diff(lines) == 1
        rim.swapaxes(axis, 2)[..., 1:] |= along[..., :-1] & joined
        rim.swapaxes(axis, 2)[..., :-1] |= along[..., 1:] & joined
    rim = np.flatnonzero(rim & ~region & window.used)
    if np.count_nonzero(inside) < FEWEST or len(rim) < FEWEST or inside.all():
        return None
    near, anywhere = (
        quantile(np.abs(sample.points.take(thinned(pixels, 2048), axis=1) - point).sum(axis=0), 0.5)
        for pixels in (rim, sample.sites[~inside])
    )
    noise = 0.0 if is_flat.all() else quantile(np.abs(first - second).sum(axis=0)[~is_flat], 0.5)
    # Noise that is cut off at 0 makes flat patches too, but ragged ones, and ends in steps of its own size.
    is_ragged = 2 * len(rim) > np.count_nonzero(region)
    return value if near > max(anywhere / 2, 1.01 * noise) and not is_ragged else None


class _WithOneClassFewer(Part):
    def read(self, stored: Any, facts: Facts) -> Any:
        return super().read(stored, Facts(facts.known | {"classes": facts["classes"] - 1}, facts.depth))


@stored("constant_region", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class BorderPredictor(Predictor):
    """Regions with the measurements `value` get the id `classes`, the last. To the `rest` they are masked."""

    classes: Annotated[int, Whole(2, CLASSES.most, "classes")]
    value: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]
    rest: Annotated[Predictor, _WithOneClassFewer("predictor")]

    def tiling(self, image: Image) -> Tiling:
        tiling = self.rest.tiling(image)
        z, y, x = (halo + REACH * (axis > 0) for axis, halo in enumerate(tiling.halo))
        return replace(tiling, halo=(z, y, x))

    def adapted(self, image: Image) -> "BorderPredictor":
        return replace(self, rest=self.rest.adapted(image.without(self.value)))

    @property
    def illumination(self) -> Illumination | None:
        return self.rest.illumination

    def _parted(self, window: Window) -> tuple[Window, Array]:
        border = constant_region(window.equals(self.value), window.used)
        return replace(window, valid=window.used & ~border) if border.any() else window, border[window.core]

    def label(self, window: Window, out: Array) -> None:
        rest, border = self._parted(window)
        self.rest.label(rest, out)
        np.copyto(out, self.classes, where=border, casting="unsafe")

    def probabilities(self, window: Window) -> Array:
        rest, border = self._parted(window)
        others = np.where(border, np.float32(0), self.rest.probabilities(rest))
        return np.concatenate([others, border[None].astype(np.float32)])
