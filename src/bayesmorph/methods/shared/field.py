"""The hidden Potts field, solved by mean-field sweeps."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Spacing, Window, box_shape
from bayesmorph.core.neighbourhoods import offsets
from bayesmorph.core.points import as_bands, pad
from bayesmorph.core.windows import Box
from bayesmorph.kernels import meanfield
from bayesmorph.kernels.compiler import Array, Triple, aligned_empty
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.potts import Splits, normalised, votes
from bayesmorph.methods.shared.schema import Ndim, Number, Whole, stored

NEIGHBOURS = {2: 8, 3: 6}
RAMP = 0.2  # of a belief for each nat of lead: the logistic curve's slope, averaged over its rise
LEAST_BETA = 0.02
DECISIVE = 7.0  # nats of evidence, past which more hardly changes a probability
NARROW = 64  # columns, below which an image is solved on its side
NEAR = 0.75  # the least weight, which is the finest spacing over its own, of a near neighbour
FEW = 4  # each count of features up to this gets a kernel of its own, as do so many classes of one feature
_NO_MASK = np.empty(0, bool)
_NO_GAUSSIANS = np.empty((0, 0, 0), np.float32), np.empty(0, np.float32)


@lru_cache(maxsize=16)
def _stencil(spacing: Spacing, ndim: int, order: Triple) -> tuple[Array, int, float]:
    """Return the (sheet, row, column) steps to the neighbours, how many are near, and the others' weight.

    The near ones come first.
    """
    closeness = [min(spacing) / step for step in spacing]
    is_even = min(closeness[3 - ndim :]) > NEAR
    steps = np.array(offsets(NEIGHBOURS[ndim] if is_even else 2 * ndim))
    weights = np.ones(len(steps)) if is_even else np.abs(steps) @ closeness
    far = weights <= NEAR
    steps = np.ascontiguousarray(steps[far.argsort(kind="stable")][:, order])
    return steps, int((~far).sum()), float(weights[far].mean()) if far.any() else 0.0


def _evidence(source: Array, gaussians: Gaussians | None, units_per_nat: float) -> Array:
    """Return each class's evidence in bytes, from the points of `gaussians` or else from log likelihoods."""
    factors, constants = _NO_GAUSSIANS if gaussians is None else gaussians.factors
    classes = len(source if gaussians is None else gaussians)
    features = factors.shape[1]
    # Numba compiles a kernel for each length of these tuples. An empty one serves any number.
    each_feature = (0,) * features if features <= FEW else ()
    each_class = (0,) * classes if classes <= FEW and features == 1 else ()
    evidence = aligned_empty((classes, source.shape[1] + meanfield.WIDE), np.uint8)
    meanfield.weigh(source, factors, constants, units_per_nat, evidence, each_class, each_feature)
    return evidence


@stored("potts")
@dataclass(frozen=True)
class PottsField:
    """A Potts prior, solved by so many mean-field `sweeps`, in which the evidence counts `trust` times.

    `beta` is the weight of one of 8 neighbours; fewer neighbours share that total.
    """

    ndim: Ndim
    beta: Annotated[float, Number(0)]
    sweeps: Annotated[int, Whole(0, 100)]
    trust: Annotated[float, Number(0, 1e6)] = 1.0

    @property
    def halo(self) -> Triple:
        return self.sweeps * (self.ndim - 2), self.sweeps, self.sweeps

    @property
    def _nats(self) -> float:
        """The nats that one unit of the kernels' byte scores stands for."""
        return 8 * max(self.beta, LEAST_BETA) / meanfield.PULL

    def solve(
        self,
        source: Array,
        gaussians: Gaussians | None,
        window: Window,
        box: Box,
        ids: Array,
        scores: Array | None = None,
    ) -> None:
        """Fill `ids`, and perhaps `scores`, for a box of the window.

        `source` holds the points of the `gaussians`, or without them each class's log likelihood.
        """
        if self.ndim == 2 and window.shape[2] < min(NARROW, window.shape[1]):
            return self._solve_turned(source, gaussians, window, box, ids, scores)
        # Which of z, y and x the sheets, rows and columns run along.
        order = (0, 1, 2) if self.ndim == 3 else (1, 0, 2)
        steps, near, far_weight = _stencil(window.spacing, self.ndim, order)
        sheets, rows, columns = (window.shape[axis] for axis in order)
        first_sheet, first_row, first_column = (box[axis].start for axis in order)
        valid = _NO_MASK if window.valid is None else np.require(window.valid.reshape(-1), requirements="W")
        sweeps = self.sweeps if self.beta else 0

        # The kernels count in bytes: a belief runs from 0 to twice `half_belief`, and fractions are of 256.
        half_belief = int(meanfield.PULL / (near + far_weight * (len(steps) - near)) / 2 + 1e-9)
        slope = min(255, round(256 * RAMP * 2 * half_belief * self._nats))
        units_per_nat = self.trust / self._nats

        # The usual labelling of two classes has a kernel of its own.
        is_usual = scores is None and sweeps == 1 and near == 8
        line = gaussians.linear_log_odds if gaussians and is_usual else None
        if line and meanfield.MOST_LEAD * slope >= 256 * half_belief:
            return meanfield.relax_two_classes(
                source[0], valid.view(np.uint8), (sheets, columns),
                (units_per_nat * line[0], units_per_nat * line[1]), (half_belief, slope),
                (first_sheet, first_column), ids[0],
            )  # fmt: skip

        evidence = _evidence(source, gaussians, units_per_nat)
        shape = tuple(ids.shape[axis] for axis in order)
        kept = np.empty((0, *shape), np.uint8) if scores is None else scores.reshape(len(scores), *shape)
        meanfield.relax(
            evidence, valid, (sheets, rows, columns), steps, near,
            (half_belief, slope, int(256 * far_weight)), sweeps, (first_sheet, first_row, first_column),
            ids.reshape(shape), kept,
        )  # fmt: skip

    def _solve_turned(
        self,
        source: Array,
        gaussians: Gaussians | None,
        window: Window,
        box: Box,
        ids: Array,
        scores: Array | None,
    ) -> None:
        """Solve with rows and columns swapped, since short rows would leave most of each vector idle."""
        z, y, x = window.spacing
        valid = None if window.valid is None else window.valid.swapaxes(1, 2)
        turned = Window(window.values.swapaxes(2, 3), valid, (box[0], box[2], box[1]), spacing=(z, x, y))
        points = pad(as_bands(source, window.shape).swapaxes(2, 3).reshape(len(source), -1))
        turned_ids = np.empty(box_shape(turned.core), np.uint8)
        turned_scores = np.empty((0 if scores is None else len(scores), *turned_ids.shape), np.uint8)
        self.solve(points, gaussians, turned, turned.core, turned_ids, turned_scores)
        ids[...] = turned_ids.swapaxes(1, 2)
        if scores is not None:
            scores[...] = turned_scores.swapaxes(2, 3)

    def posterior(
        self, source: Array, gaussians: Gaussians | None, window: Window, box: Box
    ) -> tuple[Array, Array]:
        """Return the ids of a box, and its log posterior (classes first) up to a constant."""
        ids = np.empty(box_shape(box), np.uint8)
        scores = np.empty((len(source if gaussians is None else gaussians), *ids.shape), np.uint8)
        self.solve(source, gaussians, window, box, ids, scores)
        logs = scores * np.float32(self._nats)
        most_evidence = meanfield.EVIDENCE * self._nats
        if most_evidence < DECISIVE:
            # Under a weak prior a byte holds little evidence, so what it cut off is put back.
            exact = source if gaussians is None else gaussians.log_densities(source)
            exact = as_bands(exact, window.shape)[:, box[0], box[1], box[2]]
            logs += np.minimum(0, (exact - exact.max(axis=0)) * self.trust + most_evidence)
        return ids, logs

    def log_prior(self, ids: Array, classes: int, places: Array) -> Array:
        """Return log P(class | the neighbours' `ids`) at flat `places`, as (classes, n), up to a constant."""
        neighbours = NEIGHBOURS[self.ndim]
        around = votes(ids, classes, neighbours).reshape(classes, -1).take(places, axis=1)
        return around * np.float32(self.beta * 8 / neighbours)

    def probabilities(self, log_posterior: Array) -> Array:
        """Return the probabilities for a log posterior.

        They are tempered, as each sweep brings more of a pixel's own evidence back through its neighbours.
        """
        return normalised(log_posterior * np.float32(0.55 + 0.9 / max(self.sweeps, 2)))


def estimate_beta(ids: Array, classes: int, ndim: int, most: float) -> float:
    """Return the pseudo-likelihood estimate from a labelling, up to `most`, on `PottsField.beta`'s scale."""
    share = NEIGHBOURS[ndim] / 8
    criterion = Splits.of(ids, classes, NEIGHBOURS[ndim]).pseudo_likelihood()
    if criterion.function(most / share) <= criterion.target:
        return most
    beta, _ = criterion.solve()
    return max(beta * share, LEAST_BETA)
