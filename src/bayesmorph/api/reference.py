"""`reference=`: choosing how far to smooth by the true classes at some pixels."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import in_parallel, loaded, scan
from bayesmorph.inputs.alignment import as_layer, onto
from bayesmorph.inputs.class_maps import as_class_map
from bayesmorph.inputs.dataarrays import raster_of
from bayesmorph.inputs.interpretation import Input, interpret
from bayesmorph.inputs.shapes import is_geo_data_frame
from bayesmorph.inputs.values import codes_by_name
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.reach import Smoother, holding_back
from bayesmorph.methods.shared.contract import Fit
from bayesmorph.results.labelling import Labelling
from bayesmorph.results.report import counted, percent

Found = TypeVar("Found")

# The strengths that are tried go up in steps of √2, between these weights of the neighbours.
LEAST_NEAR, MOST_NEAR = 0.5, 32.0
HEAD_START = 0.3  # wrong points: what it takes to double or halve the default, or to hold classes back
SCANNED_PIXELS = 1 << 20
BLOCK = np.array([[32], [256], [256]])  # the points in such a block are labelled together
NOT_INDEPENDENT = (
    "the reference chose the smoothing, so it is no longer an independent check; "
    "state the map's accuracy from other points"
)


@dataclass(frozen=True, eq=False)
class Points:
    """True `codes` at some `pixels`, which are (3, n) indices along z, y and x."""

    pixels: Array
    codes: Array

    @classmethod
    def of(cls, window: Window) -> "Points":
        """Return the used pixels of a window of the truth."""
        used = window.used
        pixels = np.add(
            np.unravel_index(np.flatnonzero(used), window.shape), np.array(window.origin)[:, None]
        )
        return cls(pixels, window.values[0][used])

    def in_blocks(self) -> Iterator["Points"]:
        blocks = self.pixels // BLOCK
        order = np.lexsort(blocks)
        starts = np.flatnonzero(np.diff(blocks[:, order]).any(axis=0)) + 1
        for members in np.split(order, starts) if len(order) else ():
            yield Points(self.pixels[:, members], self.codes[members])


@dataclass(frozen=True, eq=False)
class Reference:
    """A user's `truth` on the grid of the `image` that it checks.

    `codes[id]` is the label of a predictor's id, or None for a map's own codes. `renamed` gives the label for
    each true code whose name is that of a class.
    """

    image: Image
    codes: Array | None
    truth: Input
    renamed: Mapping[int, int]
    threads: int | None

    @classmethod
    def of(
        cls, reference: Any, given: Input, codes: Array | None, names: Mapping[int, str], threads: int | None
    ) -> "Reference":
        """Line a reference up with the input, whose classes may have `names`, or refuse it."""
        if is_geo_data_frame(reference):
            raise TypeError("draw a GeoDataFrame first: reference=bayesmorph.io.read_onto(frame, image, ...)")
        raster = raster_of("reference", reference)
        if not raster.is_colour:
            raster = as_layer(raster, "reference", given.raster)
        raster = onto(raster, given.raster, "reference")
        truth = as_class_map(interpret(raster, ..., None, None, None, None))
        true_names = raster.class_names or {}
        by_name = codes_by_name(true_names.values(), names)
        renamed = {code: by_name[name] for code, name in true_names.items() if name in by_name}
        return cls(given.image, codes, truth, renamed, threads)

    def tuned(self, smoother: Smoother, strength: float, finish: Callable[[Fit], Fit]) -> tuple[Fit, float]:
        """Return the fit at the strength that the points choose, times `strength`, and that product.

        `finish` adds any further step to a fit, before its accuracy is reported.
        """
        unsmoothed = smoother.fit(0)
        classes = unsmoothed.predictor.covering([])[1] if self.codes is None else self.codes[1:].tolist()
        before = Agreement.of(sum(self._measured([unsmoothed], _pairs), Counter()), classes)
        self._check(before, classes)

        # Each strength is tried as the sample suggests, and with the classes held back as the points do.
        strengths = _strengths(smoother.near)
        handicaps = [None, before.handicaps(classes)]
        fits = [smoother.fit(each, held_back) for held_back in handicaps for each in strengths]
        right = np.sum(self._measured(fits, _right), axis=0).reshape(len(handicaps), -1)
        row, column = _best(strengths, before.pixels - right)

        chosen = strengths[column]
        fit = finish(smoother.fit(chosen * strength, handicaps[row]))
        right_after = int(np.sum(self._measured([fit], _right)))
        return _reported(fit, chosen, before, right_after), chosen * strength

    def _check(self, before: "Agreement", classes: list[Any]) -> None:
        """Refuse a reference that is empty, or that seems to number the classes in another way."""
        if not before.pixels and not before.unknown:
            raise ValueError("reference gives no class at any pixel that is used; it is NaN or masked at all")
        has_other_names = len(self.renamed) < len(self.truth.raster.class_names or {})
        if 2 * before.right <= before.pixels and (before.unknown or has_other_names):
            found = f"codes ({_listed(before.unknown)})" if before.unknown else "names"
            raise ValueError(
                f"reference has {found} that the classes ({_listed(sorted(classes))}) lack, and agrees with "
                f"them at only {percent(before.right, before.pixels)} of its other pixels; give it the same "
                "codes, and NaN or nodata elsewhere"
            )

    def _measured(
        self, fits: Sequence[Fit], measure: Callable[[Array, Iterator[Array]], Found]
    ) -> list[Found]:
        """Return `measure(true codes, each fit's labels)` for the used points of each block.

        The last fit must reach furthest, since only what that one needs is read.
        """
        outputs = [Labelling(self.image, fit.predictor, self.codes, 1).labels for fit in fits]

        def in_block(points: Points) -> Found:
            low = points.pixels.min(axis=1)
            box = tuple(map(slice, low.tolist(), (points.pixels.max(axis=1) + 1).tolist()))
            image, box = loaded(self.image, box, outputs[-1].tiling)
            places = points.pixels - low[:, None]
            is_used = image.load(box).window().used[*places]
            labels = (output.compute(image, box, 1)[*places[:, is_used]] for output in outputs)
            return measure(self._as_labels(points.codes[is_used]), labels)

        def in_blocks(points: Points) -> list[Found]:
            return in_parallel(in_block, list(points.in_blocks()), self.threads)

        survey = self.truth.raster.origin.survey
        if survey:
            missing_axes = 3 - len(survey.pixels)
            return in_blocks(Points(np.pad(survey.pixels, ((missing_axes, 0), (0, 0))), survey.codes))
        parts = scan(self.truth.image, lambda window: in_blocks(Points.of(window)), pixels=SCANNED_PIXELS)
        return [found for part in parts for found in part]

    def _as_labels(self, true: Array) -> Array:
        if (true % 1 != 0).any():
            raise ValueError("reference must hold the classes' codes, which are whole numbers")
        labels = true.astype(np.int64) if self.renamed else true
        for code, label in self.renamed.items():
            labels[true == code] = label
        return labels


@dataclass(frozen=True, eq=False)
class Agreement:
    """How many points have each pair of a true and a mapped code, less those of the `unknown` true codes."""

    pairs: Mapping[tuple[int, int], int]
    unknown: list[int]

    @classmethod
    def of(cls, pairs: Mapping[tuple[int, int], int], classes: list[Any]) -> "Agreement":
        # The points may show a class that the sample missed.
        known = {*classes, *(mapped for _, mapped in pairs)}
        unknown = sorted({true for true, _ in pairs} - known)
        return cls({pair: count for pair, count in pairs.items() if pair[0] in known}, unknown)

    @property
    def pixels(self) -> int:
        return sum(self.pairs.values())

    @property
    def right(self) -> int:
        return sum(count for (true, mapped), count in self.pairs.items() if true == mapped)

    def handicaps(self, classes: list[Any]) -> Array:
        """Return the handicaps that hold back each of the `classes` that is mapped too often."""
        excess = Counter[int]()
        for (true, mapped), count in self.pairs.items():
            excess[mapped] += count
            excess[true] -= count
        return holding_back(np.array([excess[code] for code in classes]) / self.pixels)


def _pairs(true: Array, labels: Iterator[Array]) -> Counter[tuple[int, int]]:
    """Return how often each true code meets each label of the first fit."""
    true_codes, rows = np.unique(true, return_inverse=True)
    mapped_codes, columns = np.unique(next(labels), return_inverse=True)
    cells, counts = np.unique(rows * len(mapped_codes) + columns, return_counts=True)
    rows, columns = np.divmod(cells, max(len(mapped_codes), 1))
    pairs = zip(map(int, true_codes[rows]), map(int, mapped_codes[columns]), strict=True)
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


def _right(true: Array, labels: Iterator[Array]) -> list[int]:
    """Return how many points each fit gets right."""
    return [int(np.count_nonzero(each == true)) for each in labels]


def _reported(fit: Fit, strength: float, before: Agreement, right_after: int) -> Fit:
    """Return the fit with the reference's part of the summary."""
    pixels = before.pixels
    explanation = (
        f"{fit.details['explanation']} The reference chose a strength of {strength:.2g}. Of its "
        f"{counted(pixels, 'pixel')}, {percent(before.right, pixels)} were right before, and "
        f"{percent(right_after, pixels)} are now."
    )
    figures = {
        "pixels": pixels,
        "accuracy_before": before.right / pixels,
        "accuracy_after": right_after / pixels,
    }
    notes = [NOT_INDEPENDENT]
    if before.unknown:
        notes.append(
            f"the reference's codes {_listed(before.unknown)} are no classes here, and were left out"
        )
    details = fit.details | {"explanation": explanation, "reference": figures}
    return replace(fit, details=details, notes=tuple(notes))


def _listed(codes: Sequence[Any]) -> str:
    return ", ".join(f"{code:.0f}" for code in codes[:12]) + (", …" if len(codes) > 12 else "")


def _strengths(near: float) -> list[float]:
    """Return the strengths to try, from 0, for a prior whose neighbours weigh `near` at strength 1."""
    near = near or LEAST_NEAR
    first = min(math.ceil(2 * math.log2(LEAST_NEAR / near)), 0)
    last = max(math.floor(2 * math.log2(MOST_NEAR / near)), 0)
    return [0.0, *(2 ** (step / 2) for step in range(first, last + 1))]


def _best(strengths: list[float], wrong: Array) -> tuple[int, int]:
    """Return the row and the column of the fit to use, from the wrong points with each strength in a column.

    A few points say little of one strength, so each shares in its neighbours' errors, and the default, in the
    first row, has a head start. No fit is chosen that does worse on the points than no smoothing.
    """
    padded = np.pad(wrong, ((0, 0), (1, 1)), "edge")
    costs = (padded[:, :-2] + 2 * wrong + padded[:, 2:]) / 4
    doublings = np.abs(np.log2([strengths[1] / 2, *strengths[1:]]))
    costs += HEAD_START * (doublings + np.arange(len(wrong))[:, None])
    costs[wrong > wrong[0, 0]] = np.inf
    return divmod(int(costs.argmin()), len(strengths))
