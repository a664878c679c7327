"""`clean` and `refine` on real classifiers' maps: speed on one core, and what a confusion matrix gains.

    python benchmarks/maps.py [speed] [confusion] --data FOLDER

The maps are those of the wide board. For speed, each is mirrored out to 4096².
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from statistics import mean

import filters
import numpy as np
from rasterio.features import sieve
from speed import spare_bytes

from bayesmorph import clean, refine

sys.path.append(str(Path(__file__).with_name("accuracy")))
import wide_cases

SIDE = 4096
TIMED = "crackforest", "beijing_change", "polsf_airsar", "cwfid"
SIGMA = 3  # the best for the vote over the whole board
HELD_OUT = 1000


def mirrored(array):
    return np.pad(array, [(0, SIDE - side) for side in array.shape[:2]] + [(0, 0)], "symmetric")


def speed(folder):
    print_head("map", "our call", "ms", "peer", "ms", "speed-up", "target", "bytes a pixel")
    for name in TIMED:
        chances = mirrored(next(wide_cases.load(folder, 0, {"refine"}, name)).data)
        labels, classes = chances.argmax(axis=-1).astype(np.uint8), chances.shape[-1]
        vote, blur = partial(filters.gaussian_vote, labels, classes), partial(filters.blurred_argmax, chances)
        sieved = partial(sieve, labels, 25, connectivity=8)
        for call, ours, peer_name, peer, target in (
            ("clean", partial(clean, labels), "Gaussian vote", partial(vote, sigma=SIGMA), 2),
            ("refine", partial(refine, chances, channel_axis=-1), "blur", partial(blur, sigma=SIGMA), 2),
            ("clean, min_size=25", partial(clean, labels, min_size=25), "sieve", sieved, 3),
        ):  # fmt: skip
            (own, theirs), _ = race(ours := partial(ours, threads=1), peer)
            cells = milliseconds(own), peer_name, milliseconds(theirs), f"{theirs / own:.1f}×", f"{target}×"
            print_row(f"{name}, {classes} classes", call, *cells, f"{spare_bytes(ours):.1f}")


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
    data, tables = os.environ.get("BAYESMORPH_DATA"), {"speed": speed, "confusion": confusion}
    parser.add_argument("tables", nargs="*", help="both by default")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="or BAYESMORPH_DATA")
    arguments = parser.parse_args()
    if not set(arguments.tables) <= set(tables):
        parser.error(f"the tables are {', '.join(tables)}")
    for table in arguments.tables or tables:
        tables[table](arguments.data)
