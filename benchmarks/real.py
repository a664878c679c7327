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
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import filters
import imageio.v3 as iio
import numpy as np

from bayesmorph import segment

sys.path.append(str(Path(__file__).with_name("accuracy")))
import wide_cases

SIDE, FILES, FILE_SIDE = 4096, 1000, 256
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


def compare(name, target, cases, side=None, count=True):
    if not cases:
        return
    times = defaultdict(list)
    for case in cases:
        image = case.data if side is None else mirrored(case.data, side)
        options = {"channel_axis": case.channel_axis, "mask": None if side else case.mask}
        ours = partial(segment, image, case.k if count else None, **options)
        calls = partial(ours, threads=1), partial(filters.blur_and_split, image, case.k)
        times[case.family].append(race(*calls, partial(ours, threads=2), seconds=0.6 if side else 0.1)[0])
    by_source = np.array([np.exp(np.log(each).mean(axis=0)) for each in times.values()])
    (one, peer, two), each = map(geometric_mean, by_source.T), by_source[:, 1] / by_source[:, 0]
    print_row(
        name, len(times), milliseconds(one), milliseconds(peer), f"{peer / one:.2f}×",
        f"{each.min():.2f} to {each.max():.2f}", target, f"{one / two:.2f}×",
    )  # fmt: skip


def calls(cases):
    print_head("images", "sources", "ms", "the filter's ms", "speed-up", "by source", "target", "two cores")
    compare("as they are", "1×", cases)
    compare(f"8-bit grey, mirrored out to {SIDE}²", "1×", firsts(cases, ()), SIDE)
    compare("8-bit colour, the same", "4×", firsts(cases, (3,)), SIDE)
    compare("as they are, classes not given", "", firsts(cases, (), (3,)), count=False)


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
