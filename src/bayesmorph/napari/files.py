"""What a layer's file says and napari's own reader drops, and labelling a folder of files."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import bayesmorph
from bayesmorph import io
from bayesmorph.inputs.axes import band_axis
from bayesmorph.io.formats import open_raw, output_suffix, split_suffix

IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".npy", ".zarr", ".nii", ".nii.gz", ".nc")


@functools.lru_cache(64)
def _described(path: Path, modified: float) -> tuple[io.Raster, dict[str, int]] | None:
    """Return a file's raster without its values, and the length of each axis; None if it cannot be read.

    The time when it was `modified` only keeps the cache fresh.
    """
    try:
        raster = open_raw(path)
    except (OSError, ValueError, ImportError):
        return None
    lengths = dict(zip(raster.axes, raster.data.shape, strict=True))
    return replace(raster, data=None, mask=None), lengths


def description(layer: Any) -> io.Raster | None:
    """Return what the layer's file says of it, with a name for each of its axes; or None if it has no file.

    Other readers than napari's own bring such things along, and may reorder the axes.
    """
    path = Path(layer.source.path or "")
    if layer.source.reader_plugin != "napari" or not path.exists():
        return None
    described = _described(path, path.stat().st_mtime)
    if described is None:
        return None
    raster, lengths = described
    bands = [name for axis, name in enumerate(raster.axes) if axis == band_axis(raster) and lengths[name] > 1]
    names = [name for name in raster.axes if lengths[name] > 1]
    others = [name for name in names if name not in bands]
    # napari may have the bands last, or in layers of their own.
    for axes in names, others + bands, others:
        if tuple(lengths[name] for name in axes) == layer.data.shape:
            channel_axis = axes.index(bands[0]) if bands and bands[0] in axes else None
            return replace(raster, axes=tuple(axes), channel_axis=channel_axis)
    return None


def images_in(folder: Path) -> list[Path]:
    """Return the image files in a folder, in order."""
    visible = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    found = [path for path in visible if path.name.lower().endswith(IMAGE_SUFFIXES)]
    if not found:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(IMAGE_SUFFIXES)}")
    return found


def label_files(model: bayesmorph.Model, paths: list[Path], folder: Path) -> Iterator[tuple[bool, list[str]]]:
    """Write each file's labels into a folder. Yield whether that worked, and its notes or its error."""
    for path in paths:
        try:
            target = folder / (split_suffix(path)[0] + output_suffix(path))
            io.check_output(target, inputs=paths)
            result = model.apply(io.read(path, lazy="auto"), warn=False)
            io.write(target, result)
        except (OSError, ValueError, ImportError, MemoryError) as error:
            yield False, [str(error)]
        else:
            yield True, [note for note in result.summary()["notes"] if note not in model.report["notes"]]
