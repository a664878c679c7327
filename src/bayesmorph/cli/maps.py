"""The options about classes and patches, which several commands share."""

from pathlib import Path

from bayesmorph.cli import options

protect = options.listed("--protect", "CODES", options.number, "Classes that neither shrink nor grow.")
min_size = options.single(
    "--min-size",
    "SIZE",
    str,
    "Join smaller patches to a neighbour. In pixels, or an area or volume such as 0.5ha or 20mm3.",
)


def read_confusion(text: str) -> list[list[float]]:
    return [[float(cell) for cell in row.split(",")] for row in Path(text).read_text().splitlines()]
