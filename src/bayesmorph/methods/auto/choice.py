"""How the default chooses among its candidates.

Classes that are constant but for noise are the plainest model, and win wherever they hold. Otherwise every
candidate gets one score. Likelihood would be a poor one on real images, because it spends a broad class on
edges and stains. So the score asks how well the classes stand apart, and each further part has a price.
"""

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from bayesmorph.kernels.summaries import products, solve
from bayesmorph.methods.auto.candidates import CONSTANT_RECIPES, LIT_RECIPES, Candidate, Spaces, usual_recipes
from bayesmorph.methods.auto.constant import CORRELATED, far_correlation, is_mostly_white_noise
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.texture import TextureCandidate, TextureSample
from bayesmorph.methods.published.meanfield import PATTERN
from bayesmorph.methods.shared.feature_sample import correlation
from bayesmorph.methods.shared.separation import VALLEY, Separation, variance

# Scores and prices are in nats for each site.
VALLEY_WEIGHT = 0.7  # of the depth of the valleys between the classes, beside their gain over one Gaussian
CONSTANT_VALLEY_WEIGHT = 0.1  # the same, for classes that are constant but for noise
DEEP_VALLEY = 2.5  # more depth is no more evidence
SMALL_SHARE = 0.1  # of the image: a split that sets less apart counts in proportion
RARE = 0.01  # of the image: classes that set less apart are objects on a background
PRICE = 0.05  # of each part of a recipe, so that the plainer of two similar models wins
PRICES = {
    "root": -0.03,  # real classes spread more as they get brighter, so it wins a tie
    "hue": 0.1,  # it throws away the brightness, which users expect to count
}
ROOT_LOSS = 0.5  # of the root's loss on a single peak; it would always nearly tie with the values otherwise
CHANCE_GAIN = 0.01  # a mixture can gain this much from the few points in any tail
SLIGHT_SHADING = 0.25  # the further price of a shading that hardly varies, beside the classes under it
NARROW_TEXTURE = 1.2  # the price of textures that change from cell to cell, as the edges of any object do
BRIGHT_TEXTURE = 2.5  # the price of textures that their brightness tells apart anyway, with sharper edges
LEAST_TEXTURE = 0.1  # a texture that scores less is too doubtful to win, however poor the values
BEST_TEXTURE = 0.4  # no texture scores more, so classes of values that do always win
CLEAR_GAIN = 0.35  # classes that gain this much are clear even without a valley, as ink is on paper
INK_EDGES = 0.2  # ink accounts for this much more of the image's edges than the stains under it
NEARLY_CONSTANT = 0.4  # the correlation of residuals up to which other starts may find constant classes
STRONG_LIGHT = 0.25  # of the variance: two classes without a valley only outline a trend that has so much
NO_CLASSES = -1.0  # the score of a candidate that has found none

Scores = list[tuple[Candidate | TextureCandidate, float]]


@dataclass(frozen=True, eq=False)
class Choice:
    """The `winner`, and all candidates with their `scores`. `is_constant` says that its classes are."""

    winner: Candidate | TextureCandidate
    scores: Scores
    is_constant: bool = False

    def found_by(self, clustering: str) -> Candidate | None:
        """Return the first candidate of values that was clustered in the way named, if any."""
        of_values = (each for each, _ in self.scores if isinstance(each, Candidate))
        return next((each for each in of_values if each.recipe.clustering == clustering), None)

    def won_by(self, candidate: Candidate) -> "Choice":
        """Return the choice with another winner, which is scored if it is new."""
        scores = dict(self.scores)
        scores.setdefault(candidate, constant_score(candidate) if self.is_constant else score(candidate))
        return Choice(candidate, list(scores.items()), self.is_constant)


def choose(settings: AutoSettings, spaces: Spaces, classes: int) -> Choice:
    """Return the candidate that suits the sites best, among those that the settings allow."""
    sites = spaces.sites
    if settings.texture:
        texture = TextureSample.required(sites).candidate(classes)
        return Choice(texture, [(texture, texture_score(texture))])
    if constant := _constant_candidates(settings, spaces, classes):
        choice = _best([(candidate, constant_score(candidate)) for candidate in constant], is_constant=True)
    else:
        choice = _by_values(settings, spaces, classes)
    if classes == 1 or not settings.may_use_texture(sites.image.ndim):
        return choice
    return _or_by_texture(choice, sites, classes)


def _best(scores: Scores, is_constant: bool = False) -> Choice:
    return Choice(max(scores, key=lambda scored: scored[1])[0], scores, is_constant)


def _by_values(settings: AutoSettings, spaces: Spaces, classes: int) -> Choice:
    """Return the choice among the models for classes that have structure of their own."""
    found = spaces.candidates(usual_recipes(spaces.sites.image.ndim, classes), settings, classes)
    best = max(found, key=score)
    if _follows_the_light(best, spaces):
        lit = spaces.candidates(LIT_RECIPES, settings, classes)
        best = max(lit, key=score)
        found += [candidate for candidate in lit if candidate not in found]
    winner = _ink_or_stains(best, found, spaces)
    return Choice(winner, [(candidate, score(candidate)) for candidate in found])


def _or_by_texture(choice: Choice, sites: Sites, classes: int) -> Choice:
    """Return the choice with the candidate of textures added, which wins only against unclear values."""
    separation = choice.winner.clusters.separation
    if choice.is_constant:
        # White noise of two sizes would pass for two textures, but EM draws their edge better.
        if correlation(*sites.clipped.paired(1)) < PATTERN:
            return choice
        bar = max(clustering(separation), LEAST_TEXTURE)
    else:
        bar = max(LEAST_TEXTURE, *(merit for _, merit in choice.scores))
    # A block of text or a clump of cells has a texture too, but the values show what it is made of.
    has_objects = separation.gain > (0 if separation.minority < RARE else CLEAR_GAIN)
    textures = None if has_objects or bar >= BEST_TEXTURE else TextureSample.draw(sites)
    if textures is None:
        return choice
    texture = textures.candidate(classes)
    merit = texture_score(texture)
    scores = [*choice.scores, (texture, merit)]
    return Choice(texture, scores) if merit > bar else replace(choice, scores=scores)


def _constant_candidates(settings: AutoSettings, spaces: Spaces, classes: int) -> list[Candidate]:
    """Return the candidates under the least shading that leaves constant classes, or none."""
    if settings.wants_constant is False:
        return []
    sites = spaces.sites
    firsts = []
    for recipes in CONSTANT_RECIPES:
        firsts += spaces.candidates(recipes[:1], settings, classes)
        # k-means may have missed a rare class, which adds to the correlation. The mixture then finds it.
        structure = far_correlation(sites, firsts[-1], NEARLY_CONSTANT)
        if CORRELATED < structure < NEARLY_CONSTANT:
            (mixture,) = spaces.candidates(recipes[1:2], settings, classes)
            structure = far_correlation(sites, mixture, CORRELATED)
        if structure <= CORRELATED:
            return spaces.candidates(recipes, settings, classes)
    for recipes, first in zip(CONSTANT_RECIPES, firsts, strict=True):
        if is_mostly_white_noise(sites, first):
            return spaces.candidates(recipes, settings, classes)
    if settings.wants_constant:
        return spaces.candidates(list(chain(*CONSTANT_RECIPES)), settings, classes)
    return []


def _valley(separation: Separation) -> float:
    """Return the mean depth of the valleys, each counted up to `DEEP_VALLEY`."""
    return sum(min(depth, DEEP_VALLEY) for depth in separation.valleys) / len(separation.valleys)


def clustering(separation: Separation) -> float:
    """Return how plainly some classes stand apart: 0 for a flat histogram, and less for a single peak."""
    if not separation.entropy:
        return NO_CLASSES
    valley = _valley(separation)
    weight = min(separation.minority / SMALL_SHARE, 1)
    if separation.gain > 0:
        return weight * (separation.gain + VALLEY_WEIGHT * valley)
    # Cutting a little off a peak loses little, so the loss is scaled to that of classes of equal size.
    loss = separation.gain * math.log(len(separation.shares)) / separation.entropy
    return loss + weight * VALLEY_WEIGHT * valley


def score(candidate: Candidate) -> float:
    """Return a candidate's clustering, less the price of its parts."""
    recipe = candidate.recipe
    separation = candidate.clusters.separation
    if recipe.clustering == "mixture":
        # A mixture gains on any skewed peak. That is no class, unless its tail is rare or a valley parts it.
        is_skew = separation.minority > SMALL_SHARE and max(separation.valleys) < VALLEY
        if is_skew or separation.gain < CHANCE_GAIN:
            return NO_CLASSES
    if recipe.bands != "plain" and separation.gain < -PRICE:
        return NO_CLASSES  # the steps between whole numbers leave valleys too
    price = sum(PRICES.get(part, PRICE) for part in recipe.parts)
    if candidate.space.shading is not None:
        within = separation.variance_within
        price += SLIGHT_SHADING * within / (within + candidate.space.shading_variance)
    merit = clustering(separation)
    if recipe.parts == ["root"] and merit < 0:
        merit *= ROOT_LOSS
    return merit - price


def constant_score(candidate: Candidate) -> float:
    """Return the score of constant classes. Likelihood suits them, and valleys would hide a rare one."""
    separation = candidate.clusters.separation
    if candidate.recipe.clustering == "mixture" and separation.gain < CHANCE_GAIN:
        return NO_CLASSES
    price = 0.0 if candidate.recipe.clustering == "k-means" else PRICE
    return separation.gain + CONSTANT_VALLEY_WEIGHT * _valley(separation) - price


def texture_score(candidate: TextureCandidate) -> float:
    """Return a candidate's clustering, less what speaks against its textures."""
    price = PRICE + NARROW_TEXTURE * candidate.narrowness + BRIGHT_TEXTURE * candidate.brightness**2
    return min(clustering(candidate.clusters.separation) - price, BEST_TEXTURE)


def _follows_the_light(best: Candidate, spaces: Spaces) -> bool:
    """Return whether a candidate has merely cut a broad trend in two, such as a vignette or a glow."""
    separation = best.clusters.separation
    is_one_peak = separation.gain < 2 * PRICE and max(separation.valleys) < VALLEY
    if best.recipe.shading != "none" or len(separation.shares) != 2 or not is_one_peak:
        return False
    trend = spaces.without_trend(spaces.plain, "broad")
    return variance(trend.points) < (1 - STRONG_LIGHT) * variance(spaces.plain.points)


def _ink_or_stains(best: Candidate, found: list[Candidate], spaces: Spaces) -> Candidate:
    """Return the best candidate, unless it has split a page by its stains.

    Stains can cluster as well as the ink on them, but the image's edges are the ink's.
    """
    ink = next((candidate for candidate in found if candidate.recipe.shading == "fine"), best)
    separation = ink.clusters.separation
    least_gain = max(CLEAR_GAIN, best.clusters.separation.gain - 2 * PRICE)
    if ink is best or separation.gain < least_gain or separation.minority < 2 * RARE:
        return best
    return ink if _edge_share(ink, spaces) > _edge_share(best, spaces) + INK_EDGES else best


def _edge_share(candidate: Candidate, spaces: Spaces) -> float:
    """Return the share of the squared steps between neighbouring sites that their classes predict."""
    mosaic = spaces.sites.mosaic
    pairs = mosaic.neighbours()
    weights = pairs.weights.reshape(-1)
    steps = pairs.differences(mosaic.in_cells(spaces.plain.points))
    is_of_class = candidate.clusters.ids == np.arange(1, len(candidate.clusters.centres))[:, None]
    changes = pairs.differences(mosaic.in_cells(is_of_class.astype(np.float32)))
    sums = products(steps, weights, changes)
    predicted = np.vdot(solve(products(changes, weights, changes), sums), sums)
    return float(predicted / max(products(steps, weights, steps).trace(), 1e-12))
