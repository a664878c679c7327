"""Which module reads or writes a path. Each imports its library only when it is called."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bayesmorph.core.guards import FileError, decoding, is_utf8
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.origin import Origin
from bayesmorph.inputs.values import possible_nodata
from bayesmorph.io.formats import (
    dicom,
    gdal,
    gdal_writer,
    microscopes,
    netcdf,
    nifti,
    npy,
    ome_zarr,
    picture,
    sidecar,
    slices,
    tiff,
    tiff_writer,
    volumes,
    zarr,
)
from bayesmorph.io.job import Job
from bayesmorph.results.staging import is_zarr_store

Writer = Callable[[Path, Raster, Job], None]

_TIFF = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk", ".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".ptif")
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
_NIFTI = (".nii", ".nii.gz")
_NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
_HDF5 = (".h5", ".hdf5", ".hdf", ".nxs")
_RARE_PICTURES = (".gif", ".webp", ".pgm", ".ppm", ".pnm", ".tga", ".j2k")
# What a folder's slices may be. It is the first group of which the folder has any.
_SLICES = (
    (*_TIFF, *_JPEG, ".png", ".npy", ".bmp", ".jp2"),
    (*_NIFTI, *_NETCDF, *_HDF5, *volumes.ITK_SUFFIXES, ".mrc", *_RARE_PICTURES, ".img", ".asc"),
)
# A file is read as what its first bytes say, whatever its name.
_SIGNATURES = {
    ".png": (b"\x89PNG",),
    ".jpg": (b"\xff\xd8\xff",),
    ".tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    ".npy": (b"\x93NUMPY",),
    ".nc": (b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF"),
}
_WRITERS: dict[tuple[str, ...], Writer] = {
    (".tif", ".tiff"): tiff_writer.write,
    (".png",): picture.write_png,
    _NIFTI: nifti.write,
    volumes.ITK_SUFFIXES: volumes.write_itk,
    (".mrc",): volumes.write_mrc,
    _NETCDF: netcdf.write,
    (".ome.zarr",): ome_zarr.write,
    (".zarr",): zarr.write,
    (".npy",): npy.write,
    gdal_writer.OTHER_SUFFIXES: gdal_writer.write,
}


def open_raw(path: Path, variable: str | None = None) -> Raster:
    """Return a file's raster with all its axes, and its values still in the file if the format allows."""
    archive = gdal.in_archive(path)
    source = archive[0] if archive else path
    if not source.exists():
        raise FileError(f"There is no file {source}. Check the path.")
    with decoding(path):
        if archive:
            raster = _open_with_gdal(path, variable)
        elif path.is_dir():
            raster = _open_folder(path, variable)
        else:
            raster = _open_file(path, variable)
    if raster.data.dtype.kind not in "biuf":
        raise FileError(f"{path} holds values of type {raster.data.dtype}, but an image needs real numbers.")
    paths = dict.fromkeys(each.absolute() for each in (path, source, *raster.origin.paths))
    nodata = possible_nodata(raster.nodata, raster.data.dtype)
    return replace(raster, nodata=nodata, origin=replace(raster.origin, paths=tuple(paths)))


def _open_file(path: Path, variable: str | None) -> Raster:
    name = path.name.lower()
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise FileError(f"{path} is empty.")
    # DICOM may hide a TIFF header in its preamble.
    if dicom.is_dicom(path):
        return dicom.read([path], variable)
    if name.endswith(_NIFTI) or nifti.is_pair(path):
        return _read_single(nifti.read, path, variable)
    if name.endswith(volumes.ITK_SUFFIXES):
        return _read_single(volumes.read_itk, path, variable)
    if volumes.is_mrc(path):
        return _read_single(volumes.read_mrc, path, variable)
    if path.suffix.lower() in microscopes.READERS:
        return microscopes.READERS[path.suffix.lower()](path, variable)
    kind = next((suffix for suffix, starts in _SIGNATURES.items() if start.startswith(starts)), None)
    if name.endswith((*_TIFF, *_JPEG, *_NETCDF, *_HDF5, ".png", ".npy")):
        # HDF5 may start after a block of the user's own.
        if kind == ".nc" or (kind is None and name.endswith((".h5", ".hdf5"))):
            return netcdf.read(path, variable)
        if kind == ".npy":
            return _read_single(npy.read, path, variable)
        if kind == ".tif" and (raster := tiff.read(path, variable)):
            return sidecar.applied(raster, path)
        if kind in (".png", ".jpg") and not gdal.has_sidecar(path):
            reader = picture.read_png if kind == ".png" else picture.read_jpeg
            return sidecar.applied(_read_single(reader, path, variable), path)
    return _open_with_gdal(path, variable)


def _read_single(reader: Callable[[Path], Raster], path: Path, variable: str | None) -> Raster:
    if variable is not None:
        raise FileError(f"{path} holds one image, so leave out variable= / --variable.")
    return reader(path)


def _open_with_gdal(path: Path, variable: str | None) -> Raster:
    try:
        return gdal.read(path, variable)
    except OSError as error:
        if "not recognized as" not in str(error):
            raise
        # Of a path into an archive, GDAL does not say which.
        missing = "" if path.exists() else "is missing, or "
        raise FileError(f"{path} {missing}is not an image in any format that can be read.") from error


def _open_folder(path: Path, variable: str | None) -> Raster:
    if is_zarr_store(path):
        return ome_zarr.read(path, variable) or zarr.read(path, variable)
    files = slices.list_files(path)
    if series := [each for each in files if dicom.is_dicom(each)]:
        return dicom.read(series, variable)
    if products := [each for each in files if each.match("MTD_MSI*.xml")]:
        return gdal.read(products[0], variable)
    for suffixes in _SLICES:
        if images := [each for each in files if each.name.lower().endswith(suffixes)]:
            return slices.read(images, partial(open_raw, variable=variable))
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
        writer = gdal_writer.write
    if writer in (gdal_writer.write, netcdf.write, volumes.write_itk) and not is_utf8(path.absolute()):
        raise ValueError(f"Cannot write {path}: its library takes only names in UTF-8. Choose another name.")
    if options and writer is not gdal_writer.write:
        raise ValueError(f"creation_options= / --co are for GDAL's formats, such as .tif, not for {path}.")
    return writer


def split_suffix(path: Path) -> tuple[str, str]:
    """Return a name and its suffix, which may be double. A folder's name is whole, unless it is a store."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    found = re.search(r"(\.(ome|cog|seg))?\.[a-z][a-z0-9]*(\.gz)?$", name, re.IGNORECASE)
    if found is None or (path.is_dir() and not is_zarr_store(path)):
        return name, ""
    return name[: found.start()], found[0]


def output_suffix(path: Path) -> str:
    """Return the input's own suffix if it can be written, or else the nearest that keeps its grid."""
    suffix = split_suffix(path)[1]
    if path.is_file() and nifti.is_pair(path):
        return ".nii.gz"
    if path.is_file() and volumes.is_mrc(path):
        return ".mrc"
    if suffix.lower().endswith((".png", *_JPEG)):
        return ".tif" if gdal.has_georeference_beside(path) else ".png"
    if any(suffix.lower().endswith(suffixes) for suffixes in _WRITERS):
        return suffix
    files = slices.list_files(path) if path.is_dir() else [path]
    return ".nii.gz" if any(each.is_file() and dicom.is_dicom(each) for each in files) else ".tif"
