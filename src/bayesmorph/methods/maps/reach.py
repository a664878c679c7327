"""Choosing how far a region prior reaches and how hard it pulls, which is all that `refine` fits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.sample import draw_patches, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.diagnosis import Diagnosis
from bayesmorph.methods.maps.evidence import FULL, NATS, Evidence
from bayesmorph.methods.maps.regions import RegionPrior, ScoresInRegions
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.contract import Fit

SAMPLE_PIXELS, PATCHES = 100_000, 64
SAMPLES = {2: (SAMPLE_PIXELS, PATCHES), 3: (200_000, 12)}  # a patch must span several times the longest lag
LEAST_WIDE, MOST_WIDE = 0.15, 9.0  # a weaker region changes nothing, and a stronger one nothing more
LEAST_NEAR, MOST_NEAR = 1.2, 3.8  # for a map: enough to remove a lone pixel, and too little to cut a corner
NEAR_IF_CLUMPED, NEAR_IF_INDEPENDENT = 1.0, 1.8  # for scores
NOISY_DATES = 0.15  # a share that differs between dates: much less is real change
SCORE_SWEEPS = 4
DECISIVE = 1.5  # so wide a pull leaves the neighbours little to settle, and halves their sweeps
FIRM_FOR_MAPS, FIRM_FOR_SCORES = 1.0, 3.0
MAP_NATS = 1.4  # the log odds in favour of a classifier's label
BROAD = 0.75  # persistence: with less, independent errors are best left to the nearest neighbours
LARGER_CELLS = 0.62, 0.25  # the fragmentations below which a cell's side doubles from 2
CROWDED = 0.02  # specks of one class for each pixel: so many make faint lines by chance
MOST_SHORTFALL, CLEAR_SHORTFALL, EXCESS_REMOVED = 0.4, 0.15, 0.7
MOST_CONFUSION_NATS = 4.0  # rarer confusions are not worth a byte's steps
SHARE_STEPS, LEAST_SHARE = 50, 0.01
SHARE_WEIGHT = 0.07  # a class's share counts once for a cell, whose evidence is that of many pixels
TRUSTS = np.geomspace(0.1, 10, 13)
CLEAR_LEAD = 2.0  # nats: a classifier that seldom says as much is only shy
CALIBRATION = 0.85  # each sweep brings some of a pixel's own evidence back through its neighbours
EVEN_CLUMPS = RegionPrior(3.0, 4.0, faint_lines=4.0)  # for a map; scores need half of it
_NEAR, _WIDE, _BROAD = RegionPrior(2.0), RegionPrior(2.0, 6.0, level=2), RegionPrior(3.0, MOST_WIDE)


def has_even_clumps(evidence: Evidence, diagnosis: Diagnosis) -> bool:
    """Then all that is small is error, however smooth the clumps themselves are."""
    restored = _BROAD.label(evidence, whole(evidence.layout.shape))
    return diagnosis.has_clumps_in_smooth_regions(evidence.layout.plane(restored))


def fit_to_map(evidence: Evidence, diagnosis: Diagnosis) -> RegionPrior:
    """For evidence that names one class at each pixel."""
    if (change := diagnosis.change_between_repeats()) is not None:
        return RegionPrior(MOST_NEAR * min(change / NOISY_DATES, 1), nats=MAP_NATS)
    grain, noise = diagnosis.roughness(1, 2), diagnosis.roughness(2, 8)
    near = 2.7 * math.exp(6 * (grain - 0.75) - 5.2 * (noise - 0.65))
    wide = 0.8 * math.exp(25 * (grain - 0.75)) if diagnosis.noise_amid_detail is None else 0.0
    if wide < EVEN_CLUMPS.wide and has_even_clumps(evidence, diagnosis):
        return _completed(replace(EVEN_CLUMPS, nats=MAP_NATS), evidence, diagnosis, math.inf)
    prior = RegionPrior(min(max(near, LEAST_NEAR), MOST_NEAR), wide, nats=MAP_NATS)
    return _completed(prior, evidence, diagnosis, FIRM_FOR_MAPS)


def fit_to_scores(scores: Array, logits: bool, window: Window, ndim: int) -> tuple[float, RegionPrior]:
    """The power to raise a classifier's scores to, and their prior, from those of a sample's window.

    `scores` are as `Evidence.write` takes them.
    """
    evidence = Evidence.of_scores(scores, logits, 1.0, window, ndim)
    diagnosis = Diagnosis(evidence.layout, evidence.ids)
    places = np.flatnonzero(diagnosis.noisy_pixels())
    some = scores.take(places[spread(2048, len(places))], axis=1).astype(float)
    logs = some if logits else np.log(np.maximum(some, 1e-37))
    if is_independent := diagnosis.is_independent():
        restored, observed = _NEAR.label(evidence, window.core), evidence.layout.inside(evidence.ids)[0]
        trust = _calibrating_power(logs, float(np.mean((restored == observed).take(places))))
    else:
        second, best = np.sort(logs, axis=0)[-2:]
        trust = float(np.clip(CLEAR_LEAD / max(np.quantile(best - second, 0.9), 1e-9), 1, TRUSTS[-1]))
    if trust != 1:
        evidence = Evidence.of_scores(scores, logits, trust, window, ndim)
    wide = 0.0
    if not is_independent or diagnosis.persistence() > BROAD:
        wide = 0.37 * math.exp(10 * (diagnosis.roughness(2, 8) - 0.65) - 5.4 * (_conviction(evidence) - 0.7))
    near = NEAR_IF_INDEPENDENT if is_independent else NEAR_IF_CLUMPED
    prior = RegionPrior(near, wide, sweeps=SCORE_SWEEPS, nats=NATS * CALIBRATION)
    if not is_independent and wide < FIRM_FOR_SCORES and has_even_clumps(evidence, diagnosis):
        prior = replace(
            prior,
            near=EVEN_CLUMPS.near / 2,
            wide=max(wide, EVEN_CLUMPS.wide / 2),
            faint_lines=EVEN_CLUMPS.faint_lines,
        )
    return trust, _completed(prior, evidence, diagnosis, FIRM_FOR_SCORES)


def with_confusion(prior: RegionPrior, rates: Array, counts: Array) -> tuple[RegionPrior, Array]:
    """The prior for evidence from a confusion matrix, and that evidence for each true and observed class.

    It is the log likelihood, so a cell's mean is that of all its pixels. `counts` are the map's own.
    """
    behind = np.minimum(np.log(rates.max(axis=0) / rates), MOST_CONFUSION_NATS)
    most = max(float(behind.max()), 1e-6)
    # The weights were chosen for a pixel that speaks fully against every other class.
    typical = max(float(behind.sum()) / (behind.size - len(behind)) / most, 0.1)
    shares = np.full(len(rates), 1 / len(rates))
    for _ in range(SHARE_STEPS):  # EM, for the true shares that would give those counts
        shares *= rates @ (counts / counts.sum() / (shares @ rates))
    rarity = np.log(shares.max() / np.maximum(shares, LEAST_SHARE))
    handicaps = np.clip(SHARE_WEIGHT * rarity / most, 0, MOST_SHORTFALL)
    prior = replace(strengthened(prior, typical), handicaps=handicaps, nats=prior.nats / typical)
    return prior, np.rint(FULL * (1 - behind / most)).astype(np.uint8)


def strengthened(prior: RegionPrior, strength: float) -> RegionPrior:
    return replace(prior, near=prior.near * strength, wide=prior.wide * strength)


def describe(prior: RegionPrior) -> tuple[dict[str, Any], str]:
    """The prior's part of a summary's parameters, and of its explanation."""
    cell = 2**prior.level if prior.wide else None
    words = f"weighed each pixel's neighbours {prior.near:.1f} times as much as itself"
    if prior.wide:
        words += f", and its region, in cells of {cell} pixels, {prior.wide:.1f} times"
    return {"near": prior.near, "wide": prior.wide, "cell": cell, "sweeps": prior.sweeps}, words


def _completed(prior: RegionPrior, evidence: Evidence, diagnosis: Diagnosis, firm: float) -> RegionPrior:
    """With all that maps and scores choose alike. A region that pulls less than `firm` gets smaller cells."""
    is_crowded = diagnosis.specks_per_pixel() > CROWDED * max(len(evidence.planes) - 1, 1)
    # Noise makes faint lines too, so as a rule they hold out only against a weak region.
    prior = replace(prior, faint_lines=0.0 if is_crowded else prior.faint_lines or 1.0)
    if prior.wide < LEAST_WIDE:
        return replace(prior, wide=0.0)
    return replace(
        prior,
        wide=min(prior.wide, MOST_WIDE),
        level=max(1, (prior.wide >= firm) + sum(diagnosis.fragmentation() < limit for limit in LARGER_CELLS)),
        sweeps=prior.sweeps // 2 if prior.wide > DECISIVE else prior.sweeps,
        handicaps=_handicaps(evidence),
    )


def _calibrating_power(logs: Array, accuracy: float) -> float:
    """The power at which the classifier expects to be right as often as it is."""
    expected = (1 / np.exp(TRUSTS[:, None, None] * (logs - logs.max(axis=0))).sum(axis=1)).mean(axis=1)
    # In steps of a tenth, so that rounding the scores seldom moves it.
    return math.exp(round(float(np.interp(accuracy, expected, np.log(TRUSTS))), 1))


def _conviction(evidence: Evidence) -> float:
    """The classifier's lead in the patches that a wide prior would remove, beside its lead elsewhere.

    It is as sure of a real patch as of a region, and less sure of a clump of errors.
    """
    box, planes = whole(evidence.layout.shape), evidence.layout.inside(evidence.planes)
    near, wide = (prior.label(evidence, box).reshape(-1).astype(np.intp) for prior in (_NEAR, _WIDE))

    def support(places: Array) -> tuple[Array, Array]:
        """At some of these places: the evidence for each class, and for the one that the neighbours chose."""
        z, y, x = np.unravel_index(places, planes.shape[1:])
        found = planes[:, z, y, x].astype(float)
        return found, found[near[places] - 1, np.arange(len(places))]

    disputed, agreed = (
        places[spread(4096, len(places))]
        for places in map(np.flatnonzero, (near != wide, (near == wide) & (near != 0)))
    )
    if not len(disputed) or not len(agreed):
        return 1.0
    found, own = support(disputed)
    lead = np.mean(own - found[wide[disputed] - 1, np.arange(len(own))])
    found, own = support(agreed)
    return float(lead / max(np.mean(own - (found.sum(axis=0) - own) / (len(found) - 1)), 1))


def _handicaps(evidence: Evidence) -> Array:
    """What to take off each class's evidence in the cells, so that smoothing neither erases nor spreads it.

    A classifier that knows a class to be rare barely lets it win even where it is, and a wide prior would
    erase it: that is its shortfall. One that was shown all classes equally often scatters a rare one over
    the others' regions: that is its excess.
    """
    cells, classes = evidence.cell_shares(), len(evidence.planes)
    if classes < 2 or not cells.size:
        return np.zeros(1)
    heights, each = np.square(np.square(np.square(cells))) + 1e-99, np.arange(classes)
    at_peaks = (
        heights @ cells.T / heights.sum(axis=1, keepdims=True)
    )  # [c, k]: k's share where c's is highest
    rivals, means = (at_peaks - 2 * np.eye(classes)).argmax(axis=1), cells.mean(axis=1)
    peak = at_peaks[each, each] / (at_peaks[each, each] + at_peaks[each, rivals])
    shortfall = np.clip(1 - peak - means / (means + means[rivals] + 1e-9), 0, MOST_SHORTFALL)
    excess = np.maximum(means - np.bincount(cells.argmax(axis=0), minlength=classes) / cells.shape[1], 0)
    favour = shortfall - EXCESS_REMOVED * excess * np.maximum(1 - shortfall / CLEAR_SHORTFALL, 0)
    # Among many classes these signs are less sure. The last entry serves classes that the sample lacked.
    favour = np.append(favour, 0) / (classes - 1)
    handicaps: Array = favour.max() - favour
    return handicaps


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
        window = draw_patches(image, places, *SAMPLES[image.ndim]).window
        trust, prior = fit_to_scores(scores.read(window), logits, window, image.ndim)
        prior = strengthened(prior, strength)
    parameters, weighing = describe(prior)
    explanation = f"Raised the probabilities to the power {trust:.2f}, and {weighing}."
    predictor = ScoresInRegions(scores, trust, prior, image.ndim, protected)
    return Fit(
        predictor, len(protected), 1, True, {"trust": trust, **parameters}, {"explanation": explanation}
    )
