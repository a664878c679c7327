"""OME-Zarr: the images and labels of microscopy, with their pyramids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Reoriented, Taken, Windowed
from bayesmorph.inputs.axes import axis_steps, band_axis, standard_axes
from bayesmorph.inputs.origin import Coarser, Origin
from bayesmorph.inputs.units import LONG_NAMES, standard_unit
from bayesmorph.io.formats import zarr
from bayesmorph.io.formats.choice import choose_variable
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable

_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
# The specification's other units, which are read and written as it spells them.
_RARE_UNIT = re.compile(r"[a-z]+(meter|second)|mile|parsec|yard")


def _metadata(group: Any) -> Any:
    """Return what describes an image, or None for another group. Before 0.5 it was not under "ome"."""
    found = group.attrs.get("ome", group.attrs)
    return found if found.get("multiscales") else None


def _level_paths(group: Any) -> list[str]:
    return [level["path"] for level in _metadata(group)["multiscales"][0]["datasets"]]


def read(path: Path, variable: str | None) -> Raster | None:
    """Return one level of an image, which the path or `variable` names. None if the store has no image."""
    library = require("zarr", "scale")
    for store in zarr.enclosing_stores(path):
        group = library.open(store, mode="r")
        level = path.resolve().relative_to(store).as_posix()
        if isinstance(group, library.Group) and _metadata(group) and level in _level_paths(group):
            return _read_level(path, group, level)
    root = library.open(path.absolute(), mode="r")
    if isinstance(root, library.Array):
        return None
    if _metadata(root) and variable in (None, *_level_paths(root)):
        return _read_level(path, root, variable or _level_paths(root)[0])
    groups = {name: each for name, each in root.members(max_depth=None) if isinstance(each, library.Group)}
    images = {name: each for name, each in sorted(groups.items()) if _metadata(each)}
    for name, group in images.items():
        for level in _level_paths(group):
            if variable == f"{name}/{level}":
                return _read_level(path, group, level)
    choices = [*(_level_paths(root) if _metadata(root) else ()), *images]
    if not choices:
        return None
    group = images[choose_variable(path, choices, variable)]
    return _read_level(path, group, _level_paths(group)[0])


def _placement(pyramid: Mapping[str, Any], level: Mapping[str, Any], ndim: int) -> NDArray[np.float64]:
    """Return the size of a level's pixels and the place of its first, as (2, axes)."""
    sizes, starts = np.ones(ndim), np.zeros(ndim)
    for part in level, pyramid:
        for change in part.get("coordinateTransformations", ()):
            sizes = sizes * change.get("scale", 1)
            starts = starts * change.get("scale", 1) + change.get("translation", 0)
    return np.array([sizes, starts])


def _read_level(path: Path, group: Any, level: str) -> Raster:
    described = _metadata(group)
    pyramid = described["multiscales"][0]
    array = group[level]
    # Early versions give only names, or nothing.
    listed = pyramid.get("axes", "tczyx"[-array.ndim :])
    axes = [{"name": each} if isinstance(each, str) else each for each in listed]
    types = {axis["name"]: axis.get("type", _TYPES.get(axis["name"])) for axis in axes}
    names = tuple(types)
    own, *coarser = pyramid["datasets"][_level_paths(group).index(level) :]
    sizes, starts = _placement(pyramid, own, array.ndim)
    steps = {
        axis["name"]: (float(size), standard_unit(axis.get("unit")))
        for axis, size in zip(axes, sizes, strict=True)
        if types[axis["name"]] in ("space", "time")
    }
    if set(steps.values()) <= {(1, None)} and not starts.any():
        steps = {}  # The format needs a scale even where none is known.
    levels = [
        _coarser_axes(pyramid, own, each, array.shape, group[each["path"]].shape)
        for each in coarser
        if each["path"] in group
    ]
    origin = Origin(
        spatial=tuple(name for name in names if types[name] == "space"),
        time=next((name for name in names if types[name] == "time"), None),
        steps=steps,
        starts={name: float(at) for name, at in zip(names, starts / sizes, strict=True) if name in steps},
        pyramid=tuple(dict(zip(names, each, strict=True)) for each in levels),
        palette_is_for_display=True,
    )
    bands = next((at for at, name in enumerate(names) if types[name] == "channel"), None)
    channels = tuple(each.get("label") for each in described.get("omero", {}).get("channels", ()))
    is_named = bands is not None and all(channels) and len(channels) == array.shape[bands]
    legend = described.get("image-label", {})
    palette = {
        each["label-value"]: tuple(each["rgba"]) for each in legend.get("colors", ()) if each.get("rgba")
    }
    classes = {each["label-value"]: each["name"] for each in legend.get("properties", ()) if "name" in each}
    fills = [array.attrs.get(key) for key in ("_FillValue", "missing_value")]
    return Raster(
        Sliceable(path, array, array.chunks),
        names,
        bands,
        nodata=next((value for value in fills if isinstance(value, int | float)), None),
        band_names=channels if is_named else None,
        palette=palette or None,
        class_names=classes or None,
        origin=origin,
    )


def _coarser_axes(
    pyramid: Mapping[str, Any],
    fine: Mapping[str, Any],
    coarse: Mapping[str, Any],
    fine_shape: Sequence[int],
    shape: Sequence[int],
) -> list[Coarser]:
    """Return how each axis of a `coarse` level of that `shape` lies on a `fine` one."""
    sizes, starts = _placement(pyramid, fine, len(shape))
    coarse_sizes, coarse_starts = _placement(pyramid, coarse, len(shape))
    steps = coarse_sizes / sizes if "coordinateTransformations" in coarse else np.divide(fine_shape, shape)
    return list(map(Coarser, shape, steps.tolist(), ((coarse_starts - starts) / sizes).tolist()))


def write(path: Path, raster: Raster, job: Job) -> None:
    job.refuse_packing(raster)
    job.warn_if_placed(raster)
    job.warn_if_masked(raster)
    letters = standard_axes(raster)
    order = [letters.index(letter) for letter in "tczyx" if letter in letters]
    names = [raster.axes[at] for at in order]
    written_letters = [letters[at] for at in order]
    types = [_TYPES[letter] for letter in written_letters]
    written = _written_names(raster, names, written_letters)
    known = axis_steps(raster)
    steps = [known.get(name, (1.0, None)) for name in names]
    sizes = np.array([size for size, _ in steps])
    starts = np.array([raster.origin.starts.get(name, 0.0) for name in names])

    turned = replace(
        raster,
        data=Reoriented(raster.data, order),
        axes=written,
        channel_axis=types.index("channel") if "channel" in types else None,
        origin=Origin(time=written[0] if "time" in types else None),
    )
    finest = [Coarser(length, 1.0, 0.0) for length in turned.data.shape]
    levels = [finest]
    for level in raster.origin.pyramid:
        of_axes = zip(names, types, finest, strict=True)
        levels.append([level.get(name, own) if kind != "channel" else own for name, kind, own in of_axes])
    datasets = [_dataset(number, level, sizes, starts) for number, level in enumerate(levels)]
    axes = [
        {"name": name, "type": kind, **_unit(unit, kind)}
        for name, kind, (_, unit) in zip(written, types, steps, strict=True)
    ]
    described = {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": datasets}],
        **_legend(raster, job),
    }
    zarr.to_the_end(require("zarr", "scale").create_group, path, attributes={"ome": described})

    deferred = None if job.deferred is None else job.deferred.transpose(order)
    stored = zarr.write_array(path / "0", turned, {}, replace(job, deferred=deferred))
    for number in range(1, len(levels)):
        data = _nearest(Sliceable(path, stored, stored.chunks), levels[number - 1], levels[number])
        quiet = replace(job, deferred=None, progress=None)
        stored = zarr.write_array(path / str(number), replace(turned, data=data), {}, quiet)


def _dataset(
    number: int, level: Sequence[Coarser], sizes: NDArray[Any], starts: NDArray[Any]
) -> dict[str, Any]:
    """Return a level's entry, given the `sizes` of the finest one's pixels and its `starts` in them."""
    scale = sizes * [axis.step for axis in level]
    shift = sizes * (starts + [axis.start for axis in level])
    changes = [
        {"type": "scale", "scale": scale.tolist()},
        {"type": "translation", "translation": shift.tolist()},
    ]
    return {"path": str(number), "coordinateTransformations": changes}


def _written_names(raster: Raster, names: list[str], letters: list[str]) -> tuple[str, ...]:
    """Keep the names that a microscope's file gave to space and time. Other axes get the usual letters."""
    origin = raster.origin
    stated = {*origin.spatial, origin.time} if origin.coordinates is None else set("xyz")
    kept = tuple(name if name in stated else letter for name, letter in zip(names, letters, strict=True))
    return kept if len(set(kept)) == len(kept) else tuple(letters)


def _unit(unit: str | None, kind: str) -> dict[str, str]:
    """Return the entry for an axis's unit, which is empty if the specification lacks that unit."""
    name = LONG_NAMES.get(unit) or (unit if _RARE_UNIT.fullmatch(unit or "") else None)
    return {"unit": name} if name and kind != "channel" else {}


def _nearest(data: Windowed, fine: Sequence[Coarser], coarse: Sequence[Coarser]) -> Windowed:
    """Return the `coarse` level from the `fine` one's data. Labels cannot be averaged."""
    for axis, (source, target) in enumerate(zip(fine, coarse, strict=True)):
        if source != target:
            places = (target.start + target.step * np.arange(target.length) - source.start) / source.step
            # Of two pixels that are as near, take the first.
            data = Taken(data, axis, np.floor(places + 0.499).clip(0, source.length - 1).astype(int).tolist())
    return data


def _legend(raster: Raster, job: Job) -> dict[str, Any]:
    """Return the metadata that says what the classes, or the channels, are."""
    if band_axis(raster) is None and raster.data.dtype.kind in "biu":
        colours = [
            {"label-value": code, "rgba": list(rgba)}
            for code, rgba in (raster.palette or {}).items()
            if code != raster.nodata and (job.classes is None or code in job.classes)
        ]
        names = [{"label-value": code, "name": name} for code, name in (raster.class_names or {}).items()]
        entries = {"colors": colours, "properties": names}
        return {"image-label": {key: value for key, value in entries.items() if value}}
    if not raster.band_names:
        return {}
    window = {"min": 0, "max": 1, "start": 0, "end": 1}
    channels = [{"label": name, "color": "FFFFFF", "window": window} for name in raster.band_names]
    return {"omero": {"channels": channels}}
