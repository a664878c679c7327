"""A predictor bound to an image: the labels, probabilities or shading of any box, with the seeds on top."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesmorph.core.codes import id_type, look_up
from bayesmorph.core.image import Image, Window, box_shape, unpacked, whole
from bayesmorph.core.sample import lattice
from bayesmorph.core.tiles import Fill, Tiling, fill_box, loaded, split
from bayesmorph.core.windows import Box, Reoriented, Windowed, indices, is_dask
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.predictor import Predictor, posterior_tiling
from bayesmorph.methods.shared.shading import Illumination
from bayesmorph.results.statistics import ClassStatistics, RunningStatistics

PIECE_BYTES = 1 << 27  # of input and output, held at once by an array that is computed on demand


@dataclass(frozen=True, eq=False)
class _WithSeeds:
    """Fills a window as `fill` does, except where it has seeds.

    There it writes their codes; or, given the `codes` that `fill` gives the probabilities of, certainty.
    """

    fill: Fill
    codes: Array | None = None

    def __call__(self, window: Window, out: Array) -> None:
        assert window.seeds is not None
        self.fill(window, out)
        drawn = window.seeds[window.core]
        marked = drawn > 0
        if window.valid is not None:
            marked &= window.valid[window.core]
        at = np.unravel_index(np.flatnonzero(marked), marked.shape)
        out[at] = drawn[at] if self.codes is None else np.equal.outer(drawn[at], self.codes)


@dataclass(frozen=True, eq=False)
class Output:
    """What is computed for each pixel from those within `tiling`. `extra` is the shape of one value."""

    fill: Fill
    tiling: Tiling
    dtype: Any
    extra: tuple[int, ...] = ()

    def compute(self, image: Image, box: Box, threads: int | None) -> Array:
        """Return the values of a box, as (z, y, x, *extra)."""
        out = np.empty((*box_shape(box), *self.extra), self.dtype)
        fill_box(image, box, self.tiling, self.fill, out, threads)
        return out

    def array(self, image: Image, threads: int | None, running: RunningStatistics | None = None) -> Any:
        """Return the values of every pixel, in an array that is as lazy as the image."""
        if isinstance(image.data, np.ndarray):
            return self.compute(image, whole(image.shape), threads).reshape(*image.spatial_shape, *self.extra)
        if not is_dask(image.data):
            return OnDemand(self, image, threads, running)
        from bayesmorph.core.blocks import map_pixels

        # Dask brings the threads.
        return map_pixels(partial(self.compute, threads=1), image, self.tiling, self.dtype, self.extra)


class OnDemand(Windowed):
    """An output that is computed when it is sliced. `running` counts the labels as they pass."""

    def __init__(
        self, output: Output, image: Image, threads: int | None, running: RunningStatistics | None = None
    ) -> None:
        shape = (*image.spatial_shape, *output.extra)
        super().__init__(shape, output.dtype, shape)
        self.output = output
        self.image = image
        self.threads = threads
        self.running = running

    def pieces(self, box: Box) -> list[Box]:
        """Return the parts of a box that are small enough to compute at once."""
        pixel_bytes = self.image.pixel_bytes + self.dtype.itemsize * math.prod(self.output.extra)
        return split(box, replace(self.output.tiling, pixels=PIECE_BYTES // pixel_bytes))

    def piece(self, box: Box) -> Array:
        """Return the values of one such part."""
        part, inside = loaded(self.image, box, self.output.tiling)
        values = self.output.compute(part, inside, self.threads)
        if self.running and self.running.total is None:
            statistics = ClassStatistics.of_box(self.running.gather, part, inside, values, self.threads)
            self.running.record(box, statistics)
        return values

    def window(self, box: Box) -> Array:
        is_flat = self.image.ndim == 2
        spatial, extra = box[: self.image.ndim], box[self.image.ndim :]
        if is_flat:
            spatial = (slice(0, 1), *spatial)
        out = self._at([indices(part) for part in spatial])[:, :, :, *extra]
        return out[0] if is_flat else out

    def _at(self, wanted: list[range]) -> Array:
        """Return the values at a range of indices, perhaps with a step, along each of z, y and x."""
        steps = tuple(slice(None, None, run.step) for run in wanted)
        pieces = self.pieces(tuple(slice(run.start, run.stop) for run in wanted))
        if len(pieces) == 1:
            return self.piece(pieces[0])[steps]
        out = np.empty((*map(len, wanted), *self.output.extra), self.dtype)
        for piece in pieces:
            place = tuple(
                slice(bisect_left(run, part.start), bisect_left(run, part.stop))
                for run, part in zip(wanted, piece, strict=True)
            )
            runs = [run[part] for run, part in zip(wanted, place, strict=True)]
            if all(runs):  # the steps may pass over a whole piece
                out[place] = self.piece(tuple(slice(run[0], run[-1] + 1) for run in runs))[steps]
        return out


@dataclass(frozen=True, eq=False)
class _Relabelled:
    """Fills a window with the codes of the predictor's ids."""

    predictor: Predictor
    codes: Array

    def __call__(self, window: Window, out: Array) -> None:
        dtype = id_type(len(self.codes) - 1)
        ids = out if out.dtype == dtype else np.empty(out.shape, dtype)
        self.predictor.label(window, ids)
        look_up(ids, self.codes, out)


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Fills a window with some rows of the predictor's posterior, and NaN where masked."""

    predictor: Predictor
    rows: Array

    def __call__(self, window: Window, out: Array) -> None:
        if not self.rows.size:  # a map that is all nodata has no class
            return
        found = self.predictor.probabilities(window)
        if self.rows.ndim:
            np.stack([found[row] for row in self.rows], axis=-1, out=out)
        else:
            out[...] = found[self.rows]
        if window.valid is not None:
            out[~window.valid[window.core]] = np.nan


@dataclass(frozen=True, eq=False)
class _Lighting:
    """Fills a window with the shading, or with the image without it. Bands that are not in use get NaN."""

    illumination: Illumination | None
    is_shading: bool
    bands: tuple[int, ...]

    def __call__(self, window: Window, out: Array) -> None:
        bands = out.reshape(*window.shape, -1)
        bands[...] = np.nan
        bands[..., self.bands] = np.moveaxis(self._values(window), 0, -1)
        if window.valid is not None:
            out[~window.valid] = np.nan

    def _values(self, window: Window) -> Array:
        if self.illumination is None:
            values = unpacked(window.flat(), window.packing).reshape(-1, *window.shape)
            return np.zeros_like(values) if self.is_shading else values
        return self.illumination.field(window) if self.is_shading else self.illumination.corrected(window)


@dataclass(frozen=True, eq=False)
class Labelling:
    """A predictor and the image that it labels.

    `codes[id]` is the label of a predictor's id. It is None if the predictor writes the image's own codes.
    """

    image: Image
    predictor: Predictor
    codes: Array | None
    threads: int | None

    @cached_property
    def labels(self) -> Output:
        tiling = self.predictor.tiling(self.image).on(self.image)
        codes = self.codes
        if codes is None:
            return Output(self.predictor.label, tiling, np.dtype(self.image.data.dtype).newbyteorder("="))
        are_ids = codes.dtype == id_type(len(codes) - 1) and (codes == np.arange(len(codes))).all()
        fill: Fill = self.predictor.label if are_ids else _Relabelled(self.predictor, codes)
        if self.image.seeds is not None:
            fill = _WithSeeds(fill)
        return Output(fill, tiling, codes.dtype)

    def probabilities(self, predictor: Predictor, classes: int, rows: Array) -> Output:
        """Return the output for those `rows` of a posterior. A single number gives no class axis."""
        tiling = posterior_tiling(predictor.tiling(self.image), self.image.ndim, classes)
        fill: Fill = _Posterior(predictor, rows)
        if self.image.seeds is not None and self.codes is not None:
            fill = _WithSeeds(fill, self.codes[1:][rows])
        return Output(fill, tiling.on(self.image), np.float32, rows.shape)

    def lighting(self, is_shading: bool) -> Any:
        """Return the shading, or the image without it: as lazy as the image, and with its order of axes."""
        array = self._lighting(is_shading).array(self.image, self.threads)
        if self.image.channel_axis is None:
            return array
        order = list(range(self.image.ndim))
        order.insert(self.image.channel_axis, self.image.ndim)
        return Reoriented(array, order) if isinstance(array, Windowed) else array.transpose(order)

    def _lighting(self, is_shading: bool) -> Output:
        image = self.image
        fill = _Lighting(self.predictor.illumination, is_shading, image.bands or tuple(range(image.n_bands)))
        has_band_axis = image.n_bands > 1 or image.channel_axis is not None
        tiling = Tiling(pixels=(1 << 19) // image.n_bands)
        dtype = np.result_type(image.data.dtype, np.float32)
        return Output(fill, tiling, dtype, (image.n_bands,) if has_band_axis else ())

    def corrected_sample(self, labels: Any, points: int) -> tuple[Array, Array] | None:
        """Return some values without their shading, and their labels; or None unless one band is shaded."""
        image = self.image
        if self.predictor.illumination is None or len(image.bands or ()) != 1:
            return None
        box = lattice(image.shape, points)[3 - image.ndim :]
        values = OnDemand(self._lighting(is_shading=False), image, self.threads)[box]
        # All bands but the one in use are NaN, which fmax passes over.
        values = np.fmax.reduce(values.reshape(*values.shape[: image.ndim], -1), axis=-1)
        used = ~np.isnan(values)
        return values[used].astype(float), np.asarray(labels[box])[used]
