"""A small neural network that classifies pixels by their features.

The first few features are *fine*: they change from pixel to pixel, and go straight to the classes' scores.
Only the rest pass through the hidden units, which can therefore be computed on a coarser grid.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesmorph.kernels import network
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.network import BATCH

RATE = 0.04
# The share of each target that is spread over all classes. Without it the boundary settles anywhere in the
# gap between the strokes, and not half way.
DOUBT = 0.1
NOISE_LENGTH = 1 << 14


@lru_cache(maxsize=8)
def _noise(deviation: float) -> Array:
    """Each batch takes a stretch of this, which is much quicker than drawing afresh."""
    return np.random.default_rng(0).standard_normal(NOISE_LENGTH, np.float32) * np.float32(deviation)


@dataclass(frozen=True, eq=False)
class Network:
    """`hidden` weighs 1 and the coarse features; `output` the hidden units, the fine features and 1."""

    hidden: Array
    output: Array

    @classmethod
    def fit(
        cls,
        examples: Array,
        classes: Array,
        weights: Array,
        shape: tuple[int, int, int],
        steps: int,
        noise: float,
        rng: np.random.Generator,
    ) -> "Network":
        """Learn the `classes`, from 0, of (n, features) `examples`, which are drawn by their `weights`.

        `shape` holds the numbers of fine features, hidden units and classes. Gaussian `noise` is added to
        each draw, so a feature counts for more the larger its scale.
        """
        (fine, units, count), mass = shape, np.cumsum(weights)
        # Each example is drawn as often as it is due, and each batch takes one from every part of the list.
        due = np.diff(
            np.rint(mass * (BATCH * steps / mass[-1]) + rng.uniform(-0.49, 0.49)).astype(int), prepend=0
        )
        batches = rng.permuted(np.arange(len(due)).repeat(due).reshape(BATCH, steps), axis=1).T.copy()
        # Each unit starts with its bend at an example.
        coarse = examples[batches[0, np.arange(units) * BATCH // units], fine:]
        slopes = rng.standard_normal(coarse.shape) / np.sqrt(coarse.var(axis=0).sum() + 1)
        hidden = np.hstack([-(coarse * slopes).sum(axis=1, keepdims=True), slopes]).astype(np.float32)
        output = np.zeros((count, units + fine + 1), np.float32)
        columns = np.hstack(
            [examples[:, :fine], np.ones((len(examples), 1)), examples[:, fine:]], dtype=np.float32
        )
        targets = (np.eye(count, dtype=np.float32) * (1 - DOUBT) + DOUBT / count)[classes]
        jumps = rng.integers(NOISE_LENGTH - BATCH * columns.shape[1], size=steps)
        rates = RATE * np.minimum(1, 2 - 2 * np.arange(steps) / steps)
        network.train(
            np.ascontiguousarray(columns), targets, batches, _noise(noise), jumps, rates, hidden, output
        )
        return cls(hidden, output)

    @property
    def fine(self) -> int:
        return int(self.output.shape[1] - len(self.hidden) - 1)

    def scores(self, examples: Array) -> Array:
        """The log probabilities (classes, n) of (n, features) examples, up to a constant."""
        units = np.maximum(self.hidden[:, 1:] @ examples[:, self.fine :].T + self.hidden[:, :1], 0)
        return np.asarray(
            self.output[:, :-1] @ np.vstack([units, examples[:, : self.fine].T]) + self.output[:, -1:]
        )

    def of_unscaled(self, centre: Array, gain: Array) -> "Network":
        """The network for features x, where this one is for (x - centre) * gain."""
        hidden, output, fine, units = self.hidden.copy(), self.output.copy(), self.fine, len(self.hidden)
        hidden[:, 1:] *= gain[fine:]
        hidden[:, 0] -= hidden[:, 1:] @ centre[fine:]
        output[:, units:-1] *= gain[:fine]
        output[:, -1] -= output[:, units:-1] @ centre[:fine]
        return Network(hidden, output)

    def shifted(self, offsets: Array) -> "Network":
        """With an offset added to each class's score."""
        output = self.output.copy()
        output[:, -1] += offsets
        return replace(self, output=output)
