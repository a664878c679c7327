"""The shading of a result, and its image without that, as arrays like the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.core.image import Window, unpacked
from bayesmorph.core.sample import lattice
from bayesmorph.core.tiles import Tiling
from bayesmorph.core.windows import Reoriented, Windowed
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.shading import Illumination
from bayesmorph.results.labelling import Labelling, OnDemand, Output


@dataclass(frozen=True, eq=False)
class _Fill:
    """Fills `out` with the field, or the corrected values, at the places of the `bands` that are in use."""

    illumination: Illumination | None
    is_field: bool
    bands: tuple[int, ...]

    def __call__(self, window: Window, out: Array) -> None:
        if self.illumination:
            values = self.illumination.field(window) if self.is_field else self.illumination.corrected(window)
        else:
            values = unpacked(window.flat(), window.packing).reshape(-1, *window.shape)
            values = np.zeros_like(values) if self.is_field else values
        bands = out.reshape(*window.shape, -1)
        bands[...] = np.nan
        bands[..., self.bands] = np.moveaxis(values, 0, -1)
        if window.valid is not None:
            out[~window.valid] = np.nan


def _output(labelling: Labelling, is_field: bool) -> Output:
    image = labelling.image
    fill = _Fill(labelling.predictor.illumination, is_field, image.bands or tuple(range(image.n_bands)))
    extra = (image.n_bands,) if image.n_bands > 1 or image.channel_axis is not None else ()
    return Output(
        fill, Tiling(pixels=(1 << 19) // image.n_bands), np.result_type(image.data.dtype, np.float32), extra
    )


def lit_array(labelling: Labelling, is_field: bool) -> Any:
    """As lazy as the image, and with its bands on the same axis."""
    image = labelling.image
    array = _output(labelling, is_field).array(image, labelling.threads)
    if image.channel_axis is None:
        return array
    order = list(range(image.ndim))
    order.insert(image.channel_axis, image.ndim)
    return Reoriented(array, order) if isinstance(array, Windowed) else array.transpose(order)


def corrected_sample(labelling: Labelling, labels: Any, points: int) -> tuple[Array, Array] | None:
    """Some corrected values of a single band and their labels, if there is shading."""
    image = labelling.image
    if labelling.predictor.illumination is None or len(image.bands or ()) != 1:
        return None
    box = lattice(image.shape, points)[3 - image.ndim :]
    values = OnDemand(_output(labelling, False), image, labelling.threads)[box]
    values = np.fmax.reduce(values.reshape(*values.shape[: image.ndim], -1), axis=-1)
    used = ~np.isnan(values)
    return values[used].astype(float), np.asarray(labels[box])[used]
