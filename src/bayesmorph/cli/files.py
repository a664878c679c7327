"""Reading and writing a task's files as the options ask."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesmorph import io
from bayesmorph.cli.options import Options
from bayesmorph.cli.tasks import Task
from bayesmorph.io.formats import open_raw
from bayesmorph.io.reading import Lazy
from bayesmorph.results.legend import ClassLegend


def read_input(task: Task, options: Options) -> io.Raster:
    """Return the input with its added bands. A large one stays in its file."""
    lazy: Lazy = True if options.scheduler else "auto"
    return io.read([task.source, *task.added], lazy=lazy, memory=options.memory, **options.for_reading)


def with_legend(raster: io.Raster, legend: ClassLegend | None) -> io.Raster:
    """Return a map with the legend's names, by which other options may then call its classes."""
    if legend is None:
        return raster
    return replace(raster, class_names=legend.names_over(raster.class_names))


def read_layers(task: Task, options: Options, like: io.Raster) -> dict[str, Any]:
    """Return the mask, seeds, reference and priors that a task has, as keywords of its verb."""
    layers = {}
    of_shapes: dict[str, Any] = {"class_field": options.class_field, "layer": options.layer}
    if task.mask:
        layers["mask"] = io.read_aligned(task.mask, like, layer=options.layer)
    if task.seeds:
        layers["seeds"] = io.read_seeds(task.seeds, like, legend=options.legend, **of_shapes)
    if task.reference:
        layers["reference"] = io.read_onto(task.reference, like, lazy=True, **of_shapes)
    if task.priors:
        layers["priors"] = _read_priors(task.priors, options.memory)
    return layers


def _read_priors(paths: tuple[Path, ...], memory: int | None) -> io.Raster:
    """Return the priors from a file for each class, or from one that has an axis of classes."""
    if len(paths) > 1:
        return io.read(paths, channel_axis=None, lazy="auto", memory=memory)
    stored = open_raw(paths[0])
    long_axes = [axis for axis, length in enumerate(stored.data.shape) if length > 1]
    # NIfTI calls its fourth axis time, and NumPy does not say.
    is_unsaid = len(long_axes) == 4 and not isinstance(stored.channel_axis, int)
    return io.read(paths[0], channel_axis=long_axes[-1] if is_unsaid else ..., lazy="auto", memory=memory)
