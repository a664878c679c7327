from functools import partial
from pathlib import Path
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options


@click.command(
    epilog="""\b
Examples:
  bayesmorph segment may.tif may-classes.tif -k 5 --save-model model.json
  bayesmorph apply model.json june.tif june-classes.tif
  bayesmorph apply model.json scenes/*.tif --out-dir classes"""
)
@click.argument("model", type=options.PATH)
@click.option(
    "--normalise/--no-normalise",
    default=None,
    help="Bring each band to the level and contrast of the fitted images. By default, as the model says.",
)
@options.missing
@options.priors
@options.labelling_options
def apply(model: Path, normalise: bool | None, missing: str | None, **shared: Any) -> None:
    """Label an image with a saved model, without fitting again."""
    from bayesmorph.cli.running import Runner

    verb = partial(bayesmorph.load_model(model).apply, normalise=normalise, missing=missing)
    Runner(verb, options.Options(**shared), model_file=model).run()
