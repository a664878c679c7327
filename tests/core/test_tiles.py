"""Any tiling, and any number of threads, gives the labels of the whole image at once."""

import tracemalloc
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from scipy.special import softmax

import bayesmorph
from bayesmorph import ICM, Auto, Chain, scenes
from bayesmorph.core.image import whole
from bayesmorph.core.windows import windowed

EVERYTHING = Auto(stabilise="root", outliers=True, shading="fine", smoothing=1.1, rims=True, sweeps=3)
SEGMENTERS = ["auto", EVERYTHING, "meanfield", "mixture", "morphology", "icm", "chain"]
RUNS = [*(("segment", m) for m in SEGMENTERS), ("clean", "auto"), ("clean", "morphology"), ("refine", None)]


def run(verb, method, truth, **options):
    image = scenes.add_noise(truth, 0.5, 1)
    if verb == "segment":
        return bayesmorph.segment(image, 3, method=method, channel_axis=None, **options)
    if verb == "clean":
        return bayesmorph.clean(scenes.flip(truth, 0.25, 1), method=method, **options)
    return bayesmorph.refine(
        softmax(-((image[..., None] - np.arange(3)) ** 2), -1), channel_axis=-1, **options
    )


@pytest.mark.parametrize(("verb", "method"), RUNS, ids=lambda value: str(value)[:10])
@pytest.mark.parametrize(("shape", "wrap"), [((331, 421), None), ((120, 301), (0, 1)), ((70, 31, 37), 0)])
def test_small_tiles_on_two_threads(verb, method, shape, wrap):
    truth = scenes.blobs(shape, 3, 4)
    mask = np.ones(shape, bool)
    mask[10:25, 5:20] = False
    result = run(verb, method, truth, mask=mask, wrap=wrap, threads=1)
    image, labels = result._labelling.image, result._labelling.labels
    tiled = replace(labels, tiling=replace(labels.tiling, pixels=3000)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)


@pytest.mark.parametrize(("verb", "method"), RUNS[:1] + RUNS[4:6] + RUNS[-3:])
def test_a_wrapped_axis_has_no_edge(verb, method):
    truth = scenes.blobs((80, 96), 3, 4)  # the width and the shift are whole cells
    result = run(verb, method, truth, wrap=1)
    given = result._given.original
    rolled = result.model.apply(np.roll(given, 32, 1), wrap=1, channel_axis=-1 if verb == "refine" else None)
    np.testing.assert_array_equal(rolled.labels, np.roll(result.labels, 32, 1))


@pytest.mark.parametrize(
    ("verb", "method"), [("segment", "icm"), ("segment", "morphology"), ("clean", "morphology")]
)
@pytest.mark.parametrize(
    ("shape", "wrap"), [((9, 14), (0, 1)), ((1, 21), (0, 1)), ((150, 11), 1), ((5, 12, 13), (0, 1, 2))]
)
def test_a_short_wrapped_axis_gives_what_unrolling_it_does(verb, method, shape, wrap):
    model = run(verb, method, scenes.blobs((30,) * len(shape), 3, 2)).model
    truth = scenes.blobs(shape, 3, 2)
    given = scenes.add_noise(truth, 0.6, 2) if verb == "segment" else scenes.flip(truth, 0.3, 2)
    options = {"wrap": wrap, "mask": np.random.default_rng(3).random(shape) > 0.05}
    result = model.apply(given, **options)
    image = result._labelling.image
    for output, found in (
        (result._labelling.labels, result.labels),
        (result._posterior(), result.probabilities()),
    ):
        assert any(output.tiling.periods)
        unrolled = replace(output, tiling=replace(output.tiling, periods=(0, 0, 0)))
        np.testing.assert_array_equal(
            unrolled.compute(image, whole(image.shape), 1).reshape(found.shape), found
        )
    np.testing.assert_array_equal(model.apply(da.from_array(given, 6), **options).labels, result.labels)
    np.testing.assert_array_equal(
        model.apply(windowed(given), **options).labels[..., 3:7], result.labels[..., 3:7]
    )


@pytest.mark.parametrize(
    ("verb", "method", "shape"),
    [
        *((verb, method, (20, 25, 31)) for verb, method in RUNS),
        ("segment", ICM(beta=0.1, estimator="derin-elliott"), (3, 3, 700)),
        ("segment", Chain(scan="rows"), (20_000, 3)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_wrapping_a_small_image_takes_little_memory(verb, method, shape):
    truth, wrap = scenes.blobs(shape, 3, 2), range(len(shape))
    result = run(verb, method, truth, wrap=wrap)
    tracemalloc.start()
    result.model.apply(
        result._given.original, wrap=wrap, channel_axis=-1 if verb == "refine" else None, threads=1
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.filterwarnings("ignore:one class is only")
@pytest.mark.parametrize("part", ["texture", "gain", "border"])
@pytest.mark.parametrize(("shape", "wrap"), [((203, 311), 1), ((45, 50, 61), None)])
def test_small_tiles_under_each_part_of_the_default(part, shape, wrap):
    image = scenes.add_noise(scenes.blobs(shape, 2, 6), 0.2, 1) + 2
    image[10:25, 5:20] = np.nan
    if part == "gain":
        image *= np.geomspace(1, 5, shape[-1], dtype="f4")
    elif part == "border":
        image[..., -17:] = 0
    method = Auto(texture=part == "texture")
    result = bayesmorph.segment(image, 2 + (part == "border"), method=method, channel_axis=None, wrap=wrap)
    found = result.summary()
    assert {"gain": found["parameters"].get("shading_is_gain"), "border": found["notes"]}.get(part, True)
    image, labels = result._labelling.image, result._labelling.labels
    tiled = replace(labels, tiling=replace(labels.tiling, pixels=3000)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)
