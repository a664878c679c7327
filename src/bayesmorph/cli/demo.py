import time
from pathlib import Path
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options

SIDE, CLASSES, NOISE = 512, 4, 0.5
MARGIN, CAPTION = 12, 34


@click.command(epilog="\b\nExample:\n  bayesmorph demo --plot before-and-after.png")
@options.file("--plot", "Where the picture goes; bayesmorph-demo.png by default.")
@options.segment_method
@options.overwrite
@options.threads
@options.as_json
@options.quiet
def demo(
    plot: Path | None,
    method: str,
    settings: dict[str, str],
    overwrite: bool,
    threads: int | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Segment a made-up noisy scene, and draw it before and after.

    It needs no file and no network.
    """
    from bayesmorph import io, metrics, scenes
    from bayesmorph.cli.settings import choose
    from bayesmorph.cli.terminal import Terminal

    target = plot or Path("bayesmorph-demo.png")
    chosen = choose("segment", method, settings)
    if target.suffix.lower() != ".png":
        raise ValueError(f"The demo's picture is a PNG, so end {target} with .png.")
    # Running the demo again replaces its own picture.
    overwrite = overwrite or plot is None
    io.check_output(target, overwrite)
    terminal = Terminal(quiet, as_json)
    with terminal.listening(), terminal.progress("Segmenting a noisy scene"):
        truth = scenes.blobs((SIDE, SIDE), CLASSES, size=12) + 1
        image = scenes.add_noise(truth, NOISE)
        # The first call loads or compiles the kernels.
        bayesmorph.segment(image, CLASSES, method=chosen, threads=threads)
        start = time.perf_counter()
        result = bayesmorph.segment(image, CLASSES, method=chosen, threads=threads)
        seconds = time.perf_counter() - start
        nearest = image.round().clip(1, CLASSES).astype(truth.dtype)
        before, after = (metrics.wrong_percent(labels, truth) for labels in (nearest, result.labels))
        summary = result.summary()
    panels = {
        "Noisy image": _grey(image),
        f"Thresholds: {before:.1f} % wrong": _coloured(nearest),
        f"bayesmorph: {after:.1f} % wrong": _coloured(result.labels),
    }
    with io.atomic(target, overwrite=overwrite) as staged:
        _side_by_side(panels).save(staged, "PNG")
    terminal.summary(summary, result.colours())
    terminal.say(
        f"Thresholds midway between the true means get {before:.1f} % of the {SIDE} × {SIDE} pixels wrong. "
        f"bayesmorph gets {after:.1f} % wrong, in {1000 * seconds:.0f} ms."
    )
    terminal.say(f"The picture is in {target}.")
    found = {
        "wrong_percent": after,
        "thresholds_wrong_percent": before,
        "seconds": seconds,
        "plot": str(target),
    }
    terminal.json(summary | found)


def _grey(image: Any) -> Any:
    """Return the image as bytes, from two deviations below the darkest class to two above the brightest."""
    low, high = 1 - 2 * NOISE, CLASSES + 2 * NOISE
    return (255 * (image - low) / (high - low)).clip(0, 255).astype("u1")


def _coloured(labels: Any) -> Any:
    from bayesmorph.results.colours import class_colours

    return class_colours(CLASSES)[labels - 1]


def _side_by_side(panels: dict[str, Any]) -> Any:
    """Return the panels as one picture, drawn with Pillow since the core install has no Matplotlib."""
    from PIL import Image, ImageDraw

    sheet = Image.new("RGB", (MARGIN + len(panels) * (SIDE + MARGIN), CAPTION + SIDE + MARGIN), "white")
    for at, (caption, pixels) in enumerate(panels.items()):
        left = MARGIN + at * (SIDE + MARGIN)
        sheet.paste(Image.fromarray(pixels), (left, CAPTION))
        ImageDraw.Draw(sheet).text((left, 6), caption, "black", font_size=20)
    return sheet
