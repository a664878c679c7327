"""`reference=`: choosing how far to smooth by the true classes at some pixels."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.tiles import Tiling, in_parallel, loaded, scan, within
from bayesmorph.core.windows import Box
from bayesmorph.inputs.alignment import as_layer, onto
from bayesmorph.inputs.class_maps import as_class_map
from bayesmorph.inputs.dataarrays import raster_of
from bayesmorph.inputs.interpretation import Input, interpret
from bayesmorph.inputs.shapes import is_geo_data_frame
from bayesmorph.inputs.values import codes_by_name
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps import trials
from bayesmorph.methods.maps.reach import Smoother, holding_back
from bayesmorph.methods.shared.contract import Fit
from bayesmorph.results.labelling import Labelling
from bayesmorph.results.report import counted, percent

Found = TypeVar("Found")

# The strengths that are tried go up in steps of √2, between these weights of the neighbours.
LEAST_NEAR, MOST_NEAR = 0.5, 32.0
HEAD_START = 0.3  # wrong points: what it takes to double or halve the default, or to hold classes back
SCANNED_PIXELS = 1 << 20
FEW_POINTS = 4096  # in each scanned part: so few are kept, and the truth is read only once
BLOCK = 32, 256, 256  # the points in such a block are labelled together
WIDE_BLOCK = 32, 2048, 2048  # the same, where the pixels between the points cost nothing
MOST_LISTED = 12  # codes, in a message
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
        places = np.unravel_index(np.flatnonzero(window.used), window.shape)
        return cls(np.add(places, np.array(window.origin)[:, None]), window.values[0][places])

    def loaded(self, image: Image, tiling: Tiling) -> tuple[Image, Box, Array]:
        """Return what the points need of an image, in memory; their box there; and their places in that."""
        low, high = self.pixels.min(axis=1), self.pixels.max(axis=1) + 1
        box = tuple(map(slice, low.tolist(), high.tolist()))
        image, box = loaded(image, box, tiling)
        return image, box, self.pixels - low[:, None]

    def in_blocks(self, sides: Sequence[int]) -> Iterator["Points"]:
        """Yield the points of each block that has any, on a grid of blocks with these sides."""
        if not len(self.codes):
            return
        blocks = self.pixels // np.array(sides)[:, None]
        order = np.lexsort(blocks)
        starts = np.flatnonzero(np.diff(blocks[:, order]).any(axis=0)) + 1
        for members in np.split(order, starts):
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
        cls,
        reference: Any,
        given: Input,
        codes: Array | None,
        namings: Sequence[Mapping[int, str]],
        threads: int | None,
    ) -> "Reference":
        """Return a reference lined up with the input, or refuse it.

        Each of the `namings` holds names by which it may call the input's classes. A later one counts more.
        """
        if is_geo_data_frame(reference):
            raise TypeError("draw a GeoDataFrame first: reference=bayesmorph.io.read_onto(frame, image, ...)")
        raster = raster_of("reference", reference)
        if not raster.is_colour:
            raster = as_layer(raster, "reference", given.raster)
        raster = onto(raster, given.raster, "reference")
        truth = as_class_map(interpret(raster, ..., None, None, None, None))
        true_names = raster.class_names or {}
        by_name: dict[str, int] = {}
        for names in namings:
            by_name |= codes_by_name(true_names.values(), names)
        renamed = {code: by_name[name] for code, name in true_names.items() if name in by_name}
        return cls(given.image, codes, truth, renamed, threads)

    def tuned(self, smoother: Smoother, strength: float, finish: Callable[[Fit], Fit]) -> tuple[Fit, float]:
        """Return the fit at the strength that the points choose, times `strength`, and that product.

        `finish` adds any further step to a fit, before its accuracy is reported.
        """
        unsmoothed = smoother.fit(0)
        classes = unsmoothed.predictor.covering([])[1] if self.codes is None else self.codes[1:].tolist()
        before = Agreement.of(self._pairs(unsmoothed), classes)
        self._check(before, classes)

        # Each strength is tried as the sample suggests, and with the classes held back as the points do.
        strengths = _strengths(smoother.near)
        handicaps = [None, before.handicaps(classes)]
        fits = [smoother.fit(each, held_back) for held_back in handicaps for each in strengths[1:]]
        right = self._right(fits).reshape(len(handicaps), -1)
        right = np.insert(right, 0, before.right, axis=1)  # the column of strength 0
        row, column = _best(strengths, before.pixels - right)

        chosen = strengths[column]
        smoothed = smoother.fit(chosen * strength, handicaps[row])
        fit = finish(smoothed)
        was_tried = strength == 1 and fit is smoothed
        right_after = int(right[row, column] if was_tried else self._right([fit])[0])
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

    @cached_property
    def _all_points(self) -> Points | None:
        """The truth's points, or None if they are too many to hold."""
        if survey := self.truth.raster.origin.survey:
            missing_axes = 3 - len(survey.pixels)
            return Points(np.pad(survey.pixels, ((missing_axes, 0), (0, 0))), survey.codes)

        def if_few(window: Window) -> Points | None:
            return Points.of(window) if np.count_nonzero(window.used) <= FEW_POINTS else None

        parts = scan(self.truth.image, if_few, self.threads, SCANNED_PIXELS)
        held = [part for part in parts if part]
        if len(held) < len(parts):
            return None
        return Points(np.hstack([part.pixels for part in held]), np.hstack([part.codes for part in held]))

    def _for_each_block(self, sides: Sequence[int], measure: Callable[[Points], Found]) -> list[Found]:
        """Return the measure of the points in each block that has any."""

        def in_blocks(points: Points) -> list[Found]:
            return in_parallel(measure, list(points.in_blocks(sides)), self.threads)

        if self._all_points:
            return in_blocks(self._all_points)
        parts = scan(self.truth.image, lambda window: in_blocks(Points.of(window)), pixels=SCANNED_PIXELS)
        return [found for part in parts for found in part]

    def _pairs(self, unsmoothed: Fit) -> Counter[tuple[int, int]]:
        """Return how often each true code meets each label of a fit that looks at no neighbour."""
        output = Labelling(self.image, unsmoothed.predictor, self.codes, 1).labels

        def in_block(points: Points) -> Counter[tuple[int, int]]:
            image, box, places = points.loaded(self.image, Tiling())
            # Only the pixels where the points' slices, rows and columns cross are labelled.
            lines, crossings = zip(*(np.unique(along, return_inverse=True) for along in places), strict=True)
            image = image.load(box).take(lines)
            is_used = image.window().used[crossings]
            labels = output.compute(image, whole(image.shape), 1)[crossings]
            return _counted_pairs(self._as_labels(points.codes[is_used]), labels[is_used])

        # A file is read only near the points.
        sides = WIDE_BLOCK if self.image.in_memory else BLOCK
        return sum(self._for_each_block(sides, in_block), Counter())

    def _right(self, fits: Sequence[Fit]) -> Array:
        """Return how many points each fit gets right. The last must reach furthest."""
        predictors = [fit.predictor for fit in fits]
        outputs = [Labelling(self.image, each, self.codes, 1).labels for each in predictors]
        tiling = outputs[-1].tiling
        can_share = trials.can_share(predictors[-1])

        def in_block(points: Points) -> list[int]:
            image, box, places = points.loaded(self.image, tiling)
            needed = tiling.around(box, image) if can_share else box
            window = image.load(needed).window(within(box, needed))
            is_used = window.used[window.core][*places]
            places = places[:, is_used]
            true = self._as_labels(points.codes[is_used])
            if not len(true):
                return [0] * len(fits)
            if can_share:
                found = trials.labels_at(predictors, window, places + np.array(window.corner)[:, None])
                labels = (each if self.codes is None else self.codes[each] for each in found)
            else:
                labels = (output.compute(image, box, 1)[*places] for output in outputs)
            return [int(np.count_nonzero(each == true)) for each in labels]

        # Shared evidence is cheap beside the calls for each fit, so then a block is as large as two tiles.
        side = max(math.isqrt(2 * tiling.pixels), BLOCK[2])
        sides = (1, side, side) if can_share and self.image.ndim == 2 else BLOCK
        right: Array = np.sum(self._for_each_block(sides, in_block), axis=0)
        return right

    def _as_labels(self, true: Array) -> Array:
        """Return true codes with the `renamed` ones replaced by their labels, or refuse fractions."""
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


def _counted_pairs(true: Array, labels: Array) -> Counter[tuple[int, int]]:
    """Return how often each true code meets each label."""
    true_codes, rows = np.unique(true, return_inverse=True)
    mapped_codes, columns = np.unique(labels, return_inverse=True)
    cells, counts = np.unique(rows * len(mapped_codes) + columns, return_counts=True)
    rows, columns = np.divmod(cells, max(len(mapped_codes), 1))
    pairs = zip(map(int, true_codes[rows]), map(int, mapped_codes[columns]), strict=True)
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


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
    shown = ", ".join(f"{code:.0f}" for code in codes[:MOST_LISTED])
    return f"{shown}, …" if len(codes) > MOST_LISTED else shown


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
