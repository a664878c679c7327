"""Several files on one grid as the bands of one image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bayesmorph.grid.guards import FileError
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Joined, Mapped, Windowed, all_of, at_index, with_axis
from bayesmorph.inputs.alignment import onto
from bayesmorph.inputs.axes import band_axis, spatial_axes
from bayesmorph.inputs.values import is_present


def join_as_bands(rasters: Sequence[Raster]) -> Raster:
    """Return a raw raster with the bands of all, on the grid of the first."""
    first = rasters[0]
    shared_nodata = len({(str(raster.nodata), raster.data.dtype) for raster in rasters}) == 1
    bands: list[Windowed] = []
    masks: list[Windowed] = []
    names: list[str] = []
    scale: list[float] = []
    offset: list[float] = []
    for source in rasters:
        if source.channel_axis is ...:
            path = source.origin.paths[0]
            raise FileError(f"Say which axis of {path} holds bands, if any: channel_axis= / --channel-axis.")
        raster = onto(source, first)
        axis = band_axis(raster)
        layers: list[Windowed] = [raster.data]
        if axis is not None:
            layers = [at_index(raster.data, axis, band) for band in range(raster.data.shape[axis])]
        for layer in layers:
            bands.append(with_axis(layer, 0))
            if raster.nodata is not None and not shared_nodata:
                masks.append(Mapped(partial(is_present, nodata=raster.nodata), bool, bands[-1]))
        if raster.mask is not None:
            masks.append(with_axis(raster.mask, 0))
        # File names would not do as band names: a model matches bands by name on the next scene.
        names.extend(raster.band_names or [""] * len(layers))
        scale.extend(raster.scale or [1.0] * len(layers))
        offset.extend(raster.offset or [0.0] * len(layers))
    packed = any(raster.scale for raster in rasters)
    paths = tuple(path for raster in rasters for path in raster.origin.paths)
    coordinates = first.origin.coordinates
    if coordinates is not None and isinstance(first.channel_axis, int):
        coordinates = coordinates.drop_dims(first.axes[first.channel_axis], errors="ignore")
    return Raster(
        Joined(bands, 0),
        ("band", *spatial_axes(first)),
        channel_axis=0,
        mask=all_of(masks),
        nodata=first.nodata if shared_nodata else None,
        band_names=tuple(names) if all(names) and len(set(names)) == len(names) else None,
        scale=tuple(scale) if packed else None,
        offset=tuple(offset) if packed else None,
        origin=replace(
            first.origin,
            paths=paths,
            spatial=spatial_axes(first),
            alpha=None,
            coordinates=coordinates,
            tags=(),
            notes=tuple(note for raster in rasters for note in raster.origin.notes),
        ),
    )
