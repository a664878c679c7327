"""How well a class map agrees with the truth."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.core.codes import encode
from bayesmorph.core.image import Image, whole
from bayesmorph.inputs.alignment import onto
from bayesmorph.inputs.class_maps import as_class_map
from bayesmorph.inputs.interpretation import Input, interpret
from bayesmorph.inputs.values import codes_by_name
from bayesmorph.kernels.compiler import Array
from bayesmorph.reports.areas import Estimates, warn_unless_in_proportion
from bayesmorph.reports.label_image import LabelImage
from bayesmorph.results.legend import ClassLegend, as_legend

__all__ = [
    "baddeley_delta",
    "best_matching",
    "confusion_matrix",
    "iou",
    "paired_classes",
    "score",
    "wrong_percent",
]

CUTOFF_PIXELS = 5.0  # for Baddeley's Δ
_CHUNK = 1 << 22  # pixels that are counted at once, since each takes eight bytes then


@dataclass(frozen=True, eq=False)
class _Map:
    """A class map whose `ids` are 0 where it is not scored, and else 1 + an index into the sorted `codes`."""

    ids: Array
    codes: list[int]

    @classmethod
    def of(cls, values: Array, valid: Array | None) -> "_Map":
        ids, codes = encode(values, valid)
        ranks = np.argsort(np.argsort(codes))
        sorted_ids = np.concatenate([[0], ranks + 1]).astype(ids.dtype)
        return cls(sorted_ids[ids], [int(code) for code in np.sort(codes)])


def _class_map(array: Any, mask: Any, nodata: float | None, spacing: Sequence[float] | None) -> Input:
    return as_class_map(interpret(array, ..., mask, nodata, spacing, None, unknown_axis=None))


def _true_map(truth: Any, labels: Input, nodata: float | None) -> Input:
    """Return the truth. If both maps say where they lie, it is turned to the labels' grid, or refused."""
    given = _class_map(truth, None, nodata, None)
    if all(each.raster.origin.frame or each.raster.origin.has_coordinates for each in (given, labels)):
        return _class_map(onto(given.raster, labels.raster, "the truth"), None, nodata, None)
    return given


def _loaded(image: Image) -> tuple[Array, Array]:
    """Return a class map's codes in memory, and where they are used. Both have its spatial shape."""
    window = image.load(whole(image.shape)).window()
    return window.values.reshape(image.spatial_shape), window.used.reshape(image.spatial_shape)


def _compared(labels: Input, truth: Input) -> tuple[Array, Array, Array]:
    """Return the label and the true code at each pixel, or at each survey point, and where both exist."""
    shape = labels.image.spatial_shape
    if shape != truth.image.spatial_shape:
        raise ValueError(
            f"the labels have shape {shape}, but the truth has {truth.image.spatial_shape}; "
            "put them on one grid"
        )
    mapped, has_label = _loaded(labels.image)
    true, has_truth = _loaded(truth.image)
    survey = truth.raster.origin.survey
    if survey:
        mapped, has_label = mapped[*survey.pixels], has_label[*survey.pixels]
        true = survey.codes
        has_truth = ~np.isin(true, truth.image.nodata)
    valid = has_label & has_truth
    if not valid.any():
        raise ValueError("no pixel has both a label and a truth, so there is nothing to score")
    if survey and not has_label.all():
        warnings.warn(
            f"{np.count_nonzero(~has_label)} of the {len(true) + survey.outside} points lie on nodata or "
            "outside the mask, and are not scored",
            stacklevel=4,
        )
    if truth.raster.mask is not None and (has_truth & ~valid).any():
        _warn_of_unscored_classes(np.setdiff1d(true[has_truth & ~valid], true[valid]).tolist(), truth)
    return mapped, true, valid


def _warn_of_unscored_classes(codes: list[int], truth: Input) -> None:
    names = truth.raster.class_names or {}
    if codes:
        listed = ", ".join(repr(names.get(code, code)) for code in codes)
        warnings.warn(f"these true classes lie only where there is no label: {listed}", stacklevel=5)


def _on_common_pixels(labels: Input, truth: Input) -> tuple[_Map, _Map]:
    mapped, true, valid = _compared(labels, truth)
    return _Map.of(mapped, valid), _Map.of(true, valid)


def paired_classes(
    labels: Any,
    truth: Any,
    *,
    mask: Any = None,
    nodata: float | None = None,
    truth_nodata: float | None = None,
) -> tuple[Array, Array]:
    """Return the label and the true code of everything that `score` counts, as two flat arrays.

    That is each survey point, if the truth was read from points, and else each pixel that has both.
    """
    given = _class_map(labels, mask, nodata, None)
    mapped, true, valid = _compared(given, _true_map(truth, given, truth_nodata))
    return mapped[valid], true[valid]


def _matching_by_name(labels: Input, truth: Input, codes: list[int], true_codes: list[int]) -> dict[int, int]:
    """Return the index of the label that stands for each true class: by its name, or else by its code."""
    names = truth.raster.class_names or {}
    by_name = codes_by_name(names.values(), labels.raster.class_names or {})
    paired = {code: by_name[name] for code, name in names.items() if name in by_name}
    label_of = {code: code for code in true_codes if code not in paired.values()} | paired
    row_of = {code: row for row, code in enumerate(codes)}
    return {
        column: row_of[label_of[code]]
        for column, code in enumerate(true_codes)
        if label_of.get(code) in row_of
    }


def _counts(labels: _Map, truth: _Map) -> Array:
    """Return the pixels of each label (rows) with each true class (columns)."""
    rows, columns = len(labels.codes) + 1, len(truth.codes) + 1
    counts = np.zeros(rows * columns, np.int64)
    for start in range(0, labels.ids.size, _CHUNK):
        row, column = (each.ids.reshape(-1)[start : start + _CHUNK] for each in (labels, truth))
        counts += np.bincount(row.astype(np.intp) * columns + column, minlength=len(counts))
    return counts.reshape(rows, columns)[1:, 1:]


def confusion_matrix(labels: Any, truth: Any, *, mask: Any = None) -> tuple[Array, list[int], list[int]]:
    """Return the pixels of each true class (rows) with each label (columns), and the sorted codes of both."""
    given = _class_map(labels, mask, None, None)
    found, true = _on_common_pixels(given, _true_map(truth, given, None))
    return _counts(found, true).T, true.codes, found.codes


def best_matching(counts: Array) -> dict[int, int]:
    """Return the row of a confusion matrix for each column, one to one, so that the most pixels agree."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(counts, maximize=True)
    return dict(zip(columns.tolist(), rows.tolist(), strict=True))


def _sets(first: Any, second: Any) -> tuple[Array, Array]:
    """Return two images as booleans, or refuse them unless they have one shape."""
    if np.shape(first) != np.shape(second):
        raise ValueError(f"the two sets must have one shape, not {np.shape(first)} and {np.shape(second)}")
    return np.asarray(first, bool), np.asarray(second, bool)


def iou(first: Any, second: Any) -> float:
    """Return the intersection over union of two boolean images; 1 if both are empty."""
    first, second = _sets(first, second)
    union = int(np.count_nonzero(first | second))
    return int(np.count_nonzero(first & second)) / union if union else 1.0


def baddeley_delta(
    first: Any,
    second: Any,
    *,
    p: float = 2.0,
    cutoff: float | None = None,
    spacing: Sequence[float] | None = None,
    mask: Any = None,
) -> float:
    """Return Baddeley's Δ between two boolean images: how far their distance maps differ.

    A stray speck costs more than a boundary that is out by a pixel, unlike in a count of wrong pixels.

    Parameters
    ----------
    first, second
        The two sets.
    p
        The order of the mean, at least 1. With infinity, and no cutoff, Δ is the Hausdorff distance.
    cutoff
        Distances stop growing here. By default it is five of the smallest pixel steps.
    spacing
        The pixel size along each axis, which gives Δ its unit.
    mask
        True where a pixel counts. The others belong to neither set.
    """
    from scipy.ndimage import distance_transform_edt

    first, second = _sets(first, second)
    used = np.ones(first.shape, bool) if mask is None else _sets(mask, first)[0]
    smallest_step = 1.0 if spacing is None else min(spacing)
    limit = CUTOFF_PIXELS * smallest_step if cutoff is None else cutoff
    if not (p >= 1 and limit > 0):
        raise ValueError(f"p must be at least 1 and cutoff positive, not {p!r} and {limit!r}")
    if not (first ^ second)[used].any():
        return 0.0

    def distances(inside: Array) -> Any:
        """Return how far each used pixel is from a set, up to the limit."""
        if not inside.any():
            return limit
        return np.minimum(distance_transform_edt(~inside, spacing)[used], limit)

    gaps = np.abs(np.subtract(distances(first & used), distances(second & used)))
    return float(gaps.max() if p == np.inf else np.mean(gaps**p) ** (1 / p))


def score(
    labels: Any,
    truth: Any,
    *,
    match: bool = False,
    stratified: bool = False,
    legend: ClassLegend | None = None,
    mask: Any = None,
    nodata: float | None = None,
    truth_nodata: float | None = None,
    baddeley: bool = False,
    spacing: Sequence[float] | None = None,
) -> dict[str, Any]:
    """Compare a class map with the truth, on the pixels that have both.

    Parameters
    ----------
    labels, truth
        Class maps of one shape: arrays or `Raster`s. If `io.read_onto` read the truth from points, each
        point counts as one pixel.
    match
        Pair each label with a true class, so that the most pixels agree. Otherwise classes of the same
        name pair up, and then equal codes.
    stratified
        The truth is a random sample from each of the map's classes, as `bayesmorph.sample` draws it. Each
        point then counts for its share of that class's area (Olofsson and others, 2014).
    legend
        Names for the labels.
    mask
        True where a pixel is scored.
    nodata, truth_nodata
        The code that marks a missing pixel in each map.
    baddeley
        Add Baddeley's Δ for each class.
    spacing
        The pixel size along each axis, for Δ.

    Returns
    -------
    dict
        JSON-ready. `classes` gives each true class's `iou`, `users_accuracy` (precision; None if no pixel has
        its label), `producers_accuracy` (recall) and `f1`, from 0 to 1. `mean_iou` averages over those.
        `kappa` is Cohen's; None where both maps hold just one class, the same.
        `confusion["counts"][i][j]` is the number of pixels with `truth[i]` and `labels[j]`.
        `matching` lists the pairs as `{"label", "truth"}`, or is None if equal codes were paired
        without `match`. For a survey, `points` counts those `scored`, `masked` and `outside` the image.
        With `stratified`, each class has its `mapped_area` and `estimated_area`, and the 95 % margins
        `area_margin`, `users_margin` and `producers_margin`. The entry `stratified` holds the map's `area`,
        the `unit`, and its `accuracy` and `accuracy_margin`. `pixels`, `wrong_pixels` and `confusion` still
        count points.
    """
    given = _class_map(labels, mask, nodata, spacing)
    legend = as_legend(legend)
    label_names = legend.names_over(given.raster.class_names)
    given = replace(given, raster=replace(given.raster, class_names=label_names))
    reference = _true_map(truth, given, truth_nodata)
    found, true = _on_common_pixels(given, reference)
    counts = _counts(found, true)
    survey = reference.raster.origin.survey
    if survey and baddeley:
        raise ValueError("Baddeley's Δ compares shapes, so the truth cannot be survey points")
    rows = best_matching(counts) if match else _matching_by_name(given, reference, found.codes, true.codes)
    source = LabelImage(given, label_names, legend)
    estimates = Estimates.of(source, found.codes, counts.T) if stratified else None
    if survey and not stratified:
        warn_unless_in_proportion(source, dict(zip(found.codes, counts.sum(axis=1).tolist(), strict=True)))
    weights = counts if estimates is None else estimates.areas.T
    names = {}
    if not match:
        names = {true.codes[column]: label_names.get(found.codes[row]) for column, row in rows.items()}
    names.update(reference.raster.class_names or {})

    classes: list[dict[str, Any]] = []
    for column, code in enumerate(true.codes):
        row = rows.get(column)
        entry = _class_entry(code, names.get(code), int(counts[:, column].sum()))
        entry |= _class_figures(weights, row, column)
        if estimates:
            entry |= estimates.of_class(column, row)
        if baddeley:
            own = np.zeros(found.ids.shape, bool) if row is None else found.ids == row + 1
            entry["baddeley"] = baddeley_delta(
                own, true.ids == column + 1, spacing=given.raster.spacing, mask=true.ids > 0
            )
        classes.append(entry)
    pixels = int(counts.sum())
    pairs = [{"label": found.codes[row], "truth": true.codes[column]} for column, row in rows.items()]
    scores = {
        "pixels": pixels,
        "wrong_pixels": pixels - sum(int(counts[row, column]) for column, row in rows.items()),
        **_overall_figures(weights, rows),
        "mean_iou": sum(entry["iou"] for entry in classes) / len(classes),
        "classes": classes,
        "confusion": {"truth": true.codes, "labels": found.codes, "counts": counts.T.tolist()},
        "matching": pairs if match or any(pair["label"] != pair["truth"] for pair in pairs) else None,
    }
    if survey:
        scores["points"] = {"scored": pixels, "masked": len(survey.codes) - pixels, "outside": survey.outside}
    if estimates:
        scores["stratified"] = estimates.overall(rows) | {"unit": source.size_unit}
        # A class of the map that no point confirms belongs in a table of areas too.
        for row, code in enumerate(found.codes):
            if row not in rows.values() and code not in true.codes:
                entry = _class_entry(code, label_names.get(code), 0) | _class_figures(weights, row, None)
                classes.append(entry | estimates.of_class(None, row))
    return scores


def _class_entry(code: int, name: str | None, pixels: int) -> dict[str, Any]:
    named = {} if name is None else {"name": name}
    return {"label": code, **named, "pixels": pixels}


def _class_figures(weights: Array, row: int | None, column: int | None) -> dict[str, Any]:
    """Return a class's scores, from a confusion matrix of pixels or areas, and its place there if any."""
    labelled = 0 if row is None else weights[row].sum().item()
    true = 0 if column is None else weights[:, column].sum().item()
    shared = 0 if row is None or column is None else weights[row, column].item()
    return {
        "iou": shared / (true + labelled - shared),
        "users_accuracy": shared / labelled if labelled else None,
        "producers_accuracy": shared / true if true else None,
        "f1": 2 * shared / (true + labelled),
    }


def _overall_figures(weights: Array, rows: dict[int, int]) -> dict[str, float | None]:
    """Return the share that is wrong and Cohen's kappa, from a confusion matrix and each column's row."""
    total = weights.sum().item()
    right = 0
    by_chance = 0  # what would be right by chance, times the total
    for column, row in rows.items():
        right += weights[row, column].item()
        by_chance += weights[row].sum().item() * weights[:, column].sum().item()
    return {
        "wrong_percent": 100 * max(total - right, 0) / total,
        "kappa": (right * total - by_chance) / (total**2 - by_chance) if by_chance < total**2 else None,
    }


def wrong_percent(labels: Any, truth: Any, *, match: bool = False, mask: Any = None) -> float:
    """Return the share of wrong pixels, in per cent. See `score`."""
    return float(score(labels, truth, match=match, mask=mask)["wrong_percent"])
