"""`--reference`, which `clean` and `refine` share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from bayesmorph import io
from bayesmorph.cli.options import Options
from bayesmorph.io.formats import split_suffix
from bayesmorph.results.result import Result


@dataclass(frozen=True)
class WithReference:
    """A verb that is also given the reference, if there is one, on the grid of each input.

    The input gets the legend's names, by which the reference and other options may then call its classes.
    """

    verb: Callable[..., Result]
    options: Options

    def __post_init__(self) -> None:
        if self.options.class_field and not self.options.reference:
            raise click.UsageError("--class-field is for the shapes of --reference.")

    def __call__(self, raster: io.Raster, **keywords: Any) -> Result:
        options = self.options
        if options.legend:
            raster = replace(raster, class_names=options.legend.names_over(raster.class_names))
        if options.reference:
            name, _ = split_suffix(raster.origin.paths[0])
            path = Path(str(options.reference).replace("{name}", name))
            keywords["reference"] = io.read_onto(
                path, raster, class_field=options.class_field, layer=options.layer, lazy=True
            )
        return self.verb(raster, **keywords)
