"""NIfTI-1 and NIfTI-2, through nibabel."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, byte_size, check_whole, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Wrapped
from bayesmorph.inputs.axes import axis_steps, band_axis, spatial_axes, time_axis
from bayesmorph.inputs.origin import Frame, Origin
from bayesmorph.inputs.units import METRES, in_one_unit, standard_unit
from bayesmorph.io.job import Job
from bayesmorph.io.stored import storable

_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_TIME_UNITS = {"s": "sec", "ms": "msec"}
_SECONDS: dict[str | None, float] = {"min": 60, "h": 3600}
_LONGEST_NIFTI1_AXIS = 32767
_BEST_GZIP_RATIO = 1032
# NIfTI has no field for nodata, so labels state it as the name of their intent.
_NODATA = "nodata="


def is_pair(path: Path) -> bool:
    """Tell a binary NIfTI or Analyze header from ENVI's, which has the same suffix."""
    header = path.with_suffix(".HDR" if path.suffix.isupper() else ".hdr")
    if path.suffix.lower() not in (".hdr", ".img") or not header.is_file():
        return False
    with header.open("rb") as file:
        size = file.read(4)
    return bool({int.from_bytes(size, "little"), int.from_bytes(size, "big")} & {348, 540})


def read(path: Path) -> Raster:
    image = require("nibabel", "medical").load(path, mmap=False)
    if not hasattr(image, "affine"):
        raise FileError(f"{path} is a {type(image).__name__}, which holds values on surfaces, not a volume.")
    stored, header = image.dataobj, image.header
    files = tuple(Path(holder.filename) for holder in image.file_map.values())
    check_whole(path, stored.shape, stored.dtype)
    room = Path(image.file_map["image"].filename).stat().st_size
    if byte_size(stored.shape, stored.dtype) > room * (
        _BEST_GZIP_RATIO if path.suffix.lower() == ".gz" else 1
    ):
        raise ValueError("it is too short for the shape in its header")
    values = stored.get_unscaled()
    axes: tuple[str, ...] = ("x", "y", "z", "t", "u", "v", "w")[: values.ndim]
    is_nifti = hasattr(header, "get_xyzt_units")
    unit, time_unit = map(standard_unit, header.get_xyzt_units()) if is_nifti else (None, None)
    # The affine outranks the stated sizes. Taken at right angles, a sheared voxel's sides give its volume.
    sizes, stated = np.abs(np.linalg.qr(image.affine[:3, :3]).R.diagonal())[: values.ndim], header.get_zooms()
    sizes = np.where(np.isclose(sizes, stated[:3], 1e-4), stated[:3], sizes)
    steps = {name: (float(size), unit) for name, size in zip("xyz", sizes, strict=False) if size > 0}
    if time_unit and values.ndim > 3 and stated[3] > 0:
        steps["t"] = (float(stated[3]), time_unit)
    bands = 4 if values.ndim == 5 and values.shape[3] == 1 else None
    if is_nifti and values.ndim == 4 and header.get_intent()[2] == "probabilities":
        bands, axes = 3, ("x", "y", "z", "class")
    if colour := bool(values.dtype.names):
        values = np.stack([values[name] for name in "RGB"], axis=-1)
        bands, axes = len(axes), (*axes, "band")
    packed = (stored.slope, stored.inter) != (1, 0)
    origin = Origin(
        paths=files,
        spatial=tuple(name for name in axes if name in "xyz"),
        steps=steps,
        scanner=Frame.from_affine(image.affine, "xyz"),
        header=header if is_nifti else None,
        has_zero_background=is_nifti,
    )
    return Raster(
        Wrapped(values),
        axes,
        bands,
        nodata=_stated_nodata(header) if is_nifti else None,
        scale=(float(stored.slope),) if packed else None,
        offset=(float(stored.inter),) if packed else None,
        is_colour=colour,
        origin=origin,
    )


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
    values, source = _stored_values(raster, job), raster.origin.header
    affine, unit = _affine(raster)
    wide = isinstance(source, nibabel.Nifti2Header) or max(values.shape) > _LONGEST_NIFTI1_AXIS
    image = (nibabel.Nifti2Image if wide else nibabel.Nifti1Image)(values, affine, dtype=values.dtype)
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
    interval, time_unit = axis_steps(raster).get(time_axis(raster) or "", (1.0, None))
    interval, time_unit = (
        (interval * _SECONDS[time_unit], "s") if time_unit in _SECONDS else (interval, time_unit)
    )
    if time_axis(raster):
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
    time = [raster.axes.index(name) for name in filter(None, [time_axis(raster)])]
    last = [*time, *([] if bands is None else [bands])]
    values, depth = np.moveaxis(values, last, range(-len(last), 0)), values.ndim - len(last)
    if raster.is_colour and values.dtype == np.uint8:
        values = np.ascontiguousarray(values).view([(name, "u1") for name in "RGB"])[..., 0]
    # The first three axes are always space.
    return values[:, :, None] if depth == 2 < values.ndim else values


def _affine(raster: Raster) -> tuple[NDArray[np.float64], str | None]:
    """Return the affine for the array's own order of axes, so that nothing is transposed, and its unit."""
    axes = [name for name in spatial_axes(raster) if name != time_axis(raster)]
    frame, steps = raster.origin.scanner, axis_steps(raster)
    known = [name for name in axes if name in steps]
    lengths, unit = (known and in_one_unit([steps[name] for name in known])) or ((), None)
    if frame is None or not set(axes) <= set(frame.moves):
        sizes, names = dict(zip(known, lengths, strict=False)), (*axes[::-1], "")[:3]
        if unit in METRES and unit not in _UNITS:
            # NIfTI knows three units.
            nearest = "µm" if METRES[unit] < METRES["mm"] else "mm"
            sizes, unit = (
                {name: size * METRES[unit] / METRES[nearest] for name, size in sizes.items()},
                nearest,
            )
        moves = np.diag([sizes.get(name, 1.0) for name in names])
        start = moves @ [raster.origin.starts.get(name, 0.0) for name in names]
        frame = Frame(start, dict(zip(names, moves, strict=True)))
    affine = np.eye(4)
    order = (*axes, *(name for name in frame.moves if name not in axes))
    affine[:3] = np.column_stack([*(frame.moves[name] for name in order), frame.start])
    return affine, unit
