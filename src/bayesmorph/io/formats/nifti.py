"""NIfTI-1 and NIfTI-2, through nibabel."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, byte_size, check_whole, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Wrapped
from bayesmorph.inputs.axes import axes_without_time, axis_steps, band_axis, time_axis
from bayesmorph.inputs.origin import Frame, Origin
from bayesmorph.inputs.units import METRES, Step, standard_unit
from bayesmorph.io.formats.volumes import affine_of, voxel_sides
from bayesmorph.io.job import Job
from bayesmorph.io.stored import storable

_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_TIME_UNITS = {"s": "sec", "ms": "msec", "µs": "usec"}
_SECONDS: dict[str | None, float] = {"min": 60, "h": 3600, "d": 86400, "ns": 1e-9}
_LONGEST_NIFTI1_AXIS = 32767
_BEST_GZIP_RATIO = 1032
_HEADER_BYTES = {348, 540}  # of NIfTI-1 and Analyze, and of NIfTI-2; a header starts with this number
# NIfTI has no field for nodata, so labels state it as the name of their intent.
_NODATA = "nodata="


def is_pair(path: Path) -> bool:
    """Tell a binary NIfTI or Analyze header from ENVI's, which has the same suffix."""
    if path.suffix.lower() not in (".hdr", ".img"):
        return False
    header = path.with_suffix(".HDR" if path.suffix.isupper() else ".hdr")
    if not header.is_file():
        return False
    with header.open("rb") as file:
        size = file.read(4)
    return bool({int.from_bytes(size, "little"), int.from_bytes(size, "big")} & _HEADER_BYTES)


def read(path: Path) -> Raster:
    image = require("nibabel", "medical").load(path, mmap=False)
    if not hasattr(image, "affine"):
        raise FileError(f"{path} is a {type(image).__name__}, which holds values on surfaces, not a volume.")
    stored, header = image.dataobj, image.header
    check_whole(path, stored.shape, stored.dtype)
    room = Path(image.file_map["image"].filename).stat().st_size
    if path.suffix.lower() == ".gz":
        room *= _BEST_GZIP_RATIO
    if byte_size(stored.shape, stored.dtype) > room:
        raise ValueError("it is too short for the shape in its header")
    values = stored.get_unscaled()
    is_nifti = hasattr(header, "get_xyzt_units")  # and not Analyze
    axes: tuple[str, ...] = ("x", "y", "z", "t", "u", "v", "w")[: values.ndim]
    bands = 4 if values.ndim == 5 and values.shape[3] == 1 else None
    if is_nifti and values.ndim == 4 and header.get_intent()[2] == "probabilities":
        bands, axes = 3, ("x", "y", "z", "class")
    is_colour = bool(values.dtype.names)
    if is_colour:
        values = np.stack([values[name] for name in "RGB"], axis=-1)
        bands, axes = len(axes), (*axes, "band")
    is_packed = (stored.slope, stored.inter) != (1, 0)
    origin = Origin(
        paths=tuple(Path(holder.filename) for holder in image.file_map.values()),
        spatial=tuple(name for name in axes if name in "xyz"),
        steps=_steps(image, header.get_xyzt_units() if is_nifti else (None, None)),
        scanner=Frame.from_affine(image.affine, "xyz"),
        header=header if is_nifti else None,
        has_zero_background=is_nifti,
    )
    return Raster(
        Wrapped(values),
        axes,
        bands,
        nodata=_stated_nodata(header) if is_nifti else None,
        scale=(float(stored.slope),) if is_packed else None,
        offset=(float(stored.inter),) if is_packed else None,
        is_colour=is_colour,
        origin=origin,
    )


def _steps(image: Any, units: tuple[str | None, ...]) -> dict[str, Step]:
    """Return the sizes along space and time. The affine outranks the stated ones, unless they agree."""
    unit, time_unit = map(standard_unit, units)
    stated = image.header.get_zooms()
    sizes = voxel_sides(image.affine)[: image.ndim]
    sizes = np.where(np.isclose(sizes, stated[:3], 1e-4), stated[:3], sizes)
    steps = {name: (float(size), unit) for name, size in zip("xyz", sizes, strict=False) if size > 0}
    if time_unit and image.ndim > 3 and stated[3] > 0:
        steps["t"] = (float(stated[3]), time_unit)
    return steps


def _stated_nodata(header: Any) -> float | None:
    found = re.fullmatch(rf"{_NODATA}(-?\d+)", header.get_intent()[2])
    return int(found[1]) if found else None


def _state_nodata(header: Any, nodata: float | None) -> None:
    tag = "" if nodata is None or nodata % 1 != 0 else f"{_NODATA}{nodata:.0f}"
    header.set_intent("label", name=tag if len(tag) <= header["intent_name"].itemsize else "")


def write(path: Path, raster: Raster, job: Job) -> None:
    nibabel = require("nibabel", "medical")
    job.warn_if_placed(raster, keeps=["scanner"])
    job.warn_if_masked(raster)
    values = _stored_values(raster, job)
    source = raster.origin.header if isinstance(raster.origin.header, nibabel.Nifti1Header) else None
    affine, unit = _affine(raster, job)
    wide = isinstance(source, nibabel.Nifti2Header) or max(values.shape) > _LONGEST_NIFTI1_AXIS
    image_type = nibabel.Nifti2Image if wide else nibabel.Nifti1Image
    image = image_type(values, affine, dtype=values.dtype)
    header = image.header
    if source is not None and np.allclose(affine, source.get_best_affine()):
        header.set_zooms((*source.get_zooms()[:3], *header.get_zooms()[3:], 1.0)[: values.ndim])
        image.set_qform(*source.get_qform(coded=True), update_affine=False)
        image.set_sform(*source.get_sform(coded=True), update_affine=False)
    elif raster.origin.scanner:
        image.set_qform(affine, "scanner", update_affine=False)
        # A qform cannot hold the shear of a tilted gantry.
        if not np.allclose(header.get_qform(), affine, atol=1e-3):
            image.set_qform(None, update_affine=False)
        image.set_sform(affine, "scanner")
    time_unit = None
    if time := time_axis(raster):
        interval, time_unit = axis_steps(raster).get(time, (1.0, None))
        if time_unit in _SECONDS:
            interval, time_unit = interval * _SECONDS[time_unit], "s"
        header["pixdim"][4] = interval
    header.set_xyzt_units(_UNITS.get(unit or "", "unknown"), _TIME_UNITS.get(time_unit or "", "unknown"))
    if job.kind == "cleaned":
        job.refuse_packing_by_band(raster)
        if source is not None:
            for name in ("intent_code", "intent_name", "descrip", "aux_file"):
                header[name] = source[name]
            header.extensions.extend(source.extensions)
        else:
            _state_nodata(header, raster.nodata)
        if _stated_nodata(header) != raster.nodata:
            job.warn_if_tagged(raster)
    elif job.kind == "classes":
        _state_nodata(header, raster.nodata)
    else:
        header.set_intent("none", name="probabilities")
    # A stated slope stops nibabel from choosing its own.
    header.set_slope_inter((raster.scale or [1.0])[0], (raster.offset or [0.0])[0])
    image.to_file_map(image.make_file_map({"image": str(path)}))


def _stored_values(raster: Raster, job: Job) -> NDArray[Any]:
    bands = band_axis(raster)
    values = job.whole(storable(raster.data), bands)
    time = time_axis(raster)
    last = [] if time is None else [raster.axes.index(time)]
    if bands is not None:
        last.append(bands)
    is_plane = values.ndim - len(last) == 2
    values = np.moveaxis(values, last, range(-len(last), 0))
    if raster.is_colour and values.dtype == np.uint8:
        values = np.ascontiguousarray(values).view([(name, "u1") for name in "RGB"])[..., 0]
    # The first three axes are always space.
    return values[:, :, None] if is_plane and values.ndim > 2 else values


def _affine(raster: Raster, job: Job) -> tuple[NDArray[np.float64], str | None]:
    """Return the affine for the array's own order of axes, so that nothing is transposed, and its unit."""
    affine, unit = affine_of(raster, axes_without_time(raster), job)
    if unit in METRES and unit not in _UNITS:
        # NIfTI knows three units.
        nearest = "µm" if METRES[unit] < METRES["mm"] else "mm"
        affine[:3] *= METRES[unit] / METRES[nearest]
        unit = nearest
    return affine, unit
