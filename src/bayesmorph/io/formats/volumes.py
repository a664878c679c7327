"""NRRD and MetaImage through SimpleITK, and MRC through mrcfile: volumes with their geometry."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole, encoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Windowed, Wrapped
from bayesmorph.inputs.axes import axes_without_time, axis_steps, band_axis, spatial_axes, time_axis
from bayesmorph.inputs.origin import LPS_TO_RAS, Frame, Origin
from bayesmorph.inputs.units import METRES, in_one_unit, standard_unit
from bayesmorph.io.job import Job
from bayesmorph.io.stored import RawFile, storable
from bayesmorph.results.report import printable

_NRRD_SUFFIXES = (".nrrd", ".nhdr")
ITK_SUFFIXES = (*_NRRD_SUFFIXES, ".mha", ".mhd")
_LONGEST_HEADER = 2**20
_MRC_HEADER_BYTES = 1024
_MRC_STAMP_AT = 208
_MRC_TYPES = (np.int8, np.int16, np.uint16, np.float32)
# IMOD marks its files, and says there whether their bytes are signed.
_IMOD_STAMP, _IMOD_STAMP_AT = 1146047817, 10  # counted in the 32-bit words of the field `extra2`
_MRC_GRID = ("nxstart", "nystart", "nzstart", "mx", "my", "mz", "mapc", "mapr", "maps")
_MRC_GEOMETRY = (*_MRC_GRID, "cella", "cellb", "ispg", "origin")


def affine_of(raster: Raster, axes: list[str], job: Job) -> tuple[NDArray[np.float64], str | None]:
    """Return the matrix that takes indices along `axes` to the scanner's RAS space, and its unit."""
    frame = raster.origin.scanner
    steps = axis_steps(raster)
    known = [name for name in axes if name in steps]
    common = in_one_unit([steps[name] for name in known]) if known else None
    lengths, unit = common or ((), None)
    if frame is None or not set(axes) <= set(frame.moves):
        sizes = dict(zip(known, lengths, strict=False))
        if sizes and len(sizes) < len(axes):
            warnings.warn(
                f"{job.target} needs a size along every axis, so it got none. Give spacing= / --spacing.",
                stacklevel=2,
            )
            sizes, unit = {}, None
        in_order = [name for name in reversed(spatial_axes(raster)) if name in axes]
        names = ["x", "y", "z"] if set(axes) <= set("xyz") else [*in_order, ""][:3]
        moves = np.diag([sizes.get(name, 1.0) for name in names])
        start = moves @ [raster.origin.starts.get(name, 0.0) for name in names]
        frame = Frame(start, dict(zip(names, moves, strict=True)))
    others = [name for name in frame.moves if name not in axes]
    columns = [frame.moves[name] for name in (*axes, *others)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*columns, frame.start])
    return affine, unit


def voxel_sides(affine: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sides at right angles, so that even for a sheared voxel their product is its volume."""
    return np.asarray(np.abs(np.linalg.qr(affine[:3, :3]).R.diagonal()))


def _fastest_first(raster: Raster) -> list[str]:
    """Return the axes of space as these formats count them: x first, or else the array's last."""
    axes = axes_without_time(raster)
    return sorted(axes) if set(axes) <= set("xyz") else axes[::-1]


def _header_fields(path: Path) -> dict[str, str]:
    """Return the fields of a text header. ITK makes up those that are missing, and drops the unit."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    end = re.search(rb"\n\r?\n" if start.startswith(b"NRRD") else rb"ElementDataFile.*", start)
    text = start[: end.end() if end else None].decode(errors="replace")
    return {key.lower(): value.strip() for key, value in re.findall(r"(?m)^(\w[\w ]*?) *[:=](.*)", text)}


def _read_image(path: Path) -> Any:
    itk = require("SimpleITK", "medical")
    reader = itk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in _NRRD_SUFFIXES else "MetaImageIO")
    # Encoding raises an error for a name that is not UTF-8, on which ITK would end the process.
    reader.SetFileName(str(path.absolute()).encode().decode())
    try:
        reader.ReadImageInformation()
        dtype = itk.GetArrayFromImage(itk.Image([1, 1], reader.GetPixelID())).dtype
        check_whole(path, (*reader.GetSize(), reader.GetNumberOfComponents()), dtype)
        return reader.Execute()
    except RuntimeError as error:
        # What comes before the cause is a place in ITK's source.
        raise ValueError(re.split(r"\(0x[0-9a-f]+\): ", str(error))[-1]) from None


def read_itk(path: Path) -> Raster:
    itk = require("SimpleITK", "medical")
    fields = _header_fields(path)
    image = _read_image(path)
    values = itk.GetArrayFromImage(image)
    axes = ("t", "z", "y", "x")[-image.GetDimension() :]
    has_bands = values.ndim > len(axes)
    tags = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    data_name = fields.get("elementdatafile") or fields.get("data file") or fields.get("datafile", "")
    data_file = path.parent / data_name
    origin = Origin(
        paths=(data_file,) if data_file.is_file() else (),
        spatial=tuple(name for name in axes if name != "t"),
        palette_is_for_display=True,
    )
    if {"space directions", "spacings", "elementspacing", "elementsize"} & set(fields):
        origin = _with_itk_geometry(origin, image, fields)
    return Raster(
        Wrapped(values),
        (*axes, "band") if has_bands else axes,
        len(axes) if has_bands else None,
        nodata=float(tags["nodata"]) if "nodata" in tags else None,
        is_colour=has_bands and values.shape[-1] == 3 and _says_colour(fields, values.dtype),
        class_names=None if has_bands else _segment_names(tags),
        origin=origin,
    )


def _says_colour(fields: Mapping[str, str], dtype: np.dtype[Any]) -> bool:
    """Say whether three bands are colours, which ITK saves as a vector of bytes."""
    kinds = fields.get("kinds", "vector")
    return "color" in kinds or ("vector" in kinds and dtype == np.uint8)


def _with_itk_geometry(origin: Origin, image: Any, fields: Mapping[str, str]) -> Origin:
    dimensions = image.GetDimension()
    space = min(dimensions, 3)
    moves = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:space, :space] = moves[:space, :space]
    affine[:space, 3] = image.GetOrigin()[:space]
    stated = re.findall(r'"([^"]+)"', fields.get("space units") or fields.get("units", ""))
    # ITK counts in millimetres, but also writes the identity where it knows no size.
    usual = None if np.array_equal(affine, np.eye(4)) or "spacings" in fields else "mm"
    unit = standard_unit(stated[0]) if stated else usual
    affine[:3] *= LPS_TO_RAS[:, None]
    sides = voxel_sides(affine).round(12)[:space]
    steps = {name: (float(side), unit) for name, side in zip("xyz", sides, strict=False)}
    listed = fields.get("spacings", "").lower().split()
    if len(listed) == dimensions:
        steps = {
            name: step for (name, step), size in zip(steps.items(), listed, strict=False) if size != "nan"
        }
    return replace(origin, steps=steps, scanner=Frame.from_affine(affine, "xyz"))


def _segment_names(tags: Mapping[str, str]) -> dict[int, str] | None:
    """Return the names that 3D Slicer gives to the classes of a segmentation."""
    segments = [key.removesuffix("LabelValue") for key in tags if re.fullmatch(r"Segment\d+_LabelValue", key)]
    return {int(tags[f"{each}LabelValue"]): tags.get(f"{each}Name", "") for each in segments} or None


def write_itk(path: Path, raster: Raster, job: Job) -> None:
    itk = require("SimpleITK", "medical")
    job.refuse_packing(raster)
    job.warn_if_placed(raster, keeps=["scanner"])
    job.warn_if_masked(raster)
    is_nrrd = path.suffix.lower() in _NRRD_SUFFIXES
    space = _fastest_first(raster)
    time = time_axis(raster)
    bands = band_axis(raster)
    affine, unit = affine_of(raster, space, job)
    if raster.origin.scanner:
        affine[:3] *= LPS_TO_RAS[:, None]
    if unit in METRES and not is_nrrd:
        affine[:3] *= METRES[unit] / METRES["mm"]

    order = [raster.axes.index(name) for name in (time, *space[::-1]) if name]
    if bands is not None:
        order.append(bands)
    values = job.whole(storable(raster.data), bands).transpose(order)
    is_oblique = bool(affine[2, [0, 1, 3]].any())
    if len(space) == 2 and (time or is_oblique):
        values = np.expand_dims(values, 1 if time else 0)
    image = itk.GetImageFromArray(values, isVector=bands is not None)
    dimensions = image.GetDimension()
    moves = np.eye(4)
    moves[:3, :3] = affine[:3, :3]
    moves = moves[:dimensions, :dimensions]
    spacing = np.linalg.norm(moves, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((moves / spacing).ravel().tolist())
    image.SetOrigin([*affine[:3, 3], 0.0][:dimensions])
    for key, text in _itk_tags(raster).items():
        image.SetMetaData(key, text)
    with encoding(job.target, RuntimeError):
        itk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    if is_nrrd and unit not in (None, "mm"):
        in_ascii = f'"{unit}"'.replace("µ", "u").replace("Å", "angstrom")
        units = " ".join([in_ascii] * dimensions)
        field = f"\nspace units: {units}\nspace origin:".encode()
        path.write_bytes(path.read_bytes().replace(b"\nspace origin:", field, 1))


def _itk_tags(raster: Raster) -> dict[str, str]:
    tags = {} if raster.nodata is None else {"nodata": f"{raster.nodata:.17g}"}
    for number, (code, name) in enumerate((raster.class_names or {}).items()):
        segment = {"ID": f"Segment_{code}", "Name": printable(name), "LabelValue": str(code), "Layer": "0"}
        if raster.palette and code in raster.palette:
            segment["Color"] = " ".join(f"{level / 255:.4f}" for level in raster.palette[code][:3])
        tags |= {f"Segment{number}_{key}": text for key, text in segment.items()}
    return tags


def is_mrc(path: Path) -> bool:
    """Say whether a file is MRC. Other formats share .map and .rec, so those go by their stamp."""
    name = path.name.lower()
    if not name.endswith((".map", ".rec", ".st", ".ali", ".ccp4")):
        return name.endswith((".mrc", ".mrcs", ".mrc.gz", ".map.gz"))
    with path.open("rb") as file:
        file.seek(_MRC_STAMP_AT)
        return file.read(4) == b"MAP "


def read_mrc(path: Path) -> Raster:
    mrcfile = require("mrcfile", "microscopy")
    # Older programs leave out the stamps that the format now asks for.
    with (
        warnings.catch_warnings(action="ignore"),
        mrcfile.open(path, permissive=True, header_only=True) as file,
    ):
        header = file.header.copy()
        is_compressed = type(file) is not mrcfile.mrcfile.MrcFile
    shape = mrcfile.utils.data_shape_from_header(header)
    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.extra2.tobytes(), header.mode.dtype)[_IMOD_STAMP_AT:][:2]
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = np.dtype(np.uint8)
    data: Windowed
    if is_compressed:
        check_whole(path, shape, dtype)
        data = Wrapped(mrcfile.read(path).view(dtype))
    else:
        data = RawFile(path, shape, dtype, _MRC_HEADER_BYTES + int(header.nsymbt))
    order = [int(header[key]) for key in ("maps", "mapr", "mapc")]
    space = ["xyz"[number - 1] for number in order] if sorted(order) == [1, 2, 3] else ["z", "y", "x"]
    steps, starts = {}, {}
    for name, first in zip(space, (header.nzstart, header.nystart, header.nxstart), strict=True):
        if header.cella[name] > 0 and header[f"m{name}"] > 0:
            size = float(f"{header.cella[name] / header[f'm{name}']:.7g}")
            steps[name] = (size, "Å")
            starts[name] = float(header.origin[name]) / size if any(header.origin.item()) else float(first)
    axes = ("volume", *space)[-len(shape) :]
    stated = re.search(rb"nodata=(-?[\d.e+]+)", header.label.tobytes())
    origin = Origin(spatial=axes[-3:], steps=steps, starts=starts, header=header)
    return Raster(data, axes, nodata=float(stated[1]) if stated else None, origin=origin)


def write_mrc(path: Path, raster: Raster, job: Job) -> None:
    mrcfile = require("mrcfile", "microscopy")
    if band_axis(raster) is not None or raster.data.ndim > 3:
        raise FileError(f"{job.target} holds one volume, without bands or times. Write .nrrd or .tif.")
    job.refuse_packing(raster)
    job.warn_if_placed(raster)
    job.warn_if_masked(raster)
    source = raster.origin.header
    is_as_read = (
        isinstance(source, np.recarray)
        and mrcfile.utils.data_shape_from_header(source) == raster.data.shape
        and all(raster.origin.steps.get(name) == step for name, step in axis_steps(raster).items())
    )
    space = list(raster.axes[::-1]) if is_as_read or time_axis(raster) else _fastest_first(raster)
    order = [raster.axes.index(name) for name in space[::-1]]
    values = job.whole(storable(raster.data), None).transpose(order)
    with mrcfile.new(path, np.ascontiguousarray(_in_mrc_type(values, job))) as file:
        if raster.nodata is not None:
            file.add_label(f"nodata={raster.nodata:.17g}")  # MRC has no field for it
        if is_as_read:
            for key in _MRC_GEOMETRY:
                file.header[key] = source[key]
            return
        steps = axis_steps(raster)
        sizes, corner = [0.0] * 3, [0.0] * 3  # 0 stands for an unknown size
        for at, name in enumerate(space):
            size, unit = steps.get(name, (0.0, None))
            if unit in METRES:
                sizes[at] = size * METRES[unit] / METRES["Å"]
                corner[at] = sizes[at] * raster.origin.starts.get(name, 0.0)
        file.voxel_size = tuple(sizes)
        file.header.origin = tuple(corner)


def _in_mrc_type(values: NDArray[Any], job: Job) -> NDArray[Any]:
    """Return the values in the smallest of MRC's types that holds them all."""
    if values.dtype in _MRC_TYPES:
        return values
    for dtype in _MRC_TYPES:
        with np.errstate(invalid="ignore"):
            converted = values.astype(dtype)
        if np.array_equal(converted, values, equal_nan=values.dtype.kind == "f"):
            return converted
    raise FileError(f"{job.target} cannot hold these values of type {values.dtype}. Write .nrrd or .tif.")
