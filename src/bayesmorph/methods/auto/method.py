"""The default of `segment`: stages propose models, and one rule chooses among them."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.border import BorderPredictor, constant_value
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.search import best_model
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.seeded.atlas import fit_atlas
from bayesmorph.methods.seeded.method import fit_seeded
from bayesmorph.methods.shared.contract import Fit, Measurements
from bayesmorph.methods.shared.preparation import constant_class_note
from bayesmorph.methods.shared.seeds import MOST_CLASSES


@dataclass(frozen=True, kw_only=True)
class Auto(AutoSettings):
    """`MeanField` with more parts. Each is chosen from the data unless it is set here.

    Parameters
    ----------
    texture
        Whether the classes differ in grain, direction or local energy, and not in their values.
    noise
        "white" fits constant classes by mean-field EM; "correlated" (or "textured") rules that out.
    stabilise
        A root or log of the values above the darkest, for noise that grows with them, such as speckle.
    outliers
        Whether to level isolated extreme pixels.
    shading
        A smooth offset or gain under all classes: one quadratic ("broad"), or local ("medium", "fine").
    smoothing
        The deviation, in pixels, of a Gaussian blur of the features.
    rims
        Whether to dissolve a thin band of a middle class where an edge between two others is blurred.
    components
        How many principal components of the bands to keep.
    covariance, beta, sweeps, max_iterations
        As for `MeanField`.
    """

    name: ClassVar[str] = "auto"

    def fit_segment(self, problem: Measurements) -> Fit:
        if problem.seeds is not None:
            return fit_seeded(problem, problem.seeds, self.fit_segment, insist=self != Auto())
        if problem.image.priors is not None:
            return fit_atlas(problem, self, self.fit_segment)
        if problem.features.steps and self.stabilise not in (None, "none"):
            raise ValueError("stabilise and transform both change the values; give only one")
        proposer, has_room = self._proposer(problem), problem.n_classes not in (1, MOST_CLASSES)
        border = constant_value(proposer.sites.mosaic, proposer.sites.measured) if has_room else None
        if border is None:
            return _fit(proposer, problem.n_classes)
        return _fit_with_border(self._proposer(problem.without(border)), problem.n_classes, border)

    def _proposer(self, problem: Measurements) -> Proposer:
        features = problem.features
        if self.components:
            features = features.compact(problem.pixels.values, self.components)
        return Proposer(Sites.draw(problem.image, features, problem.pixels.places, self.outliers), self)


def _fit(proposer: Proposer, asked: int | None) -> Fit:
    """A count that was found goes the same way as one that was given, and so gives the same labels."""
    count, table = (asked, None) if asked else proposer.count()
    model, proposals = best_model(proposer, asked or max(count, 2))
    fit = model.as_fit(proposals)
    if table is None:
        return fit
    return replace(
        fit, details=fit.details | {"n_classes_scores": table}, notes=fit.notes * (fit.classes == 1)
    )


def _fit_with_border(proposer: Proposer, asked: int | None, border: Array) -> Fit:
    """The border is one of the classes asked for, unless that would merge two that plainly differ."""
    is_extra = asked is not None and proposer.count()[0] >= asked
    fit = _fit(proposer, asked and asked - (not is_extra))
    assert fit.labelled is not None
    (values, ids), classes = fit.labelled, fit.classes + 1
    extra = [f"a constant region got a class beside the {asked} that were asked for"] * is_extra
    some = np.tile(border[: len(values), None], len(ids))
    return replace(
        fit,
        predictor=BorderPredictor(classes, border, fit.predictor),
        classes=classes,
        labelled=(np.hstack([values, some]), np.append(ids, np.full_like(ids, classes))),
        details=fit.details | {"explanation": f"{fit.details['explanation']} One more is a constant region."},
        notes=(*fit.notes, constant_class_note(border), *extra),
    )
