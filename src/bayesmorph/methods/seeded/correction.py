"""`segment(start=)`: strokes mend an earlier result where they lie and where it looks alike.

A network adds to the log probabilities of the first result, and is held to the latest one wherever no stroke
speaks. What the marks still lack after that is spread around them by a Gaussian process.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from bayesmorph.core.image import Image, Window, box_shape, whole
from bayesmorph.core.points import as_bands, empty_points, smoothed_points
from bayesmorph.core.sample import spread
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.codegen.simd import FLOAT_LANES
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.at_hand import AtHand, is_small
from bayesmorph.methods.seeded.bumps import Bumps
from bayesmorph.methods.seeded.classifier import Classifier, Network, write_likeliest
from bayesmorph.methods.seeded.examples import SCALED_MARKS, count_spots, measure_at, unmarked_places
from bayesmorph.methods.seeded.method import pyramid_for
from bayesmorph.methods.seeded.pyramid import Level, Pyramid, features_at
from bayesmorph.methods.seeded.training import EDGES, LEAST_DEVIATION, Trainer, beside_edges, doubted
from bayesmorph.methods.shared.contract import Fit, Measurements, Supervision
from bayesmorph.methods.shared.min_size import SievedClasses
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor, posterior_tiling
from bayesmorph.methods.shared.schema import CLASSES, UNSTORED, Facts, Part, Whole, require, stored
from bayesmorph.methods.shared.shading import Illumination

FLOOR = 0.12  # is added to the first result's probabilities, so that strokes can overturn a certainty
ANCHORS = 2048  # unmarked pixels, at which the network is held to the latest result
# The weight of a class's marks, once it has enough, where that of each class's anchors is 1. So a stroke
# changes the pixels like it if they are a small part of the class that they had, and not if they are typical.
MARKS_WEIGHT, FULL_MARKS = 0.5, 40
EDGE_SHARE = 0.4  # of that weight goes to the same marks beside an edge
# Even a single stroke has to overturn a confident result, and to tell its pixels from the anchors.
LEAST_STEPS, MOST_NOISE = 250, 0.5

# The Gaussian process compares pixels by their looks: the first bands, blurred.
LOOK_BANDS = 4
LOOK_BLUR = 0.7  # pixels
RIM = 0.3  # of the way from a mark's look to that of its class
LOOK_WIDTH = 0.5  # the kernel's deviation, as a share of that of the looks


class Marks(NamedTuple):
    """The flat places of marked pixels, and their classes from 0."""

    places: Array
    classes: Array


class _Survey(NamedTuple):
    """A window's pyramid, and the `probabilities` that the first result gives its core."""

    levels: list[Level]
    probabilities: Array

    @classmethod
    def of(cls, window: Window, first: Predictor, pyramid: Pyramid) -> "_Survey":
        levels = pyramid(window)
        if isinstance(first, Classifier) and first.pyramid is pyramid:
            return cls(levels, first.probabilities_on(levels, window))
        return cls(levels, first.probabilities(window))


def _looks(pyramid: Pyramid, finest: Level, window: Window) -> Array:
    """Return the blurred first bands of a window's pixels, as (bands, z, y, x)."""
    bands = finest.inside(finest.rows("pixel"))[:LOOK_BANDS]
    points = empty_points(len(bands), math.prod(window.shape))
    as_bands(points, window.shape)[...] = bands
    if window.valid is not None:
        np.copyto(as_bands(points, window.shape), 0, where=~window.valid)
    return as_bands(smoothed_points(points, window, LOOK_BLUR, pyramid.ndim), window.shape)


class _WithOwnClasses(Part):
    """A predictor with features of its own, and as many classes as `first_classes` says."""

    def read(self, stored: Any, facts: Facts) -> Any:
        own = Facts(facts.known | {"classes": facts["first classes"]}, facts.depth)
        own.known.pop("features", None)
        predictor = super().read(stored, own)
        facts.agree("priors", own.known.get("priors", False))
        return predictor


@stored("corrected", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class Corrected(Predictor):
    """The `first` predictor, with the scores of a `network` added. Strokes may have added classes to its own.

    The `marks`, their `bumps` and what is `at_hand` belong to one image, and are neither saved nor applied
    to another.
    """

    first_classes: Annotated[int, Whole(1, CLASSES.most, "first classes")]
    first: Annotated[Predictor, _WithOwnClasses("predictor")]
    pyramid: Pyramid
    network: Network
    marks: Annotated[Marks | None, UNSTORED] = None
    bumps: Annotated[Bumps | None, UNSTORED] = None
    at_hand: Annotated[AtHand[_Survey], UNSTORED] = field(default_factory=AtHand)

    def check_stored(self, facts: Facts) -> None:
        require(self.first_classes <= len(self.network.output), "has fewer classes than it started with")
        self.network.check_reads(self.pyramid)

    def adapted(self, image: Image) -> "Corrected":
        return replace(self, first=self.first.adapted(image), marks=None, bumps=None, at_hand=AtHand())

    @property
    def illumination(self) -> Illumination | None:
        return self.first.illumination

    def tiling(self, image: Image) -> Tiling:
        return self.at_hand.tiling(_tiling(self.first, self.pyramid, len(self.network.output), image))

    def _chances(self, window: Window) -> Array:
        """Return the core's padded (classes, n) probabilities, which the bumps may take below 0 or past 1."""
        levels, probabilities = self.at_hand.take(window) or _Survey.of(window, self.first, self.pyramid)
        shape = box_shape(window.core)
        classes = len(self.network.output)
        chances = empty_points(classes, math.prod(shape) + FLOAT_LANES)
        chances[:, math.prod(shape) :] = 0
        scores = as_bands(chances, shape)
        _write_logs(probabilities, scores)
        scores += as_bands(self.network.scores_on(levels), window.shape)[:, *window.core]
        gaussian.softmax(chances, np.ones(chances.shape[1], np.float32))
        if self.bumps is not None:
            looks = _looks(self.pyramid, levels[0], window)[:, *window.core]
            self.bumps.add_to(chances, looks, np.add(window.origin, window.corner))
        return chances

    def label(self, window: Window, out: Array) -> None:
        write_likeliest(self._chances(window), out.shape, whole(out.shape), window, out)

    def probabilities(self, window: Window) -> Array:
        return _as_probabilities(as_bands(self._chances(window), box_shape(window.core)))


def _as_probabilities(chances: Array) -> Array:
    """Return values with the classes first, which sum to about 1, as probabilities."""
    chances = np.maximum(chances, 0)
    return np.asarray(chances / chances.sum(axis=0))


def _write_logs(probabilities: Array, out: Array) -> None:
    """Fill `out` with the scores that the first result gives. It may have rows for further classes."""
    out[: len(probabilities)] = probabilities
    out[len(probabilities) :] = 0
    out += np.float32(FLOOR)
    with np.errstate(invalid="ignore"):  # a masked pixel's probabilities may be anything
        np.log(out, out=out)


def _tiling(first: Predictor, pyramid: Pyramid, classes: int, image: Image) -> Tiling:
    """Return a tiling that serves both the first predictor's probabilities and the pyramid."""
    own = pyramid.tiling(image, 3 * classes)
    other = posterior_tiling(first.tiling(image), image.ndim, classes)
    z, y, x = np.maximum(own.halo, other.halo).tolist()
    k, j, i = np.lcm(own.align, other.align).tolist()
    return Tiling((z, y, x), (k, j, i), own.pixels)


class _Measured(NamedTuple):
    """A row for each of some pixels: its (z, y, x), the first result's scores, its features and looks."""

    pixels: Array
    scores: Array
    features: Array
    looks: Array

    @classmethod
    def at(
        cls,
        image: Image,
        places: Array,
        first: Predictor,
        pyramid: Pyramid,
        classes: int,
        known: _Survey | None,
    ) -> "_Measured":
        """Measure an image at some flat places. The survey of all of it may be `known`."""

        def measure(window: Window, pixels: Array) -> Array:
            levels, probabilities = known or _Survey.of(window, first, pyramid)
            in_core = pixels - np.array(window.corner)[:, None]
            scores = np.empty((classes, pixels.shape[1]), np.float32)
            _write_logs(probabilities[:, *in_core], scores)
            looks = _looks(pyramid, levels[0], window)[:, *pixels]
            return np.hstack([scores.T, features_at(levels, pixels), looks.T])

        pixels = np.column_stack(np.unravel_index(places, image.shape))
        if known is None:
            rows = measure_at(image, places, _tiling(first, pyramid, classes, image), measure)
        else:
            rows = measure(image.window(), pixels.T)
        return cls(pixels, *np.hsplit(rows, [classes, classes + len(pyramid.planes)]))

    def among(self, wanted: Array) -> "_Measured":
        return _Measured(*(column[wanted] for column in self))

    def probabilities(self, network: Network | None, bumps: Bumps | None = None) -> Array:
        """Return their probabilities (n, classes) under a correction, which may lack the latest classes."""
        scores = self.scores.T.copy()
        if network is not None:
            scores[: len(network.output)] += network.scores(self.features)
        chances = normalised(scores)
        if bumps is not None:
            chances[: bumps.heights.shape[1]] += bumps.at(self.pixels, self.looks).T
        return _as_probabilities(chances).T


def fit_correction(problem: Measurements, start: Predictor, start_classes: int, marks: Marks) -> Fit:
    """Return the fit that mends `start`. The `marks` are the seeds under its classes, and any new ones."""
    assert problem.seeds is not None
    image = problem.image
    classes = max(start_classes, int(marks.classes.max()) + 1)
    if isinstance(start, SievedClasses):  # small patches are removed after the correction
        start = start.inner
    if isinstance(start, Corrected):
        earlier = start
        first, first_classes, pyramid = start.first, start.first_classes, start.pyramid
        marks = _with_earlier(marks, start.marks)
    else:
        earlier = None
        first, first_classes = start, start_classes
        pyramid = start.pyramid if isinstance(start, Classifier) else pyramid_for(problem, problem.seeds)

    survey = None
    if is_small(image, _tiling(first, pyramid, classes, image)):
        survey = _Survey.of(image.window(), first, pyramid)
    unmarked = unmarked_places(image, problem.pixels.places, ANCHORS, problem.rng)
    places = np.concatenate([marks.places, unmarked])
    measured = _Measured.at(image, places, first, pyramid, classes, survey)
    is_used = ~np.isnan(measured.features[:, 0])
    is_mark = np.arange(len(places)) < len(marks.places)
    marks = Marks(marks.places[is_used[is_mark]], marks.classes[is_used[is_mark]])
    marked = measured.among(is_used & is_mark)
    anchors = measured.among(is_used & ~is_mark)

    sample = np.vstack([marked.features[spread(SCALED_MARKS, len(marks.places))], anchors.features])
    trainer = Trainer.of(pyramid, sample, classes, count_spots(image, marks.places), problem.rng)
    trainer = replace(trainer, steps=max(trainer.steps, LEAST_STEPS), noise=min(trainer.noise, MOST_NOISE))
    latest = anchors.probabilities(earlier.network, earlier.bumps) if earlier else anchors.probabilities(None)
    network = _network(trainer, pyramid, marked, marks.classes, anchors, latest)
    bumps = _bumps(image, network, marked, marks.classes, anchors, latest)

    predictor = Corrected(first_classes, first, pyramid, network, marks, bumps, AtHand(survey, image.shape))
    parameters = {"classifier": "corrected"}
    details = {"explanation": "Corrected an earlier result around the seeds, and where it looks like them."}
    # Corrections lie on the hardest pixels, so their accuracy would say nothing of the rest.
    untested = Supervision(np.arange(classes), np.zeros((classes, classes), int))
    return Fit(predictor, classes, trainer.steps, True, parameters, details, supervision=untested)


def _network(
    trainer: Trainer, pyramid: Pyramid, marked: _Measured, classes: Array, anchors: _Measured, latest: Array
) -> Network:
    """Return the network that gives the marks their `classes`, and the anchors the `latest` result."""
    mark_weights = MARKS_WEIGHT / np.maximum(np.bincount(classes)[classes], FULL_MARKS)
    anchor_classes = latest.argmax(axis=1)
    anchor_weights = 1 / np.bincount(anchor_classes)[anchor_classes]

    # Each mark is also shown beside an edge, or the network would learn only the middle of an object.
    rng = np.random.default_rng(trainer.rng)
    own = rng.choice(len(classes), EDGES, p=mark_weights / mark_weights.sum())
    edges = beside_edges(pyramid, marked.features[own], rng.choice(anchors.features, EDGES))
    edge_weights = np.full(EDGES, EDGE_SHARE * mark_weights.sum() / EDGES)

    targets = doubted(classes, latest.shape[1])
    return trainer.fit(
        np.vstack([marked.features, edges, anchors.features]),
        np.vstack([targets, targets[own], latest]),
        np.concatenate([(1 - EDGE_SHARE) * mark_weights, edge_weights, anchor_weights]),
        np.vstack([marked.scores, marked.scores[own], anchors.scores]),
    )


def _bumps(
    image: Image, network: Network, marked: _Measured, classes: Array, anchors: _Measured, latest: Array
) -> Bumps:
    """Return the Gaussian process on what the marks' probabilities lack under the network."""
    # As for the network, a band with less variance than the first counts for less.
    deviations = np.vstack([marked.looks, anchors.looks]).std(axis=0) + LEAST_DEVIATION
    widths = LOOK_WIDTH * np.sqrt(deviations * deviations[0])
    residuals = np.eye(latest.shape[1])[classes] - marked.probabilities(network)

    # An object's blurred rim looks like its middle on the way to the class around it. So a mark that is
    # still wrong also stands for that look, or the object would leave a ring.
    typical = latest.T @ anchors.looks / (latest.sum(axis=0)[:, None] + LEAST_DEVIATION)
    wrong = np.flatnonzero(residuals.max(axis=1) > 0.5)
    rims = marked.looks[wrong] + RIM * (typical[classes[wrong]] - marked.looks[wrong])
    rows = np.append(np.arange(len(classes)), wrong)
    looks = np.vstack([marked.looks, rims])
    return Bumps.fit(image, marked.pixels[rows], classes[rows], looks, widths, residuals[rows])


def _with_earlier(marks: Marks, earlier: Marks | None) -> Marks:
    """Return the marks with the earlier ones, unless they repeat some: then the rest have been erased."""
    if earlier is None or np.isin(earlier.places, marks.places).any():
        return marks
    places = np.concatenate([earlier.places, marks.places])
    classes = np.concatenate([earlier.classes, marks.classes])
    order = np.argsort(places)  # as if they had all been given again
    return Marks(places[order], classes[order])
