"""The experiments of both papers on generated scenes, as Markdown tables beside the printed figures.

Run `python benchmarks/papers.py`; add `--speed` to time morphology against ICM instead.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from bayesmorph import ICM, Chain, Morphology, Result, clean, scenes, segment

Scene = Callable[..., np.ndarray]
SMOOTH = partial(scenes.blobs, (200, 200), 2, scenes.SMOOTH)
DETAILED = partial(scenes.blobs, (200, 200), 2, scenes.DETAILED)
FINEST = partial(scenes.blobs, (200, 200), 2, 1.0)
FOUR_COLOURS = partial(scenes.blobs, (128, 128), 4, scenes.SMOOTH)
BROAD_COLOURS = partial(scenes.blobs, (128, 128), 4, 20.0)
NOISE_SEEDS = 100  # added to a scene's seed

# The printed figures for the likelihood, the pseudo-likelihood and blind restoration.
CHANNEL_COLUMNS = ("iterations", "calls to f", "final k", "final p %", "wrong %")
CHANNEL_TABLES = [
    (
        "Tables 1 and 2: binary, 15 % flips",
        (SMOOTH, 0.15, 0.35),
        ("7, 5", "30, 22", "4, 4", "14.4, 14.5", "1.8, 1.7"),
        ("9, 4", "30, 15", "3, 3", "13.9, 14.1", "1.8, 1.7"),
        ("20, 19", "", "1, 1", "16.4, 15.9", "3.2, 2.1"),
    ),
    (
        "Table 3: binary, 30 % flips",
        (SMOOTH, 0.3, 0.45),
        ("5, 6", "16, 20", "3, 3", "26.2, 27.0", "6.2, 6.3"),
        ("19, 15", "28, 20", "1, 1", "29.9, 30.2", "4.8, 4.2"),
        ("19, 15", "", "1, 1", "29.9, 30.2", "4.8, 4.2"),
    ),
    (
        "Table 4: four colours, 15 % noise",
        (FOUR_COLOURS, 0.15, 0.35),
        ("3", "19", "5", "14.2", "0.8"),
        ("4", "17", "3", "14.7", "0.5"),
        ("4", "", "1", "15.2", "0.7"),
    ),
    (
        "Table 5: four colours, 30 % noise",
        (FOUR_COLOURS, 0.3, 0.45),
        ("5", "24", "4", "28.9", "1.9"),
        ("5", "20", "3", "29.4", "1.5"),
        ("4", "", "1", "30.4", "1.2"),
    ),
]
# The printed figures for EM, ICM and morphology.
GREY_COLUMNS = ("iterations", "calls to f", "final k", "final p %", "final β", "wrong %")
GREY_TABLES = [
    (
        "Table 6: grey levels, sd 0.3",
        (0.3, 0.15),
        ("", "", "", "", "", "4.5"),
        ("7", "89", "", "", "1.03", "0.3"),
        ("3", "16", "4", "4.4", "", "0.6"),
    ),
    (
        "Table 7: grey levels, sd 0.5",
        (0.5, 0.45),
        ("", "", "", "", "", "15.25"),
        ("14", "176", "", "", "0.91", "1.2"),
        ("4", "13", "3", "14.6", "", "1.7"),
    ),
]
CHAIN_METHODS = {
    "A1: ICM, Derin-Elliott": ICM(estimator="derin-elliott"),
    "A2: rows": Chain(scan="rows"),
    "A3: Hilbert": Chain(),
    "2 scans": Chain(scans=2),
    "4 scans": Chain(scans=4),
}
CHAIN_SCENES = [
    ("finest, sd 0.5", FINEST, 0.5, ()),
    ("detailed, sd 0.5", DETAILED, 0.5, ("15.67", "15.24", "11.48")),
    ("smooth, sd 0.5", SMOOTH, 0.5, ("7.20", "9.10", "7.40")),
    ("detailed, sd 0.75", DETAILED, 0.75, ()),
    ("smooth, sd 0.75", SMOOTH, 0.75, ()),
    ("detailed, sd 1", DETAILED, 1.0, ()),
    ("smooth, sd 1", SMOOTH, 1.0, ()),
]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(row), "|")
    print()


def figures(result: Result, truth: np.ndarray) -> dict[str, float | None]:
    summary = result.summary()
    found = summary["parameters"]
    return {
        "iterations": summary["iterations"],
        "calls to f": summary.get("criterion_calls") or None,
        "final k": found.get("rank"),
        "final p %": 100 * found["p"] if "p" in found else None,
        "final β": found.get("beta"),
        "wrong %": 100 * (result.labels != truth).mean(),
    }


def cell(runs: list[dict], column: str, printed: str = "") -> str:
    """Our mean over the seeds, with the printed figure in brackets."""
    values = [run[column] for run in runs if run[column] is not None]
    ours = f"{np.mean(values):.{2 if column in ('final β', 'wrong %') else 1}f}" if values else ""
    return f"{ours} ({printed})" if printed else ours


def row(name: str, runs: list[dict], columns: Sequence[str], printed: Sequence[str] = ()) -> list[str]:
    return [name, *map(partial(cell, runs), columns, printed or [""] * len(columns))]


def restorations(method: object, scene: Scene, p: float, seeds: int) -> list[dict]:
    truths = [scene(rng=seed) for seed in range(seeds)]
    noisy = [scenes.flip(truth, p, NOISE_SEEDS + seed) for seed, truth in enumerate(truths)]
    return [figures(clean(y, method=method), x) for x, y in zip(truths, noisy, strict=True)]


def grey_levels(truth: np.ndarray, sd: float, seed: int) -> np.ndarray:
    image = scenes.add_noise(truth, sd, NOISE_SEEDS + seed)
    return np.round((image - image.min()) * (255 / np.ptp(image))).astype(np.uint8)


def segmentations(method: object, scene: Scene, sd: float, seeds: int) -> list[dict]:
    truths = [scene(rng=seed) for seed in range(seeds)]
    return [
        figures(segment(grey_levels(x, sd, seed), 2, method=method), x + 1) for seed, x in enumerate(truths)
    ]


def channel_tables(seeds: int) -> None:
    for title, (scene, p, p0), likelihood, pseudo, blind in CHANNEL_TABLES:
        cases = [
            (f"likelihood, p0 {p0}", Morphology(criterion="likelihood", p0=p0), scene, likelihood),
            (f"pseudo-likelihood, p0 {p0}", Morphology(p0=p0), scene, pseudo),
            ("blind", "majority", scene, blind),
            ("pseudo-likelihood, no p0", "morphology", scene, ()),
        ]
        if scene is FOUR_COLOURS:
            cases.append(("the same, on broad regions", "morphology", BROAD_COLOURS, ()))
        rows = [
            row(name, restorations(method, where, p, seeds), CHANNEL_COLUMNS, printed)
            for name, method, where, printed in cases
        ]
        print_table(title, ("method", *CHANNEL_COLUMNS), rows)


def grey_tables(seeds: int) -> None:
    for title, (sd, p0), em, icm, morphology in GREY_TABLES:
        cases = [
            ("EM", "mixture", em),
            ("ICM", "icm", icm),
            (f"morphology, p0 {p0}", Morphology(p0=p0), morphology),
            ("morphology, no p0", "morphology", ()),
            ("the same, alternating 3 times", Morphology(alternations=3), ()),
        ]
        rows = [
            row(name, segmentations(how, SMOOTH, sd, seeds), GREY_COLUMNS, printed)
            for name, how, printed in cases
        ]
        print_table(title, ("method", *GREY_COLUMNS), rows)


def chain_table(seeds: int) -> None:
    rows = []
    for name, scene, sd, printed in CHAIN_SCENES:
        runs = [segmentations(method, scene, sd, seeds) for method in CHAIN_METHODS.values()]
        rows.append([name, *(cell(run, "wrong %", *printed[i : i + 1]) for i, run in enumerate(runs))])
    print_table("Emsalem's table 1: wrong pixels in %", ("scene", *CHAIN_METHODS), rows)


def milliseconds(call: Callable[[], object], repeats: int = 5) -> float:
    """The best of several calls, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:])


def speed_table() -> None:
    """The whole call on one core, the mixture's fit included."""
    rows = []
    for shape, classes, bands, sd, printed in [
        ((200, 200), 2, 1, 0.3, "4.1"),
        ((200, 200), 2, 1, 0.5, "7.9"),
        ((128, 128), 3, 1, 0.3, "3.5"),
        ((72, 144), 6, 12, 1.5, "13.0"),
        ((2048, 2048), 2, 1, 0.5, ""),
        ((2048, 2048), 6, 12, 1.5, ""),
    ]:
        truth = scenes.blobs(shape, classes)
        image = np.array([grey_levels(truth, sd, band) for band in range(bands)])
        icm, morphology = (
            milliseconds(partial(segment, image, classes, method=method, channel_axis=0, threads=1))
            for method in ("icm", "morphology")
        )
        name = f"{shape[0]} × {shape[1]}, {classes} classes, {bands} band(s), sd {sd}"
        rows.append([name, f"{icm:.1f}", f"{morphology:.1f}", f"{icm / morphology:.1f}", printed])
    print_table(
        "Morphology against ICM", ("scene", "ICM ms", "morphology ms", "ratio", "printed ratio"), rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="how many scenes each figure averages")
    parser.add_argument("--speed", action="store_true", help="time morphology against ICM")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.speed:
        speed_table()
    else:
        for tables in channel_tables, grey_tables, chain_table:
            tables(arguments.seeds)


if __name__ == "__main__":
    main()
