"""A map to clean, as the methods of `clean` are given it."""

from dataclasses import dataclass

from bayesmorph.grid.codes import encode
from bayesmorph.grid.image import Image
from bayesmorph.grid.sample import PatchSample, draw_patches, sample_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.maps import unprotected


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A map to clean."""

    image: Image
    protect: Array
    strength: float

    def patches(self, pixels: int, count: int) -> tuple[PatchSample, Array, Array]:
        """A sample, its ids and their codes."""
        sample = draw_patches(self.image, sample_pixels(self.image, 1024).places, pixels, count)
        return sample, *encode(sample.window.values[0], unprotected(sample.window, self.protect))
