"""Random pixels from each class of a flat map, so that every place in a class is as likely as any other."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.reports.label_image import LabelImage
from bayesmorph.results.statistics import count_ids

BLOCK_PIXELS = 1 << 16  # Larger blocks take longer to search for a pixel, and smaller ones to count.


def draw(source: LabelImage, wanted: Callable[[int], int], random: np.random.Generator) -> dict[int, Array]:
    """Return the sorted flat indices of `wanted(code)` pixels of each code, or of all that it has."""
    if source.pixel_size is None:
        return _draw_by_area(source, wanted, random)
    return _draw_by_rank(source, wanted, random)


def _blocks(source: LabelImage) -> Iterator[tuple[int, Array, list[int]]]:
    """Yield the first flat index, the ids and their codes for each stretch of the map's pixels."""
    for slab in source.slabs():
        ids, codes = source.read(slab)
        whole_codes = [int(code) for code in codes]
        for start in range(0, ids.size, BLOCK_PIXELS):
            block = ids.reshape(-1)[start : start + BLOCK_PIXELS]
            yield slab.start * source.shape[1] + start, block, whole_codes


def _draw_by_rank(
    source: LabelImage, wanted: Callable[[int], int], random: np.random.Generator
) -> dict[int, Array]:
    """Return each class's drawn pixels in a map whose pixels all cover the same area.

    One pass counts the classes. Ranks are then drawn among each one's pixels, and a second pass finds those.
    """
    tallies = []
    sizes: Counter[int] = Counter()
    for _, ids, codes in _blocks(source):
        tallies.append(dict(zip(codes, count_ids(ids, len(codes)), strict=True)))
        sizes.update(tallies[-1])
    ranks = {}
    for code, size in sorted(sizes.items()):
        ranks[code] = np.sort(random.choice(size, min(wanted(code), size), replace=False))

    pixels = {code: np.empty_like(own) for code, own in ranks.items()}
    passed = dict.fromkeys(ranks, 0)  # each class's pixels in the blocks so far
    for (start, ids, _), tally in zip(_blocks(source), tallies, strict=True):
        for own_id, (code, count) in enumerate(tally.items(), 1):
            first, stop = ranks[code].searchsorted([passed[code], passed[code] + count])
            if first < stop:
                places = np.flatnonzero(ids == own_id)
                pixels[code][first:stop] = start + places[ranks[code][first:stop] - passed[code]]
            passed[code] += count
    return pixels


def _draw_by_area(
    source: LabelImage, wanted: Callable[[int], int], random: np.random.Generator
) -> dict[int, Array]:
    """Return each class's drawn pixels in a map whose pixels differ in area.

    Each pixel waits a random time, which is shorter the more ground it covers. The earliest are taken.
    """
    times: dict[int, Array] = {}
    pixels: dict[int, Array] = {}
    limits: dict[int, float] = {}  # the time to beat, once a class has its number of pixels
    for slab in source.slabs():
        ids, codes = source.read(slab)
        waits = random.standard_exponential(ids.size)
        waits /= np.maximum(source.pixel_areas(slab), np.finfo(np.float32).tiny)
        limit_of_id = np.array([0, *(limits.get(int(code), np.inf) for code in codes)])
        early = np.flatnonzero(waits < limit_of_id[ids.ravel()])
        early_ids = ids.ravel()[early]
        for own_id in np.flatnonzero(np.bincount(early_ids)):
            code = int(codes[own_id - 1])
            count = wanted(code)
            own = early[early_ids == own_id]
            times[code] = np.append(times.get(code, []), waits[own])
            pixels[code] = np.append(pixels.get(code, own[:0]), own + slab.start * source.shape[1])
            if len(times[code]) >= count:
                first = np.argpartition(times[code], count - 1)[:count]
                times[code] = times[code][first]
                pixels[code] = pixels[code][first]
                limits[code] = times[code].max()
    return {code: np.sort(pixels[code]) for code in sorted(pixels)}
