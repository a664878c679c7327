"""`segment(start=)`: an earlier result, mended by strokes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.api.models import code_table, model_of, names_in
from bayesmorph.core.sample import sample_pixels
from bayesmorph.inputs.interpretation import Input
from bayesmorph.methods.seeded.correction import Marks, fit_correction
from bayesmorph.methods.shared.contract import Measurements
from bayesmorph.methods.shared.features import Transform
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.methods.shared.preparation import SAMPLED_PIXELS
from bayesmorph.methods.shared.seeds import MOST_CLASSES, find_seeds
from bayesmorph.results.result import Result, matched
from bayesmorph.results.verbs import Segment


@dataclass(frozen=True, eq=False)
class Correction:
    """The keywords of `segment` that bear on a correction."""

    seeds: Any
    n_classes: int | None
    transform: Transform
    min_size: int | str | None
    connectivity: int | None
    fills: bool
    rng: int


def correct(start: Result, given: Input, asked: Correction, threads: int | None) -> Result:
    """Return `start` as the seeds correct it. The image is read as it was for `start`."""
    verb, given = _matched(start, given)
    if asked.fills:
        verb = verb.adjusted(given, normalise=False, fills=True)
    image = verb.image(given)
    drawn = None if asked.seeds is None else given.on_grid("seeds", asked.seeds)
    found = None if drawn is None else find_seeds(image, drawn)
    if found is None:
        return start

    # New classes come after the earlier ones, which keep their ids.
    earlier = verb.codes[1:].tolist()
    listed = earlier + [code for code in found.codes.tolist() if code not in earlier]
    if len(listed) > MOST_CLASSES:
        raise ValueError(f"start and seeds have {len(listed)} classes together; the limit is {MOST_CLASSES}")
    if asked.n_classes not in (None, len(earlier), len(listed)):
        raise ValueError(f"n_classes is {asked.n_classes}, but start and seeds have {len(listed)} classes")
    codes = np.array(listed, np.min_scalar_type(max(listed)))
    classes = np.array([listed.index(code) for code in found.codes.tolist()])

    min_size, connectivity = asked.min_size, asked.connectivity
    if min_size is None:
        before = start.model.report["parameters"]
        min_size = before.get("min_size")
        connectivity = connectivity or before.get("connectivity")
    smallest = MinimumSize(min_size, given, connectivity)
    pixels = sample_pixels(image, SAMPLED_PIXELS)
    problem = Measurements.of(image, pixels, asked.transform, len(codes), found, asked.rng)
    marks = Marks(found.places, classes[found.ids - 1])
    fit = fit_correction(problem, start.model.predictor, len(earlier), marks)
    fit = smallest.on_classes(fit, codes)

    names = {**start.class_names, **names_in(asked.seeds)}
    verb = replace(verb, codes=code_table(codes))
    model = model_of(fit, verb, image.ndim, start.model.report["method"], names, [])
    return Result(model, replace(given, image=replace(given.image, seeds=drawn)), threads)


def _matched(start: Result, given: Input) -> tuple[Segment, Input]:
    """Return the verb of `start` and the input as it reads it, or refuse them if they do not go together."""
    if not isinstance(start, Result):
        raise TypeError(
            f"start must be a result of segment or of a model's apply, not {type(start).__name__}"
        )
    earlier = start.model.kind
    if not isinstance(earlier, Segment):
        raise ValueError(f"start must be a result of segment, not of {earlier.name}")
    if tuple(start.labels.shape) != given.image.spatial_shape:
        raise ValueError(
            f"start must be a result on the same image, but its shape is {tuple(start.labels.shape)} and the "
            f"image's is {given.image.spatial_shape}; give start=start.model.apply(image)"
        )
    verb, given = matched(start.model, given)
    assert isinstance(verb, Segment)
    return replace(verb, rescaling=earlier.rescaling), given
