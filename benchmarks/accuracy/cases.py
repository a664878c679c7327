"""The cases: real images with their truth, and seeded synthetic ones.

The folder's manifest.json lists each image's `name`, `kind`, the paths of its `image` and `truth`, its
`band_axis`, the truth's `unlabelled` code, and perhaps a `mask` or a `derived` image to segment.

A case's truth holds classes 0..k-1, and -1 where nothing is known.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
import tifffile
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

TASKS = ("segment", "clean", "refine")
PHOTOGRAPHED = ("documents", "sar", "spectral", "microscopy", "mri")
CLASSIFIED = ("sar", "spectral")


@dataclass(frozen=True)
class Case:
    task: str  # segment, clean or refine; on the wide board also seeded or steady
    family: str
    name: str
    data: np.ndarray  # bands, where there are any, come last
    truth: np.ndarray
    mask: np.ndarray | None = None

    @property
    def key(self) -> str:
        """Its name among the peers' recorded figures."""
        return f"{self.task}/{self.family}/{self.name}"

    @property
    def k(self) -> int:
        return int(self.truth.max()) + 1

    @property
    def channel_axis(self) -> int | None:
        return -1 if self.data.ndim > self.truth.ndim else None

    def score(self, labels: np.ndarray) -> float:
        """Mean IoU % under the best matching for segment; wrong pixels % otherwise."""
        known = self.truth >= 0
        found, truth = np.asarray(labels)[known], self.truth[known]
        if self.task in ("clean", "refine"):
            return float(100 * np.mean(found != truth))
        found = np.unique(found, return_inverse=True)[1]
        rows = max(int(found.max()) + 1, self.k)
        both = np.bincount(found * self.k + truth, minlength=rows * self.k).reshape(rows, self.k)
        iou = both / np.maximum(both.sum(0) + both.sum(1, keepdims=True) - both, 1)
        return float(100 * iou[linear_sum_assignment(-iou)].sum() / self.k)


def read(path: Path) -> np.ndarray:
    if path.suffix == ".tif":
        return tifffile.imread(path)
    if ".nii" in path.suffixes:
        return np.asarray(nibabel.load(path).dataobj)
    return iio.imread(path)


def generator(name: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def renumber(truth: np.ndarray, unlabelled: int | None) -> np.ndarray:
    codes = [code for code in np.unique(truth) if code != unlabelled]
    return np.where(np.isin(truth, codes), np.searchsorted(codes, truth), -1)


def scene(rng: np.random.Generator, shape: tuple[int, ...], k: int, size: float) -> np.ndarray:
    """Blobs crossed by lines two pixels wide."""
    truth = np.argmax([ndimage.gaussian_filter(rng.normal(size=shape), size) for _ in range(k)], 0)
    for _ in range(truth.size // 16384):
        way = rng.normal(size=len(shape))
        line = rng.uniform(0, shape) + np.arange(-60, 60, 0.5)[:, None] * way / np.linalg.norm(way)
        line = np.rint(np.vstack([line, line + np.eye(len(shape))[np.abs(way).argmin()]]))
        inside = line[((line >= 0) & (line < shape)).all(1)].astype(int)
        truth[tuple(inside.T)] = rng.integers(k)
    return truth


def flip(rng: np.random.Generator, truth: np.ndarray, p: float) -> np.ndarray:
    """Channel noise: with probability p a pixel takes one of the other classes."""
    k = int(truth.max()) + 1
    return ((truth + (rng.random(truth.shape) < p) * rng.integers(1, k, truth.shape)) % k).astype("u1")


def synthetic(seed: int) -> Iterator[Case]:
    rng = generator("synthetic", seed)
    flat = (384, 400)

    def case(name: str, truth: np.ndarray, image: np.ndarray) -> Case:
        return Case("segment", "synthetic", name, image.astype("f4"), truth)

    for k, size, sigma in (2, 8, 1.0), (2, 2.5, 0.5), (4, 10, 0.5), (4, 10, 0.9), (7, 12, 0.5):
        truth = scene(rng, flat, k, size)
        yield case(f"grey_k{k}_size{size}_sd{sigma}", truth, truth + sigma * rng.normal(size=flat))
    field = ndimage.gaussian_filter(rng.normal(size=flat), 4)
    truth = (field > np.quantile(field, 0.96)).astype(int)
    yield case("rare_class", truth, truth + 0.7 * rng.normal(size=flat))
    truth = scene(rng, flat, 2, 12)
    yield case("same_mean_other_spread", truth, (1 + 1.5 * truth) * rng.normal(size=flat))
    truth = scene(rng, flat, 3, 12)
    yield case("speckle_3_looks", truth, 2.5**truth * rng.gamma(3, 1 / 3, flat))
    truth = scene(rng, flat, 3, 12)
    noise = ndimage.gaussian_filter(rng.normal(size=flat), 1)
    yield case("correlated_noise", truth, truth + 0.4 * noise / noise.std())
    truth = scene(rng, flat, 3, 8)
    slope = np.add.outer(np.linspace(-0.6, 0.6, flat[0]), np.linspace(-0.4, 0.4, flat[1]))
    yield case("uneven_light", truth, 3 + truth + slope + 0.3 * rng.normal(size=flat))
    truth = scene(rng, (64, 72, 80), 3, 4)
    yield case("volume_k3", truth, truth + 0.7 * rng.normal(size=truth.shape))
    truth = scene(rng, flat, 6, 10)
    yield case("bands12_k6", truth, 0.45 * rng.normal(size=(6, 12))[truth] + rng.normal(size=(*flat, 12)))


def classified(case: Case, seed: int) -> Iterator[Case]:
    """What a per-pixel random forest trained on 1,000 pixels makes of a real image."""
    from sklearn.ensemble import RandomForestClassifier

    pixels = np.nan_to_num(case.data.reshape(case.truth.size, -1).astype("f4"))
    known = np.flatnonzero(case.truth >= 0)
    sample = generator(case.name, seed).choice(known, min(1000, len(known) // 4), replace=False)
    forest = RandomForestClassifier(40, min_samples_leaf=2, random_state=seed)
    forest.fit(pixels[sample], case.truth.ravel()[sample])
    chances = np.zeros((case.truth.size, case.k), "f4")
    chances[:, forest.classes_] = forest.predict_proba(pixels)
    chances = chances.reshape(*case.truth.shape, case.k)
    yield Case("clean", "classifier", case.name, chances.argmax(-1).astype("u1"), case.truth)
    yield Case("refine", "classifier", case.name, chances, case.truth)


def photographed(folder: Path, item: dict, seed: int, tasks: set[str]) -> Iterator[Case]:
    image = read(folder / item["image"])
    if item["band_axis"] is not None:
        image = np.moveaxis(image, item["band_axis"], -1)
    if item["kind"] == "documents" and image.ndim == 3:
        image = image[..., :3]
    truth = renumber(read(folder / item["truth"]), item["unlabelled"])
    mask = read(folder / item["mask"]) > 0 if item.get("mask") else None
    name, family = item["name"], item["kind"]
    if family in CLASSIFIED and tasks & {"clean", "refine"}:
        yield from classified(Case("segment", family, name, image, truth), seed)
    if item.get("derived"):
        image = read(folder / item["derived"])
    yield Case("segment", family, name, image, truth, mask)
    if family == "mri":
        rng, bright = generator(name, seed), np.quantile(image[mask], 0.9)
        noise = 0.07 * bright * rng.normal(size=image.shape)
        yield Case("segment", family, f"{name}+noise", (image + noise).astype("f4"), truth, mask)
        bias = 1 + 0.25 * np.linspace(-1, 1, image.shape[1])[:, None]
        yield Case("segment", family, f"{name}+bias", (image * bias + noise / 2).astype("f4"), truth, mask)


def mapped(folder: Path, item: dict, seed: int) -> Iterator[Case]:
    """The centre of a real class map under channel noise, and a drawing as it is too."""
    truth = read(folder / item["truth"])
    truth = renumber(truth[tuple(slice(max(0, n // 2 - 256), n // 2 + 256) for n in truth.shape)], None)
    if item["kind"] == "binary":
        yield Case("clean", "noiseless", item["name"], truth.astype("u1"), truth)
    for p in 0.05, 0.15, 0.3:
        name = f"{item['name']}+{p:.0%}"
        yield Case("clean", item["kind"], name, flip(generator(name, seed), truth, p), truth)


def load(folder: Path, seed: int, tasks: set[str], only: str = "") -> Iterator[Case]:
    """The cases whose names contain `only`."""

    def every() -> Iterator[Case]:
        for item in json.loads((folder / "manifest.json").read_text()):
            if item["kind"] in PHOTOGRAPHED:
                yield from photographed(folder, item, seed, tasks)
            elif item["kind"] in ("landcover", "binary"):
                yield from mapped(folder, item, seed)
        yield from synthetic(seed)

    return (case for case in every() if case.task in tasks and only in case.name)
