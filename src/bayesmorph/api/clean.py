"""A noisy class map to a class map."""

from collections.abc import Iterable, Sequence
from typing import Any

from bayesmorph import methods
from bayesmorph.core.codes import representable
from bayesmorph.inputs.class_maps import as_class_map, as_stack
from bayesmorph.inputs.interpretation import Axis, ChannelAxis, interpret
from bayesmorph.methods.shared.class_map import ClassMap, Confusion
from bayesmorph.methods.shared.contract import CleanMethod, check_number
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.results.result import Model, Result
from bayesmorph.results.verbs import Clean


def clean(
    labels: Any,
    *,
    method: str | CleanMethod = "auto",
    protect: float | Iterable[float] = (),
    strength: float = 1.0,
    min_size: int | str | None = None,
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
        Codes that neither shrink nor grow.
    strength
        Scales the smoothing; 0 changes nothing.
    min_size
        No patch, joined through 8 or 26 neighbours, stays smaller than so many pixels: it takes the most
        probable class that it touches. Protected classes are excepted, and what touches only those or nodata.
        Where the input has a pixel size, it may be an area or a volume, such as "0.5ha".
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
    if confusion is not None and settings.name != "auto":
        raise ValueError(f"only the method 'auto' takes a confusion matrix, not {settings.name!r}")
    given = interpret(labels, channel_axis, mask, nodata, spacing, wrap, unknown_axis=None)
    given = as_class_map(as_stack(given))
    codes = list(protect) if isinstance(protect, Iterable) else [protect]
    protected = representable(codes, given.image.data.dtype)
    minimum_size = MinimumSize(min_size, given)
    rates = None if confusion is None else Confusion.of(confusion, given.image)
    fit = settings.fit_clean(ClassMap(given.image, protected, float(strength), rates))
    fit = minimum_size.on_map(fit, protected)
    report = fit.report(settings.name, [], strength=float(strength), protect=protected.tolist())
    return Result(Model(Clean(), given.image.ndim, fit.predictor, report), given, threads)
