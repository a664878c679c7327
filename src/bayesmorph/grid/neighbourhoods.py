"""Which pixels are neighbours."""

import itertools
from functools import cache

import numpy as np

from bayesmorph.grid.image import Triple
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.simd import BYTE_LANES

SIZES = {2: (4, 8), 3: (6, 18, 26)}


def neighbourhood_size(size: int | None, ndim: int) -> int:
    """Check a user's choice, or give the default: every pixel that shares a side or an edge."""
    if size is None:
        return SIZES[ndim][1]
    if size not in SIZES[ndim]:
        raise ValueError(f"neighbours must be one of {SIZES[ndim]} for {ndim} spatial axes, not {size!r}")
    return size


@cache
def offsets(size: int) -> tuple[Triple, ...]:
    """The (z, y, x) steps to the neighbours, in reading order."""
    ndim = 2 if size in SIZES[2] else 3
    most = SIZES[ndim].index(size) + 1
    steps = itertools.product((-1, 0, 1) if ndim == 3 else (0,), (-1, 0, 1), (-1, 0, 1))
    return tuple(step for step in steps if 0 < sum(map(abs, step)) <= most)


def bordered(ids: Array, size: int) -> tuple[Array, Array]:
    """A flat copy of (z, y, x) labels with a border of 0 and a vector to spare, and the offsets in it."""
    deep = int(size in SIZES[3])
    z, y, x = ids.shape
    flat = np.zeros((z + 2 * deep) * (y + 2) * (x + 2) + BYTE_LANES, ids.dtype)
    flat[:-BYTE_LANES].reshape(-1, y + 2, x + 2)[deep : deep + z, 1:-1, 1:-1] = ids
    return flat, np.array([(dz * (y + 2) + dy) * (x + 2) + dx for dz, dy, dx in offsets(size)])
