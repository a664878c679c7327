"""What each part of the default of `segment` is worth: the change in mean IoU when it alone is switched off.

    python benchmarks/accuracy/parts.py [--data FOLDER]

The columns are the wide board, the first board's worst family, and the generated scenes below that suffer.
"""

import warnings
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from statistics import mean
from unittest.mock import patch

import cases
import numpy as np
import options
import wide_cases
from scipy import ndimage

import bayesmorph
from bayesmorph import Auto, scenes
from bayesmorph.methods.auto import choice, method, potts, sites
from bayesmorph.methods.published.meanfield import MOST_BETA, FieldFit
from bayesmorph.methods.shared.field import estimate_beta

SUFFERS = 2  # points of IoU


def without_recipes(is_unwanted):
    usual = choice.usual_recipes
    return patch.object(
        choice, "usual_recipes", lambda *given: [r for r in usual(*given) if not is_unwanted(r)]
    )


def with_estimated_beta(settings, drawn, candidate):
    """Return the blurred model with the pseudo-likelihood estimate of β from its own labels."""
    fitted = potts.blurred_model(settings, drawn, candidate)
    model, ndim = fitted.predictor, drawn.image.ndim
    patches = drawn.patches(model, candidate.clusters.ids, 1.0).smoothed(model.smoothing)
    ids = FieldFit(patches, model.gaussians, True, model.field, candidate.clusters.ids).labelled(model.field)
    beta = estimate_beta(ids, fitted.classes, ndim, MOST_BETA[ndim])
    return replace(fitted, predictor=replace(model, field=replace(model.field, beta=beta)))


def never(module, name):
    return patch.object(module, name, lambda *_: None)


# Each is the settings without a part, or a patch of the source that takes it out.
PARTS = {
    "texture": Auto(texture=False),
    "the root": without_recipes(lambda recipe: recipe.stabilise == "root"),
    "whitened bands": without_recipes(lambda recipe: recipe.bands == "whitened"),
    "hue": without_recipes(lambda recipe: recipe.bands == "hue"),
    "the mixture": without_recipes(lambda recipe: recipe.clustering == "mixture"),
    "broad shading": without_recipes(lambda recipe: recipe.shading == "broad"),
    "local shading": without_recipes(lambda recipe: recipe.shading in ("fine", "medium")),
    "shading as a gain": Auto(shading_is_gain=False),
    "ink against stains": patch.object(choice, "INK_EDGES", 1.0),
    "not splitting the light": never(choice, "_follows_the_light"),
    "the log of speckle": never(sites, "is_speckled"),
    "levelling outliers": Auto(outliers=False),
    "constant classes": Auto(constant=False),
    "plainly separate values": never(method, "find_levels"),
    "the search of a background": never(method, "find_background"),
    "a constant border": never(method, "constant_value"),
    "the tissues' own variances": never(potts, "_are_tissues"),
    "rims": Auto(rims=False),
    "the blur": Auto(smoothing=0),
    "the Potts prior": Auto(beta=0),
    "a fixed β, against its estimate": patch.object(method, "blurred_model", with_estimated_beta),
}


def generated():
    """Yield scenes of the kinds that the boards lack."""
    rng = np.random.default_rng(0)
    three = scenes.blobs((500, 500), 3, 10).astype(int)
    two = scenes.blobs((500, 500), 2, 12, 1).astype(int)
    white = rng.normal(size=three.shape)
    rows, columns = np.indices(three.shape)
    speck = np.where(np.hypot(rows - 303, columns - 211) < 2, 2, two)
    cell = (np.hypot(rows - 303, columns - 211) < 5).astype(int)
    phases = np.where(scenes.blobs(three.shape, 4, 14, 2) == 0, 1, 2 * two)
    light = np.exp(-1.5 * np.hypot(rows / 250 - 1, columns / 250 - 1) ** 2)
    depth, grain = (ndimage.gaussian_filter(rng.normal(size=(70, 80, 90)), sigma) for sigma in (4, 2))
    tissue = np.digitize(depth / depth.std(), [-1.0, 0.45])
    brain = np.array([0.3, 0.66, 0.88])[tissue] + np.array([0.14, 0.07, 0.02])[tissue] * grain / grain.std()
    made = {
        "a speck beside two classes": (np.array([0, 2, 1])[speck] + 0.05 * white, speck),
        "a single cell": (5 * ndimage.gaussian_filter(cell * 1.0, 1) + white, cell),
        "a padded image": (np.pad(two + 0.2 * white + 9, 40), np.pad(two, 40, constant_values=-1)),
        "a vignette": ((1 + three) * light + 0.01 * white, three),
        "hot pixels": (np.where(rng.random(three.shape) < 0.05, 30, three + 0.3 * white), three),
        "radar power": (3.0**three * rng.gamma(1, 1, three.shape), three),
        "blurred edges": (ndimage.gaussian_filter(phases * 1.0, 2) + 0.1 * white, phases),
        "tissues": (ndimage.gaussian_filter(brain, 1.2), tissue),
    }
    for name, (image, truth) in made.items():
        yield cases.Case("segment", name, name, image, truth)


def scores(board, settings):
    """Return the mean IoU of each family of a board."""
    found = defaultdict(list)
    for case in board:
        result = bayesmorph.segment(
            case.data, case.k, channel_axis=case.channel_axis, mask=case.mask, method=settings
        )
        found[case.family].append(case.score(result.labels))
    return {family: mean(each) for family, each in found.items()}


def main() -> None:
    args = options.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    boards = [list(board.load(args.data, 0, {"segment"}, args.only)) for board in (wide_cases, cases)]
    boards.append(list(generated()))
    usual = [scores(board, Auto()) for board in boards]
    print("| part | the wide board | the first board's worst family | generated scenes that suffer |")
    print("| --- | --- | --- | --- |")
    for name, change in PARTS.items():
        is_setting = isinstance(change, Auto)
        with nullcontext() if is_setting else change:
            changed = [scores(board, change if is_setting else Auto()) for board in boards]
        wide, first, made = (
            {family: after[family] - before[family] for family in before}
            for before, after in zip(usual, changed, strict=True)
        )
        worst = min(first, key=first.get)
        family = f"{worst} {first[worst]:+.1f}" if first[worst] < -0.05 else "0"
        suffering = ", ".join(f"{scene} {loss:+.0f}" for scene, loss in made.items() if loss < -SUFFERS)
        print(
            f"| {name} | {mean(wide.values()):+.1f} | {family} | {suffering} |".replace("-", "−"), flush=True
        )


if __name__ == "__main__":
    main()
