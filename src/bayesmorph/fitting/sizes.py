"""The last step of any verb's fit: a minimum size for its patches."""

from dataclasses import replace

import numpy as np

from bayesmorph.fitting.contract import Fit
from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.sizes import in_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.sieved import SievedClasses, SievedMap


class MinimumSize:
    """`min_size` as a verb is given it, checked before the fit. In a stack it holds for each date."""

    def __init__(self, min_size: int | str | None, given: Input) -> None:
        self._image = given.image
        self._axes = tuple(axis for axis in range(3 - given.image.ndim, 3) if axis != given.dates)
        self._pixels = in_pixels(min_size, given, self._axes)

    def on_classes(self, fit: Fit, codes: Array, protected: Array | None = None) -> Fit:
        """For a predictor of ids. `codes` has a label for each class, and `protected` a flag."""
        protected = np.zeros(fit.classes, bool) if protected is None else protected
        return self._with(fit, SievedClasses(fit.predictor, self._pixels, self._axes, protected, codes))

    def on_map(self, fit: Fit, protect: Array) -> Fit:
        """For a predictor of a map's own codes."""
        return self._with(fit, SievedMap(fit.predictor, self._pixels, self._axes, protect))

    def _with(self, fit: Fit, sieved: SievedClasses | SievedMap) -> Fit:
        if self._pixels == 1:
            return fit
        parameters = fit.parameters | {"min_size": self._pixels}
        return replace(fit, predictor=sieved.on(self._image), parameters=parameters)
