from functools import partial
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options


@click.command(
    epilog="""\b
Examples:
  bayesmorph refine probabilities.tif classes.tif
  bayesmorph refine scores.npy classes.png --channel-axis 2 --logits
  bayesmorph refine percent.tif landcover.tif --classes 11,42,95 --nodata 255
  bayesmorph refine water.tif mask.tif --full-scale 255"""
)
@options.listed(
    "--classes",
    "CLASSES",
    options.code_or_name,
    "The code of each band, or its name in --legend; 1 to K by default.",
)
@options.flag("--logits", "The bands are logits, not probabilities.")
@click.option("--full-scale", type=float, metavar="VALUE", help="The stored value that means certainty.")
@options.protect
@options.strength
@options.reference
@options.min_size
@options.connectivity
@options.fitting_options
@options.labelling_options
def refine(classes: list[float | str] | None, protect: list[float | str] | None, **keywords: Any) -> None:
    """Turn a classifier's probabilities into a class map.

    IN has a band for each class, or one band with the probability of the second of two.
    """
    from bayesmorph.cli.running import Runner
    from bayesmorph.inputs.values import class_codes
    from bayesmorph.results.legend import as_legend

    given = options.Options.taken_from(keywords)
    legend = as_legend(given.legend)
    codes = None if classes is None else class_codes(classes, legend.names)
    protected = legend.coded(protect or ())  # any other name may be a band's
    Runner(partial(bayesmorph.refine, classes=codes, protect=protected, **keywords), given).run()
