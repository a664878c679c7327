"""NIfTI-1 and NIfTI-2, through nibabel."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.guards import byte_size, check_whole, require
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Wrapped
from bayesmorph.inputs.origin import Frame, Origin, standard_unit
from bayesmorph.io.axes import band_axis, spatial_axes
from bayesmorph.io.job import Job

_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_LONGEST_NIFTI1_AXIS = 32767
_BEST_GZIP_RATIO = 1032
# NIfTI has no field for nodata, so labels state it as the name of their intent.
_NODATA = "nodata="


def is_pair(path: Path) -> bool:
    """Tell a binary NIfTI or Analyze header from ENVI's, which has the same suffix."""
    header = path.with_suffix(".hdr")
    if path.suffix not in (".hdr", ".img") or not header.is_file():
        return False
    with header.open("rb") as file:
        size = file.read(4)
    return bool({int.from_bytes(size, "little"), int.from_bytes(size, "big")} & {348, 540})


def read(path: Path) -> Raster:
    image = require("nibabel", "medical").load(path, mmap=False)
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
    unit = standard_unit(header.get_xyzt_units()[0]) if is_nifti else None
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
        steps={
            n: (float(size), unit) for n, size in zip("xyz", header.get_zooms(), strict=False) if size > 0
        },
        scanner=Frame.from_affine(image.affine, "xyz"),
        header=header if is_nifti else None,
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


def write(path: Path, raster: Raster, job: Job) -> None:
    nibabel = require("nibabel", "medical")
    job.warn_if_placed(raster, keeps=["scanner"])
    job.warn_if_masked(raster)
    values, affine, source = _stored_values(raster, job), _affine(raster), raster.origin.header
    wide = isinstance(source, nibabel.Nifti2Header) or max(values.shape) > _LONGEST_NIFTI1_AXIS
    image = (nibabel.Nifti2Image if wide else nibabel.Nifti1Image)(values, affine, dtype=values.dtype)
    header = image.header
    if source is not None and np.allclose(affine, source.get_best_affine()):
        header.set_zooms((*source.get_zooms()[:3], *header.get_zooms()[3:], 1.0)[: values.ndim])
        image.set_qform(*source.get_qform(coded=True), update_affine=False)
        image.set_sform(*source.get_sform(coded=True), update_affine=False)
    elif raster.origin.scanner:
        image.set_qform(affine, "scanner")
        image.set_sform(affine, "scanner")
    units = [raster.unit, *(unit for _, unit in raster.origin.steps.values())]
    header.set_xyzt_units(next((_UNITS[unit] for unit in units if unit in _UNITS), "unknown"))
    if job.kind == "cleaned":
        if len(set(raster.scale or ())) > 1 or len(set(raster.offset or ())) > 1:
            raise ValueError(f"{job.target} cannot hold a scale for each band. Write .tif.")
        if source is not None:
            for name in ("intent_code", "intent_name", "descrip", "aux_file"):
                header[name] = source[name]
            header.extensions.extend(source.extensions)
        if _stated_nodata(header) != raster.nodata:
            job.warn_if_tagged(raster)
    elif job.kind == "classes":
        tag = "" if raster.nodata is None else f"{_NODATA}{raster.nodata:.0f}"
        header.set_intent("label", name=tag if len(tag) <= header["intent_name"].itemsize else "")
    else:
        header.set_intent("none", name="probabilities")
    # A stated slope stops nibabel from choosing its own.
    header.set_slope_inter((raster.scale or [1.0])[0], (raster.offset or [0.0])[0])
    image.to_file_map(image.make_file_map({"image": str(path)}))


def _stored_values(raster: Raster, job: Job) -> NDArray[Any]:
    bands = band_axis(raster)
    values = job.whole(raster.data, bands)
    if values.dtype in (bool, np.float16):
        values = values.astype(np.uint8 if values.dtype == bool else np.float32)
    if bands is None:
        return values
    values = np.moveaxis(values, bands, -1)
    if raster.is_colour and values.dtype == np.uint8:
        return np.ascontiguousarray(values).view([(name, "u1") for name in "RGB"])[..., 0]
    # The first three axes are always space.
    return values if values.ndim == 4 else values[:, :, None]


def _affine(raster: Raster) -> NDArray[np.float64]:
    """Return the affine for the array's own order of axes, so that nothing is transposed."""
    axes, frame = spatial_axes(raster), raster.origin.scanner
    if frame is None or not set(axes) <= set(frame.moves):
        sizes = dict(zip(axes, raster.spacing or [1.0] * len(axes), strict=True))
        names = (*axes[::-1], "")[:3]
        frame = Frame(np.zeros(3), {n: np.eye(3)[at] * sizes.get(n, 1.0) for at, n in enumerate(names)})
    affine = np.eye(4)
    order = (*axes, *(name for name in frame.moves if name not in axes))
    affine[:3] = np.column_stack([*(frame.moves[name] for name in order), frame.start])
    return affine
