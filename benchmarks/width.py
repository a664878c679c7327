"""Look for cliffs: every verb and method on many sizes, shapes and types, worst against its peer first.

    python benchmarks/width.py [calls] [commands] [--data FOLDER] [--largest 8192]

A call's peer is the plain filter for its verb. Other work is set against that filter or a copy of the data.
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from functools import cache, partial
from pathlib import Path

import cv2
import filters
import imageio.v3 as iio
import numpy as np
import skimage

from bayesmorph import clean, io, metrics, operators, refine, scenes, segment
from bayesmorph.methods import METHODS

MIDDLE = (1024, 1024)


@cache
def scene(shape, classes):
    """Repeated from a part, to be quick to make."""
    part = scenes.blobs(tuple(min(n, 1024 if len(shape) == 2 else 128) for n in shape), classes, rng=3)
    return np.pad(part, [(0, n - m) for n, m in zip(shape, part.shape, strict=True)], "symmetric")


def segmenting(image, classes, ndim=2, **options):
    def peer():
        plain = np.asarray(image, np.float32)
        if ndim == 2 and plain.ndim == 3 and plain.shape[-1] > 64:
            plain = plain @ np.linalg.svd(plain[::8, ::8].reshape(-1, plain.shape[-1]), False)[2][:12].T
        return filters.blur_and_predict(plain, classes or 4, ndim)

    axis = -1 if image.ndim > ndim else None
    return partial(segment, image, classes, channel_axis=axis, threads=1, **options), peer


def cleaning(noisy, classes, **options):
    flat = noisy.astype(np.uint8).reshape(-1, noisy.shape[-1])
    return partial(clean, noisy, threads=1, **options), partial(filters.gaussian_vote, flat, classes)


def refining(truth, classes):
    scores = np.exp(-2 * (scenes.add_noise(truth, 0.5)[..., None] - np.arange(classes, dtype="f4")) ** 2)
    return partial(refine, scores, channel_axis=-1, threads=1), partial(filters.blurred_argmax, scores)


def cases(largest, data):
    """(name, (our call, its peer))."""
    shapes = [
        (64, 64),
        (512, 512),
        (largest, largest),
        (1, 10**6),
        (10**6, 1),
        (100_003, 11),
        (160, 160, 160),
    ]
    for shape in shapes:
        size = "×".join(map(str, shape))
        image, noisy = scenes.add_noise(scene(shape, 4), 0.5), scenes.flip(scene(shape, 4), 0.15)
        for method in METHODS["segment"]:
            yield f"segment {method}, {size}", segmenting(image, 4, len(shape), method=method)
        for method in "auto", "morphology", "majority":
            yield f"clean {method}, {size}", cleaning(noisy, 4, method=method)
        if len(shape) == 2:
            yield f"refine, {size}", refining(scene(shape, 4), 4)
    truth = scene(MIDDLE, 4)
    image, noisy, mask = scenes.add_noise(truth, 0.5), scenes.flip(truth, 0.15), scene(MIDDLE, 3) > 0
    for dtype in "u1", "i1", "u2", ">i2", "i4", "i8", "f2", "f8":
        yield f"segment, {dtype}", segmenting((image * 20 + 40).clip(0, 127).astype(dtype), 4)
        yield f"clean, {dtype}", cleaning(noisy.astype(dtype), 4)
    for name, options in {
        "a mask": {"mask": mask},
        "wrap": {"wrap": (0, 1)},
        "spacing": {"spacing": (3, 1)},
    }.items():
        yield f"segment, {name}", segmenting(image, 4, **options)
        yield f"clean, {name}", cleaning(noisy, 4, **options)
    yield "segment, Fortran order", segmenting(np.asfortranarray(image), 4)
    yield "segment, a log transform", segmenting(np.exp(image), 4, transform="log")
    yield "segment, uneven light", segmenting(image + np.linspace(0, 2, MIDDLE[1], dtype="f4"), 4)
    yield "segment, correlated noise", segmenting(cv2.GaussianBlur(image, (0, 0), 1), 4)
    grains = [cv2.blur(image - truth, size) for size in ((1, 5), (5, 1), (2, 2), (5, 5))]
    yield (
        "segment, texture",
        segmenting(np.choose(np.kron([[0, 1], [2, 3]], np.ones((512, 512), int)), grains), 4),
    )
    atlas = cv2.GaussianBlur(np.eye(4, dtype="f4")[truth], (0, 0), 4)
    yield "segment, priors", segmenting(image, 4, priors=atlas)
    yield "segment, min_size", segmenting(image, 4, min_size=25)
    yield "clean, min_size", cleaning(noisy, 4, min_size=25)
    yield "clean, 5 years", cleaning(scenes.flip(np.array([truth] * 5), 0.15), 4)
    yield "segment, seeds", segmenting(image, 4, seeds=(truth + 1) * (image % 0.01 < 1e-5))
    yield "clean patterns", cleaning(scenes.flip(truth // 2, 0.15), 2, method="patterns")
    yield "clean, protect", cleaning(noisy, 4, protect=[1])
    for classes in 2, 20, 200:
        grey = scenes.add_noise(many := scene(MIDDLE, classes), 0.3)
        for method in METHODS["segment"]:
            yield f"segment {method}, {classes} classes", segmenting(grey, classes, method=method)
        for method in "auto", "morphology":
            yield (
                f"clean {method}, {classes} classes",
                cleaning(scenes.flip(many, 0.15), classes, method=method),
            )
        yield f"refine, {classes} classes", refining(many[:512], classes)
    for bands in 3, 200:
        rng = np.random.default_rng(bands)
        cube = rng.standard_normal((4, bands), "f4")[truth[:512]] + rng.standard_normal(
            (512, 1024, bands), "f4"
        )
        for method in METHODS["segment"]:
            yield f"segment {method}, {bands} bands", segmenting(cube, 4, method=method)
        planar = np.moveaxis(np.moveaxis(cube, -1, 0).copy(), 0, -1)
        yield f"segment, {bands} bands stored apart", segmenting(planar, 4)
    dates = cube[..., :41].copy()
    clouded = np.where(rng.random(dates.shape) < 0.05, np.float32("nan"), dates)
    fill = segmenting(clouded, 4, missing="fill")[0]
    yield "segment, missing: 41 dates with 5 % cloud", (fill, segmenting(dates, 4)[1])
    for method in METHODS["segment"]:
        yield f"segment {method}, classes not given", segmenting(image, None, method=method)
    for verb, (call, peer) in {"segment": segmenting(image, 4), "clean": cleaning(noisy, 4)}.items():
        result = call()
        yield f"{verb} probabilities", (result.probabilities, peer)
        yield (
            f"{verb} apply and summary",
            (lambda r=result, c=call: r.model.apply(c.args[0], threads=1).summary(), peer),
        )
    yield "metrics.score", (partial(metrics.score, noisy, truth), cleaning(noisy, 4)[1])
    for dtype in "u2", "f4":
        values = (image * 20 + 40).clip(0).astype(dtype)
        yield (
            f"operators.median, {dtype}",
            (partial(operators.median, values, 5, threads=1), partial(cv2.medianBlur, values, 5)),
        )
    for path in sorted(data.glob("[dmns]*/*/image.*")) if data else ():
        if path.suffix not in (".avi", ".nc"):  # those need options
            raster = io.read(path)
            axis = 0 if raster.channel_axis is ... else raster.channel_axis
            values = np.nan_to_num(raster.data if axis is None else np.moveaxis(raster.data, axis, -1))
            yield (
                f"segment, {path.parent.name}",
                segmenting(np.ascontiguousarray(values), 3, values.ndim - (axis is not None)),
            )


def calls(largest, data):
    rows = []
    for name, pair in cases(largest, data):
        (ours, peer), _ = race(*pair, seconds=0.2)
        print(f"{name}: {ours / peer:.2f}", file=sys.stderr)
        rows.append((ours / peer, name, milliseconds(ours), milliseconds(peer)))
    print_head("call", "ms", "peer's ms", "our time ÷ the peer's")
    for ratio, *cells in sorted(rows, reverse=True):
        print_row(*cells, f"{ratio:.2f}")


def commands():
    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        truth = scene((512, 512), 4)
        io.write(
            "grey.png", (scenes.add_noise(truth, 0.5) * 40 + 68).clip(0, 255).astype("u1"), kind="cleaned"
        )
        io.write("map.png", scenes.flip(truth, 0.15), kind="cleaned")
        iio.imwrite("real.png", skimage.data.immunohistochemistry())
        iio.imwrite("seeds.png", ((truth + 1) * (np.arange(512) % 64 == 0)).astype("u1"))
        np.save("film.npy", scenes.add_noise(np.array([truth] * 20), 0.5))
        np.save("scores.npy", refining(truth, 4)[0].args[0])
        lines = [
            "--help",
            "segment grey.png out.png -k 4 --overwrite",
            "segment grey.png out.png --overwrite",
            *(
                f"segment grey.png out.png -k 4 --method {name} --overwrite"
                for name in ("morphology", "chain")
            ),
            "segment real.png out.png -k 2 --overwrite",
            "segment film.npy out.npy -k 4 --each 0 --overwrite",
            "segment grey.png out.png --seeds seeds.png --overwrite",
            "clean map.png out.png --overwrite",
            "clean map.png out.png --min-size 25 --overwrite",
            "refine scores.npy out.png --channel-axis 2 --overwrite",
            "score map.png map.png",
            "demo --overwrite",
        ]
        imports = partial(python, "-c", "import sklearn.cluster, skimage.io")
        runs = [partial(python, "-m", "bayesmorph", *line.split()) for line in lines]
        times, _ = race(imports, *runs, seconds=0)
        print_head("command", "s", "÷ the imports")
        for line, taken in zip(lines, times[1:], strict=True):
            print_row(f"`{line.removesuffix(' --overwrite')}`", f"{taken:.2f}", f"{taken / times[0]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["calls", "commands"])
    parser.add_argument("--data", type=Path, help="a folder of real images, as FAMILY/NAME/image.*")
    parser.add_argument("--largest", type=int, default=8192)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if "calls" in arguments.parts:
        calls(arguments.largest, arguments.data)
    if "commands" in arguments.parts:
        commands()
