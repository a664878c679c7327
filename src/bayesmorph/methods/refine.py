"""The default of `refine`: a classifier's probabilities as the evidence for a region prior."""

from bayesmorph.fitting.contract import Fit
from bayesmorph.grid.evidence import NATS
from bayesmorph.grid.image import Image
from bayesmorph.grid.sample import draw_patches
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods import regions
from bayesmorph.predictors.regions import ScoresInRegions
from bayesmorph.predictors.scores import Scores
from bayesmorph.stats.regions import RegionPrior


def fit_scores(
    image: Image, logits: bool, full_scale: float | None, strength: float, protected: Array
) -> Fit:
    """`protected` has a flag for each class."""
    scores = Scores(logits, full_scale or 1.0)
    is_whole = image.n_bands == 1 and image.packing is None and image.data.dtype.kind in "iu"
    if is_whole and not logits and full_scale is None:
        raise ValueError(
            "integers in one band need full_scale (--full-scale), the value of certainty, such as 100 or 255"
        )
    places = scores.check(image)
    trust, prior = 1.0, RegionPrior(0.0, sweeps=1, nats=NATS)
    if strength and len(places):
        window = draw_patches(image, places, *regions.SAMPLES[image.ndim]).window
        trust, prior = regions.fit_to_scores(scores.read(window), logits, window, image.ndim)
        prior = regions.strengthened(prior, strength)
    parameters, weighing = regions.describe(prior)
    explanation = f"Raised the probabilities to the power {trust:.2f}, and {weighing}."
    predictor = ScoresInRegions(scores, trust, prior, image.ndim, protected)
    return Fit(
        predictor, len(protected), 1, True, {"trust": trust, **parameters}, {"explanation": explanation}
    )
