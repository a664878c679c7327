"""The shading as users see it: in the units of the image."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.features.shading import Shading
from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Window, unpacked
from bayesmorph.grid.points import as_bands
from bayesmorph.kernels.compiler import Array


@dataclass(frozen=True, eq=False)
class Illumination:
    """A `shading` of some `features`, whose mean over the image is `level`. Results are (bands, z, y, x)."""

    features: Features
    shading: Shading
    level: Array

    def corrected(self, window: Window) -> Array:
        """The measurements as they would be under even light."""
        bands = as_bands(self.features(window), window.shape)
        self.shading.remove(even := bands.copy(), np.array([window.origin]))
        values = unpacked(window.flat(), window.packing)
        return self.features.moved(values, (even - bands).reshape(len(bands), -1)).reshape(-1, *window.shape)

    def field(self, window: Window) -> Array:
        """What the light adds to a pixel of the mean level."""
        like = np.empty((len(self.level), *window.shape), np.float32)
        added = self.shading.effect(self.level, like, np.array([window.origin]))
        typical = self.features.moved(None, self.level[:, None])
        lit: Array = self.features.moved(typical, added.reshape(len(added), -1)) - typical
        return lit.reshape(-1, *window.shape)
