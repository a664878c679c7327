"""NumPy's .npy files."""

from pathlib import Path

import numpy as np

from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Reoriented, Windowed
from bayesmorph.inputs.axes import band_axis
from bayesmorph.inputs.origin import Origin
from bayesmorph.io.job import Job
from bayesmorph.io.stored import RawFile


def unnamed_axes(count: int) -> tuple[str, ...]:
    return ("y", "x") if count == 2 else tuple(f"dim_{axis}" for axis in range(count))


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
    append_values(path, raster.data, band_axis(raster), job)


def append_values(path: Path, data: Windowed, bands: int | None, job: Job) -> RawFile:
    file = RawFile.append_to(path, data.shape, data.dtype)
    for box, values in job.windows(data, (1,) * data.ndim, bands):
        file[box] = values
    return file
