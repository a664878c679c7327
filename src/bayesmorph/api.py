"""The three verbs: check the input, fit, label, wrap the result."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayesmorph import methods, preparation
from bayesmorph.grid.codes import id_type, representable
from bayesmorph.grid.sample import thinned
from bayesmorph.inputs import Axis, ChannelAxis, as_class_map, as_measurements, as_scores, interpret
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Fit, check_number
from bayesmorph.methods.maps import ClassMap
from bayesmorph.methods.refine import fit_scores
from bayesmorph.model import CLASH, Bands, Model
from bayesmorph.models.features import Transform
from bayesmorph.result import Result


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    method: Any = "auto",
    channel_axis: ChannelAxis = ...,
    transform: Transform = None,
    seeds: Any = None,
    mask: Any = None,
    nodata: float | None = None,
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
        An array of the spatial shape, 0 except where it marks a pixel with its class's code.
    mask
        True where a pixel is used. NaN, infinity and `nodata` in any band mask a pixel too.
    nodata
        The value that marks a missing pixel.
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
        Its labels are 1 to K in order of their mean in the first band, or the seeds' codes; 0 where masked.
    """
    settings = methods.resolve("segment", method)
    check_number("n_classes", n_classes, 1, preparation.MOST_CLASSES, whole=True)
    given = as_measurements(interpret(image, channel_axis, mask, nodata, spacing, wrap))
    drawn = None if seeds is None else given.on_grid("seeds", seeds)
    seed = int(np.random.default_rng(rng).integers(1 << 31))
    problem, codes, notes = preparation.prepare(
        given.image, n_classes and int(n_classes), transform, drawn, seed
    )
    fit: Fit = settings.fit_segment(problem)
    assert fit.labelled is not None
    notes += preparation.border_note(problem.survey.values[:, [0, -1]], *fit.labelled)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    codes = _ordered_by_mean(fit.classes, *fit.labelled) if codes is None else codes
    table = np.concatenate([np.zeros(1, codes.dtype), codes])
    bands = Bands.of(given, problem.image.bands, problem.survey.values)
    return Model("segment", given.image.ndim, fit.rule, _report(settings.name, fit, notes), table, bands).run(
        given, threads
    )


def clean(
    labels: Any,
    *,
    method: Any = "auto",
    protect: float | Iterable[float] = (),
    strength: float = 1.0,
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
        A 2-D or 3-D map of up to 4,096 whole-numbered codes.
    method
        "auto", "morphology", "majority" or "patterns", or that method's settings.
    protect
        Codes that neither shrink nor grow.
    strength
        Scales the smoothing; 0 changes nothing.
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
    given = as_class_map(interpret(labels, channel_axis, mask, nodata, spacing, wrap, unknown_axis=None))
    kept = representable(
        list(protect) if isinstance(protect, Iterable) else [protect], given.image.data.dtype
    )
    fit: Fit = settings.fit_clean(ClassMap(given.image, kept, float(strength)))
    report = _report(settings.name, fit, [], strength=float(strength), protect=kept.tolist())
    return Model("clean", given.image.ndim, fit.rule, report).run(given, threads)


def refine(
    probabilities: Any,
    *,
    channel_axis: ChannelAxis = ...,
    classes: Sequence[float] | None = None,
    logits: bool = False,
    full_scale: float | None = None,
    strength: float = 1.0,
    mask: Any = None,
    nodata: float | None = None,
    spacing: Sequence[float] | None = None,
    wrap: Axis | Sequence[Axis] | None = None,
    threads: int | None = None,
) -> Result:
    """Turn a classifier's scores into a class map, trusting them as far as the map bears out.

    Parameters
    ----------
    probabilities
        One band for each class, on any scale.
    channel_axis
        The axis of the classes. None means one band, which holds the second of two classes.
    classes
        The code of each band, such as a classifier's `classes_`. By default 1 to K.
    logits
        Whether the scores are logits or log probabilities.
    full_scale
        The value that means certainty in a single band. Integers need it.
    strength
        Scales the smoothing; 0 gives each pixel its most probable class.
    nodata
        The score that marks a missing pixel; one that is also a possible score must fill every band. With
        `classes` it is also the label of masked pixels, which is otherwise 0.
    mask, spacing, wrap, threads
        As for `segment`.
    """
    check_number("strength", strength, 0)
    check_number("full_scale", full_scale, 1e-30)
    given = as_scores(interpret(probabilities, channel_axis, mask, nodata, spacing, wrap))
    count = max(2, given.image.n_bands)
    if count > preparation.MOST_CLASSES:
        raise ValueError(
            f"the limit is {preparation.MOST_CLASSES} classes, not {count}; is channel_axis right?"
        )
    codes = _class_codes(classes, count, nodata)
    fit = fit_scores(given.image, logits, full_scale, float(strength))
    bands = Bands.of(given, None, np.zeros((given.image.n_bands, 1)))
    return Model(
        "refine", given.image.ndim, fit.rule, _report("auto", fit, [], strength=float(strength)), codes, bands
    ).run(given, threads)


def _class_codes(classes: Sequence[float] | None, count: int, nodata: float | None) -> Array:
    """The label of masked pixels, then that of each class."""
    if classes is None:
        return np.arange(count + 1, dtype=np.uint8)
    codes = np.asarray(classes)
    if codes.dtype.kind not in "biuf":
        raise TypeError(
            f"classes must be numbers, not {codes.dtype}; leave it out to get 1 to K in band order"
        )
    if codes.shape != (count,) or len(np.unique(codes)) < count or (codes % 1).any():
        raise ValueError(
            f"classes needs {count} different whole numbers, one for each band, not {codes.tolist()}"
        )
    blank = 0 if nodata is None or nodata % 1 != 0 else int(nodata)
    if nodata in codes.tolist():
        raise ValueError(CLASH.format(nodata))
    table = [blank, *map(int, codes)]
    low, high = min(table), max(table)
    return np.array(table, np.min_scalar_type(high if low >= 0 else min(low, -high - 1)))


def _ordered_by_mean(classes: int, values: Array, ids: Array) -> Array:
    """The label of each id. A class that the sample lacks keeps its place."""
    ids, first_band = thinned(ids, 8192), thinned(values[0], 8192)
    counts = np.bincount(ids, minlength=classes + 1)[1:]
    sums = np.bincount(ids, first_band.astype(float), classes + 1)[1:]
    labels, met = np.arange(1, classes + 1, dtype=id_type(classes)), np.flatnonzero(counts)
    labels[met[np.argsort(sums[met] / counts[met], kind="stable")]] = met + 1
    return labels


def _report(method: str, fit: Fit, notes: list[str], **given: Any) -> dict[str, Any]:
    found = {"method": method, "converged": bool(fit.converged), "iterations": int(fit.iterations)}
    return found | {"parameters": fit.parameters | given, **fit.details, "notes": notes}
