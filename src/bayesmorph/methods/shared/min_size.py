"""`min_size`: a minimum size for the patches of any predictor's labels, in pixels or as an area."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from bayesmorph.core.codes import encode, look_up, representable
from bayesmorph.core.image import Image, Window, box_shape
from bayesmorph.core.tiles import Tiling, split, within
from bayesmorph.core.windows import Box
from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.units import METRES, standard_unit
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.shared.class_map import (
    ProtectedClasses,
    ProtectedCodes,
    Restorer,
    unprotected,
)
from bayesmorph.methods.shared.contract import Fit
from bayesmorph.methods.shared.predictor import Predictor, posterior_tiling
from bayesmorph.methods.shared.schema import (
    FINITE,
    FLAG,
    UNSTORED,
    Facts,
    IfAbsent,
    Ndim,
    Part,
    Several,
    Whole,
    require,
    stored,
)
from bayesmorph.methods.shared.shading import Illumination
from bayesmorph.methods.shared.sieve import CONNECTIVITIES, Sieve, SmallPatches, checked_connectivity

# In square or cubic metres, with that power.
_NAMED = {
    "ha": (1e4, 2),
    "acre": (4046.8564224, 2),
    "ac": (4046.8564224, 2),
    "ml": (1e-6, 3),
    "cc": (1e-6, 3),
}
_SIZE = re.compile(
    r"(?P<number>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(?P<unit>[^\d^²³]+)\^?(?P<power>[23²³]?)", re.IGNORECASE
)
MOST_DISTORTION = 2.0  # the largest pixel on the ground over the smallest

TILE_PIXELS = 1 << 22
HALOS_ACROSS = 8  # of a tile, so that little of the work is done twice
STEPS_PER_NAT = 10  # of a log probability in a byte
DOUBT = 0.01  # that a drawing without its specks is right


def in_pixels(size: int | str | None, given: Input, axes: tuple[int, ...]) -> int:
    """Return the fewest pixels that make up `min_size`, for patches along these axes. None means 1."""
    if isinstance(size, str):
        if size.strip().isdecimal():
            return max(int(size), 1)
        amount, power = _in_metres(size)
        if power != len(axes):
            kind = "an area, such as 0.5ha" if len(axes) == 2 else "a volume, such as 20mm3"
            raise ValueError(f"min_size is {size!r}, but here it must be a number of pixels or {kind}")
        pixels = min(amount / _smallest_pixel(given, axes), given.image.size)
        # The margin keeps rounding from adding a pixel to a size that is a whole number of them.
        return max(math.ceil(pixels * (1 - 1e-9)), 1)
    is_number = isinstance(size, int | float | np.integer | np.floating) and not isinstance(size, bool)
    if size is not None and not (is_number and size >= 0 and float(size).is_integer()):
        raise ValueError(
            f"min_size must be a whole number of pixels, or an area such as '0.5ha', not {size!r}"
        )
    return max(int(size or 1), 1)


def _in_metres(text: str) -> tuple[float, int]:
    """Return an area or a volume in square or cubic metres, and that power."""
    if found := _SIZE.fullmatch(text.strip()):
        number = float(found["number"])
        unit = found["unit"].strip().lower()
        named = _NAMED.get(unit.removesuffix("s"))
        if named and not found["power"]:
            size, power = named
            return number * size, power
        metres = METRES.get(standard_unit(unit))
        if metres and found["power"]:
            power = 2 if found["power"] in "2²" else 3
            return number * metres**power, power
    raise ValueError(
        f"min_size must be a whole number of pixels, or a size such as 0.5ha, 900m2 or 20mm3, not {text!r}"
    )


def _smallest_pixel(given: Input, axes: tuple[int, ...]) -> float:
    """Return the size of the smallest pixel, in square or cubic metres."""
    given = given.with_bands or given
    if (ground := given.ground) and ground.unit in METRES and len(axes) == 2:
        areas = ground.knots[ground.knots > 0] * METRES[ground.unit] ** 2
        if areas.max() > MOST_DISTORTION * areas.min():
            raise ValueError(
                f"the pixels cover from {areas.min():.3g} to {areas.max():.3g} m² of ground, so no number of "
                "them stands for an area; give min_size in pixels, or use an equal-area projection"
            )
        return float(areas.min())
    if given.raster.spacing is None or given.raster.unit not in METRES:
        raise ValueError(
            "the image does not give its pixels' size in a unit of length; give min_size in pixels"
        )
    metres = METRES[given.raster.unit]
    spatial_axes = axes if given.image.ndim == 3 else (1, 2)
    return math.prod(given.image.spacing[axis] * metres for axis in spatial_axes)


@dataclass(frozen=True, eq=False)
class _Sieved(Predictor):
    """The labels of `inner`, with no patch under `min_size` pixels; its probabilities stay as they are.

    Patches extend along `axes`, and with `diagonals` through corners too. The other fields are for one image,
    and `on` sets them.
    """

    inner: Annotated[Predictor, Part("predictor")]
    min_size: Annotated[int, Whole(1, FINITE)]
    axes: Annotated[tuple[int, ...], Several(Whole(0, 2), 2, 3)]
    diagonals: Annotated[bool, FLAG, IfAbsent(True)] = field(default=True, kw_only=True)
    sieve: Annotated[Sieve, UNSTORED] = field(default=Sieve(1, (1, 2)), kw_only=True)
    inner_tiling: Annotated[Tiling, UNSTORED] = field(default=Tiling(), kw_only=True)

    def check_stored(self, facts: Facts) -> None:
        allowed = [(1, 2)] if facts["ndim"] == 2 else [(0, 1), (0, 2), (1, 2), (0, 1, 2)]
        require(self.axes in allowed, f"needs two or three of the image's axes, in order, not {self.axes}")

    def on(self, image: Image) -> Self:
        z, y, x = (length * wraps for length, wraps in zip(image.shape, image.wrap, strict=True))
        # Any size beyond the image's own does the same.
        sieve = Sieve(min(self.min_size, image.size), self.axes, (z, y, x), self.diagonals)
        return replace(self, sieve=sieve, inner_tiling=self.inner.tiling(image))

    def adapted(self, image: Image) -> Self:
        return replace(self, inner=self.inner.adapted(image)).on(image)

    @property
    def illumination(self) -> Illumination | None:
        return self.inner.illumination

    def covering(self, labels: Sequence[Any]) -> tuple[Predictor, list[Any]]:
        return self.inner.covering(labels)

    def probabilities(self, window: Window) -> Array:
        return self.inner.probabilities(window)

    def tiling(self, image: Image) -> Tiling:
        inner = posterior_tiling(self.inner_tiling, image.ndim, 1)
        # A window for `inner` may have to start up to `align - 1` pixels earlier.
        each_axis = zip(self.sieve.halo, inner.halo, inner.align, strict=True)
        z, y, x = (own + halo + align - 1 for own, halo, align in each_axis)
        pixels = math.prod(HALOS_ACROSS * halo or 1 for halo in (z, y, x))
        return Tiling((z, y, x), pixels=max(pixels, TILE_PIXELS))

    def _needed(self, window: Window) -> tuple[Box, Triple]:
        """Return the part of the window that is sieved, and where it starts in the whole image."""
        box = [
            slice(max(part.start - halo, 0), min(part.stop + halo, length))
            for part, halo, length in zip(window.core, self.sieve.halo, window.shape, strict=True)
        ]
        for axis in self.sieve.rings:
            box[axis] = slice(-window.origin[axis], self.sieve.periods[axis] - window.origin[axis])
        z, y, x = (start + part.start for start, part in zip(window.origin, box, strict=True))
        return tuple(box), (z, y, x)

    def _tiles(self, window: Window, box: Box, tiling: Tiling) -> Iterator[tuple[Box, Window]]:
        """Yield parts of the box, each with a window for `inner`. All turns of a periodic axis are alike."""
        turns = map(_turns, box, window.origin, self.sieve.periods)
        for (z, k), (y, j), (x, i) in itertools.product(*turns):
            extent = Image(window.values, channel_axis=0, origin=(k, j, i))
            for tile in split((z, y, x), tiling):
                around = tiling.around(tile, extent)
                part = replace(
                    window,
                    values=window.values[:, *around],
                    valid=None if window.valid is None else np.ascontiguousarray(window.valid[around]),
                    priors=None if window.priors is None else window.priors[:, *around],
                    seeds=None,
                    core=within(tile, around),
                    origin=(k + around[0].start, j + around[1].start, i + around[2].start),
                )
                yield within(tile, box), part

    def _inner_labels(self, window: Window, box: Box, dtype: Any) -> Array:
        labels = np.empty(box_shape(box), dtype)
        for tile, part in self._tiles(window, box, self.inner_tiling):
            found = np.empty(box_shape(tile), dtype)
            self.inner.label(part, found)
            labels[tile] = found
        return labels


def _turns(part: slice, origin: int, period: int) -> list[tuple[slice, int]]:
    """Return a window's range, cut at each end of a periodic axis, with origins that put the parts inside."""
    if not period:
        return [(part, origin)]
    starts = range((origin + part.start) // period * period - origin, part.stop, period)
    return [(slice(max(start, part.start), min(start + period, part.stop)), -start) for start in starts]


@stored("sieved_classes", role="predictor")
@dataclass(frozen=True, eq=False)
class SievedClasses(_Sieved):
    """For a predictor of ids. `protected` is true for each class that neither shrinks nor grows.

    Where a window has seeds, `codes` says which class each stands for. A patch that holds one stays.
    """

    protected: ProtectedClasses
    codes: Annotated[Array | None, UNSTORED] = None

    def check_stored(self, facts: Facts) -> None:
        require(facts["verb"] != "clean", "is not for a map's own codes")
        super().check_stored(facts)

    def label(self, window: Window, out: Array) -> None:
        box, origin = self._needed(window)
        ids = free = self._inner_labels(window, box, out.dtype)
        marked = None
        if window.seeds is not None and self.codes is not None:
            marked = (window.seeds[box] > 0) & (ids != 0)
            ids[marked] = 1 + (window.seeds[box][marked][:, None] == self.codes).argmax(axis=1)
        if self.protected.any():
            table = np.arange(len(self.protected) + 1, dtype=ids.dtype) * np.append(False, ~self.protected)
            free = np.empty_like(ids)
            look_up(ids, table, free)
        small = SmallPatches(self.sieve, free, origin, marked)
        joined = small.joined_by_probability(self._logs(window, box, small.pixels))
        core = within(window.core, box)
        np.add(joined[core], ids[core] - free[core], out=out)

    def _logs(self, window: Window, box: Box, wanted: Array) -> Array:
        """Return the log probabilities of the `wanted` pixels of the box, in their order, as bytes."""
        places = np.flatnonzero(wanted)
        classes = len(self.protected)
        logs = np.empty((len(places), classes), np.uint8)
        tiling = posterior_tiling(self.inner_tiling, len(self.axes), classes)
        for tile, part in self._tiles(window, box, tiling):
            here = np.flatnonzero(wanted[tile])
            if not len(here):
                continue
            local = np.unravel_index(here, box_shape(tile))
            chances = self.inner.probabilities(part)[:, local[0], local[1], local[2]]
            steps = 255.5 + STEPS_PER_NAT * np.log(np.maximum(chances, np.float32(1e-30)))
            in_box = [along + side.start for along, side in zip(local, tile, strict=True)]
            rows = np.searchsorted(places, np.ravel_multi_index(in_box, wanted.shape))
            logs[rows] = steps.clip(0).T
        return logs


@stored("sieved_map", role="predictor", verb="clean")
@dataclass(frozen=True, eq=False)
class SievedMap(_Sieved):
    """For a predictor that writes a map's own codes. Those in `protect` neither shrink nor grow.

    Under a Potts prior, the most probable neighbour follows from the contacts and the observed map alone.
    """

    protect: ProtectedCodes

    def adapted(self, image: Image) -> "SievedMap":
        return replace(super().adapted(image), protect=representable(list(self.protect), image.data.dtype))

    def label(self, window: Window, out: Array) -> None:
        box, origin = self._needed(window)
        values = window.values[0][box]
        free = unprotected(window, self.protect)
        free = None if free is None else free[box]
        ids, codes = encode(self._inner_labels(window, box, out.dtype), free)
        observed, codes = encode(values, free, codes)
        small = SmallPatches(self.sieve, ids.astype(observed.dtype, copy=False), origin)
        core = within(window.core, box)
        joined = small.joined_by_contact(observed, len(codes))
        look_up(joined[core], np.insert(codes, 0, 0), out)
        if free is not None:
            np.copyto(out, values[core], where=~free[core])


@stored("without_specks", role="restorer")
@dataclass(frozen=True, eq=False)
class WithoutSpecks(Restorer):
    """A map as it is, but for its patches of under `size` pixels."""

    size: Annotated[int, Whole(1, 64)]
    ndim: Ndim

    @property
    def _sieve(self) -> Sieve:
        return Sieve(self.size, (0, 1, 2)[-self.ndim :])

    def tiling(self, image: Image) -> Tiling:
        return Tiling(self._sieve.halo if self.size > 1 else (0, 0, 0), pixels=TILE_PIXELS // 2)

    def _restored(self, ids: Array, classes: int, window: Window) -> Array:
        if self.size > 1:
            ids = SmallPatches(self._sieve, ids, window.origin).joined_by_contact(ids, classes)
        return ids[window.core]

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        out[...] = self._restored(ids, classes, window)

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        chosen = self._restored(ids, classes, window) == np.arange(1, classes + 1)[:, None, None, None]
        doubt = DOUBT * (self.size > 1) / max(classes, 1)
        return np.where(chosen, np.float32(1 - doubt * (classes - 1)), np.float32(doubt))


class MinimumSize:
    """`min_size` as a verb is given it, checked before the fit. In a stack it holds for each date."""

    def __init__(self, min_size: int | str | None, given: Input, connectivity: int | None = None) -> None:
        self._image = given.image
        self._axes = tuple(axis for axis in range(3 - given.image.ndim, 3) if axis != given.dates)
        self._pixels = in_pixels(min_size, given, self._axes)
        self._connectivity = checked_connectivity(connectivity, len(self._axes))
        if connectivity is not None and min_size is None:
            raise ValueError("connectivity says what a patch is for min_size (--min-size); give that too")

    def on_classes(self, fit: Fit, codes: Array, protected: Array | None = None) -> Fit:
        """Return a fit of ids with the sieve. `codes` has a label for each class, and `protected` a flag."""
        protected = np.zeros(fit.classes, bool) if protected is None else protected
        return self._with(fit, SievedClasses(fit.predictor, self._pixels, self._axes, protected, codes))

    def on_map(self, fit: Fit, protect: Array) -> Fit:
        """Return a fit of a map's own codes with the sieve."""
        return self._with(fit, SievedMap(fit.predictor, self._pixels, self._axes, protect))

    def _with(self, fit: Fit, sieved: SievedClasses | SievedMap) -> Fit:
        if self._pixels == 1:
            return fit
        parameters = fit.parameters | {"min_size": self._pixels, "connectivity": self._connectivity}
        sieved = replace(sieved, diagonals=self._connectivity == max(CONNECTIVITIES[len(self._axes)]))
        return replace(fit, predictor=sieved.on(self._image), parameters=parameters)
