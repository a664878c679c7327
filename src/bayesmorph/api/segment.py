"""Measurements to classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayesmorph import methods
from bayesmorph.api.correct import Correction, correct
from bayesmorph.api.models import check_takes_priors, code_table, codes_of, first_draw, model_of, names_in
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.interpretation import (
    Axis,
    ChannelAxis,
    as_measurements,
    interpret,
    without_zero_background,
)
from bayesmorph.methods.shared import preparation
from bayesmorph.methods.shared.contract import SegmentMethod, check_number
from bayesmorph.methods.shared.features import Transform
from bayesmorph.methods.shared.gaps import GapFiller, asks_to_fill
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.methods.shared.seeds import MOST_CLASSES
from bayesmorph.results.appearance import Appearance
from bayesmorph.results.bands import Bands, Ranges
from bayesmorph.results.result import Result
from bayesmorph.results.verbs import Segment


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    method: str | SegmentMethod = "auto",
    channel_axis: ChannelAxis = ...,
    transform: Transform = None,
    seeds: Any = None,
    start: Result | None = None,
    priors: Any = None,
    min_size: int | str | None = None,
    connectivity: int | None = None,
    mask: Any = None,
    nodata: float | None = None,
    missing: str = "mask",
    spacing: Sequence[float] | None = None,
    wrap: Axis | Sequence[Axis] | None = None,
    rng: int | np.random.Generator | None = 0,
    threads: int | None = None,
) -> Result:
    """Turn measurements into classes.

    Parameters
    ----------
    image
        A NumPy, xarray or Dask array, or a `Raster`, with 2 or 3 spatial axes and perhaps one of bands.
    n_classes
        From 1 to 255. None estimates it.
    method
        "auto", "mixture", "morphology", "icm", "chain" or "meanfield", or that method's settings.
    channel_axis
        The axis of the bands, or None for none. Three axes need it unless metadata or `spacing` settles it.
    transform
        "log", "sqrt", an exponent, "standardize-bands" or "standardize-pixels", or several in order.
    seeds
        An array of the spatial shape, 0 except where it marks a pixel with its class's code. With the default
        method a marked pixel keeps its code. A `Raster`'s class names carry over.
    start
        An earlier result on the same image. The seeds, which may be of one class, correct it where they lie
        and where it looks alike, and the rest stays. It keeps its method and, unless given, its `min_size`.
    priors
        Each class's prior probability at each pixel, such as an atlas. The classes come last.
    min_size, connectivity
        As for `clean`. A patch that holds a marked pixel stays.
    mask
        True where a pixel is used. NaN, infinity and `nodata` in any band mask a pixel too.
    nodata
        The value that marks a missing pixel.
    missing
        What becomes of a pixel that lacks only some bands: "mask" it, or "fill" them from the others.
    spacing
        The pixel size along each spatial axis, in array order.
    wrap
        The periodic axes.
    rng
        The seed of every random draw.
    threads
        How many to use; all cores by default. The labels do not depend on it.

    Returns
    -------
    Result
        Its labels are 1 to K in order of their mean in the first band, or of the priors; or the seeds'
        codes. They are 0 where masked.
    """
    settings = methods.resolve("segment", method)
    check_number("n_classes", n_classes, 1, MOST_CLASSES, whole=True)
    _refuse_a_list_of_images(image, channel_axis)
    fills = asks_to_fill(missing)
    given = interpret(image, channel_axis, mask, nodata, spacing, wrap).with_priors(priors)
    if start is not None:
        asked = Correction(seeds, n_classes, transform, min_size, connectivity, fills, first_draw(rng))
        return correct(start, given, asked, threads)

    given = without_zero_background(as_measurements(given))
    check_takes_priors(settings, priors)
    smallest = MinimumSize(min_size, given, connectivity)
    drawn = None if seeds is None else given.on_grid("seeds", seeds)
    n_classes = None if n_classes is None else int(n_classes)
    problem, notes = preparation.prepare(given.image, n_classes, transform, drawn, first_draw(rng), fills)
    fit = settings.fit_segment(problem)

    sample = problem.pixels.values
    if fit.supervision:
        given = replace(given, image=replace(given.image, seeds=drawn))
    elif fit.labelled and not fit.notes:
        notes += preparation.border_note(sample[:, [0, -1]], *fit.labelled)
    codes = codes_of(fit, problem.seeds.codes if problem.seeds else None, priors is not None)
    verb = Segment(
        code_table(codes),
        Bands.of(given, problem.image.bands),
        Ranges.of(sample),
        has_priors=priors is not None,
        appearance=Appearance.of(sample, given),
        filler=cast(GapFiller | None, problem.image.filler),
    )
    fit = smallest.on_classes(fit, codes)
    model = model_of(fit, verb, given.image.ndim, settings.name, names_in(seeds), notes)
    return Result(model, given, threads)


def _refuse_a_list_of_images(image: Any, channel_axis: ChannelAxis) -> None:
    """Refuse a list of images, which NumPy would stack into a volume, unless they are said to be bands."""
    if not isinstance(image, list | tuple) or channel_axis == 0:
        return
    if any(isinstance(each, Raster) or getattr(each, "ndim", 0) >= 2 for each in image):
        raise ValueError(
            "segment takes one image, not a list; bayesmorph.fit(images) fits one model to several, and "
            "numpy.stack(images) makes a volume of slices"
        )
