"""What ImageJ, OME and microscopes say in a TIFF: the sizes of pixels, the channels, and calibration."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Mapped
from bayesmorph.inputs.axes import axis_steps, standard_axes
from bayesmorph.inputs.origin import with_notes, with_origin
from bayesmorph.inputs.units import METRES, Step, in_one_unit, standard_unit

_CENTIMETRE = 3  # TIFF's resolution unit
# Programs state these dots per inch for a picture of no known size.
_PRINT_DENSITIES = (72, 75, 96, 150, 200, 300, 600)
# ImageJ's calibration functions 0 to 3 are the polynomials of degree 1 to 4.
_POLYNOMIALS, _NO_FUNCTION = range(4), 20


def steps_and_channels(file: Any, number: int) -> tuple[dict[str, Step], tuple[str, ...]]:
    """Return the step along each axis of a series, and the names of its channels."""
    series = file.series[number]
    if series.kind == "ome":
        return _read_ome(file.ome_metadata, number)
    described = file.imagej_metadata or {}
    if not described and file.shaped_metadata:
        described = file.shaped_metadata[number]
    steps = {}
    # A maker's tag that makes no sense must not keep the image from opening.
    with suppress(LookupError, TypeError, ValueError):
        steps = _steps_of_instrument(file, series)
    steps = steps or _steps_of_imagej(file, series, described)
    names = described.get("Labels", ())
    return steps, tuple(names) if isinstance(names, list) and all(names) else ()


def _steps_of_imagej(file: Any, series: Any, described: Mapping[str, Any]) -> dict[str, Step]:
    """Return the steps by the tags of resolution, with what ImageJ's description adds."""
    page = series.keyframe
    unit = _unit(described.get("unit"))
    # Dots per inch say how to print an image, not how large its subject is. One dot is the tag's default.
    if unit is None and page.resolutionunit == _CENTIMETRE and page.resolution[0] not in (1, 72):
        unit = "cm"
    sizes = {}
    if (unit or "spacing" in described) and not _is_print_density(page.resolution[0], unit):
        sizes = {name: 1 / dots for name, dots in zip("xy", page.resolution, strict=True) if dots}
        # ImageJ leaves out a depth of one, and takes 0 for none.
        depth = described.get("spacing", 1.0 if file.is_imagej and "Z" in series.axes else 0)
        if depth:
            sizes["z"] = abs(depth)
    steps = {name: (size, _unit(described.get(f"{name}unit")) or unit) for name, size in sizes.items()}
    if described.get("finterval"):
        steps["t"] = (float(described["finterval"]), _unit(described.get("tunit", "sec")))
    return steps


def _is_print_density(dots: float, unit: str | None) -> bool:
    """Say whether so many dots a unit are a usual density, as it comes out of rounding up or down."""
    if unit not in ("in", "cm"):
        return False
    usual = np.multiply(_PRINT_DENSITIES, METRES[unit] / METRES["in"])
    is_rounded = dots % 1 == 0 and (np.abs(usual - dots) < 1).any() and dots % 10 != 0
    return bool(is_rounded or (np.abs(usual - dots) < 0.06).any())


def _steps_of_instrument(file: Any, series: Any) -> dict[str, Step]:
    """Return the steps that a slide scanner or a microscope states in its own tags, if any."""
    page = series.keyframe
    x = y = z = None
    unit: str | None = "m"
    if file.is_svs and (stated := re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", page.description)):
        x, unit = stated[1].replace(",", "."), "µm"
    elif file.is_bif and (stated := re.search(r'ScanRes="([\d.]+)"', str(page.tags.valueof("XMP")))):
        x, unit = stated[1], "µm"
    elif file.is_lsm and series is file.series[0]:
        x, y, z = (file.lsm_metadata.get(f"VoxelSize{axis}") for axis in "XYZ")
    elif file.is_fei:
        x, y = (file.fei_metadata.get("Scan", {}).get(key) for key in ("PixelWidth", "PixelHeight"))
    elif file.is_sem:
        # Zeiss gives a title, a value and a unit. The second entry holds only for an image 1024 wide.
        entry = file.sem_metadata.get("ap_image_pixel_size") or file.sem_metadata.get("ap_pixel_size", ())
        if len(entry) == 3:
            x, unit = entry[1], standard_unit(entry[2])
            if "ap_image_pixel_size" not in file.sem_metadata:
                x *= 1024 / page.imagewidth
    elif file.is_sis:
        x, y = (file.sis_metadata.get(key) for key in ("pixelsizex", "pixelsizey"))
    elif file.is_stk and file.stk_metadata.get("SpatialCalibration"):
        x, y = (file.stk_metadata.get(key) for key in ("XCalibration", "YCalibration"))
        z = np.median(np.abs(file.stk_metadata.get("ZDistance", 0)))
        unit = standard_unit(file.stk_metadata.get("CalibrationUnits"))
    elif file.is_metaseries and file.metaseries_metadata["PlaneInfo"].get("spatial-calibration-state"):
        plane = file.metaseries_metadata["PlaneInfo"]
        x, y, unit = (plane.get(f"spatial-calibration-{key}") for key in ("x", "y", "units"))
        unit = standard_unit(unit)
    elif file.is_fluoview:
        axes = {str(each[0]).lower(): each for each in file.fluoview_metadata["Dimensions"]}
        x, y, z = (axes[name][3] if name in axes else None for name in "xyz")
        unit = standard_unit(axes["x"][4]) if x else None
    sizes = {name: float(size or 0) for name, size in {"x": x, "y": y or x, "z": z}.items()}
    if unit == "m":
        unit = "µm" if file.is_lsm or sizes["x"] >= METRES["µm"] else "nm"
        sizes = {name: float(f"{size / METRES[unit]:.12g}") for name, size in sizes.items()}
    return {name: (size, unit) for name, size in sizes.items() if size > 0}


def _unit(text: object) -> str | None:
    """Return a unit from ImageJ's description, which is ASCII with Java's escapes."""
    return standard_unit(re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(text or "")))


def _read_ome(xml: str, number: int) -> tuple[dict[str, Step], tuple[str, ...]]:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[number]
    steps = {
        name: (float(size), standard_unit(pixels.get(f"{_ome_key(name)}Unit", "s" if name == "t" else "µm")))
        for name in "tzyx"
        if (size := pixels.get(_ome_key(name))) and float(size) > 0
    }
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    return steps, names if all(names) else ()


def _ome_key(axis: str) -> str:
    return "TimeIncrement" if axis == "t" else f"PhysicalSize{axis.upper()}"


def calibrated(raster: Raster, described: Mapping[str, Any]) -> Raster:
    """Apply ImageJ's calibration of the values, by which it also stores signed 16-bit images."""
    function = described.get("cf", _NO_FUNCTION)
    if function == _NO_FUNCTION or raster.data.dtype.kind == "f":
        return raster
    if function not in _POLYNOMIALS:
        note = f"ImageJ's calibration function {function} is not a polynomial, so the raw values were read"
        return with_notes(raster, note)
    terms = [float(described.get(f"c{power}", 0)) for power in range(function + 2)]
    units = {"units": described["vunit"]} if "vunit" in described else {}
    raster = with_origin(raster, attributes=units)
    if len(terms) == 2:
        return replace(raster, scale=(terms[1],), offset=(terms[0],))
    polynomial = partial(np.polynomial.polynomial.polyval, c=terms)
    return replace(raster, data=Mapped(polynomial, np.float32, raster.data), palette=None)


def output_tags(raster: Raster, axes: str, *, ome: bool) -> dict[str, Any]:
    """Return tifffile's keywords for sizes, channels and calibration. `axes` are as stored."""
    metadata: dict[str, Any] = {"axes": axes}
    if raster.band_names and axes.startswith("C") and not ome:
        metadata["Labels"] = list(raster.band_names)
    if raster.band_names and "C" in axes and ome:
        metadata["Channel"] = {"Name": list(raster.band_names)}
    if raster.scale and raster.offset:
        metadata |= {"cf": 0, "c0": raster.offset[0], "c1": raster.scale[0]}
        metadata["vunit"] = _escaped(raster.origin.attributes.get("units", "Gray Value"))
    letters = dict(zip(raster.axes, standard_axes(raster), strict=True))
    steps = {letters[name]: step for name, step in axis_steps(raster).items()}
    if ome:
        for name, (size, unit) in steps.items():
            if name != "t" or unit:
                metadata |= {_ome_key(name): size, f"{_ome_key(name)}Unit": unit or "pixel"}
    elif "t" in steps:
        metadata |= {"finterval": steps["t"][0], "tunit": _escaped(steps["t"][1] or "frame")}
    space = [name for name in "zyx" if name in steps]
    common = in_one_unit([steps[name] for name in space]) if {"y", "x"} <= set(space) else None
    if common is None:
        return {"metadata": metadata}
    sizes = dict(zip(space, common[0], strict=True))
    if not ome:
        metadata["unit"] = _escaped("inch" if common[1] == "in" else common[1] or "pixel")
        if "Z" in axes or not common[1]:
            metadata["spacing"] = sizes.get("z", 0.0)
    return {"metadata": metadata, "resolution": (1 / sizes["x"], 1 / sizes["y"]), "resolutionunit": "none"}


def _escaped(text: object) -> str:
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in str(text).replace("µ", "u"))
