"""Fit the rules by which `clean` and `refine` choose how far to smooth, and print their weights.

    python benchmarks/fit_smoothing.py --data FOLDER

The weights go into methods/maps/reach.py. They are fitted to the classifiers' maps of both boards, to
generated ones and, for `clean`, to finished land-cover products, which should stay as they are. Every third
source of the wide board is left out of the fit, and scored apart.
"""

import argparse
import itertools
import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize
from scipy.special import softmax

import bayesmorph
from bayesmorph import scenes
from bayesmorph.methods.maps import reach

sys.path.append(str(Path(__file__).with_name("accuracy")))
import cases
import wide_cases
from cases import Case

NEARS = 2 ** np.arange(-1, 3.5, 0.5)  # the weights of the neighbours at which each map is scored
HARM = 1.5  # a pixel that smoothing makes wrong counts this much more than one that it leaves wrong
RIDGE = 0.008  # points of wrong pixels for each squared weight, which keeps the rule from being steep
FIRST_BOARD_WEIGHT = 2.5  # its few maps are the only ones from forests that knew the classes' shares
GENERATED_SOURCES = 6  # all generated maps together count as so many sources


def noise(rng, shape, grain):
    field = ndimage.gaussian_filter(rng.normal(size=shape), grain, axes=(0, 1))
    return field / field.std()


def generated_logits():
    """Yield blobs of three sizes, and their logits under errors of several rates and grains."""
    rng = np.random.default_rng(0)
    for size in 3, 8, 25:
        # Each class is taken for every other.
        errors = (1.1, 0.55), (2, 0), (2, 0.55), (2, 1), (3, 0.7), (3, 1.5)
        for classes, (lead, grain) in itertools.product((2, 4), errors):
            truth = scenes.blobs((300, 300), classes, size, rng).astype(int)
            yield truth, lead * (lead * np.eye(classes)[truth] + noise(rng, (*truth.shape, classes), grain))
        # One class is rare, and the classifier favours it, or the other.
        for rarity, bias in (2, 0), (1, -1.4):
            truth = (noise(rng, (300, 300), size) > rarity).astype(int)
            yield truth, np.eye(2)[truth] + noise(rng, (*truth.shape, 2), 0.6) + (0, bias)
        # The classes are levels of grey, so each is taken only for the next.
        for classes, sd, grain in itertools.product((3, 6), (0.35, 0.55), (0, 0.6)):
            truth = scenes.blobs((300, 300), classes, size, rng).astype(int)
            grey = truth + sd * noise(rng, truth.shape, grain)
            yield truth, -((grey[..., None] - np.arange(classes)) ** 2) / (2 * sd**2)


def generated(task):
    for number, (truth, logits) in enumerate(generated_logits()):
        data = softmax(logits, axis=-1) if task == "refine" else logits.argmax(axis=-1)
        yield Case(task, "generated", str(number), data, truth)


def maps(task, folder):
    """Yield each map with its group and its weight in the fit."""
    wide = list(wide_cases.load(folder, 0, {task}))
    images = Counter(case.family for case in wide)
    left_out = sorted(images)[2::3]
    for case in wide:
        yield case, "left out" if case.family in left_out else "wide board", 1 / images[case.family]
    for case in cases.load(folder, 0, {task}):
        if case.family == "classifier":
            yield case, "first board", FIRST_BOARD_WEIGHT
        elif case.family == "landcover" and case.name.endswith("+5%"):
            yield replace(case, data=case.truth), "products", 1
    made = list(generated(task))
    for case in made:
        yield case, "generated", GENERATED_SOURCES / len(made)


def wrong_percent(case, rule):
    reach.RULE_FOR_MAPS = reach.RULE_FOR_SCORES = rule
    if case.task == "clean":
        return case.score(bayesmorph.clean(case.data).labels)
    return case.score(bayesmorph.refine(case.data, channel_axis=-1, classes=range(case.k)).labels)


def measured(case):
    """Return a map's terms, and its wrong pixels at each of `NEARS`.

    A map that is taken for a drawing or for flips does not use the rule, so its errors are all the same.
    """
    terms = np.zeros(len(reach.RULE_FOR_MAPS))
    rule_terms = reach.rule_terms

    def constant_term(*measures):
        terms[:] = rule_terms(*measures)
        return np.eye(len(terms))[0]

    reach.rule_terms = constant_term
    errors = [wrong_percent(case, np.full(len(terms), np.log(near))) for near in NEARS]
    reach.rule_terms = rule_terms
    return terms, errors


def errors_at(log_nears, curves):
    return np.array([np.interp(x, np.log(NEARS), curve) for x, curve in zip(log_nears, curves, strict=True)])


def fitted_rule(terms, curves, inputs, weights):
    def loss(rule):
        # Averaged over nearby weights, so that no rule is chosen for the luck of one map.
        errors = np.mean([errors_at(terms @ rule + shift, curves) for shift in (-0.15, 0, 0.15)], axis=0)
        return (
            np.average(errors + HARM * np.maximum(errors - inputs, 0), weights=weights) + RIDGE * rule @ rule
        )

    start = np.linalg.lstsq(terms, np.full(len(terms), np.log(2)))[0]
    simplex = start + np.eye(len(start) + 1, len(start))
    return minimize(loss, start, method="Nelder-Mead", options={"initial_simplex": simplex}).x


def main(folder):
    for task in "clean", "refine":
        found, groups, weights = zip(*maps(task, folder), strict=True)
        groups, weights = np.array(groups), np.array(weights)
        terms, curves = map(np.array, zip(*map(measured, found), strict=True))
        inputs = np.array(
            [case.score(case.data if task == "clean" else case.data.argmax(-1)) for case in found]
        )
        is_fitted = groups != "left out"
        rule = fitted_rule(terms[is_fitted], curves[is_fitted], inputs[is_fitted], weights[is_fitted]).round(
            2
        )
        errors = np.array([wrong_percent(case, rule) for case in found])
        print(f"{task}: {', '.join(map(str, rule))}")
        for group in dict.fromkeys(groups):
            before, after = (
                np.average(each, weights=weights * (groups == group)) for each in (inputs, errors)
            )
            print(f"    {group}: {before:.2f} % wrong before, and {after:.2f} after")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    data = os.environ.get("BAYESMORPH_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="or BAYESMORPH_DATA")
    main(parser.parse_args().data)
