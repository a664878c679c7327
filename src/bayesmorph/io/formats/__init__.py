"""Which module reads or writes a path. Each imports its library only when it is called."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from bayesmorph.grid.guards import FileError, decoding
from bayesmorph.grid.raster import Raster
from bayesmorph.inputs.origin import Origin
from bayesmorph.io.formats import (
    dicom,
    gdal,
    gdal_writer,
    jpeg,
    netcdf,
    nifti,
    npy,
    png,
    slices,
    tiff,
    tiff_writer,
    zarr,
)
from bayesmorph.io.job import Job
from bayesmorph.results.staging import is_zarr_store

Writer = Callable[[Path, Raster, Job], None]

_TIFF = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
_NIFTI = (".nii", ".nii.gz")
_NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
_SLICES = (*_TIFF, *_JPEG, ".png", ".npy", ".bmp", ".jp2")
_WRITERS: dict[tuple[str, ...], Writer] = {
    (".tif", ".tiff"): tiff_writer.write,
    (".png",): png.write,
    _NIFTI: nifti.write,
    _NETCDF: netcdf.write,
    (".zarr",): zarr.write,
    (".npy",): npy.write,
    gdal_writer.OTHER_SUFFIXES: gdal_writer.write,
}


def open_raw(path: Path, variable: str | None = None) -> Raster:
    """Return a file's raw raster, as `bayesmorph.io.axes` describes it."""
    if not path.exists():
        raise FileError(f"There is no file {path}. Check the path.")
    with decoding(path):
        raster = _open_folder(path, variable) if path.is_dir() else _open_file(path, variable)
    paths = dict.fromkeys(each.absolute() for each in (path, *raster.origin.paths))
    return replace(raster, origin=replace(raster.origin, paths=tuple(paths)))


def _open_file(path: Path, variable: str | None) -> Raster:
    name = path.name.lower()
    if name.endswith(_NETCDF):
        return netcdf.read(path, variable)
    if name.endswith(_TIFF):
        return gdal.read(path, variable) if tiff.is_for_gdal(path) else tiff.read(path, variable)
    if name.endswith(_NIFTI) or nifti.is_pair(path):
        reader = nifti.read
    elif name.endswith(".npy"):
        reader = npy.read
    elif name.endswith((".png", *_JPEG)) and not gdal.has_georeference_beside(path):
        reader = png.read if name.endswith(".png") else jpeg.read
    elif dicom.is_dicom(path):
        return dicom.read([path], variable)
    else:
        return gdal.read(path, variable)
    if variable is not None:
        raise FileError(f"{path} holds one image, so leave out variable= / --variable.")
    return reader(path)


def _open_folder(path: Path, variable: str | None) -> Raster:
    if is_zarr_store(path):
        return zarr.read(path, variable)
    files = slices.list_files(path)
    if series := [each for each in files if dicom.is_dicom(each)]:
        return dicom.read(series, variable)
    if images := [each for each in files if each.name.lower().endswith(_SLICES)]:
        return slices.read(images, open_raw)
    if any(each.suffix.lower() == ".adf" for each in files):
        return gdal.read(path, variable)
    raise FileError(f"The folder {path} is not a Zarr store and holds no slices or DICOM files.")


def refuse_lossy_format(path: Path) -> None:
    if path.name.lower().endswith((*_JPEG, ".jp2", ".webp")):
        raise ValueError(
            f"{path.suffix} is a lossy format, which would alter the labels. Write .png or .tif."
        )


def choose_writer(path: Path, origin: Origin, options: Mapping[str, str]) -> Writer:
    name = path.name.lower()
    writer = next((writer for suffixes, writer in _WRITERS.items() if name.endswith(suffixes)), None)
    if writer is None:
        known = ", ".join(suffix for suffixes in _WRITERS for suffix in suffixes)
        raise ValueError(f"Cannot write {path}: end its name with one of {known}.")
    if writer is tiff_writer.write and (origin.geo or origin.driver or options or gdal_writer.is_cog(path)):
        return gdal_writer.write
    if options and writer is not gdal_writer.write:
        raise ValueError(f"creation_options= / --co are for GDAL's formats, such as .tif, not for {path}.")
    return writer


def split_suffix(path: Path) -> tuple[str, str]:
    """Return a name and its suffix, which may be double. A folder's name is whole, unless it is a store."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    found = re.search(r"(\.(ome|cog))?\.[a-z][a-z0-9]*(\.gz)?$", name, re.IGNORECASE)
    if found is None or (path.is_dir() and not is_zarr_store(path)):
        return name, ""
    return name[: found.start()], found[0]


def output_suffix(path: Path) -> str:
    """Return the input's own suffix if it can be written, or else the nearest that keeps its grid."""
    suffix = split_suffix(path)[1]
    if path.is_file() and nifti.is_pair(path):
        return ".nii.gz"
    if suffix.lower().endswith((".png", *_JPEG)):
        return ".tif" if gdal.has_georeference_beside(path) else ".png"
    if any(suffix.lower().endswith(suffixes) for suffixes in _WRITERS):
        return suffix
    files = slices.list_files(path) if path.is_dir() else [path]
    return ".nii.gz" if any(each.is_file() and dicom.is_dicom(each) for each in files) else ".tif"
