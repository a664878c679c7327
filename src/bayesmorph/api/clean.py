"""A noisy class map to a class map."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from bayesmorph import methods
from bayesmorph.api.reference import Reference
from bayesmorph.core.codes import representable
from bayesmorph.inputs.class_maps import as_class_map, as_stack
from bayesmorph.inputs.interpretation import Axis, ChannelAxis, interpret
from bayesmorph.inputs.values import class_codes
from bayesmorph.methods.maps.clean import Learned
from bayesmorph.methods.shared.class_map import ClassMap, Confusion
from bayesmorph.methods.shared.contract import CleanMethod, check_number
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.results.result import Model, Result
from bayesmorph.results.verbs import Clean


def clean(
    labels: Any,
    *,
    method: str | CleanMethod = "auto",
    protect: float | str | Iterable[float | str] = (),
    strength: float = 1.0,
    reference: Any = None,
    min_size: int | str | None = None,
    connectivity: int | None = None,
    confusion: Any = None,
    channel_axis: ChannelAxis = ...,
    mask: Any = None,
    nodata: float | None = None,
    spacing: Sequence[float] | None = None,
    wrap: Axis | Sequence[Axis] | None = None,
    threads: int | None = None,
) -> Result:
    """Remove the noise from a class map.

    Parameters
    ----------
    labels
        A 2-D or 3-D map of up to 4,096 whole-numbered codes. The bands of a file that does not call them
        colours, such as one for each year, are cleaned together as a volume.
    method
        "auto", "morphology", "majority" or "patterns", or that method's settings.
    protect
        The codes, or the map's names, of classes that neither shrink nor grow.
    strength
        Scales the smoothing; 0 changes nothing, and about 10 leaves only regions tens of pixels wide.
    reference
        The true codes at some pixels, and NaN or masked elsewhere; or what `io.read_onto` makes of points or
        polygons. They choose how far to smooth, and `strength` scales their choice.
    min_size
        No patch stays smaller than so many pixels: it takes the most probable class that it touches.
        Protected classes are excepted, and what touches only those or nodata. Where the input has a pixel
        size, it may be an area or a volume, such as "0.5ha".
    connectivity
        The neighbours that join a patch for `min_size`: 8 or 4, and in a volume 26 or 6. By default the more.
    confusion
        The classifier's confusion matrix, as counts or rates, with a row for each true class. Rows and
        columns are in the order of the map's sorted codes.
    channel_axis
        The axis of red, green and blue, for a map saved as colours. Each colour is a class.
    mask, nodata, spacing, wrap, threads
        As for `segment`.

    Returns
    -------
    Result
        Its labels have the input's codes and type. Masked pixels keep their values.
    """
    settings = methods.resolve("clean", method)
    check_number("strength", strength, 0)
    for name, value in ("confusion", confusion), ("reference", reference):
        if value is not None and not isinstance(settings, Learned):
            raise ValueError(f"only the method 'auto' takes {name}, not {settings.name!r}")
    given = interpret(labels, channel_axis, mask, nodata, spacing, wrap, unknown_axis=None)
    given = as_class_map(as_stack(given))
    codes = class_codes(protect, given.raster.class_names)
    protected = representable(codes, given.image.data.dtype)
    smallest = MinimumSize(min_size, given, connectivity)
    sieved = partial(smallest.on_map, protect=protected)
    rates = None if confusion is None else Confusion.of(confusion, given.image, given.raster.class_names)
    problem = ClassMap(given.image, protected, float(strength), rates, has_dates=given.dates is not None)
    if reference is None:
        fit = sieved(settings.fit_clean(problem))
    else:
        assert isinstance(settings, Learned)
        points = Reference.of(reference, given, None, [given.raster.class_names or {}], threads)
        fit, strength = points.tuned(settings.smoother(problem), strength, sieved)
    report = fit.report(settings.name, list(fit.notes), strength=float(strength), protect=protected.tolist())
    model = Model(Clean(), given.image.ndim, fit.predictor, report)
    return Result(model, given, threads)
