"""DICOM files and series, through pydicom."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole, decoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Wrapped, all_of
from bayesmorph.inputs.origin import LPS_TO_RAS, Frame, Origin
from bayesmorph.io.formats.picture import opaque_palette

# Enhanced files keep these in sequences, for each frame or shared by all.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


class Plane(NamedTuple):
    """One frame of a file, counted from 0, and that file's header."""

    header: Any
    frame: int


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() == ".dcm"


def read(files: Sequence[Path], variable: str | None) -> Raster:
    headers = _choose_series(files, variable)
    first = headers[0]
    path = Path(first.filename)
    planes = [
        Plane(header, frame) for header in headers for frame in range(int(header.get("NumberOfFrames") or 1))
    ]
    samples = first.get("SamplesPerPixel", 1)
    shape = (len(planes), first.Rows, first.Columns, samples)
    check_whole(path, shape, f"u{max(1, first.BitsAllocated // 8)}")
    order, origin = _locate(path, planes)
    values = np.concatenate([_decode(header, shape[1:]) for header in headers])[order]
    slopes = np.array([_slope(planes[at]) for at in order])
    intercepts = np.array([float(_value(planes[at], "RescaleIntercept") or 0) for at in order])
    nodata, mask = _padding(first, values)
    scale = offset = None
    if first.get("ModalityLUTSequence") or np.ptp(slopes) or np.ptp(intercepts):
        # One scale cannot describe a table, or slices that each have their own, as in PET.
        mask = all_of([mask, None if nodata is None else values != nodata])
        nodata = None
        if first.get("ModalityLUTSequence"):
            values = require("pydicom.pixels", "medical").apply_modality_lut(values, first)
        else:
            values = (values.T * slopes.astype(np.float32) + intercepts.astype(np.float32)).T
    elif (slopes[0], intercepts[0]) != (1, 0):
        scale, offset = (float(slopes[0]),), (float(intercepts[0]),)
    depth = "z" if "z" in origin.spatial or len(planes) == 1 else "frame"
    if depth == "frame" and first.get("FrameTime"):
        depth = "t"
        origin = replace(origin, steps={**origin.steps, "t": (float(first.FrameTime), "ms")})
    return Raster(
        Wrapped(values),
        (depth, "y", "x", "band"),
        channel_axis=3,
        mask=None if mask is None else Wrapped(mask),
        nodata=nodata,
        scale=scale,
        offset=offset,
        palette=_palette(first, values.dtype),
        is_colour=samples == 3,
        origin=replace(origin, paths=tuple(files)),
    )


def _slope(plane: Plane) -> float:
    return float(plane.header.get("DoseGridScaling") or _value(plane, "RescaleSlope") or 1)


def _padding(header: Any, values: NDArray[Any]) -> tuple[float | None, NDArray[np.bool] | None]:
    """Return the value that pads the image, and a mask if a whole range of them does."""
    given = [header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # A signed image's padding is often tagged as unsigned.
    ends = np.array([value for value in given if isinstance(value, int)]).astype(values.dtype)
    mask = (values < ends.min()) | (values > ends.max()) if len(ends) == 2 else None
    return float(ends[0]) if len(ends) else None, mask


def _choose_series(files: Sequence[Path], variable: str | None) -> list[Any]:
    """Return the headers of the one series, or of the one that `variable` names, by instance number."""
    pydicom = require("pydicom", "medical")
    series: dict[str, list[Any]] = {}
    for path in files:
        with decoding(path):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        kind = getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "")
        if "Rows" in header:
            series.setdefault(str(header.get("SeriesInstanceUID")), []).append(header)
        elif "Image Storage" in kind:
            raise FileError(f"{path} is truncated: it ends before its image does.")
    if not series:
        reason = f"is {kind}" if kind else "may be truncated"
        raise FileError(f"{files[0]} holds no DICOM image; it {reason}.")
    labels = {
        uid: (str(found[0].get("SeriesNumber", "")), str(found[0].get("SeriesDescription", "")), uid)
        for uid, found in series.items()
    }
    matches = [uid for uid in series if variable is None or variable in labels[uid]]
    if len(matches) != 1:
        listed = "; ".join(" ".join(filter(None, label)) for label in labels.values())
        raise FileError(
            f"{files[0].parent} holds these series: {listed}. Pick one by its number, description or UID "
            "with variable= / --variable."
        )
    return sorted(series[matches[0]], key=lambda header: int(header.get("InstanceNumber") or 0))


def _decode(header: Any, plane_shape: tuple[int, ...]) -> NDArray[Any]:
    path = Path(header.filename)
    if (header.Rows, header.Columns) != plane_shape[:2]:
        raise FileError(f"{path} differs in size from the rest of its series. Move it out of the folder.")
    syntax = header.file_meta.get("TransferSyntaxUID")
    pixels = require("pydicom.pixels", "medical")
    with decoding(path):
        if syntax and syntax.is_compressed and not pixels.get_decoder(syntax).is_available:
            raise FileError(f"{path} is compressed as {syntax.name}: pip install 'bayesmorph[medical]'")
        file = require("pydicom", "medical").dcmread(path, force=True)
        return np.reshape(file.pixel_array, (-1, *plane_shape))


def _value(plane: Plane, name: str) -> Any:
    """Return an attribute of a plane: its own, or else the one that all frames share, or the file's."""
    header, frame = plane
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        for item in groups.get(_GROUPS[name]) or []:
            if name in item:
                return item.get(name)
    return header.get(name)


def _position(plane: Plane, normal: NDArray[Any]) -> NDArray[Any] | None:
    position = _value(plane, "ImagePositionPatient")
    offsets = plane.header.get("GridFrameOffsetVector")
    if not position:
        return None
    corner = np.array(position, float)
    if offsets and plane.frame:
        corner += (offsets[plane.frame] - offsets[0]) * normal
    return corner


def _locate(path: Path, planes: Sequence[Plane]) -> tuple[list[int], Origin]:
    """Return the order of the planes through the body, and their geometry."""
    first = planes[0]
    order = list(range(len(planes)))
    pixel = _value(first, "PixelSpacing") or first.header.get("ImagerPixelSpacing")
    gap = abs(float(_value(first, "SpacingBetweenSlices") or _value(first, "SliceThickness") or 0))
    steps = {"y": (float(pixel[0]), "mm"), "x": (float(pixel[1]), "mm")} if pixel else {}
    cosines = np.array(_value(first, "ImageOrientationPatient") or [0] * 6, float).reshape(2, 3)
    normal = np.cross(*cosines)
    found = [_position(plane, normal) for plane in planes]
    if not pixel or not normal.any() or any(position is None for position in found):
        is_volume = len(planes) > 1 and gap > 0 and "FrameTime" not in first.header
        if is_volume:
            steps["z"] = (gap, "mm")
        return order, Origin(spatial=("z", "y", "x") if is_volume else ("y", "x"), steps=steps)
    if any(not np.allclose(_value(p, "ImageOrientationPatient"), cosines.ravel(), atol=1e-3) for p in planes):
        raise FileError(f"The slices of {path.parent} are not parallel. Move out the localiser images.")
    positions = np.array(found)
    move = normal * (gap or 1.0)
    spatial = ["y", "x"]
    if np.ptp(positions @ normal) > 1e-4:
        order = np.argsort(positions @ normal, kind="stable").tolist()
        positions = positions[order]
        gaps = np.diff(positions @ normal)
        if gaps.min() < 1e-4:
            raise FileError(f"{path.parent} has several images at one position. Keep one echo or time point.")
        if np.ptp(gaps) > 0.05 * gaps.mean():
            warnings.warn(
                f"The slices of {path.parent} are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may "
                "be missing. The spacing and the affine use the mean.",
                stacklevel=2,
            )
        move = (positions[-1] - positions[0]) / len(gaps)
        steps["z"] = (float(gaps.mean()), "mm")
        spatial.insert(0, "z")
    moves = {"z": move, "y": cosines[1] * steps["y"][0], "x": cosines[0] * steps["x"][0]}
    frame = Frame(positions[0] * LPS_TO_RAS, {name: each * LPS_TO_RAS for name, each in moves.items()})
    return order, Origin(spatial=tuple(spatial), steps=steps, scanner=frame)


def _palette(header: Any, dtype: np.dtype[Any]) -> dict[int, tuple[int, int, int, int]] | None:
    if header.PhotometricInterpretation != "PALETTE COLOR":
        return None
    codes = np.arange(2**header.BitsStored).astype(dtype)
    return opaque_palette(require("pydicom.pixels", "medical").apply_color_lut(codes, header)[:, :3])
