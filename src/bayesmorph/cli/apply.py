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
@options.priors
@options.labelling_options
def apply(model: Path, **shared: Any) -> None:
    """Label an image with a saved model, without fitting again."""
    from bayesmorph.cli.running import Runner

    Runner(bayesmorph.load_model(model).apply, options.Options(**shared), model_file=model).run()
