"""`segment --shared-model`: one model from all the inputs of a batch, which are read one at a time."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from bayesmorph.api.collection import ImageError
from bayesmorph.cli.files import read_input, read_layers
from bayesmorph.cli.options import Options
from bayesmorph.cli.tasks import Task
from bayesmorph.inputs.interpretation import interpret
from bayesmorph.inputs.shapes import ShapesMissError
from bayesmorph.io.vectors import is_vector
from bayesmorph.results.result import Model


@dataclass(frozen=True)
class OnDemand(Sequence[Any]):
    """A list whose entries are made when they are indexed."""

    length: int
    make: Callable[[int], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.make(range(self.length)[index])


def fit_shared(fit: Callable[..., Model], tasks: list[Task], options: Options) -> Model | None:
    """Return the model of all the inputs that can be read and are like the first, or None if none can.

    The other inputs are reported when their turn to be labelled comes, and so are the readers' warnings.
    """
    usable = _usable(tasks, options)
    if not usable:
        return None
    if tasks[0].seeds:
        usable = _with_their_seeds(usable, tasks, options)

    @lru_cache(maxsize=1)
    def opened(index: int) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            raster = read_input(usable[index], options)
            return {"image": raster, **read_layers(usable[index], options, raster)}

    def listed(name: str) -> OnDemand:
        return OnDemand(len(usable), lambda index: opened(index).get(name))

    try:
        return fit(
            listed("image"),
            seeds=listed("seeds") if tasks[0].seeds else None,
            masks=listed("mask"),
            priors=listed("priors") if options.priors else None,
            **options.for_verbs,
        )
    except ImageError as error:
        raise ValueError(f"{usable[error.index].source}: {error.__cause__}") from None


def _usable(tasks: list[Task], options: Options) -> list[Task]:
    """Return the tasks whose image, mask and priors can be read, with as many axes and bands as the first."""
    usable, layouts = [], []
    for task in tasks:
        try:
            with warnings.catch_warnings(action="ignore"):
                raster = read_input(task, options)
                mask = read_layers(replace(task, seeds=None), options, raster).get("mask")
                image = interpret(raster, ..., mask, options.nodata, options.spacing, options.wrap).image
        except (OSError, ValueError):
            continue
        layouts.append((image.ndim, image.n_bands))
        if layouts[-1] == layouts[0]:
            usable.append(task)
    return usable


def _with_their_seeds(usable: list[Task], tasks: list[Task], options: Options) -> list[Task]:
    """Return the usable tasks, each with its seeds only if those mark it. Refuse seeds that mark none.

    One file for all the inputs belongs to the first, unless it holds shapes and the images lie on a map.
    """
    is_one_file = len({task.seeds for task in tasks}) == 1
    marked = []
    failure: Exception = FileNotFoundError(f"No input has its file of seeds, such as {usable[0].seeds}.")
    for task in usable:
        assert task.seeds is not None
        if not task.seeds.exists():
            continue
        with warnings.catch_warnings(action="ignore"):
            raster = read_input(task, options)
        if is_one_file and task is not usable[0] and not (is_vector(task.seeds) and raster.origin.geo):
            continue
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*miss the image")  # they may lie on other tiles
                read_layers(task, options, raster)
            marked.append(task)
        except ShapesMissError as error:
            failure = error
    if not marked:
        raise failure
    if len(marked) < len(usable):
        warnings.warn(f"the seeds mark {len(marked)} of the {len(usable)} inputs", stacklevel=2)
    return [task if task in marked else replace(task, seeds=None) for task in usable]
