"""A class map that was saved as colours, seen as one code for each pixel, such as 0xRRGGBB."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.grid.windows import Box, Windowed, inserted, is_dask, windowed, without
from bayesmorph.kernels.compiler import Array


@dataclass(frozen=True)
class ColourCodes:
    """Both directions give an array as lazy as the one that they take."""

    axis: int
    bands: int
    dtype: np.dtype[Any]

    @property
    def code_type(self) -> type[np.unsignedinteger]:
        return np.uint32 if self.bands * self.dtype.itemsize <= 4 else np.uint64

    @property
    def shifts(self) -> list[int]:
        return [8 * self.dtype.itemsize * band for band in reversed(range(self.bands))]

    def code_of_grey(self, value: float) -> int:
        return sum(int(value) << shift for shift in self.shifts)

    def pack(self, colours: Any) -> Any:
        if not (isinstance(colours, np.ndarray) or is_dask(colours)):
            return _Packed(self, windowed(colours))
        bands = np.moveaxis(np.asarray(colours) if isinstance(colours, np.ndarray) else colours, self.axis, 0)
        return sum(bands[band].astype(self.code_type) << shift for band, shift in enumerate(self.shifts))

    def unpack(self, codes: Any) -> Any:
        if isinstance(codes, Windowed):
            return _Unpacked(self, codes)
        return np.stack([(codes >> shift).astype(self.dtype) for shift in self.shifts], self.axis)


class _Packed(Windowed):
    def __init__(self, codes: ColourCodes, source: Windowed) -> None:
        super().__init__(
            without(source.shape, codes.axis), codes.code_type, without(source.chunks, codes.axis)
        )
        self.codes, self.source = codes, source

    def window(self, box: Box) -> Array:
        return np.asarray(self.codes.pack(self.source[inserted(box, self.codes.axis, slice(None))]))


class _Unpacked(Windowed):
    def __init__(self, codes: ColourCodes, source: Windowed) -> None:
        shape = inserted(source.shape, codes.axis, codes.bands)
        super().__init__(shape, codes.dtype, shape)
        self.codes, self.source = codes, source

    def window(self, box: Box) -> Array:
        axis = self.codes.axis
        colours: Array = self.codes.unpack(self.source[without(box, axis)])
        return colours[(slice(None),) * axis + (box[axis],)]
