"""Forbes and Raftery's PET study (§5.3): three classes, and how uneven the uptake is in each.

Run `python examples/pet.py SCAN PICTURE` on a slice or a volume.
"""

import argparse
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import bayesmorph
from bayesmorph import Morphology, Raster, Result

METHODS = {"EM": "mixture", "ICM": "icm", "morphology": Morphology(p0=0.45)}
COLOURS = ListedColormap(["white", "#30123b", "#28bceb", "#fb8022"])


def print_tables(results: dict[str, Result]) -> None:
    summaries = {name: result.summary() for name, result in results.items()}
    print("| method | iterations | calls to f | final k | final p | final β |\n" + "| --- " * 6 + "|")
    for name, summary in summaries.items():
        figures = summary["iterations"], summary.get("criterion_calls")
        figures += tuple(summary["parameters"].get(key) for key in ("rank", "p", "beta"))
        print(f"| {name} |", " | ".join("" if value is None else f"{value:.4g}" for value in figures), "|")
    print("\n| method | class | pixels | mean | sd | coefficient of variation |\n" + "| --- " * 6 + "|")
    for name, summary in summaries.items():
        for entry in summary["classes"]:
            figures = ("" if entry[key] is None else f"{entry[key]:.3g}" for key in ("mean", "std", "cv"))
            print(f"| {name} | {entry['label']} | {entry['pixels']} |", " | ".join(figures), "|")


def draw(scan: Raster, results: dict[str, Result]) -> Figure:
    """Of a volume, the slice along the last axis that has the most of the brightest class."""
    maps = {name: np.atleast_3d(result.labels) for name, result in results.items()}
    where = np.s_[..., (maps["ICM"] == maps["ICM"].max()).sum(axis=(0, 1)).argmax()]
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(maps))
    first.imshow(np.atleast_3d(scan.data)[where], cmap="gray")
    first.set(title="scan", xticks=[], yticks=[])
    for panel, (name, labels) in zip(others, maps.items(), strict=True):
        panel.imshow(labels[where], cmap=COLOURS, vmin=0, vmax=3, interpolation="nearest")
        panel.set(title=name, xticks=[], yticks=[])
    return figure


def main(words: Sequence[str] | None = None) -> dict[str, Result]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", help="a file of one band")
    parser.add_argument("picture", help="where to draw the segmentations")
    parser.add_argument("--slice", type=int, help="segment just this slice, along the last axis, of a volume")
    parser.add_argument("--transform", help='such as "sqrt", for a scan with a long tail of bright values')
    arguments = parser.parse_args(words)
    try:
        scan = bayesmorph.io.read(arguments.scan, channel_axis=None)
        if arguments.slice is not None:
            scan = bayesmorph.io.read(
                arguments.scan, channel_axis=None, select={scan.axes[-1]: arguments.slice}
            )
        results = {
            name: bayesmorph.segment(scan, 3, method=method, transform=arguments.transform)
            for name, method in METHODS.items()
        }
        draw(scan, results).savefig(arguments.picture)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    print_tables(results)
    return results


if __name__ == "__main__":
    main()
