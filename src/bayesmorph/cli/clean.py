from functools import partial
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options


@click.command(
    epilog="""\b
Examples:
  bayesmorph clean landcover.tif cleaned.tif --plot changes.png
  bayesmorph clean landcover.tif cleaned.tif --protect 11,21 --strength 2
  bayesmorph clean landcover.tif cleaned.tif --min-size 0.5ha --confusion matrix.csv
  bayesmorph clean landcover.tif cleaned.tif --reference points.gpkg --class-field cover
  bayesmorph clean mask.png cleaned.png --method morphology --set p0=0.2
  bayesmorph clean tiles/*.tif --out-dir cleaned --co COMPRESS=ZSTD"""
)
@options.method("morphology, majority, patterns")
@options.protect
@options.strength
@options.reference
@options.min_size
@options.connectivity
@options.confusion
@options.fitting_options
@options.labelling_options
def clean(method: str, settings: dict[str, str], protect: list[float | str] | None, **keywords: Any) -> None:
    """Remove the noise from a class map.

    OUT keeps the codes, type, nodata and colours of IN. In a map saved as RGB, each colour is a class.
    Other bands, such as one for each year, are cleaned together.
    """
    from bayesmorph.cli.running import Runner
    from bayesmorph.cli.settings import choose

    given = options.Options.taken_from(keywords)
    chosen = choose("clean", method, settings)
    matrix = given.confusion.matrix if given.confusion else None
    verb = partial(bayesmorph.clean, method=chosen, protect=protect or (), confusion=matrix, **keywords)
    Runner(verb, given).run()
