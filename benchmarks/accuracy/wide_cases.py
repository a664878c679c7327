"""The wide board's cases: real images from many sources, each with the jobs that users do with it.

They are in the data folder's `wide/`. Its manifest.json lists each image's `name`, `source` and `family`, the
paths of its `image` (bands last), its `truth` and perhaps a `mask`, and the truth's `unlabelled` code.
An image of the family "probability" is a classifier's output for the second of two classes, from 0 to 255.

A case's family here is its source, so that a source with many images counts once in a mean.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import strokes
from cases import Case, generator, read, renumber

TASKS = ("segment", "seeded", "steady", "clean", "refine")
JUDGED_PIXELS = 30_000  # enough for a tenth of a point, and the peer's filter bank stays small
TRAINING_PIXELS = 50  # of each class


@dataclass(frozen=True, kw_only=True)
class SeededCase(Case):
    seeds: np.ndarray

    @cached_property
    def judged(self) -> np.ndarray:
        """The flat indices of some pixels that have a truth and no stroke."""
        unmarked = np.flatnonzero((self.seeds == 0) & (self.truth >= 0))
        return generator(self.name, 0).permutation(unmarked)[:JUDGED_PIXELS]

    def score(self, labels: np.ndarray) -> float:
        """Mean IoU % at the judged pixels. The strokes name the classes, so nothing is matched."""
        found, truth = np.ravel(labels)[self.judged].astype(int), self.truth.ravel()[self.judged] + 1
        marked, true, both = (
            np.bincount(codes, minlength=self.k + 1)[1:] for codes in (found, truth, truth[found == truth])
        )
        return float(100 * np.mean(both / np.maximum(marked + true - both, 1)))


def forest_probabilities(case: Case, seed: int) -> np.ndarray:
    """The output of a small random forest that sees each pixel alone."""
    from sklearn.ensemble import RandomForestClassifier

    rng = generator(case.name, seed)
    members = (np.flatnonzero(case.truth == label) for label in range(case.k))
    training = np.hstack([rng.choice(places, TRAINING_PIXELS) for places in members])
    table = np.nan_to_num(case.data.astype(np.float32)).reshape(case.truth.size, -1)
    forest = RandomForestClassifier(n_estimators=25, random_state=seed)
    forest.fit(table[training], case.truth.flat[training])
    return forest.predict_proba(table).reshape(*case.truth.shape, -1).astype(np.float32)


def _classified(case: Case, probabilities: np.ndarray) -> Iterator[Case]:
    yield replace(case, task="clean", data=probabilities.argmax(-1).astype(np.uint8), mask=None)
    yield replace(case, task="refine", data=probabilities, mask=None)


def _cases_of(folder: Path, item: dict, seed: int, tasks: set[str]) -> Iterator[Case]:
    name, source, image = item["name"], item["source"], read(folder / item["image"])
    truth = renumber(read(folder / item["truth"]), item["unlabelled"])
    mask = read(folder / item["mask"]) > 0 if item.get("mask") else None
    case = Case("segment", source, name, image, truth, mask)
    if item["family"] == "probability":
        yield from _classified(case, np.stack([255 - image, image], axis=-1) / np.float32(255))
        return
    yield case
    yield replace(case, task="steady")
    if "seeded" in tasks:
        seeds = strokes.paint(generator(name, seed), truth, mask)
        yield SeededCase("seeded", source, name, image, truth, mask, seeds=seeds)
    # Each source gives a map of its first image, or of its first two if they have several bands.
    is_early = name.endswith("_1" if case.channel_axis is None else ("_1", "_2"))
    if is_early and truth.ndim == 2 and item["family"] != "texture" and tasks & {"clean", "refine"}:
        yield from _classified(case, forest_probabilities(case, seed))


def load(folder: Path, seed: int, tasks: set[str], only: str = "") -> Iterator[Case]:
    """The cases of the images whose names contain `only`."""
    for item in json.loads((folder / "wide" / "manifest.json").read_text()):
        if only in item["name"]:
            yield from (case for case in _cases_of(folder / "wide", item, seed, tasks) if case.task in tasks)
