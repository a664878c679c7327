"""OME-Zarr: the images and labels of microscopy."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Reoriented
from bayesmorph.inputs.axes import axis_steps, band_axis, standard_axes
from bayesmorph.inputs.origin import Origin
from bayesmorph.inputs.units import LONG_NAMES, standard_unit
from bayesmorph.io.formats import cf, zarr_arrays
from bayesmorph.io.job import Job

_TYPES = {"t": "time", "c": "channel"}


def metadata(group: Any) -> Any:
    """None for a group that is no image. Before version 0.5 the keys were not under "ome"."""
    found = group.attrs.get("ome", group.attrs)
    return found if found.get("multiscales") else None


def read(path: Path, group: Any, level: str | None) -> Raster:
    described = metadata(group)
    pyramid = described["multiscales"][0]
    levels = {each["path"]: each for each in pyramid["datasets"]}
    name = cf.choose_variable(path, list(levels), level or next(iter(levels)))
    axes = [{"name": each} if isinstance(each, str) else each for each in pyramid.get("axes", "tczyx")]
    changes = [each for part in (levels[name], pyramid) for each in part.get("coordinateTransformations", ())]
    sizes, starts = np.ones(len(axes)), np.zeros(len(axes))
    for change in changes:
        sizes *= change.get("scale", 1)
        starts = starts * change.get("scale", 1) + change.get("translation", 0)
    measured = [
        (at, axis) for at, axis in enumerate(axes) if changes and axis.get("type") in ("space", "time")
    ]
    names = tuple("t" if axis.get("type") == "time" else axis["name"] for axis in axes)
    raster = zarr_arrays.describe(path, group[name], names)
    bands = next((at for at, axis in enumerate(axes) if axis.get("type") == "channel"), raster.channel_axis)
    labels = tuple(each.get("label") for each in described.get("omero", {}).get("channels", ()))
    legend = described.get("image-label", {})
    origin = Origin(
        spatial=tuple(axis["name"] for axis in axes if axis.get("type") == "space") or raster.origin.spatial,
        steps={names[at]: (float(sizes[at]), standard_unit(axis.get("unit"))) for at, axis in measured},
        starts={names[at]: float(starts[at] / sizes[at]) for at, axis in measured if axis["type"] == "space"},
        palette_is_for_display=True,
    )
    is_named = isinstance(bands, int) and all(labels) and len(labels) == raster.data.shape[bands]
    return replace(
        raster,
        channel_axis=bands,
        band_names=labels if is_named else None,
        palette={c["label-value"]: tuple(c["rgba"]) for c in legend.get("colors", ()) if "rgba" in c} or None,
        class_names={p["label-value"]: p["name"] for p in legend.get("properties", ()) if "name" in p}
        or None,
        origin=origin,
    )


def write(path: Path, raster: Raster, job: Job) -> None:
    job.refuse_packing(raster)
    job.warn_if_placed(raster)
    job.warn_if_masked(raster)
    letters, steps = standard_axes(raster), axis_steps(raster)
    order = [letters.index(letter) for letter in "tczyx" if letter in letters]
    axes, scale, translation = [], [], []
    for at in order:
        size, unit = steps.get(raster.axes[at], (1.0, None))
        long_name = LONG_NAMES.get(unit)
        axes.append(
            {"name": letters[at], "type": _TYPES.get(letters[at], "space")}
            | ({"unit": long_name} if long_name else {})
        )
        scale.append(size)
        translation.append(raster.origin.starts.get(raster.axes[at], 0.0) * size)
    changes = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    level = {"path": "0", "coordinateTransformations": changes}
    described: dict[str, Any] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    deferred = None if job.deferred is None else job.deferred.transpose(order)
    bands = None if band_axis(raster) is None else order.index(letters.index("c"))
    turned = replace(
        raster,
        data=Reoriented(raster.data, order),
        axes=tuple(letters[at] for at in order),
        channel_axis=bands,
    )
    if bands is None and raster.data.dtype.kind in "biu":
        described["image-label"] = _legend(raster, job)
    elif raster.band_names:
        window = {"min": 0, "max": 1, "start": 0, "end": 1}
        channels = [{"label": name, "color": "FFFFFF", "window": window} for name in raster.band_names]
        described["omero"] = {"channels": channels}
    zarr_arrays.to_the_end(require("zarr", "scale").create_group, path, attributes={"ome": described})
    zarr_arrays.write(path / "0", turned, {}, replace(job, deferred=deferred))


def _legend(raster: Raster, job: Job) -> dict[str, Any]:
    colours = [
        {"label-value": code, "rgba": list(rgba)}
        for code, rgba in (raster.palette or {}).items()
        if code != raster.nodata and (job.classes is None or code in job.classes)
    ]
    names = [{"label-value": code, "name": name} for code, name in (raster.class_names or {}).items()]
    return {key: value for key, value in {"colors": colours, "properties": names}.items() if value}
