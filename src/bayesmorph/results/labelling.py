"""A predictor bound to an image: the labels or probabilities of any box, with the seeds on top."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesmorph.core.codes import id_type, look_up
from bayesmorph.core.image import Image, Window, box_shape, whole
from bayesmorph.core.tiles import Fill, Tiling, fill_box, loaded, split
from bayesmorph.core.windows import Box, Windowed, indices, is_dask
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.predictor import Predictor, posterior_tiling
from bayesmorph.results.statistics import ClassStatistics, RunningStatistics

PIECE_BYTES = 1 << 27  # of input and output, held at once by an array that is computed on demand


@dataclass(frozen=True, eq=False)
class Marked:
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
        """As (z, y, x, *extra)."""
        out = np.empty((*box_shape(box), *self.extra), self.dtype)
        fill_box(image, box, self.tiling, self.fill, out, threads)
        return out

    def array(self, image: Image, threads: int | None, running: RunningStatistics | None = None) -> Any:
        """The values of every pixel, as lazy as the image is."""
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
        self.output, self.image, self.threads, self.running = output, image, threads, running

    def pieces(self, box: Box) -> list[Box]:
        pixel_bytes = self.image.pixel_bytes + self.dtype.itemsize * math.prod(self.output.extra)
        return split(box, replace(self.output.tiling, pixels=PIECE_BYTES // pixel_bytes))

    def piece(self, box: Box) -> Array:
        part, inside = loaded(self.image, box, self.output.tiling)
        values = self.output.compute(part, inside, self.threads)
        if self.running and self.running.total is None:
            self.running.record(
                box, ClassStatistics.of_box(self.running.gather, part, inside, values, self.threads)
            )
        return values

    def window(self, box: Box) -> Array:
        ndim = self.image.ndim
        wanted = [indices(part) for part in (slice(0, 1), *box[:ndim])[-3:]]
        pieces = self.pieces(tuple(slice(run.start, run.stop) for run in wanted))
        if len(pieces) == 1:
            out = self.piece(pieces[0])[tuple(slice(None, None, run.step) for run in wanted)]
        else:
            out = np.empty((*map(len, wanted), *self.output.extra), self.dtype)
            for piece in pieces:
                place = tuple(
                    slice(bisect_left(run, part.start), bisect_left(run, part.stop))
                    for run, part in zip(wanted, piece, strict=True)
                )
                runs = [run[part] for run, part in zip(wanted, place, strict=True)]
                if all(runs):
                    values = self.piece(tuple(slice(run[0], run[-1] + 1) for run in runs))
                    out[place] = values[tuple(slice(None, None, run.step) for run in runs)]
        out = out[(slice(None),) * 3 + box[ndim:]]
        return out[0] if ndim == 2 else out


@dataclass(frozen=True, eq=False)
class _Relabelled:
    predictor: Predictor
    codes: Array

    def __call__(self, window: Window, out: Array) -> None:
        self.predictor.label(window, ids := np.empty(out.shape, id_type(len(self.codes) - 1)))
        look_up(ids, self.codes, out)


@dataclass(frozen=True, eq=False)
class _Posterior:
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
class Labelling:
    """`codes[id]` is the label of a predictor's id. It is None where that writes the image's own codes."""

    image: Image
    predictor: Predictor
    codes: Array | None
    threads: int | None

    @cached_property
    def labels(self) -> Output:
        tiling, codes = self.predictor.tiling(self.image).on(self.image), self.codes
        if codes is None:
            return Output(self.predictor.label, tiling, np.dtype(self.image.data.dtype).newbyteorder("="))
        are_ids = codes.dtype == id_type(len(codes) - 1) and (codes == np.arange(len(codes))).all()
        fill: Fill = self.predictor.label if are_ids else _Relabelled(self.predictor, codes)
        return Output(fill if self.image.seeds is None else Marked(fill), tiling, codes.dtype)

    def probabilities(self, predictor: Predictor, classes: int, rows: Array) -> Output:
        """Those `rows` of the predictor's posterior; a single number gives no class axis."""
        tiling = posterior_tiling(predictor.tiling(self.image), self.image.ndim, classes)
        fill: Fill = _Posterior(predictor, rows)
        if self.image.seeds is not None and self.codes is not None:
            fill = Marked(fill, self.codes[1:][rows])
        return Output(fill, tiling.on(self.image), np.float32, rows.shape)
