"""Strokes such as a user would paint, drawn from the truth.

The recorded figures of the peers are for these very pixels, so a change to the draws means recording again.
"""

import numpy as np
from scipy import ndimage

STROKE_PIXELS = 40
PIXELS_OF_A_CLASS = 160
PEN_LIFT_PIXELS = (
    4  # what a stroke that ends early costs, so that tiny regions get no more effort than others
)
TURNS = (0, 0.6, -0.6, 1.2, -1.2)  # in radians, tried in this order where the way ahead leaves the region
WOBBLE = 0.1
CORRECTIONS, CORRECTION_PIXELS = 3, 20  # in each round


def _away_from_edges(region: np.ndarray) -> np.ndarray:
    """The region without its rim, unless it is hardly more than a rim."""
    core = ndimage.binary_erosion(region)
    return core if core.sum() > region.sum() / 10 else region


def _pixel(point: np.ndarray) -> tuple[int, ...]:
    return tuple(round(each) for each in point)


def _step(
    rng: np.random.Generator, region: np.ndarray, point: np.ndarray, heading: float
) -> tuple[np.ndarray, float] | None:
    """The next point and heading within the same slice, or None at a dead end."""
    for turn in TURNS:
        turned = heading + turn + rng.normal(0, WOBBLE)
        moved = point + np.array([0, np.sin(turned), np.cos(turned)])[-region.ndim :]
        pixel = _pixel(moved)
        if all(0 <= at < size for at, size in zip(pixel, region.shape, strict=True)) and region[pixel]:
            return moved, turned
    return None


def _stroke(rng: np.random.Generator, region: np.ndarray, start: np.ndarray) -> tuple[list[tuple], int]:
    """The pixels of one stroke, and its effort."""
    pen, pixels = (start.astype(float), rng.uniform(0, 2 * np.pi)), []
    while pen is not None and len(pixels) < STROKE_PIXELS:
        pixels.append(_pixel(pen[0]))
        pen = _step(rng, region, *pen)
    return pixels, len(pixels) + PEN_LIFT_PIXELS * (pen is None)


def paint(rng: np.random.Generator, truth: np.ndarray, mask: np.ndarray | None, times: int = 1) -> np.ndarray:
    """Seeds: the class plus one under the strokes, and 0 elsewhere. `times` multiplies the effort."""
    seeds = np.zeros(truth.shape, np.uint8)
    usable = truth if mask is None else np.where(mask, truth, -1)
    for label in range(truth.max() + 1):
        region = _away_from_edges(usable == label)
        starts, spent = np.argwhere(region), 0
        while spent < times * PIXELS_OF_A_CLASS:
            pixels, effort = _stroke(rng, region, starts[rng.integers(len(starts))])
            seeds[tuple(np.transpose(pixels))] = label + 1
            spent += effort
    return seeds


def correct(rng: np.random.Generator, truth: np.ndarray, labels: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The seeds with a short stroke in each of the largest errors. Those of a rare class count as larger."""
    errors = []
    for label in range(truth.max() + 1):
        patches, _ = ndimage.label((truth == label) & (labels != label + 1) & (labels > 0))
        sizes = np.bincount(patches.ravel())[1:] / np.sqrt(np.sum(truth == label))
        errors += [(sizes[at], label, patches, at + 1) for at in np.argsort(sizes)[-CORRECTIONS:]]
    seeds = seeds.copy()
    for _, label, patches, number in sorted(errors, key=lambda error: error[0])[-CORRECTIONS:]:
        region = patches == number
        middle = np.unravel_index(ndimage.distance_transform_cdt(region).argmax(), region.shape)
        pixels, _ = _stroke(rng, region, np.array(middle))
        seeds[tuple(np.transpose(pixels[:CORRECTION_PIXELS]))] = label + 1
    return seeds
