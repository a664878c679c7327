"""Fast, unsupervised Bayesian segmentation.

`segment` turns measurements into classes, `clean` removes the noise from a class map, and `refine` turns a
classifier's probabilities into a map. `objects` and `sample` take a map on to the numbers in a report.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesmorph import io as io
    from bayesmorph import metrics as metrics
    from bayesmorph import operators as operators
    from bayesmorph import scenes as scenes
    from bayesmorph import video as video
    from bayesmorph.api.clean import clean as clean
    from bayesmorph.api.fit import fit as fit
    from bayesmorph.api.refine import refine as refine
    from bayesmorph.api.segment import segment as segment
    from bayesmorph.api.timelapse import TimeLapse as TimeLapse
    from bayesmorph.core.raster import Raster as Raster
    from bayesmorph.methods.auto.method import Auto as Auto
    from bayesmorph.methods.maps.clean import Learned as Learned
    from bayesmorph.methods.maps.clean import Patterns as Patterns
    from bayesmorph.methods.published.chain import Chain as Chain
    from bayesmorph.methods.published.icm import ICM as ICM
    from bayesmorph.methods.published.meanfield import MeanField as MeanField
    from bayesmorph.methods.published.mixture import Mixture as Mixture
    from bayesmorph.methods.published.morphology import Majority as Majority
    from bayesmorph.methods.published.morphology import Morphology as Morphology
    from bayesmorph.reports.areas import sample as sample
    from bayesmorph.reports.measuring import Objects as Objects
    from bayesmorph.reports.measuring import objects as objects
    from bayesmorph.results.legend import ClassLegend as ClassLegend
    from bayesmorph.results.result import Model as Model
    from bayesmorph.results.result import Result as Result
    from bayesmorph.results.result import load_model as load_model

__version__ = "0.2.0"

# Imported on first use, so that `bayesmorph --help` does not wait for Numba.
_MODULES = ("io", "metrics", "operators", "scenes", "video")
_HOMES = {
    "segment": "api.segment",
    "fit": "api.fit",
    "clean": "api.clean",
    "refine": "api.refine",
    "TimeLapse": "api.timelapse",
    "Raster": "core.raster",
    "Auto": "methods.auto.method",
    "MeanField": "methods.published.meanfield",
    "Learned": "methods.maps.clean",
    "Patterns": "methods.maps.clean",
    "Chain": "methods.published.chain",
    "ICM": "methods.published.icm",
    "Mixture": "methods.published.mixture",
    "Majority": "methods.published.morphology",
    "Morphology": "methods.published.morphology",
    "objects": "reports.measuring",
    "Objects": "reports.measuring",
    "sample": "reports.areas",
    "ClassLegend": "results.legend",
    "Model": "results.result",
    "load_model": "results.result",
    "Result": "results.result",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
