"""What seeds and priors gain, and what they cost. `score.py --wide seeded` has the accuracy beside a forest.

python benchmarks/accuracy/guided.py [families] [spectra] [learning] [atlas] [speed] [memory]

families  mean IoU % with and without strokes, on the first board's images
spectra   right pixels % on Indian Pines, from 50 random pixels of each class (half of a smaller one)
learning  mean IoU % on the wide board from more strokes, from corrections, and from other images' strokes
atlas     mean IoU % on a noisy brain, with the blurred truth of a shifted copy as the atlas
speed     `seeds`, `start`, `fit` and `missing` beside scikit-image and scikit-learn, on one core
memory    what a seeded call holds beyond its input and output
"""

import argparse
import json
import os
import time
import tracemalloc
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from statistics import mean

import cases
import numpy as np
import peers
import strokes
import wide_cases
from scipy import ndimage
from score import segment
from skimage.feature import multiscale_basic_features
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from threadpoolctl import threadpool_limits

import bayesmorph
from bayesmorph import scenes

Table = Iterator[tuple]
DRAWS = range(3)
ROUNDS = 6
SETBACK = 2  # points
TIMED_SOURCES = 12  # of the wide board; the forest takes minutes for all its images
SIDES = 128, 768
TREES = 100


def first_board(data: Path, only: str = "") -> Iterator[cases.Case]:
    return cases.load(data, 0, {"segment"}, only)


def families(data: Path) -> Table:
    yield "family", "without strokes", "with strokes"
    found = defaultdict(list)
    for case in first_board(data):
        plain = case.score(segment(case, case.k).labels)
        for draw in DRAWS:
            seeds = strokes.paint(cases.generator(case.name, draw), case.truth, case.mask)
            seeded = wide_cases.SeededCase(**vars(case), seeds=seeds)
            found[case.family].append((plain, seeded.score(segment(case, None, seeds=seeds).labels)))
    for family, pairs in found.items():
        yield family, *(f"{mean(each):.1f}" for each in zip(*pairs, strict=True))


def spectra(data: Path) -> Table:
    yield "draw", "right %"
    case = next(first_board(data, "indian_pines"))
    for draw in DRAWS:
        rng, seeds = cases.generator(case.name, draw), np.zeros(case.truth.shape, np.uint8)
        for label in range(case.k):
            places = np.flatnonzero(case.truth == label)
            seeds.flat[rng.choice(places, min(50, len(places) // 2), replace=False)] = label + 1
        is_right = segment(case, None, seeds=seeds).labels == case.truth + 1
        yield draw, f"{100 * is_right[(case.truth >= 0) & (seeds == 0)].mean():.1f}"


def _rounds(case: wide_cases.SeededCase, has_start: bool) -> list[float]:
    """The score at first and after each round of corrections, which mend the last result or fit anew."""
    rng = cases.generator(case.name, 1)
    result = segment(case, None, seeds=case.seeds)
    scores = [case.score(result.labels)]
    for _ in range(ROUNDS):
        case = replace(case, seeds=strokes.correct(rng, case.truth, result.labels, case.seeds))
        result = segment(case, None, seeds=case.seeds, start=result if has_start else None)
        scores.append(case.score(result.labels))
    return scores


def _taught_by(teachers: list[wide_cases.SeededCase], case: wide_cases.SeededCase) -> float:
    """The score of an image under the model of others; 0 if the model refuses it."""
    model = bayesmorph.fit(
        [each.data for each in teachers],
        seeds=[each.seeds for each in teachers],
        masks=[each.mask for each in teachers],
        channel_axis=case.channel_axis,
    )
    try:
        return case.score(model.apply(case.data, channel_axis=case.channel_axis, mask=case.mask).labels)
    except ValueError:
        return 0


def learning(data: Path) -> Table:
    yield "the first image of each source", "sources", "mean IoU %", f"rounds that lose {SETBACK} points, %"
    scores, setbacks = defaultdict(list), defaultdict(list)
    for _, images in groupby(wide_cases.load(data, 0, {"seeded"}), lambda case: case.family):
        case, *others = images
        scores["a few strokes"].append(case.score(segment(case, None, seeds=case.seeds).labels))
        many = replace(case, seeds=strokes.paint(cases.generator(case.name, 0), case.truth, case.mask, 10))
        scores["ten times as many"].append(many.score(segment(many, None, seeds=many.seeds).labels))
        for name, has_start in ("corrections, with start", True), ("corrections, by a new fit", False):
            rounds = _rounds(case, has_start)
            scores[name].append(rounds[-1])
            setbacks[name].append(100 * np.mean(np.diff(rounds) < -SETBACK))
        layouts = {(each.k, each.data.shape[each.truth.ndim :]) for each in (case, *others)}
        if len(others) >= 2 and len(layouts) == 1:
            scores["the strokes of one other image"].append(_taught_by(others[:1], case))
            scores["the strokes of all the others"].append(_taught_by(others, case))
    for name, found in scores.items():
        yield (
            name,
            len(found),
            f"{mean(found):.1f}",
            f"{mean(setbacks[name]):.0f}" if name in setbacks else "",
        )


def atlas(data: Path) -> Table:
    yield (
        "noise, of white matter's brightness",
        "shift and blur, voxels",
        "the atlas alone",
        "no atlas",
        "both",
    )
    brain = next(first_board(data, "brainweb"))
    noise = brain.data[brain.truth == brain.k - 1].mean() * cases.generator(brain.name, 0).normal(
        size=brain.truth.shape
    )
    for share in 0.07, 0.15, 0.25:
        noisy = replace(brain, data=(brain.data + share * noise).astype(np.float32))
        plain = noisy.score(segment(noisy, brain.k).labels)
        for shift in 1, 2:
            moved = np.roll(brain.truth, shift, axis=1)[..., None] == np.arange(brain.k)
            priors = ndimage.gaussian_filter(moved.astype(np.float32), shift, axes=(0, 1, 2))
            figures = (
                noisy.score(priors.argmax(-1)),
                plain,
                noisy.score(segment(noisy, None, priors=priors).labels),
            )
            yield f"{share:.0%}", shift, *(f"{figure:.1f}" for figure in figures)


def _seconds(call, repeats: int = 1) -> float:
    """The least processor time of some calls, on one thread."""
    times = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            call()
            times.append(time.process_time() - start)
    return min(times)


def _filter_bank(image: np.ndarray) -> np.ndarray:
    """The features that `peers.filter_bank_forest` gives a grey image, with a row for each pixel."""
    bank = multiscale_basic_features(image, sigma_min=0.7, sigma_max=11.3, workers=1)
    return np.dstack([image, bank]).reshape(image.size, -1)


def _forest(banks: Iterable[np.ndarray], seeds: np.ndarray) -> RandomForestClassifier:
    """A forest for the filter banks of some images, which all have these seeds."""
    marked = np.flatnonzero(seeds)
    rows = [bank[marked] for bank in banks]
    forest = RandomForestClassifier(TREES, random_state=0)
    return forest.fit(np.vstack(rows), np.tile(seeds.flat[marked], len(rows)))


def _blurred(image: np.ndarray) -> np.ndarray:
    """A row for each pixel of a flat image with any bands last."""
    return ndimage.gaussian_filter(image, 1.5, axes=(0, 1)).reshape(image.shape[0] * image.shape[1], -1)


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // 4096]


def _kmeans(images: list[np.ndarray]) -> KMeans:
    return KMeans(3, random_state=0).fit(np.vstack([_some(_blurred(image)) for image in images]))


def _impute_and_cluster(stack: np.ndarray, imputer) -> np.ndarray:
    rows = stack.reshape(-1, stack.shape[-1])
    blurred = _blurred(imputer.fit(_some(rows)).transform(rows).reshape(stack.shape))
    return KMeans(3, random_state=0).fit(_some(blurred)).predict(blurred)


def _races(side: int) -> Iterator[tuple]:
    """Each call on a generated scene: its name and function, and those of its peer."""
    rng = np.random.default_rng(0)
    regions = scenes.blobs((side, side), 4, size=side / 40)
    truth = regions % 3  # the darkest and the brightest are one class
    grains = ndimage.gaussian_filter(rng.normal(size=(4, side, side)), (0, 1, 1))
    images = list((regions + 2 * grains).astype(np.float32))
    seeds = strokes.paint(rng, truth, None)

    first = partial(bayesmorph.segment, images[0], seeds=seeds, threads=1)
    result, more = first(), seeds
    for _ in range(ROUNDS):
        more = strokes.correct(rng, truth, result.labels, more)
        result = first(seeds=more, start=result)
    bank = _filter_bank(images[0])
    yield (
        "`seeds`", first,
        "filter bank and forest", lambda: _forest([bank], seeds).predict(_filter_bank(images[0])),
    )  # fmt: skip
    yield (
        "`start`, after six rounds", partial(first, seeds=more, start=result),
        "a new forest on the kept filter bank", lambda: _forest([bank], more).predict(bank),
    )  # fmt: skip
    yield (
        "`fit` on four images, with seeds", partial(bayesmorph.fit, images, seeds=[seeds] * 4),
        "filter banks and forest", lambda: _forest(map(_filter_bank, images), seeds),
    )  # fmt: skip
    yield (
        "`fit` on four images",
        partial(bayesmorph.fit, images, 3),
        "blur and k-means",
        partial(_kmeans, images),
    )

    stack = (truth[..., None] + rng.normal(0, 0.6, (side, side, 12))).astype(np.float32)
    is_cloudy = rng.random((16, 16, 12)) < 0.1
    stack[is_cloudy.repeat(side // 16, 0).repeat(side // 16, 1)] = np.nan
    fill = partial(bayesmorph.segment, stack, 3, channel_axis=-1, missing="fill", threads=1)
    for name, imputer in ("the band's mean", SimpleImputer()), ("regression", IterativeImputer(max_iter=3)):
        peer = partial(_impute_and_cluster, stack, imputer)
        yield '`missing="fill"`, 12 bands', fill, f"{name}, blur and k-means", peer


def speed(data: Path) -> Table:
    yield "call", "input", "ms", "peer", "its ms", "speed-up"

    def row(call: str, given: str, own: float, peer: str, theirs: float) -> tuple:
        return call, given, f"{1000 * own:,.0f}", peer, f"{1000 * theirs:,.0f}", f"{theirs / own:.1f}×"

    for side in SIDES:
        for call, ours, peer, theirs in _races(side):
            yield row(call, f"{side}²", _seconds(ours, 4), peer, _seconds(theirs))

    manifest = json.loads((data / "wide" / "manifest.json").read_text())
    names = [item["name"] for item in manifest if item["family"] != "probability"]
    firsts = [name for name in names if name.endswith("_1")]
    own = theirs = 0
    for name in firsts[:: len(firsts) // TIMED_SOURCES][:TIMED_SOURCES]:
        case = next(wide_cases.load(data, 0, {"seeded"}, name))
        own += _seconds(partial(segment, case, None, seeds=case.seeds, threads=1), 3)
        theirs += _seconds(partial(peers.filter_bank_forest, case, TREES, np.arange(case.truth.size)))
    yield row("`seeds`", f"{TIMED_SOURCES} real images, in all", own, "filter bank and forest", theirs)


def memory(_: Path) -> Table:
    yield "8192² pixels", "threads", "bytes a pixel"
    tile = scenes.blobs((1024, 1024), 3, size=20)
    # Two appearances of one class, so that the network labels it and not the unsupervised split.
    image, truth = np.tile(scenes.add_noise(tile, 0.2), (8, 8)), np.tile(tile == 1, (8, 8))
    scattered = np.random.default_rng(0).random(image.shape, np.float32) < 1 / 64
    marks = {
        "a few strokes": np.pad(strokes.paint(np.random.default_rng(0), tile, None), (0, 7168)).choose(
            np.uint8([0, 1, 2, 1])
        ),
        "a million marks": np.add(truth, 1, dtype=np.uint8) * scattered,
    }
    for name, seeds in marks.items():
        bayesmorph.segment(image[:1024, :1024], seeds=seeds[:1024, :1024])
        for threads in 1, 2:
            tracemalloc.start()
            labels = bayesmorph.segment(image, seeds=seeds, threads=threads).labels
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield name, threads, f"{(peak - labels.nbytes) / labels.size:.1f}"


def main() -> None:
    tables = {table.__name__: table for table in (families, spectra, learning, atlas, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    folder = os.environ.get("BAYESMORPH_DATA")
    parser.add_argument("tables", nargs="*", help="all by default")
    parser.add_argument("--data", type=Path, default=folder, required=not folder, help="or BAYESMORPH_DATA")
    args = parser.parse_args()
    if not set(args.tables) <= set(tables):
        parser.error(f"the tables are {', '.join(tables)}")
    warnings.simplefilter("ignore")
    for name in args.tables or tables:
        rows = tables[name](args.data)
        head = next(rows)
        print()
        for row in chain([head, ["---"] * len(head)], rows):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
