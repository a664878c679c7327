"""The whole call of `segment` on real images, beside a blur with k-means, each on one core.

    python benchmarks/real.py [calls] [folder] [--only TEXT] --data FOLDER

The images are the wide board's flat ones. Speed-ups are geometric means, in which each source counts once.
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import filters
import imageio.v3 as iio
import numpy as np

from bayesmorph import segment

sys.path.append(str(Path(__file__).with_name("accuracy")))
import wide_cases

SIDE, FILES, FILE_SIDE = 4096, 1000, 256
ROUNDS = 3
SCRIPT = """import sys, pathlib, imageio.v3 as iio, filters
for path in sorted(pathlib.Path("in").iterdir()):
    iio.imwrite(f"out/{path.name}", filters.blur_and_split(iio.imread(path), 2))"""


def mirrored(image, side):
    padding = [(0, max(side - length, 0)) for length in image.shape[:2]] + [(0, 0)] * (image.ndim - 2)
    return np.ascontiguousarray(np.pad(image, padding, "symmetric")[:side, :side])


def firsts(cases, *bands):
    """The first 8-bit image of each source that has one of these shapes of bands."""
    wanted = [case for case in cases if case.data.dtype == np.uint8 and case.data.shape[2:] in bands]
    return list({case.family: case for case in reversed(wanted)}.values())


def in_turn(runs, images):
    """The best time of each run on each image. The images take turns, so no table or cache is ready."""
    best = np.full((len(images), len(runs)), np.inf)
    for _ in range(ROUNDS):
        for column, run in enumerate(runs):
            for row, image in enumerate(images):
                start = time.perf_counter()
                run(image)
                best[row, column] = min(best[row, column], time.perf_counter() - start)
    return best


def compare(name, cases, side=None, count=True):
    if not cases:
        return
    if side:
        cases = [replace(case, data=mirrored(case.data, side), mask=None) for case in cases]
    images = [(case, case.k) for case in cases]

    def ours(threads, image):
        case, classes = image
        options = {"channel_axis": case.channel_axis, "mask": case.mask, "threads": threads}
        segment(case.data, classes if count else None, **options)

    def theirs(image):
        case, classes = image
        filters.blur_and_split(case.data, classes)

    logs = np.log(in_turn([partial(ours, 1), theirs, partial(ours, 2)], images))
    sources = np.array([case.family for case in cases])
    by_source = np.array([logs[sources == source].mean(axis=0) for source in np.unique(sources)])
    one, peer, two = np.exp(by_source.mean(axis=0))
    each = np.exp(by_source[:, 1] - by_source[:, 0])
    print_row(
        name, len(each), milliseconds(one), milliseconds(peer), f"{peer / one:.2f}×",
        f"{each.min():.2f} to {each.max():.2f}", f"{one / two:.2f}×",
    )  # fmt: skip


def calls(cases):
    print_head("images", "sources", "ms", "the filter's ms", "speed-up", "by source", "two cores")
    compare("as they are", cases)
    compare("the same, classes not given", cases, count=False)
    compare(f"8-bit grey, mirrored out to {SIDE}²", firsts(cases, ()), SIDE)
    compare("8-bit colour, the same", firsts(cases, (3,)), SIDE)


def folder(cases):
    """Crops of the images as PNG files, through the command line."""
    sources, rng = [mirrored(case.data, 1024) for case in firsts(cases, (), (3,))], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        for part in "in", "out":
            Path(name, part).mkdir()
        for number, (y, x) in enumerate(rng.integers(1024 - FILE_SIDE, size=(FILES, 2))):
            crop = sources[number % len(sources)][y : y + FILE_SIDE, x : x + FILE_SIDE]
            iio.imwrite(Path(name, "in", f"{number}.png"), crop)
        paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
        run = partial(
            subprocess.run, check=True, capture_output=True, cwd=name, env=os.environ | {"PYTHONPATH": paths}
        )
        files = [f"in/{number}.png" for number in range(FILES)]
        ours = [
            sys.executable,
            "-m",
            "bayesmorph",
            "segment",
            *files,
            "--out-dir",
            "out",
            "-k2",
            "--overwrite",
        ]
        commands = [*ours, "--threads", "1"], [*ours, "--threads", "2"], [sys.executable, "-c", SCRIPT]
        (one, two, script), _ = race(*(partial(run, command) for command in commands), seconds=0)
    print_head("files", "one core, s", "two cores, s", "gain", "a script of the filter, s")
    print_row(f"{FILES:,} of {FILE_SIDE}²", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}×", f"{script:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["calls", "folder"])
    parser.add_argument("--only", default="", metavar="TEXT", help="just the images with this in their name")
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = wide_cases.load(arguments.data, 0, {"segment"}, arguments.only)
    flat = [case for case in chosen if case.truth.ndim == 2]
    if not flat:
        parser.error(f"no flat image has {arguments.only!r} in its name")
    for part in arguments.parts:
        {"calls": calls, "folder": folder}[part](flat)
