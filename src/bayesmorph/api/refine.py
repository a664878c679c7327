"""A classifier's scores to a class map."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesmorph.api.reference import Reference
from bayesmorph.core.codes import representable
from bayesmorph.inputs.interpretation import Axis, ChannelAxis, as_scores, interpret
from bayesmorph.inputs.values import class_codes
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.refine import score_smoother
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.contract import check_number
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.methods.shared.seeds import MOST_CLASSES
from bayesmorph.results.bands import Bands
from bayesmorph.results.result import Model, Result
from bayesmorph.results.verbs import CLASH, Refine


def refine(
    probabilities: Any,
    *,
    channel_axis: ChannelAxis = ...,
    classes: Sequence[float] | None = None,
    logits: bool = False,
    full_scale: float | None = None,
    protect: float | str | Iterable[float | str] = (),
    strength: float = 1.0,
    reference: Any = None,
    min_size: int | str | None = None,
    connectivity: int | None = None,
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
        The value that means certainty. Integers in one band need it; several bands are only checked by it.
    protect
        Labels, or bands' names, whose classes keep exactly the pixels where they are the most probable.
    strength
        Scales the smoothing; 0 gives each pixel its most probable class.
    reference, min_size, connectivity
        As for `clean`. The reference holds labels: the `classes`, or else 1 to K.
    nodata
        The score that marks a missing pixel; one that is also a possible score must fill every band. With
        `classes` it is also the label of masked pixels, if an integer can hold it. That is otherwise 0.
    mask, spacing, wrap, threads
        As for `segment`.
    """
    check_number("strength", strength, 0)
    check_number("full_scale", full_scale, 1e-30)
    given = as_scores(interpret(probabilities, channel_axis, mask, nodata, spacing, wrap))
    count = max(2, given.image.n_bands)
    if count > MOST_CLASSES:
        raise ValueError(f"the limit is {MOST_CLASSES} classes, not {count}; is channel_axis right?")
    codes = _class_codes(classes, count, nodata)
    verb = Refine(codes, Bands.of(given))
    labels = codes[1:]
    class_names = verb.class_names(given.raster)
    protected = _protected(class_codes(protect, class_names), labels)
    smallest = MinimumSize(min_size, given, connectivity)
    sieved = partial(smallest.on_classes, codes=labels, protected=protected)
    smoother = score_smoother(given.image, Scores.of(given.image, logits, full_scale), protected)
    if reference is None:
        fit = sieved(smoother.fit(float(strength)))
    else:
        # The band "class water" is the class "water", and a reference may use either name.
        band_names = dict(zip(labels.tolist(), given.raster.band_names or (), strict=False))
        namings = [class_names, band_names] if given.image.n_bands > 1 else []
        points = Reference.of(reference, given, codes, namings, threads)
        fit, strength = points.tuned(smoother, strength, sieved)
    report = fit.report("auto", list(fit.notes), strength=float(strength), protect=labels[protected].tolist())
    model = Model(verb, given.image.ndim, fit.predictor, report)
    return Result(model, given, threads)


def _protected(protect: list[float], codes: Array) -> Array:
    """Return whether each class is protected. Scores hold every class, so an unknown code is a mistake."""
    labels = codes.tolist()
    kept = representable(protect, codes.dtype).tolist()
    if len(kept) < len(protect) or not set(kept) <= set(labels):
        raise ValueError(f"protect is {protect}, but the classes have the labels {labels}")
    return np.array([label in kept for label in labels])


def _masked_label(nodata: float | None) -> int:
    """Return `nodata` as a label, or 0 if no type of integer holds it."""
    if nodata is None or nodata % 1 != 0:
        return 0
    label = int(nodata)
    return label if -(2**63) <= label < 2**64 else 0


def _class_codes(classes: Sequence[float] | None, count: int, nodata: float | None) -> Array:
    """Return the label of masked pixels, then that of each class, in the smallest type that holds them."""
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
    masked_label = _masked_label(nodata)
    if nodata in codes.tolist():
        raise ValueError(CLASH.format(nodata))
    table = [masked_label, *map(int, codes)]
    low, high = min(table), max(table)
    # A signed type holds `high` if it holds -high - 1.
    widest = high if low >= 0 else min(low, -high - 1)
    return np.array(table, np.min_scalar_type(widest))
