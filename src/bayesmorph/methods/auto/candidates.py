"""The fixed list of models that the default tries, and the classes that each finds at the sites."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.core.sample import thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import leading_axis
from bayesmorph.methods.auto.light import fit_light
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.stabilising import hue, ranked, stabilised
from bayesmorph.methods.shared.clusters import Clusterer, Clusters
from bayesmorph.methods.shared.features import MOST_FEATURES, Features
from bayesmorph.methods.shared.separation import covariance, variance, whitening
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import ShadingEstimator

COLOUR_RESOLUTION = 2e-3  # of a band's variance: finer colours are the camera's or JPEG's
MOST_UNDER_LOCAL_SHADING = 3  # classes; among more, a local field would stand in for some
NARROWEST_SHADING = 8.0  # pixels; a narrower field follows the objects


@dataclass(frozen=True)
class Recipe:
    """How a candidate is made, under the names of `Auto`'s settings. None leaves a shading's form open."""

    stabilise: str = "none"
    bands: str = "plain"
    shading: str = "none"
    shading_is_gain: bool | None = None
    clustering: str = "k-means"

    @property
    def parts(self) -> list[str]:
        """What it needs beyond k-means on the values."""
        named = self.stabilise, self.bands, self.shading, self.clustering
        return [part for part in named if part not in ("none", "plain", "k-means")]


# For classes that are constant but for noise: without shading, and with it.
CONSTANT_RECIPES = [
    [Recipe(shading=shading, clustering=way) for way in ("k-means", "mixture", "unblurred")]
    for shading in ("none", "broad")
]

# For two classes under a strong light: both are common, or one is rare enough for a local shading to spare.
LIT_RECIPES = [Recipe(shading="broad"), Recipe(shading="medium", shading_is_gain=False, clustering="mixture")]


def usual_recipes(ndim: int, classes: int) -> list[Recipe]:
    """Return the list of models for classes that have structure of their own."""
    recipes = [
        Recipe(),
        Recipe(bands="whitened"),
        Recipe(bands="hue"),
        Recipe(shading="broad"),
    ]
    if ndim == 2 or classes == 2:
        # Among the tissues of a volume, a root would move the edges of the partial volume.
        recipes += [Recipe(stabilise="root"), Recipe(stabilise="root", bands="whitened")]
    if classes == 2:
        recipes.append(Recipe(clustering="mixture"))
    if classes <= MOST_UNDER_LOCAL_SHADING:
        recipes.append(Recipe(shading="fine" if ndim == 2 else "medium"))
    return recipes


def _as_allowed(recipe: Recipe, settings: AutoSettings, features: Features) -> Recipe:
    """Return a recipe with whatever the settings fix, and without the parts that the features rule out."""
    parts = dict(vars(recipe))
    for name in parts:
        if getattr(settings, name) is not None:
            parts[name] = getattr(settings, name)
    has_hue = len(features.floor) > 1 and features.matrix is None and not features.steps
    if settings.bands == "hue" and not has_hue:
        raise ValueError(f'bands="hue" needs 2 to {MOST_FEATURES} bands, and no transform or components')
    if len(features.floor) == 1 or (parts["bands"] == "hue" and not has_hue):
        parts["bands"] = "plain"
    if features.steps or parts["bands"] == "hue":
        parts["stabilise"] = "none"
    if parts["shading"] == "none":
        parts["shading_is_gain"] = False
    return Recipe(**parts)


@dataclass(frozen=True, eq=False)
class Space:
    """The sites as (features, sites) `points` of some `features`, after any `shading` is removed.

    `steps` holds the differences between pixels two apart, which show the noise.
    """

    features: Features
    points: Array
    steps: Array
    shading: Shading | None = None
    shading_variance: float = 0.0

    @property
    def has_gain(self) -> bool:
        return self.shading is not None and self.shading.black is not None

    def projected(self, matrix: Array) -> "Space":
        short = matrix.astype(np.float32)
        return Space(self.features.projected(matrix), np.dot(short, self.points), np.dot(short, self.steps))

    def whitened(self) -> "Space":
        """Return the space with its features mixed so that their noise is equal and independent."""
        return self.projected(whitening(self.steps, covariance(self.points), self.features.floor))

    def brightness(self) -> "Space":
        """Return the space with only its first principal component."""
        return self if len(self.points) == 1 else self.projected(leading_axis(covariance(self.points))[None])

    def without(self, shading: Shading, sites: Sites) -> "Space":
        points = sites.without(shading, self.points)
        return Space(self.features, points, self.steps, shading, variance(self.points - points))


def resolution(features: Features) -> Array:
    """Return the variance of each feature below which differences mean nothing.

    It is that of rounding. Among a few bands it is a whole step of that and the camera's own error, since
    those would form clusters of colour.
    """
    if not 1 < len(features.centre) <= MOST_FEATURES:
        return features.floor
    bands = 1 if features.matrix is None else np.square(features.matrix).sum(axis=1)
    variances: Array = 12 * features.floor + COLOUR_RESOLUTION * bands
    return variances


def _least_steps(points: Array) -> Array:
    """Return the least difference between two values of each feature, or 0 if it has only one."""
    gaps = np.diff(np.sort(thinned(points, 512), axis=1), axis=1)
    steps: Array = gaps.min(axis=1, where=gaps > 0, initial=np.inf).astype(float)
    return np.nan_to_num(steps, posinf=0.0)


@dataclass(frozen=True, eq=False)
class Candidate:
    """The `clusters` that a `recipe` finds in its `space`."""

    recipe: Recipe
    space: Space
    clusters: Clusters


class Spaces:
    """Makes the candidates of some sites. It keeps the spaces and the clusters that several of them share."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.plain = Space(sites.clipped.features, sites.blurred, sites.clipped.differences(2))
        self._spaces: dict[tuple[str, str], Space] = {("none", "plain"): self.plain}
        self._candidates: dict[tuple[Recipe, int], Candidate] = {}
        self._clusterers: dict[Space, Clusterer] = {}
        self._estimators: dict[tuple[Space, bool], tuple[Space, ShadingEstimator]] = {}
        self._trends: dict[tuple[Space, str, bool], Space] = {}
        self._shaded: dict[tuple[Space, str, bool | None, int], Space] = {}

    @cached_property
    def _ranked(self) -> Array:
        return ranked(self.sites.values)

    @cached_property
    def _blurred_and_paired(self) -> Array:
        """The measurements at the blurred sites, and then at each end of the pairs two apart.

        Curves are applied to these, after the blur, which spares a pass over the mosaic for each.
        """
        sites = self.sites
        points = np.concatenate([sites.blurred, *sites.clipped.paired(2)], axis=1)
        exact = np.result_type(sites.values, points)
        return self.plain.features.moved(None, points.astype(exact, copy=False))

    def candidates(self, recipes: list[Recipe], settings: AutoSettings, classes: int) -> list[Candidate]:
        """Return the candidate of each recipe that is still distinct under the settings."""
        allowed = dict.fromkeys(_as_allowed(recipe, settings, self.plain.features) for recipe in recipes)
        for recipe in allowed:
            if (recipe, classes) not in self._candidates:
                self._candidates[recipe, classes] = self._candidate(recipe, classes)
        return [self._candidates[recipe, classes] for recipe in allowed]

    def _candidate(self, recipe: Recipe, classes: int) -> Candidate:
        space = self.unshaded(recipe.stabilise, recipe.bands)
        if recipe.shading != "none":
            space = self._without_shading(space, recipe.shading, recipe.shading_is_gain, classes)
            recipe = replace(recipe, shading_is_gain=space.has_gain)
        if recipe.clustering == "unblurred":
            points = self.sites.in_features(space.features).clipped().at_sites
            space = replace(space, points=self.sites.without(space.shading, points))
            # Without a blur, each step between whole numbers would be a valley.
            least = np.maximum(resolution(space.features), _least_steps(points) ** 2)
            return Candidate(recipe, space, Clusterer(space.points, least).most_clustered(classes))
        clusterer = self.clusterer(space)
        if recipe.clustering == "mixture" and classes > 1:
            return Candidate(recipe, space, clusterer.as_mixture(clusterer.with_far_group(classes)))
        if recipe.shading != "none":
            return Candidate(recipe, space, clusterer.most_clustered(classes))
        return Candidate(recipe, space, clusterer.k_means(classes))

    def clusterer(self, space: Space) -> Clusterer:
        if space not in self._clusterers:
            self._clusterers[space] = Clusterer(space.points, resolution(space.features))
        return self._clusterers[space]

    def unshaded(self, curve: str, bands: str) -> Space:
        """Return the space under a curve ("none" or "root"), with its bands mixed as named."""
        if (curve, bands) not in self._spaces:
            if bands == "whitened":
                space = self.unshaded(curve, "plain").whitened()
            elif bands == "hue":
                space = self._converted(hue(self.sites.values, self._ranked))
            else:
                features = stabilised(self._ranked, curve)
                space = self._converted(features.compact(self.sites.values, self.sites.settings.components))
            self._spaces[curve, bands] = space
        return self._spaces[curve, bands]

    def _converted(self, features: Features) -> Space:
        points = features.of_values(self._blurred_and_paired)
        sites = self.plain.points.shape[1]
        pairs = self.plain.steps.shape[1]
        first = points[:, sites : sites + pairs]
        second = points[:, sites + pairs : sites + 2 * pairs]
        return Space(features, np.ascontiguousarray(points[:, :sites]), second - first)

    def _estimator(self, space: Space, kind: str) -> tuple[Space, ShadingEstimator]:
        """Return the space that a kind of shading acts on, and its estimator.

        Across bands a local field could stand in for a class, so it shades only their brightness.
        """
        is_reduced = kind != "broad" and len(space.points) > 1
        if (space, is_reduced) not in self._estimators:
            shaded = space.brightness() if is_reduced else space
            estimator = ShadingEstimator(self.sites.image, self.sites.mosaic, shaded.points)
            self._estimators[space, is_reduced] = shaded, estimator
        return self._estimators[space, is_reduced]

    def without_trend(self, space: Space, kind: str, is_gain: bool = False) -> Space:
        """Return the space without the shading that it would have if all sites were of one class."""
        if (space, kind, is_gain) not in self._trends:
            shaded, estimator = self._estimator(space, kind)
            least_width = 0.0 if kind == "broad" else NARROWEST_SHADING / (self.sites.image.ndim - 1)
            trend = estimator.trend(kind, is_gain, least_width)
            self._trends[space, kind, is_gain] = shaded.without(trend, self.sites)
        return self._trends[space, kind, is_gain]

    def _without_shading(self, space: Space, kind: str, is_gain: bool | None, classes: int) -> Space:
        """Return the space without a shading that is estimated in turns with so many classes.

        Unless its form is given, a fine shading is an offset, and a medium one has the form of the broad.
        """
        if classes == 1:
            return self.without_trend(space, kind, bool(is_gain))
        key = space, kind, is_gain, classes
        if key not in self._shaded:
            shaded, estimator = self._estimator(space, kind)
            if kind == "broad":
                shading = self._broad_shading(space, is_gain, classes)
            else:
                if is_gain is None and kind == "medium":
                    is_gain = self._without_shading(space, "broad", None, classes).has_gain
                trend = self.without_trend(space, kind, bool(is_gain))
                assert trend.shading is not None
                centres = self._most_clustered(trend, classes).centres
                shading = estimator.settle(trend.shading, centres).shading
            self._shaded[key] = shaded.without(shading, self.sites)
        return self._shaded[key]

    def _broad_shading(self, space: Space, is_gain: bool | None, classes: int) -> Shading:
        trend = self.without_trend(space, "broad")
        assert trend.shading is not None
        start = trend.shading
        clusters = self._most_clustered(trend, classes)
        flat = self._most_clustered(space, classes)
        if flat.separation.gain > clusters.separation.gain and (classes > 2 or flat.separation.gain > 0):
            # The trend has followed the objects, such as a brain that is bright in its middle.
            start = replace(start, grid=start.grid * np.float32(1e-4))
            clusters = flat
        _, estimator = self._estimator(space, "broad")
        return fit_light(estimator, start, clusters.centres, is_gain)

    def _most_clustered(self, space: Space, classes: int) -> Clusters:
        return self.clusterer(space).most_clustered(classes)
