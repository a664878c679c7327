"""Counting the classes of an image whose values do not fall into plainly separate groups."""

from typing import Any

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.candidates import Space, Spaces, resolution
from bayesmorph.methods.auto.choice import BEST_TEXTURE, DEEP_VALLEY, texture_score
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.texture import TextureSample
from bayesmorph.methods.shared.clusters import Clusterer, count_clusters
from bayesmorph.methods.shared.separation import VALLEY

MOST_TEXTURES = 8

Count = tuple[int, list[dict[str, Any]]]


def count_classes(settings: AutoSettings, spaces: Spaces) -> Count:
    """Return the most classes with valleys all round that the sites' values show, or 1; and its table."""
    sites = spaces.sites
    # The insides of regions form the clusters. Edges, sharp or blurred, would add to them.
    is_inside = sites.clipped.smoothed(sites.smoothing).flattest(0.5)
    space = spaces.unshaded("none", "whitened" if len(spaces.plain.points) > 1 else "plain")
    tried = [space] if settings.shading in (None, "none") else []
    if settings.shading != "none":
        kind = settings.shading or "broad"
        tried += [spaces.without_trend(space, kind, is_gain) for is_gain in (False, True)]
    return max((_count_values(each, is_inside) for each in tried), key=lambda count: count[0])


def _count_values(space: Space, is_inside: Array) -> Count:
    """Return the count of the clusters among some sites of a space."""
    # Where the values hardly change, each step of their rounding would be a cluster.
    least = np.maximum(resolution(space.features), 12 * space.features.floor)
    return count_clusters(Clusterer(space.points.compress(is_inside, axis=1), least))


def count_textures(textures: TextureSample) -> Count:
    """Return the count whose valleys are deepest in sum, beyond what parts two classes; and the table."""
    found = 1
    table = []
    most = 0.0
    for classes in range(2, MOST_TEXTURES + 1):
        candidate = textures.candidate(classes)
        valleys = candidate.clusters.separation.valleys
        table.append({"n_classes": classes, "valley": min(valleys)})
        depth = sum(min(valley, DEEP_VALLEY) - VALLEY for valley in valleys)
        if depth > most and min(valleys) > VALLEY and texture_score(candidate) == BEST_TEXTURE:
            found = classes
            most = depth
    return found, table
