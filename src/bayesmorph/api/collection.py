"""Several images as one body of data. They are read in turn, and only samples of them are kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.core.image import Image, Window, unpacked, whole
from bayesmorph.core.sample import GAP, box_sides, spread, thinned, used_pixels
from bayesmorph.core.windows import Box
from bayesmorph.inputs.interpretation import Input
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.seeded.pooling import likelihoods_left_out
from bayesmorph.methods.shared.gaps import FITTED_PIXELS, GapFiller, sample_with_gaps
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.preparation import SAMPLED_PIXELS
from bayesmorph.results.appearance import Levels, rescaled
from bayesmorph.results.bands import Bands

JUDGED_IMAGES, JUDGED_PIXELS = 32, 1024  # for the likelihood
MOSAIC_PIXELS = 1 << 21
MOSAIC_VALUES = 1 << 24  # so that many bands take no more memory
PATCH_PIXELS = {2: 64**2, 3: 24**3}  # of an image that the mosaic cannot hold whole


class ImageError(ValueError):
    """The image with this `index` was refused. The error's cause says why."""

    index: int


@contextmanager
def naming(index: int, count: int) -> Iterator[None]:
    """Say in a refusal which of the images it is about."""
    try:
        yield
    except ValueError as error:
        named = ImageError(f"image {index + 1} of {count}: {error}")
        named.index = index
        raise named from error


@dataclass(frozen=True, eq=False)
class Collection:
    """Images with the same `bands`, of which `read(index)` gives one. It may read a file each time.

    For each image there is a (bands, n) sample, which is empty if all of it is masked, its levels and its
    shape. With a `common` level, each image is seen as it is after it has been brought to that.
    """

    read: Callable[[int], Input]
    bands: Bands
    samples: list[Array]
    levels: list[Levels]
    shapes: list[Triple]
    fills: bool
    common: Levels | None = None

    @classmethod
    def of(cls, read: Callable[[int], Input], count: int, fills: bool) -> "Collection":
        """Return the collection of so many images, without the bands that are empty or constant in all."""
        samples, levels, shapes = [], [], []
        for index in range(count):
            with naming(index, count):
                given = read(index)
                if index == 0:
                    bands = Bands.of(given)
                    ndim = given.image.ndim
                if given.image.ndim != ndim:
                    raise ValueError(f"it has {given.image.ndim} spatial axes, but the first has {ndim}")
                image = replace(given.image, bands=bands.matching(given).used)
                sample = sample_with_gaps(image, SAMPLED_PIXELS)
            levels.append(Levels.of(sample if sample.size else np.zeros((len(sample), 1))))
            kept = spread(max(SAMPLED_PIXELS // count, 1), sample.shape[1])
            samples.append(sample[:, kept].astype(float))
            shapes.append(image.shape)

        pooled = np.hstack(samples)
        if not pooled.size:
            raise ValueError("every pixel is masked, nodata or NaN, so there is nothing to fit")
        varies = np.fmin.reduce(pooled, axis=1) < np.fmax.reduce(pooled, axis=1)
        used = np.flatnonzero(varies) if varies.any() else np.arange(len(varies))
        samples = [sample[used] for sample in samples]
        if not fills:
            samples = [sample[:, ~np.isnan(sample).any(axis=0)] for sample in samples]
        if not any(sample.size for sample in samples):
            raise ValueError('every pixel lacks some band; missing="fill" (--missing fill) uses the others')
        levels = [Levels(each.low[used], each.high[used]) for each in levels]
        return cls(read, replace(bands, used=tuple(used.tolist())), samples, levels, shapes, fills)

    @cached_property
    def usable(self) -> list[int]:
        """The indices of the images that have a pixel to use."""
        return [index for index, sample in enumerate(self.samples) if sample.size]

    @property
    def _median_levels(self) -> Levels:
        low = np.median([self.levels[index].low for index in self.usable], axis=0)
        high = np.median([self.levels[index].high for index in self.usable], axis=0)
        return Levels(low, high)

    def normalised(self) -> "Collection":
        """Return the collection with every image brought to the median of their levels."""
        return replace(self, common=self._median_levels)

    def rescaling(self, index: int) -> Array:
        """Return the gain and offset, as (bands, 2), that an image is seen under."""
        return self.levels[index].rescaling_to(self.common or self.levels[index])

    def _with_gaps(self, index: int) -> Array:
        """Return the rescaled sample of one image, with NaN still in the bands that a pixel lacks."""
        return unpacked(self.samples[index], self.rescaling(index))

    @cached_property
    def filler(self) -> GapFiller | None:
        """What fills the gaps of the images, if the collection `fills` them."""
        if not self.fills:
            return None
        pooled = np.hstack([self._with_gaps(index) for index in self.usable])
        return GapFiller.fit(pooled[:, spread(FITTED_PIXELS, pooled.shape[1])])

    def sample(self, index: int) -> Array:
        """Return the sample of one image, as it is seen."""
        sample = self._with_gaps(index)
        return self.filler(sample, ~np.isnan(sample), None) if self.filler else sample

    @cached_property
    def pooled(self) -> Array:
        """The samples of all the images, as they are seen."""
        return np.hstack([self.sample(index) for index in self.usable])

    def image(self, index: int, given: Input | None = None) -> Image:
        """Return one image, as it is seen. `given` saves reading it again."""
        given = given or self.read(index)
        image = replace(given.image, bands=self.bands.matching(given).used, filler=self.filler)
        return image if self.common is None else rescaled(image, self.rescaling(index))

    def likelihoods_left_out(self, classes: int) -> Array:
        """Return for some images the mean log density of their brightness, under a mixture of the others."""
        indices = [self.usable[at] for at in spread(JUDGED_IMAGES, len(self.usable))]
        weights = 1 / self._median_levels.contrast
        brightness = [weights @ thinned(self.sample(index), JUDGED_PIXELS) for index in indices]
        # The density is of the image's own values, which the gain has stretched.
        stretch = [np.log(self.rescaling(index)[:, 0]).mean() for index in indices]
        return np.asarray(likelihoods_left_out(brightness, classes) + stretch)

    def mosaic(self, shaded: Predictor | None = None) -> Image:
        """Return one image that holds them all, or patches of them, on a grid with masked gaps.

        Any shading that the predictor `shaded` finds in an image is removed.
        """
        first = self.image(self.usable[0])
        bands = len(self.bands.used)
        classes = 0 if first.priors is None else first.priors.shape[-1]
        budget = min(MOSAIC_PIXELS, MOSAIC_VALUES // (bands + classes))
        cell = np.max([self.shapes[index] for index in self.usable], axis=0).tolist()
        if math.prod(cell) * len(self.usable) > budget:
            cell = box_sides(cell, PATCH_PIXELS[first.ndim])
        room = max(budget // math.prod(cell), 1)
        chosen = [self.usable[at] for at in spread(room, len(self.usable))]

        pieces = []
        for index in chosen:
            image = self.image(index)
            illumination = None if shaded is None else shaded.adapted(image).illumination
            for box in _boxes(image, cell, room // len(chosen)):
                window = image.load(box).window()
                corrected = illumination.corrected(window) if illumination else None
                pieces.append(_layers(window, corrected))

        layers = _on_a_grid(pieces, cell)
        layers = layers[:, 0] if first.ndim == 2 else layers
        priors = np.nan_to_num(np.moveaxis(layers[bands:], 0, -1)) if classes else None
        return Image(layers[:bands], 0, spacing=first.spacing, bands=tuple(range(bands)), priors=priors)


def _boxes(image: Image, cell: Sequence[int], most: int) -> list[Box]:
    """Return up to so many cells of a grid over an image, spread over those with a used pixel."""
    grid = [math.ceil(length / side) for length, side in zip(image.shape, cell, strict=True)]
    if math.prod(grid) == 1:
        return [whole(image.shape)]
    places = used_pixels(image, SAMPLED_PIXELS).places
    pixels = np.column_stack(np.unravel_index(places, image.shape))
    occupied = np.unique(np.ravel_multi_index(tuple((pixels // cell).T), grid))
    corners = np.column_stack(np.unravel_index(occupied, grid)) * cell
    ends = np.minimum(corners + cell, image.shape)
    return [tuple(map(slice, corners[at].tolist(), ends[at].tolist())) for at in spread(most, len(corners))]


def _layers(window: Window, values: Array | None) -> Array:
    """Return a window's measurements, or other `values`, and any priors; with NaN where it is masked."""
    if values is None:
        values = unpacked(window.flat(), window.packing).reshape(-1, *window.shape)
    if window.priors is not None:
        values = np.vstack([values, window.priors])
    return np.where(window.used, values.astype(np.result_type(values, np.float32)), np.nan)


def _on_a_grid(pieces: list[Array], cell: Sequence[int]) -> Array:
    """Return (layers, z, y, x) pieces, none larger than a cell, in rows and columns with NaN between them."""
    columns = math.ceil(math.sqrt(len(pieces)))
    rows = math.ceil(len(pieces) / columns)
    down, across = cell[1] + GAP, cell[2] + GAP
    shape = len(pieces[0]), cell[0], rows * down - GAP, columns * across - GAP
    grid = np.full(shape, np.nan, np.result_type(*{piece.dtype for piece in pieces}))
    for at, piece in enumerate(pieces):
        row, column = divmod(at, columns)
        top, left = row * down, column * across
        _, depth, height, width = piece.shape
        grid[:, :depth, top : top + height, left : left + width] = piece
    return grid
