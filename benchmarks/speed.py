"""The whole call, estimation included, beside the fastest peer: time and wrong pixels, each on one core.

    python benchmarks/speed.py [--plot speed.png] [--only WORD] [--side 4096]

Scenes are blobs with thin lines, with 15 % flips or Gaussian noise of half the step between classes.
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import tracemalloc
from functools import cache, partial

import cv2
import filters
import numpy as np
import skimage
from scipy import ndimage
from scipy.special import softmax
from skimage import morphology

from bayesmorph import clean, metrics, operators, refine, scenes, segment

SD = 0.5


@cache
def scene(classes, *shape):
    return scenes.with_lines(scenes.blobs(shape, classes, rng=7), 8, pixels_per_line=16_384)


def contests(side):
    """(our call's name, the peer's, a function that makes (truth, ours, the peer))."""

    def flipped(classes, method, peer):
        noisy = scenes.flip(truth := scene(classes, side, side), 0.15, 9)
        return truth, partial(clean, noisy, method=method), partial(peer, noisy)

    def grey(method, peer, shape, form=lambda image: image):
        image = form(scenes.add_noise(truth := scene(4, *shape), SD, 9))
        return truth, partial(segment, image, 4, method=method, channel_axis=None), partial(peer, image, 4)

    def bands():
        truth, rng = scene(4, *half), np.random.default_rng(9)
        # Every two classes are one step apart.
        means = np.linalg.qr(rng.normal(size=(12, 4)))[0].T.astype(np.float32) / np.float32(2**0.5)
        image = means[truth] + np.float32(SD) * rng.standard_normal((*half, 12), np.float32)
        return truth, partial(segment, image, 4, channel_axis=-1), partial(filters.blur_and_predict, image, 4)

    def scores():
        image = scenes.add_noise(truth := scene(6, side, side), SD, 9)
        chances = softmax(-((image[..., None] - np.arange(6, dtype=np.float32)) ** 2) / (2 * SD**2), axis=-1)
        return truth, partial(refine, chances, channel_axis=-1), partial(filters.blurred_argmax, chances)

    def as_bytes(image):
        return (image * 40 + 68).clip(0, 255).astype(np.uint8)

    full, half, cube = (side, side), (side // 2,) * 2, (round(side ** (2 / 3)),) * 3
    median, vote = partial(cv2.medianBlur, ksize=5), partial(filters.gaussian_vote, classes=6)
    two_votes = partial(vote, classes=2)
    predict = filters.blur_and_predict
    solid = partial(predict, ndim=3)
    cut = partial(filters.graph_cut, sd=SD)
    bytes_case = partial(grey, "morphology", filters.blur_and_look_up, full, as_bytes)
    return [
        ("clean, morphology, binary", "OpenCV median 5×5", partial(flipped, 2, "morphology", median)),
        ("clean, morphology, 6 classes", "OpenCV Gaussian vote", partial(flipped, 6, "morphology", vote)),
        ("clean, auto, binary", "OpenCV Gaussian vote", partial(flipped, 2, "auto", two_votes)),
        ("clean, auto, 6 classes", "OpenCV Gaussian vote", partial(flipped, 6, "auto", vote)),
        ("segment, morphology, uint8", "blur, k-means, table", bytes_case),
        ("segment, auto, float32", "blur, k-means, predict", partial(grey, "auto", predict, full)),
        (f"segment, auto, {half[0]}² × 12 bands", "blur, k-means, predict", bands),
        (f"segment, auto, {cube[0]}³", "SciPy blur, k-means, predict", partial(grey, "auto", solid, cube)),
        (f"segment, auto, {half[0]}²", "PyMaxflow α-expansion", partial(grey, "auto", cut, half)),
        (f"segment, chain, {half[0]}²", "hmmlearn", partial(grey, "chain", filters.hidden_markov, half)),
        ("refine, 6 classes", "OpenCV blur, argmax", scores),
    ]  # fmt: skip


def wrong(labels, truth):
    return metrics.score(labels, truth, match=True)["wrong_percent"]


def spare_bytes(call):
    """The most that NumPy holds during a call, beyond its input and output, for each pixel."""
    tracemalloc.start()
    labels, peak = call().labels, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - labels.nbytes) / labels.size


def verbs(side, only):
    print_head("our call", "ms", "wrong %", "peer", "ms", "wrong %", "speed-up", "two cores", "bytes a pixel")
    for name, peer_name, make in contests(side):
        if only in name:
            truth, ours, peer = make()
            (one, theirs, two), (result, labels, _) = race(
                partial(ours, threads=1), peer, partial(ours, threads=2)
            )
            errors = wrong(result.labels, truth), wrong(labels, truth)
            print_row(
                name, milliseconds(one), f"{errors[0]:.2f}",
                peer_name, milliseconds(theirs), f"{errors[1]:.2f}", f"{theirs / one:.1f}×",
                f"{one / two:.2f}×", f"{spare_bytes(partial(ours, threads=1)):.1f}",
            )  # fmt: skip
            yield name, peer_name, (one, theirs), errors


def rank_operators(side):
    binary = scenes.flip(scene(2, side, side), 0.15) > 0
    grey = (scenes.add_noise(scene(4, side, side), SD) * 40 + 68).clip(0, 255).astype(np.uint8)
    print_head("operator", "ms", "SciPy", "scikit-image", "OpenCV")
    for kind, image in ("binary", binary), ("uint8", grey):
        for size in 3, 5:
            square, plain = np.ones((size, size), np.uint8), image.view(np.uint8)
            peers = {
                "erosion": (ndimage.grey_erosion, morphology.erosion, partial(cv2.erode, plain, square)),
                "opening": (
                    ndimage.grey_opening,
                    morphology.opening,
                    partial(cv2.morphologyEx, plain, cv2.MORPH_OPEN, square),
                ),
                "median": (
                    ndimage.median_filter,
                    skimage.filters.median,
                    partial(cv2.medianBlur, plain, size),
                ),
            }
            for name, (scipy, scikit, opencv) in peers.items():
                ours = partial(getattr(operators, name), image, size, threads=1)
                (own, *theirs), _ = race(
                    ours, partial(scipy, plain, size), partial(scikit, plain, square), opencv, seconds=1
                )
                print_row(
                    f"{name} {size}×{size}, {kind}", milliseconds(own), *(f"{t / own:,.1f}×" for t in theirs)
                )


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    for i, (name, peer, seconds, errors) in enumerate(rows):
        times, colour = np.multiply(seconds, 1e3), f"C{i}" if i < 10 else "black"
        axes.plot(times, errors, color=colour, linewidth=0.8)
        axes.plot(times[0], errors[0], "o", color=colour, label=f"{name}\n   against {peer}")
        axes.plot(times[1], errors[1], "s", color=colour, markerfacecolor="white")
    axes.set(xscale="log", yscale="log", xlabel="time on one core, ms", ylabel="wrong pixels, %")
    axes.set_title("bayesmorph (dots) and its peers (squares)")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "235" else "")
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--only", default="", help='the rows whose name has this, or "operators"')
    parser.add_argument("--plot", help="draw error against time in this file")
    arguments = parser.parse_args()
    found = [] if arguments.only == "operators" else list(verbs(arguments.side, arguments.only))
    if arguments.only in ("", "operators"):
        rank_operators(arguments.side)
    if arguments.plot:
        draw(found, arguments.plot)
