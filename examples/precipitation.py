"""Forbes and Raftery's climate study (§5.4): six zones from twelve monthly maps of precipitation.

Run `python examples/precipitation.py MAPS PICTURE` on a global grid of (month, latitude, longitude).
"""

import argparse
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import bayesmorph
from bayesmorph import Morphology, Result

ZONES = 6
METHODS = {"EM": "mixture", "ICM": "icm", "morphology": Morphology(start_rank=1)}
COLOURS = matplotlib.colormaps["viridis_r"].resampled(ZONES)


def print_table(results: dict[str, Result]) -> None:
    print("| method | iterations | calls to f | final k | final p | final β |\n" + "| --- " * 6 + "|")
    for name, result in results.items():
        summary = result.summary()
        figures = summary["iterations"], summary.get("criterion_calls")
        figures += tuple(summary["parameters"].get(key) for key in ("rank", "p", "beta"))
        print(f"| {name} |", " | ".join("" if value is None else f"{value:.4g}" for value in figures), "|")


def draw(results: dict[str, Result]) -> Figure:
    """The three maps, and the mean year of each of morphology's zones."""
    figure = Figure(figsize=(12, 7), layout="constrained")
    *maps, years = figure.subplots(2, 2).flat
    for panel, (name, result) in zip(maps, results.items(), strict=True):
        zones = np.ma.masked_equal(result.labels, 0)
        panel.imshow(zones, cmap=COLOURS, vmin=0.5, vmax=ZONES + 0.5, interpolation="nearest")
        panel.set(title=name, xticks=[], yticks=[])
    summary = results["morphology"].summary()
    for zone in summary["classes"]:
        if zone["pixels"]:
            years.plot(
                summary["bands_used"],
                zone["mean"],
                "o-",
                color=COLOURS(zone["label"] - 1),
                label=zone["label"],
            )
    years.set(title="the mean year of each zone", ylabel="precipitation, in the file's unit")
    years.set_xticks(range(1, 13), list("JFMAMJJASOND"))
    years.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def main(words: Sequence[str] | None = None) -> dict[str, Result]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", help="a file of twelve bands")
    parser.add_argument("picture", help="where to draw the zones")
    parser.add_argument("--variable", help="which one, in a file of several")
    arguments = parser.parse_args(words)
    try:
        months = bayesmorph.io.read(arguments.maps, variable=arguments.variable, channel_axis=0)
        if len(months.data.shape) != 3 or months.data.shape[0] != 12:
            raise ValueError(f"{arguments.maps} must hold 12 maps, but its shape is {months.data.shape}")
        results = {
            name: bayesmorph.segment(months, ZONES, method=method, transform=0.25, wrap=-1)
            for name, method in METHODS.items()
        }
        draw(results).savefig(arguments.picture)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    print_table(results)
    return results


if __name__ == "__main__":
    main()
