"""A rule bound to an image: the labels or probabilities of any box of it, on demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.grid.codes import id_type, look_up
from bayesmorph.grid.image import Box, Image, Window, box_shape
from bayesmorph.grid.tiles import Fill, Reach, fill_box
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Rule


@dataclass(frozen=True, eq=False)
class Output:
    """Something that is computed for each pixel from those within `reach`. `extra` is the shape of one value."""

    fill: Fill
    reach: Reach
    dtype: Any
    extra: tuple[int, ...] = ()

    def compute(self, image: Image, box: Box, threads: int | None) -> Array:
        """As (z, y, x, *extra)."""
        out = np.empty((*box_shape(box), *self.extra), self.dtype)
        fill_box(image, box, self.reach, self.fill, out, threads)
        return out


@dataclass(frozen=True, eq=False)
class _Relabelled:
    rule: Rule
    codes: Array

    def __call__(self, window: Window, out: Array) -> None:
        self.rule.label(window, ids := np.empty(out.shape, id_type(len(self.codes) - 1)))
        look_up(ids, self.codes, out)


@dataclass(frozen=True, eq=False)
class _Posterior:
    rule: Rule
    rows: Array

    def __call__(self, window: Window, out: Array) -> None:
        chosen = self.rule.probabilities(window)[self.rows]
        out[...] = np.moveaxis(chosen, 0, -1) if self.rows.ndim else chosen
        if window.valid is not None:
            out[~window.valid[window.core]] = np.nan


@dataclass(frozen=True, eq=False)
class Labelling:
    """`codes[id]` is the label of a rule's id. It is None for a rule that writes the image's own codes."""

    image: Image
    rule: Rule
    codes: Array | None
    threads: int | None

    @cached_property
    def labels(self) -> Output:
        reach, codes = self.rule.reach(self.image), self.codes
        if codes is None:
            return Output(self.rule.label, reach, np.dtype(self.image.data.dtype).newbyteorder("="))
        are_ids = codes.dtype == id_type(len(codes) - 1) and (codes == np.arange(len(codes))).all()
        return Output(self.rule.label if are_ids else _Relabelled(self.rule, codes), reach, codes.dtype)

    def probabilities(self, rule: Rule, classes: int, rows: Array) -> Output:
        """Those `rows` of the rule's posterior; a single number gives no class axis."""
        reach = rule.reach(self.image)
        # A posterior looks at the neighbours' final labels, and takes a float for each class.
        z, y, x = (halo + 3 * (halo > 0) for halo in reach.halo)
        reach = replace(reach, halo=(z, y, x), pixels=min(reach.pixels, (1 << 22) // classes))
        return Output(_Posterior(rule, rows), reach, np.float32, rows.shape)
