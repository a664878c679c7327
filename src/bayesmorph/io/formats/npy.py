"""NumPy's .npy files."""

from pathlib import Path

import numpy as np

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Reoriented, Windowed
from bayesmorph.inputs.axes import band_axis, unnamed_axes
from bayesmorph.inputs.origin import Origin
from bayesmorph.io.job import Job
from bayesmorph.io.stored import RawFile


def read(path: Path) -> Raster:
    mapped = np.lib.format.open_memmap(path, mode="r")
    data: Windowed
    if mapped.flags.c_contiguous:
        data = RawFile(path, mapped.shape, mapped.dtype, mapped.offset)
    else:
        stored = RawFile(path, mapped.shape[::-1], mapped.dtype, mapped.offset)
        data = Reoriented(stored, range(mapped.ndim)[::-1])
    return Raster(data, unnamed_axes(data.ndim), origin=Origin())


def write(path: Path, raster: Raster, job: Job) -> None:
    job.refuse_packing(raster)
    job.warn_if_placed(raster)
    job.warn_if_masked(raster)
    job.warn_if_tagged(raster)
    header = {"descr": raster.data.dtype.str, "fortran_order": False, "shape": raster.data.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    job.append_to(path, raster.data, band_axis(raster))
