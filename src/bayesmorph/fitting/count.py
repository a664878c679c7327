"""Counting the classes: the clusters that the insides of regions form. Edges, sharp or blurred, add none."""

from typing import Any

from bayesmorph.stats.clusters import Clusterer

MOST_CLASSES = 32
CLASS_VALLEY = 1.0  # a valley must be e times lower than the peaks on both sides
MANY = 16  # too few clusters for many classes may show no valley
PATIENCE = 4  # counts in a row without such valleys, after which no more are tried


def count_clusters(clusterer: Clusterer) -> tuple[int, list[dict[str, Any]]]:
    """The most clusters that all have a valley around them, or 1; and the shallowest valley at each count."""
    # Where there are many classes, some of as many clusters stand clear.
    are_many = max(clusterer.k_means(MANY).separation.valleys) > CLASS_VALLEY
    found, table = 1, []
    for classes in range(2, MOST_CLASSES + 1):
        valley = min(clusterer.k_means(classes).separation.valleys)
        table.append({"n_classes": classes, "valley": valley})
        if valley > CLASS_VALLEY:
            found = classes
        elif classes >= max(found + PATIENCE, MANY * are_many):
            break
    return found, table
