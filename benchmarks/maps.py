"""`clean` and `refine` on real classifiers' maps: speed on one core, and what points and a matrix gain.

    python benchmarks/maps.py [speed] [tiles] [sieve] [reference] [confusion] --data FOLDER

The first three tables, which are the default, give times; the others give accuracy. The maps are those of the
wide board. For `speed`, each is mirrored out to 4096².
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import itertools
import os
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean

import filters
import numpy as np
from rasterio.features import sieve
from scipy import ndimage
from speed import spare_bytes

from bayesmorph import clean, refine

sys.path.append(str(Path(__file__).with_name("accuracy")))
import wide_cases
from cases import generator

SIDE = 4096
TIMED = "crackforest", "beijing_change", "polsf_airsar"
SIGMA = 3  # the best for the vote over the whole board
HELD_OUT = 1000
POINTS = 100


def mirrored(array):
    return np.pad(array, [(0, SIDE - side) for side in array.shape[:2]] + [(0, 0)], "symmetric")


def checked_points(truth, rng):
    """Return the truth at some random pixels that have one, and NaN elsewhere."""
    reference = np.full(truth.shape, np.nan, np.float32)
    places = rng.choice(np.flatnonzero(truth >= 0), POINTS, replace=False)
    reference.flat[places] = truth.flat[places]
    return reference


def speed(folder):
    print_head("map", "our call", "ms", "peer", "ms", "speed-up", "bytes a pixel")
    for name in TIMED:
        case = next(wide_cases.load(folder, 0, {"refine"}, name))
        chances = mirrored(case.data)
        points = checked_points(mirrored(case.truth[..., None])[..., 0], np.random.default_rng(0))
        labels, classes = chances.argmax(axis=-1).astype(np.uint8), chances.shape[-1]
        vote = partial(filters.gaussian_vote, labels, classes, SIGMA)
        blur = partial(filters.blurred_argmax, chances, SIGMA)
        sieved = partial(sieve, labels, 25, connectivity=8)
        with_points = {"channel_axis": -1, "classes": range(classes), "reference": points}
        for call, ours, peer_name, peer in (
            ("clean", partial(clean, labels), "Gaussian vote", vote),
            ("refine", partial(refine, chances, channel_axis=-1), "blur", blur),
            ("clean, min_size=25", partial(clean, labels, min_size=25), "sieve", sieved),
            ("refine, 100 points", partial(refine, chances, **with_points), "blur", blur),
            ("clean, 100 points", partial(clean, labels, reference=points), "Gaussian vote", vote),
        ):  # fmt: skip
            (own, theirs), _ = race(ours := partial(ours, threads=1), peer, seconds=0.6)
            cells = milliseconds(own), peer_name, milliseconds(theirs), f"{theirs / own:.1f}×"
            print_row(f"{name}, {classes} classes", call, *cells, f"{spare_bytes(ours):.1f}")


def tiles(folder):
    print_head("side", "clean, ms", "Gaussian vote, ms", "refine, ms", "blur, ms")
    whole = next(wide_cases.load(folder, 0, {"refine"}, "polsf_airsar")).data
    for side in 32, 64, 128, 256, 512:
        chances = np.ascontiguousarray(whole[300 : 300 + side, 300 : 300 + side])
        labels = chances.argmax(axis=-1).astype(np.uint8)
        times, _ = race(
            partial(clean, labels, threads=1),
            partial(filters.gaussian_vote, labels, chances.shape[-1], SIGMA),
            partial(refine, chances, channel_axis=-1, threads=1),
            partial(filters.blurred_argmax, chances, SIGMA),
            seconds=0.4,
        )
        print_row(side, *map(milliseconds, times))


def small_patches(folder):
    """The map is generated, with half of its pixels in patches of under 25."""
    print_head("min_size", "connectivity", "ms", "rasterio's sieve, ms", "speed-up")
    fields = np.random.default_rng(0).normal(size=(4, 1024, 1024))
    labels = ndimage.gaussian_filter(fields, (0, 0.8, 0.8)).argmax(axis=0).astype(np.uint8)
    for size, connectivity in itertools.product((12, 25, 100), (4, 8)):
        ours = partial(clean, labels, strength=0, min_size=size, connectivity=connectivity, threads=1)
        (own, theirs), _ = race(ours, partial(sieve, labels, size, connectivity=connectivity), seconds=0.6)
        print_row(size, connectivity, milliseconds(own), milliseconds(theirs), f"{theirs / own:.1f}×")


def reference(folder):
    """Each source counts once in the mean."""
    print_head("wrong pixels %", "input", "clean", "with points", "refine", "with points")
    sources = defaultdict(list)
    for case in wide_cases.load(folder, 0, {"refine"}):
        mapped = case.data.argmax(axis=-1)
        points = checked_points(case.truth, generator(case.name, 1))
        verbs = partial(clean, mapped), partial(refine, case.data, channel_axis=-1, classes=range(case.k))
        results = [verb(reference=given).labels for verb in verbs for given in (None, points)]
        sources[case.family].append([case.score(labels) for labels in (mapped, *results)])
    rows = {source: np.mean(each, axis=0) for source, each in sources.items()}
    for source, row in (rows | {"mean": np.mean(list(rows.values()), axis=0)}).items():
        print_row(source, *(f"{value:.1f}" for value in row))


def confusion(folder):
    """The matrix comes from random pixels with truth, which are then left out of the score."""
    print_head("wrong pixels %", "input", "clean", "clean with the matrix")
    rows = []
    for case in wide_cases.load(folder, 0, {"clean"}):
        mapped, truth, classes = case.data.ravel(), case.truth.ravel(), int(case.truth.max()) + 1
        known = np.random.default_rng(0).permutation(np.flatnonzero(truth >= 0))
        held_out, judged = np.split(known, [min(HELD_OUT, len(known) // 4)])
        matrix = np.zeros((classes, classes), int)
        np.add.at(matrix, (truth[held_out], mapped[held_out]), 1)
        results = case.data, clean(case.data).labels, clean(case.data, confusion=matrix).labels
        rows.append([100 * np.mean(labels.ravel()[judged] != truth[judged]) for labels in results])
        print_row(case.name, *(f"{value:.1f}" for value in rows[-1]))
    print_row("mean over the maps", *(f"{mean(column):.2f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    data = os.environ.get("BAYESMORPH_DATA")
    tables = {
        "speed": speed,
        "tiles": tiles,
        "sieve": small_patches,
        "reference": reference,
        "confusion": confusion,
    }
    parser.add_argument("tables", nargs="*", help="speed, tiles and sieve by default")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="or BAYESMORPH_DATA")
    arguments = parser.parse_args()
    if not set(arguments.tables) <= set(tables):
        parser.error(f"the tables are {', '.join(tables)}")
    for table in arguments.tables or ("speed", "tiles", "sieve"):
        tables[table](arguments.data)
