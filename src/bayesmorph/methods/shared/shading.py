"""A smooth field under every class: uneven light, a stain, the bias of an MRI coil."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bayesmorph.core.cells import enlarge, subtract_enlarged
from bayesmorph.core.image import Window, unpacked
from bayesmorph.core.points import as_bands
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.schema import (
    FEATURES,
    Choice,
    Facts,
    IfAbsent,
    Number,
    Numbers,
    Several,
    Size,
    StoredAs,
    Whole,
    require,
    stored,
)

# Each kind is a quadratic, plus a local part that is smoothed over this share of the image's side.
KINDS = {"broad": 0.0, "medium": 1 / 25, "fine": 1 / 60}
_CELLS = Size(1, 1 << 18)


@stored("shading")
@dataclass(frozen=True, eq=False)
class Shading:
    """`grid` holds the field at the centres of equal cells over an image of `shape`.

    It is an offset, (features, z, y, x). Or, where there is a `black` point for each feature, it is a gain,
    (1, z, y, x), on the distance from that. `width` is the deviation, in pixels, of the smoothing that gave
    its local part. `scene` is a checksum that recognises the image; models of format version 1 have none.
    """

    kind: Annotated[str, Choice(KINDS)]
    grid: Annotated[Array, Numbers((Size(1, FEATURES.most), _CELLS, _CELLS, _CELLS))]
    shape: Annotated[Triple, Several(Whole(1, 1 << 40), 3, 3), StoredAs("image_shape")]
    width: Annotated[float, Number(0, 1e12), IfAbsent(0.0)] = 0.0
    black: Annotated[Array | None, Numbers((FEATURES,)), IfAbsent(None)] = None
    scene: Annotated[int | None, Whole(0, 1 << 32), IfAbsent(None)] = None

    def check_stored(self, facts: Facts) -> None:
        if self.black is None:
            facts.agree("features", len(self.grid))
        else:
            require(len(self.grid) == 1 and (self.grid > 0).all(), "needs one gain above 0 in each cell")

    def remove(self, bands: Array, corners: Array) -> None:
        """Remove the field, in place, from (features, z, y, x) patches that start at `corners`."""
        if self.black is None:
            subtract_enlarged(bands, self.grid, self.shape, corners)
        else:
            black = self.black.astype(np.float32).reshape(-1, 1, 1, 1)
            bands -= black
            bands /= self._gain(bands, corners)
            bands += black

    def effect(self, level: Array, bands: Array, corners: Array) -> Array:
        """Return what the field adds to the features `level` at each pixel of such patches."""
        if self.black is None:
            return enlarge(self.grid, self.shape, corners, np.empty_like(bands))
        scaled: Array = (self._gain(bands, corners) - 1) * (level - self.black).reshape(-1, 1, 1, 1)
        return scaled

    def without(self, points: Array, cells: Array | None) -> Array:
        """Return (features, n) points, in those flat `cells` of the grid or in all, without the field."""
        field = self.grid.reshape(len(self.grid), -1)
        field = field if cells is None else field.take(cells, axis=1)
        even: Array
        if self.black is None:
            even = points - field
        else:
            black = self.black.astype(np.float32)[:, None]
            even = (points - black) / field + black
        return even

    def _gain(self, bands: Array, corners: Array) -> Array:
        gain = enlarge(self.grid, self.shape, corners, np.empty_like(bands[:1]))
        # Beyond the outermost centres the field runs on in a straight line, which must not reach 0.
        np.maximum(gain, self.grid.min() / 2, out=gain)
        return gain


@dataclass(frozen=True, eq=False)
class Illumination:
    """A `shading` of some `features`, whose mean over the image is `level`. Results are (bands, z, y, x)."""

    features: Features
    shading: Shading
    level: Array

    def corrected(self, window: Window) -> Array:
        """Return the measurements as they would be under even light."""
        bands = as_bands(self.features(window), window.shape)
        even = bands.copy()
        self.shading.remove(even, np.array([window.origin]))
        values = unpacked(window.flat(), window.packing)
        change = (even - bands).reshape(len(bands), -1)
        return self.features.moved(values, change).reshape(-1, *window.shape)

    def field(self, window: Window) -> Array:
        """Return what the light adds to a pixel of the mean level."""
        like = np.empty((len(self.level), *window.shape), np.float32)
        added = self.shading.effect(self.level, like, np.array([window.origin]))
        typical = self.features.moved(None, self.level[:, None])
        lit: Array = self.features.moved(typical, added.reshape(len(added), -1)) - typical
        return lit.reshape(-1, *window.shape)
