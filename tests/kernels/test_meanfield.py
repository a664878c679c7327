import numpy as np
import pytest
from naive import fields as naive
from scipy.special import softmax

from bayesmorph.core.image import Window, whole
from bayesmorph.core.points import pad
from bayesmorph.kernels import meanfield
from bayesmorph.kernels.regions import add_logs, log_evidence
from bayesmorph.methods.shared.field import PottsField, _stencil
from bayesmorph.methods.shared.gaussians import Gaussians


@pytest.mark.parametrize(
    ("shape", "spacing", "ndim"),
    [
        ((9, 1, 600), (1, 1, 1), 2),
        ((1, 1, 1), (1, 1, 1), 2),
        ((20, 1, 63), (1, 3, 1), 2),
        ((5, 6, 7), (1, 1, 1), 3),
        ((4, 9, 70), (6, 1, 1), 3),
        ((6, 1, 5), (1, 1, 2), 3),
    ],
)
@pytest.mark.parametrize(("classes", "sweeps"), [(1, 2), (2, 0), (3, 1), (5, 4)])
def test_streamed_sweeps_equal_whole_array_sweeps(shape, spacing, ndim, classes, sweeps):
    rng = np.random.default_rng(classes)
    logs, valid = rng.integers(-40, 0, (classes, *shape)) / 4, rng.random(shape) < 0.9
    steps, count, weight = _stencil(spacing, ndim, (1, 0, 2) if ndim == 2 else (0, 1, 2))
    near, far = steps[:count], steps[count:]
    knobs = int(meanfield.PULL / (len(near) + weight * len(far)) / 2), 50, int(256 * weight)
    ids, scores = np.empty(shape, np.uint8), np.empty(logs.shape, np.uint8)
    source, none = pad(logs.reshape(classes, -1)), (np.empty((0, 0, 0), "f4"), np.empty(classes, "f4"))
    evidence = np.empty((classes, source.shape[1] + meanfield.WIDE), np.uint8)
    meanfield.weigh(source, *none, 16.0, evidence, (), ())
    meanfield.relax(evidence, valid.ravel(), shape, steps, count, knobs, sweeps, (0, 0, 0), ids, scores)
    expected_ids, expected_scores = naive.relax(naive.quantise(logs, 16), valid, near, far, knobs, sweeps)
    np.testing.assert_array_equal(ids, expected_ids)
    np.testing.assert_array_equal(scores[:, valid], expected_scores[:, valid])


def test_a_class_that_is_impossible_or_far_behind_has_no_evidence():
    logs, none = np.zeros((4, 64), "f4"), (np.empty((0, 0, 0), "f4"), np.empty(0, "f4"))
    logs[1:] = [[-1e30], [-np.inf], [-0.01]]
    meanfield.weigh(logs, *none, 16.0, evidence := np.empty(logs.shape, np.uint8), (), ())
    assert (evidence.T == [meanfield.EVIDENCE, 0, 0, meanfield.EVIDENCE - 1]).all()


@pytest.mark.parametrize("beta", [0.2, 0.3, 0.6, 3])
@pytest.mark.parametrize(
    ("shape", "box"), [((1, 31, 145), np.s_[0:1, 7:20, 5:144]), ((1, 1, 64), None), ((1, 9, 96), None)]
)
@pytest.mark.parametrize("share", [0.8, 1])
def test_one_sweep_of_two_classes_equals_the_general_kernel(beta, shape, box, share):
    rng, field, box = np.random.default_rng(0), PottsField(2, beta, 1, 0.5), box or whole(shape)
    classes = Gaussians(np.ones(2), np.array([[0.7], [-0.5]]), np.full((2, 1, 1), 0.2))
    window = Window(np.empty((1, *shape)), None if share == 1 else rng.random(shape) < share, box)
    points, expected = pad(rng.normal(size=shape).reshape(1, -1) ** 3), np.empty(shape, "u1")[box].copy()
    field.solve(classes.log_densities(points), None, window, box, expected)
    field.solve(points, classes, window, box, ids := np.empty_like(expected))
    np.testing.assert_array_equal(ids, expected)


@pytest.mark.parametrize("correlation", [0, 0.4])
def test_gaussians_give_the_labels_of_their_log_densities_in_any_box(correlation):
    rng, shape = np.random.default_rng(0), np.array([[1, correlation], [correlation, 2]])
    classes = Gaussians(np.ones(3), rng.normal(size=(3, 2)), np.array([shape * v for v in (1, 2, 0.5)]))
    window = Window(np.empty((2, 1, 31, 45)), None, whole((1, 31, 45)))
    points, field, box = pad(rng.normal(size=(2, 31 * 45))), PottsField(2, 0.5, 3), np.s_[0:1, 7:20, 5:44]
    everywhere, _ = field.posterior(classes.log_densities(points), None, window, window.core)
    np.testing.assert_array_equal(field.posterior(points, classes, window, box)[0], everywhere[box])


@pytest.mark.parametrize("rows", [1, 5])
def test_a_tall_image_gets_the_labels_of_a_wide_one(rows):
    rng, field, found = np.random.default_rng(0), PottsField(2, 0.8, 3), []
    logs, valid = rng.normal(size=(3, 1, rows, 200)), rng.random((1, rows, 200)) < 0.9
    for values, used, spacing in (
        (logs, valid, (1, 4, 1)),
        (logs.swapaxes(2, 3), valid.swapaxes(1, 2), (1, 1, 4)),
    ):
        window = Window(values, used, whole(used.shape), spacing=spacing)
        found.append(field.posterior(pad(values.reshape(3, -1)), None, window, window.core))
    for wide, tall in zip(*found, strict=True):
        np.testing.assert_array_equal(wide, tall.swapaxes(-1, -2))
    assert (found[0][0] != logs.argmax(axis=0) + 1)[valid].any()


@pytest.mark.parametrize("logits", [False, True])
def test_log_evidence(logits):
    chances, offsets = np.random.default_rng(0).dirichlet(np.ones(3), 64).T, np.array([0, 1, 2], "f4")
    scores = pad(np.log(chances) + 7 if logits else chances * 255)
    log_evidence(scores, logits, 0.02, 0.5, offsets)
    expected = np.log(softmax(0.5 * np.log(chances), axis=0) + 0.02) + offsets[:, None]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_priors_add_their_logs_unless_all_are_zero():
    priors = np.random.default_rng(0).random((3, 64)).round(1).clip(0.4) - 0.4
    add_logs(pad(priors), 0.5, -99.0, scores := pad(np.ones((3, 64))))
    logs = np.log(priors, out=np.full_like(priors, -99), where=priors > 0) * priors.any(axis=0)
    assert not priors.any(axis=0).all()
    np.testing.assert_allclose(scores, 1 + 0.5 * logs, atol=1e-5)
