"""A region of exactly one value that nothing masks, such as padding, as a class beside the others."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.points import as_bands
from bayesmorph.core.sample import quantile, spread
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import BANDS, CLASSES, FINITE, Facts, Numbers, Part, Whole, stored
from bayesmorph.methods.shared.shading import Illumination

REACH = 2  # of `constant_region`, within a slice
FEWEST = 16  # sites inside the region, and pixels along its edge
LINES = {2: 24, 3: 8}  # along each axis, by the number of axes, on which that edge is looked for
LONG_RUN = 10  # pixels; noise that is cut off at 0 makes flat patches too, but ragged ones


def _with_neighbours(flags: Array, combine: np.ufunc) -> Array:
    """Return each flag combined with those of the 3×3 pixels around it."""
    for axis in 1, 2:
        before = flags.swapaxes(0, axis)
        flags = flags.copy()
        after = flags.swapaxes(0, axis)
        combine(after[1:], before[:-1], out=after[1:])
        combine(after[:-1], before[1:], out=after[:-1])
    return flags


def constant_region(same: Array, used: Array) -> Array:
    """Return the used pixels in a 3×3 square that has the `same` value. A lone one may have it by chance."""
    centres = _with_neighbours(same | ~used, np.logical_and) & used
    region: Array = _with_neighbours(centres, np.logical_or) & same & used
    return region


def constant_value(sites: Sites) -> Array | None:
    """Return the measurements of such a region, if the image has one.

    It must end in a step. Where the values run up to it, it is only the saturated end of a class. And in a
    drawing every class is constant, so none is special. Nor is the paper under thin strokes, whose gaps
    are too narrow to count as a region.
    """
    sample = sites.measured
    first, second = sample.paired(2)
    is_flat = (first == second).all(axis=0)
    levels, counts = np.unique(first[0, is_flat], return_counts=True)
    if counts.max(initial=0) <= FEWEST * len(is_flat) // len(sample.sites):
        return None
    has_level = first[0] == levels[counts.argmax()]
    is_inside = is_flat & has_level
    if 4 * counts.max() < np.count_nonzero(has_level):
        return None  # whole numbers often repeat by chance
    if 2 * np.count_nonzero(is_flat & ~is_inside) >= np.count_nonzero(~is_inside):
        return None

    pixel = sample.pairs(2).firsts[is_inside][counts.max() // 2]
    point = sample.points[:, pixel, None]
    beside, length = _beside_runs(sites, point)
    if beside.shape[1] < FEWEST or length < LONG_RUN:
        return None
    step = quantile(np.abs(beside - point).sum(axis=0), 0.5)
    usual = quantile(np.abs(first[:, ~is_inside] - point).sum(axis=0), 0.5)
    noise = quantile(np.abs(first - second).sum(axis=0)[~is_flat], 0.5)
    if step <= max(usual / 2, 1.01 * noise):
        return None
    return sample.window.at(pixel[None])[:, 0].astype(float)


def _beside_runs(sites: Sites, point: Array) -> tuple[Array, float]:
    """Return the (features, n) points at both ends of the runs of one `point`, and a mean length.

    That is the length of those runs or of what lies between them, whichever is less. The runs are those along
    the whole rows and columns through some sites, which meet a straight edge wherever it lies.
    """
    image = sites.image
    ends = []
    inside = outside = 0
    for axis in range(3 - image.ndim, 3):
        lines = [each[spread(LINES[image.ndim], len(each))] for each in sites.mosaic.sites]
        lines[axis] = np.arange(image.shape[axis])
        window = image.take(lines).window()
        points = np.moveaxis(as_bands(sites.measured.features(window), window.shape), 1 + axis, 3)
        used = np.moveaxis(window.used, axis, 2)
        same = (points == point[..., None, None]).all(axis=0) & used
        is_run = same[..., :-2] & same[..., 1:-1] & same[..., 2:]
        is_other = used & ~same
        ends.append(points[..., 3:][:, is_run[..., :-1] & is_other[..., 3:]])
        ends.append(points[..., :-3][:, is_run[..., 1:] & is_other[..., :-3]])
        inside += int(np.count_nonzero(same))
        outside += int(np.count_nonzero(is_other))
    beside = np.hstack(ends)
    return beside, 2 * min(inside, outside) / max(beside.shape[1], 1)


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
        """Return the window with the constant region masked, and where that lies in the core."""
        border = constant_region(window.equals(self.value), window.used)
        rest = replace(window, valid=window.used & ~border) if border.any() else window
        return rest, border[window.core]

    def label(self, window: Window, out: Array) -> None:
        rest, border = self._parted(window)
        self.rest.label(rest, out)
        np.copyto(out, self.classes, where=border, casting="unsafe")

    def probabilities(self, window: Window) -> Array:
        rest, border = self._parted(window)
        others = np.where(border, np.float32(0), self.rest.probabilities(rest))
        return np.concatenate([others, border[None].astype(np.float32)])
