"""One model from several images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph import methods
from bayesmorph.api.collection import Collection
from bayesmorph.api.models import check_takes_priors, code_table, codes_of, first_draw, model_of
from bayesmorph.api.teachers import Teachers
from bayesmorph.core.sample import sample_pixels
from bayesmorph.inputs.interpretation import (
    Axis,
    ChannelAxis,
    Input,
    as_measurements,
    interpret,
    without_zero_background,
)
from bayesmorph.methods.auto.method import Auto
from bayesmorph.methods.seeded.method import fit_network
from bayesmorph.methods.seeded.pooling import accuracy_left_out, folds_by_image
from bayesmorph.methods.shared import preparation
from bayesmorph.methods.shared.contract import Fit, Measurements, SegmentMethod, check_number
from bayesmorph.methods.shared.features import Transform
from bayesmorph.methods.shared.gaps import asks_to_fill
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.methods.shared.seeds import MOST_CLASSES, Seeds
from bayesmorph.results.appearance import Appearance
from bayesmorph.results.bands import Ranges
from bayesmorph.results.result import Model
from bayesmorph.results.verbs import Segment

# Normalising ruins a tile that lacks a class, so it must do clearly better on the images that are left out.
ACCURACY_GAIN = 0.01  # on their marks
LIKELIHOOD_GAIN = 0.1  # nats for each of their pixels
MIXTURE_CLASSES = 4  # of the mixture that gives the likelihood, unless n_classes is given


def fit(
    images: Sequence[Any],
    n_classes: int | None = None,
    *,
    seeds: Sequence[Any] | None = None,
    masks: Sequence[Any] | None = None,
    priors: Sequence[Any] | None = None,
    method: str | SegmentMethod = "auto",
    channel_axis: ChannelAxis = ...,
    transform: Transform = None,
    normalise: bool | None = None,
    missing: str = "mask",
    min_size: int | str | None = None,
    connectivity: int | None = None,
    nodata: float | None = None,
    spacing: Sequence[float] | None = None,
    wrap: Axis | Sequence[Axis] | None = None,
    rng: int | np.random.Generator | None = 0,
    threads: int | None = None,
) -> Model:
    """Fit one model of `segment` to several images.

    Parameters
    ----------
    images
        A list of images with the same bands, of any sizes. They are visited one at a time, so a sequence
        that reads each when it is indexed may be larger than memory.
    seeds, masks, priors
        Lists with an entry for each image, as `segment` takes it. An image's seeds or mask may be None, and
        its seeds may lack classes. Where all seeds name their classes, those are matched by name.
    normalise
        Whether to bring each image to a common brightness and contrast first. None finds out, by leaving
        images out. The model remembers it.
    n_classes, method, channel_axis, transform, missing, min_size, connectivity, nodata, spacing, wrap, rng
        As for `segment`.
    threads
        Is taken as by `segment`, but fitting uses one.

    Returns
    -------
    Model
        Its `apply` labels these images and others.
    """
    settings = methods.resolve("segment", method)
    check_number("n_classes", n_classes, 1, MOST_CLASSES, whole=True)
    count = _count(images, seeds=seeds, masks=masks, priors=priors)
    check_takes_priors(settings, priors)

    def read(index: int) -> Input:
        mask = None if masks is None else masks[index]
        given = as_measurements(interpret(images[index], channel_axis, mask, nodata, spacing, wrap))
        return without_zero_background(given).with_priors(None if priors is None else priors[index])

    collection = Collection.of(read, count, asks_to_fill(missing))
    first = read(collection.usable[0])
    smallest = MinimumSize(min_size, first, connectivity)
    request = _Request(settings, n_classes, transform, normalise, first_draw(rng))
    teachers = None if seeds is None else Teachers.of(collection, seeds)
    if teachers is None:
        collection, found = _fit_unseeded(collection, request)
    else:
        collection, found = _fit_seeded(collection, teachers, request)

    codes = codes_of(found, teachers.codes if teachers else None, priors is not None)
    normalises = collection.common is not None
    found = replace(found, parameters=found.parameters | {"images": count, "normalise": normalises})
    appearance = replace(Appearance.of(collection.pooled, first), pixels=count * first.image.size)
    verb = Segment(
        code_table(codes),
        collection.bands,
        Ranges.of(collection.pooled),
        has_priors=priors is not None,
        appearance=replace(appearance, levels=collection.common or appearance.levels),
        normalises=normalises,
        filler=collection.filler,
    )
    names = teachers.names if teachers else {}
    found = smallest.on_classes(found, codes)
    return model_of(found, verb, first.image.ndim, settings.name, names, [])


def _count(images: Sequence[Any], **companions: Sequence[Any] | None) -> int:
    """Return the number of images, or refuse them unless they and their companions are lists that agree."""
    given = {name: each for name, each in companions.items() if each is not None}
    for name, each in {"images": images, **given}.items():
        if not isinstance(each, Sequence) or isinstance(each, str):
            raise TypeError(f"{name} must be a list with an entry for each image, not {type(each).__name__}")
        if len(each) != len(images):
            raise ValueError(f"{name} needs an entry for each of the {len(images)} images, not {len(each)}")
    if not len(images):
        raise ValueError("images is empty, so there is nothing to fit")
    return len(images)


@dataclass(frozen=True)
class _Request:
    """What the user asked of the fit."""

    settings: SegmentMethod
    n_classes: int | None
    transform: Transform
    normalise: bool | None
    rng: int


def _fit_seeded(collection: Collection, teachers: Teachers, request: _Request) -> tuple[Collection, Fit]:
    """Return the images as the model should see them, and the network that all their seeds teach."""
    first = collection.image(collection.usable[0])
    has_atlas = first.priors is not None
    prior_classes = first.priors.shape[-1] if has_atlas else None
    for asked in request.n_classes, prior_classes:
        if asked not in (None, len(teachers.codes)):
            raise ValueError(
                f"n_classes or priors has {asked} classes, but seeds marks {len(teachers.codes)}"
            )

    if request.normalise:
        collection = collection.normalised()
    if len(teachers.seeds) == 1 and not request.normalise:
        [(index, seeds)] = teachers.seeds.items()
        return collection, _fit_alone(collection, index, request, seeds)
    if request.settings.name != "auto":
        name = request.settings.name
        raise ValueError(f'only method="auto" learns from the seeds of several images, not {name!r}')

    examples = teachers.examples(collection, request.transform, request.rng)
    folds = folds_by_image([own.ids for own in teachers.seeds.values()])
    if request.normalise is None and (folds >= 0).any():
        normalised = collection.normalised()
        rivals = teachers.examples(normalised, request.transform, request.rng)
        gain = accuracy_left_out(rivals, folds, request.rng) - accuracy_left_out(examples, folds, request.rng)
        if gain > ACCURACY_GAIN:
            collection, examples = normalised, rivals
    return collection, fit_network(examples, has_atlas, request.rng)


def _fit_unseeded(collection: Collection, request: _Request) -> tuple[Collection, Fit]:
    """Return the images as the model should see them, and the method's fit to a mosaic of them."""
    normalises = request.normalise
    if normalises is None and len(collection.usable) > 1:
        classes = request.n_classes or MIXTURE_CLASSES
        as_they_are = collection.likelihoods_left_out(classes)
        gains = collection.normalised().likelihoods_left_out(classes) - as_they_are
        # An image with a class of its own gains too, so most of them must.
        normalises = bool(np.mean(gains > LIKELIHOOD_GAIN) > 0.5)
    if normalises:
        collection = collection.normalised()

    settings = request.settings
    shaded = None
    is_varied = np.ptp(collection.sample(collection.usable[0]), axis=1).all()
    if isinstance(settings, Auto) and not settings.texture and is_varied:
        # A mosaic has no shading of its own, so the first image says which kind there is to remove.
        alone = _fit_alone(collection, collection.usable[0], request, None)
        shaded = alone.predictor if alone.predictor.illumination else None
        settings = replace(settings, shading=alone.parameters["shading"] if shaded else "none")
    mosaic = collection.mosaic(shaded)
    problem, notes = preparation.prepare(mosaic, request.n_classes, request.transform, None, request.rng)
    found = settings.fit_segment(problem)
    return collection, replace(found, notes=(*notes, *found.notes))


def _fit_alone(collection: Collection, index: int, request: _Request, seeds: Seeds | None) -> Fit:
    """Return the method's fit to one image of the collection."""
    image = collection.image(index)
    classes = len(seeds.codes) if seeds else request.n_classes
    if seeds is None:
        image = replace(image, priors=None)
    pixels = sample_pixels(image, preparation.SAMPLED_PIXELS)
    problem = Measurements.of(image, pixels, request.transform, classes, seeds, request.rng)
    found = request.settings.fit_segment(problem)
    return replace(found, predictor=found.predictor.adapted(image))
