"""`--scheduler`: the workers of a Dask cluster read the input and write Zarr."""

from collections.abc import Callable, Sequence
from typing import Any

from bayesmorph.cli.tasks import Task
from bayesmorph.cli.terminal import Advance
from bayesmorph.grid.guards import byte_size, require
from bayesmorph.grid.raster import Raster
from bayesmorph.inputs.axes import band_axis, spatial_axes

CHUNK_BYTES = 1 << 25


def check_outputs(tasks: Sequence[Task]) -> None:
    for task in tasks:
        for path in filter(None, (task.labels, task.probabilities)):
            if path.suffix.lower() != ".zarr":
                raise ValueError(f"With --scheduler the workers write Zarr, so end {path} with .zarr.")


def connect(address: str) -> Any:
    return require("distributed", "scale").Client(address)


def spread(raster: Raster) -> Any:
    """The values as a Dask array. Its sides are powers of two, as those of stored blocks usually are."""
    from bayesmorph.grid.blocks import as_dask

    bands, shape, ndim = band_axis(raster), raster.data.shape, len(spatial_axes(raster))

    def chunks(side: int) -> tuple[int, ...]:
        return tuple(n if axis == bands else min(side, n) for axis, n in enumerate(shape))

    side = 4096 if ndim == 2 else 256
    while side > 64 and byte_size(chunks(side), raster.data.dtype) > CHUNK_BYTES:
        side //= 2
    return as_dask(raster.data, chunks(side))


def finish(stores: Any, persist: Callable[[Any], Any], advance: Advance) -> None:
    import distributed

    futures = distributed.futures_of(persist(stores))
    for done, future in enumerate(distributed.as_completed(futures), 1):
        future.result()
        advance(done, len(futures))
