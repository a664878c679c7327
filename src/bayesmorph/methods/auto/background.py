"""An image that is nearly all background: is there anything in it but noise and uneven light?"""

import math
from dataclasses import replace

import numpy as np

from bayesmorph.core.grid_pairs import GridPairs
from bayesmorph.core.image import Window
from bayesmorph.core.mosaic import SITE_SMOOTHING
from bayesmorph.core.points import as_bands, smoothed_points
from bayesmorph.core.sample import quantile, spread
from bayesmorph.core.tiles import scan
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import leading_axis
from bayesmorph.methods.auto.candidates import Candidate, Recipe, Spaces, resolution
from bayesmorph.methods.auto.constant import CORRELATED, FAR, far_correlation
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.potts import weak_field
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.published.meanfield import PATTERN
from bayesmorph.methods.shared.clusters import Clusterer
from bayesmorph.methods.shared.feature_sample import deviation, interior
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.outliers import Outliers
from bayesmorph.methods.shared.separation import skewness

ONLY_NOISE = "the image holds only noise, so it gets one class"
FEWEST_SITES = 256  # with fewer, nothing is beyond doubt
SCENERY = 2.0  # pixels four apart that differ so much more than two apart are not just noise
MOTTLED = 0.2  # the correlation that a background may have, since objects add to it
STRONG_LIGHT = 4  # a local shading that varies less than this many times the noise may be faint regions
SINGLE_PIXEL = 1.5  # times as far out as noise reaches: a single pixel that stands there is an object
FAINT = 1.25  # times as far out as noise reaches: objects below this are partly hidden in it


def find_background(settings: AutoSettings, spaces: Spaces) -> Candidate | None:
    """Return the one class of the sites, under the least shading that leaves it constant, if any does."""
    sample = spaces.sites.clipped
    if len(sample.sites) < FEWEST_SITES or sample.noise_at(4) > SCENERY * sample.noise_at(2):
        return None
    for kind in "none", "broad", "medium":
        (alone,) = spaces.candidates([Recipe(shading=kind, shading_is_gain=False)], settings, 1)
        noise = alone.clusters.separation.variance_within
        if kind == "medium" and alone.space.shading_variance < STRONG_LIGHT * noise:
            return None
        if far_correlation(spaces.sites, alone, MOTTLED) < MOTTLED:
            return alone if _is_even(spaces.sites) else None
    return None


def _is_even(sites: Sites) -> bool:
    """Return whether the noise has one size. Classes that differ only in spread would pass for constant."""
    sizes = np.linalg.norm(sites.clipped.at_sites - sites.blurred, axis=0)
    sizes -= sizes.mean()
    return sites.neighbours(FAR * sites.smoothing).correlation(sites.mosaic.in_cells(sizes)) < CORRELATED / 2


def noise_model(settings: AutoSettings, sites: Sites, background: Candidate, is_asked: bool) -> Fitted | None:
    """Return a model of one class, or None if the background may hold fine detail.

    If more classes are asked for, the noise must be white. Otherwise it may have a grain.
    """
    space = background.space
    sample = sites.in_features(space.features).clipped().with_all_pairs()
    axis = leading_axis(background.clusters.separation.total).astype(np.float32)
    light = sample.blurred_sites(sites.smoothing) - space.points

    def correlation_at(lag: int) -> float:
        under = light.take(sample.pairs(lag).sites, axis=1) + background.clusters.centres.T.astype(np.float32)
        first, second = sample.paired(lag)
        both = np.concatenate([axis @ (first - under), axis @ (second - under)])
        return GridPairs.of_halves(len(both) // 2).correlation(both)

    chance = max(PATTERN, 4 / math.sqrt(len(sample.sites)))
    near = correlation_at(1)
    # A grain falls off faster than the correlation of narrow regions, which is about a geometric series.
    has_detail = abs(near) > chance if is_asked else correlation_at(2) > max(near, 0) ** 2 + chance
    # A blur lessens the skewness of noise, and raises that of small objects.
    blur_area = (4 * math.pi * sites.smoothing**2) ** (sites.image.ndim / 2)
    independent = min(len(sample.sites), sites.image.size / blur_area)
    skewness_by_chance = 4 * math.sqrt(6 / independent)
    has_objects = skewness(space.points) > skewness(sample.at_sites - light) + skewness_by_chance
    if has_detail or has_objects or _has_streaks(sites, axis @ space.points):
        return None
    predictor = _predictor(settings, sites, background, settings.smoothing or 0.0)
    ids = np.ones(len(sample.sites), np.uint8)
    return Fitted(predictor, 1, (sites.values, ids), background.recipe, notes=(ONLY_NOISE,))


def _has_streaks(sites: Sites, points: Array) -> bool:
    """Return whether the sites' points are alike along any one axis, as fibres are."""
    values = sites.mosaic.in_cells(points - points.mean())
    pairs = sites.neighbours(FAR * max(sites.smoothing, 1))
    return any(along.correlation(values) > MOTTLED for along in pairs.each_axis())


def objects_model(
    settings: AutoSettings, sites: Sites, background: Candidate, classes: int, takes_faint: bool
) -> Fitted | None:
    """Return a model of the background and of the objects that a search of every pixel finds, if any.

    The search takes the least blur that shows them. Single pixels, which may be hot, count only after that.
    Of faint objects it finds only the brightest parts, which make them seem brighter and so smaller.
    """
    blurs = [SITE_SMOOTHING[sites.image.ndim], sites.smoothing, 0.0]
    if settings.smoothing is not None or sites.clipped.noise == 0:
        blurs = [settings.smoothing or 0.0]
    for smoothing in dict.fromkeys(blurs):
        alone = _predictor(settings, sites, background, smoothing)
        found, values, height = _search(sites, alone, _residuals(sites, background, smoothing))
        if found.size:
            break
    if not found.size or (height < FAINT and not takes_faint):
        return None

    clusters = Clusterer(found, resolution(alone.features)).k_means(classes - 1)
    level = alone.gaussians.means
    contrasts = clusters.centres if classes > 2 else np.median(found, axis=1)
    means = np.vstack([level, level + contrasts])
    weights = np.append(sites.values.shape[1], np.ones(classes - 1))
    gaussians = Gaussians(weights / weights.sum(), means, alone.gaussians.covariances.repeat(classes, axis=0))
    some = spread(len(clusters.ids), sites.values.shape[1])
    ids = np.append(np.ones(len(some), np.uint8), clusters.ids + 2)
    labelled = np.hstack([sites.values[:, some], values]), ids
    shown = clusters.separation if classes > 2 else None
    return Fitted(replace(alone, gaussians=gaussians), classes, labelled, background.recipe, separation=shown)


def _residuals(sites: Sites, background: Candidate, smoothing: float) -> Array:
    """Return how the sites differ from the background's level under a blur, as (features, sites)."""
    space = background.space
    blurred = sites.in_features(space.features).blurred_sites(min(smoothing, sites.smoothing))
    rest: Array = sites.without(space.shading, blurred) - quantile(space.points, 0.5)[:, None]
    return rest


def _predictor(
    settings: AutoSettings, sites: Sites, background: Candidate, smoothing: float
) -> FieldPredictor:
    """Return the predictor that has only the background's class."""
    space = background.space
    level = quantile(space.points, 0.5).astype(float)
    variances = deviation(_residuals(sites, background, smoothing)) ** 2 + resolution(space.features)
    gaussians = Gaussians(np.ones(1), level[None], np.diag(variances)[None])
    outliers = Outliers.only_spikes(sites.measured) if sites.has_spikes else None
    field = weak_field(settings, sites)
    return FieldPredictor(space.features, gaussians, field, outliers, sites.own(space.shading), smoothing)


def _search(sites: Sites, alone: FieldPredictor, residuals: Array) -> tuple[Array, Array, float]:
    """Return how some pixels of objects differ from the background, their measurements, and their height.

    An object stands out further than the noise of so many pixels would, over most of the blur's width.
    The differences are (features, n), and the height is their median, in units of that reach of the noise.
    """
    image = sites.image
    level = alone.gaussians.means.T.astype(np.float32)
    # The tail is taken to fall exponentially from its 90 % and 97 % points, as real noise's may.
    near, further = np.quantile(np.abs(residuals), [0.9, 0.97], axis=1)
    beyond = (further - near) * math.log(0.03 * image.size * len(level)) / math.log(0.1 / 0.03)
    far = (further + beyond + np.sqrt(alone.features.floor)).astype(np.float32)[:, None]
    # Under a blur, no single pixel may carry its neighbours past that, however bright it is.
    cap = np.maximum(1.3 * far, math.sqrt(4 * sites.clipped.noise / len(level)))
    if not alone.smoothing:
        far = SINGLE_PIXEL * far
        cap = np.full_like(cap, np.inf)

    def visit(window: Window) -> tuple[Array, Array]:
        rest = alone.corrected(window) - level
        capped = smoothed_points(rest.clip(-cap, cap), window, alone.smoothing, image.ndim)
        stands_out = as_bands(np.abs(capped) > far, window.shape).any(axis=0) & window.used
        if alone.smoothing and stands_out.any():
            # At an edge the blur has fewer pixels to average, and leaves more noise.
            stands_out &= _clear_of_edges(window.used)
            rest = smoothed_points(rest, window, alone.smoothing, image.ndim)
        hits = np.flatnonzero(stands_out)
        hits = hits[spread(4096, len(hits))]
        return rest.take(hits, axis=1), window.at(hits)

    of_tiles = scan(image, visit, pixels=1 << 20)
    found, values = map(np.hstack, zip(*of_tiles, strict=True))
    if not found.size:
        return found, values, 0.0
    inside = _beyond_half_way(found / far)
    found = np.ascontiguousarray(found[:, inside])
    height = np.median(np.abs(found / far).max(axis=0))
    return found, values[:, inside], float(height)


def _beyond_half_way(points: Array) -> Array:
    """Return which (features, n) points lie more than half of the way from 0 to a strong one.

    Objects fade into the background, and these are their cores. Where some objects are bright and some
    dark, it is the side with more.
    """
    along = points.mean(axis=1) @ points
    on_other_side = min(int(np.count_nonzero(along <= 0)), len(along) - 1)
    ranked = np.argsort(along)[on_other_side:]
    strong = points[:, ranked[9 * len(ranked) // 10]]
    inside: Array = strong @ points > strong @ strong / 2
    return inside


def _clear_of_edges(used: Array) -> Array:
    """Return which pixels have no masked neighbour, and do not lie at the end of an axis."""
    margins = [int(length > 2) for length in used.shape]
    # As ids, the used pixels are one class, and the masked ones and the outside another.
    padded = np.pad(used.astype(np.uint8) + 1, [(margin, margin) for margin in margins], constant_values=1)
    inner = tuple(slice(margin, margin + length) for margin, length in zip(margins, used.shape, strict=True))
    return interior(padded)[inner]
