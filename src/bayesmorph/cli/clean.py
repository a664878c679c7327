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
  bayesmorph clean mask.png cleaned.png --method morphology --set p0=0.2
  bayesmorph clean tiles/*.tif --out-dir cleaned --co COMPRESS=ZSTD"""
)
@options.method("morphology, majority, patterns")
@options.listed("--protect", "CODES", options.number, "Classes that neither shrink nor grow.")
@options.strength
@options.fitting_options
@options.labelling_options
def clean(
    method: str, settings: dict[str, str], protect: list[float] | None, strength: float, **shared: Any
) -> None:
    """Remove the noise from a class map.

    OUT keeps the codes, type, nodata and colours of IN. In a map saved as RGB, each colour is a class.
    """
    from bayesmorph.cli.running import Runner
    from bayesmorph.cli.settings import choose

    chosen = choose("clean", method, settings)
    verb = partial(bayesmorph.clean, method=chosen, protect=protect or (), strength=strength)
    Runner(verb, options.Options(**shared)).run()
