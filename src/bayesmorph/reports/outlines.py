"""The outlines of numbered objects, traced along the edges of their pixels."""

from collections.abc import Callable, Iterable

import numpy as np

from bayesmorph.inputs.shapes import Geometries, shapely
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.graphs import follow_rings, groups_of
from bayesmorph.reports.patches import Runs


def outlines(slabs: Iterable[tuple[slice, Array]], on_plane: Callable[[Array], Array]) -> Geometries:
    """Return a valid geometry for each number from 1 in a flat map. Consecutive `slabs` share a row.

    `on_plane` gives x and y for (corners, 2) rows and columns.
    """
    numbers, parts, rows, lefts, rights = _runs_by_part(slabs)
    if not len(numbers):
        return np.empty(0, object)
    # Run i has two sides: 2i leads down its left end, and 2i + 1 up its right end.
    columns = np.column_stack([lefts, rights]).ravel()
    first_rows = np.column_stack([rows, rows + 1]).ravel()
    last_rows = np.column_stack([rows + 1, rows]).ravel()
    successors = _successors(parts, rows, lefts, rights)
    sides, rings = follow_rings(successors)

    # The outline has two corners wherever the next side is in another column.
    turns = (columns[successors] != columns)[sides]
    sides, rings = sides[turns], rings[turns]
    corners = [last_rows[sides], columns[sides], first_rows[successors[sides]], columns[successors[sides]]]
    library = shapely()
    closed = library.linearrings(on_plane(np.column_stack(corners).reshape(-1, 2)), indices=rings.repeat(2))

    # A part's first ring starts in its top row, so it is the shell, and the others are holes.
    run_of_ring = sides[np.flatnonzero(np.diff(rings, prepend=-1))] // 2
    polygons = library.orient_polygons(library.polygons(closed, indices=parts[run_of_ring]))
    owners = np.empty(len(polygons), int)
    owners[parts] = numbers - 1
    found = np.empty(numbers.max(), object)
    found[owners] = polygons
    has_siblings = np.bincount(owners)[owners] > 1
    if has_siblings.any():
        siblings = np.flatnonzero(has_siblings)[np.argsort(owners[has_siblings], kind="stable")]
        library.multipolygons(polygons[siblings], indices=owners[siblings], out=found)
    return found


def _runs_by_part(slabs: Iterable[tuple[slice, Array]]) -> Array:
    """Return the number, part, row, first column and end of each run, as (5, runs), sorted by part.

    A part is a patch whose pixels join by their edges. A valid polygon cannot hang together by a corner.
    """
    found, links = [], []
    pieces = 0
    at_seam = np.empty(0, int)  # the piece of each run in the last row so far
    for slab, numbers in slabs:
        runs = Runs.of(numbers, diagonals=False)
        rows, lefts = runs.starts
        own = runs.patches + pieces
        links.append(np.stack([at_seam, own[: len(at_seam)]]))
        columns = np.stack([numbers[rows, lefts], own, rows + slab.start, lefts, lefts + runs.lengths])
        found.append(columns[:, len(at_seam) :])
        at_seam = own[rows == len(numbers) - 1]
        pieces += runs.count
    table = np.hstack(found)
    table[1] = groups_of(links, pieces)[table[1]]
    return table.take(np.argsort(table[1], kind="stable"), axis=1)


def _successors(parts: Array, rows: Array, lefts: Array, rights: Array) -> Array:
    """Return the side that follows each side of the runs, on the way round a part.

    On a line between two rows, the sides that end there pair up from left to right. Where a part touches
    itself at a corner, the left end comes first, so that the rings on either side of it stay apart.
    """
    lines = parts * (rows.max() + 2) + rows
    width = 2 * (rights.max() + 1)
    tops = np.column_stack([lines * width + 2 * lefts, lines * width + 2 * rights + 1]).ravel()
    ends = np.argsort(np.concatenate([tops, tops + width]), kind="stable")
    is_bottom = ends >= len(tops)
    sides = ends - is_bottom * len(tops)
    first, second = sides[::2], sides[1::2]
    # A left side arrives at its bottom, and a right one at its top. The other of the pair leaves.
    first_arrives = is_bottom[::2] == (first % 2 == 0)
    successors = np.empty(len(tops), np.int64)
    successors[np.where(first_arrives, first, second)] = np.where(first_arrives, second, first)
    return successors
