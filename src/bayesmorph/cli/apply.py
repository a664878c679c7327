from functools import partial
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
def apply(**keywords: Any) -> None:
    """Label an image with a saved model, without fitting again."""
    from bayesmorph.cli.running import Runner

    model = bayesmorph.load_model(keywords["model"])
    given = options.Options.taken_from(keywords)
    Runner(partial(model.apply, **keywords), given).run()
