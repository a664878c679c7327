import numpy as np
import pytest
from naive import regions as naive
from scipy import ndimage

from bayesmorph.core.image import Image, whole
from bayesmorph.core.points import pad
from bayesmorph.core.tiles import within
from bayesmorph.kernels import regions
from bayesmorph.methods.maps.evidence import NATS, Evidence, Layout
from bayesmorph.methods.maps.regions import RegionPrior, on_lines

CUBES = (1.0, 1.0, 1.0)
LAYOUT = Layout((1, 40, 120), CUBES, 2, 2)


def random_planes(seed, most=256):
    planes = LAYOUT.zeros(3)
    LAYOUT.inside(planes)[...] = np.random.default_rng(seed).integers(0, most, (3, *LAYOUT.shape))
    return planes


def test_a_sweep_scores_and_believes():
    evidence, beliefs, pull = random_planes(0, 120), random_planes(1), random_planes(2, 150)
    steps = tuple(LAYOUT.step(0, *step) for step in ((0, 1), (1, 0), (1, -1), (1, 1)))
    scores, believed, ids = LAYOUT.empty(3), LAYOUT.empty(3), LAYOUT.empty(1)
    for raw, out in (True, scores), (False, believed):
        regions.sweep(evidence, beliefs, pull, steps, (90, 160), raw, 0, ids.size, out, ids)
    expected = naive.scores(evidence, beliefs, pull, (90, 160))
    np.testing.assert_allclose(LAYOUT.inside(scores), LAYOUT.inside(expected), atol=1.1)
    np.testing.assert_array_equal(believed, naive.beliefs(evidence, scores))
    np.testing.assert_array_equal(ids[0], (scores.argmax(axis=0) + 1) * evidence.any(axis=0))


def test_a_sweep_interpolates_the_beliefs_of_cells():
    evidence, cells = random_planes(0, 120), LAYOUT.pooled(random_planes(1), 1)
    scores, nothing = LAYOUT.empty(3), np.empty((0, 0, 0), "u1")
    regions.sweep(evidence, cells, nothing, (1, 2, 3, 4), (90, 160), True, 0, scores[0].size, scores, nothing)
    expected = (90.0 * evidence + 160.0 * LAYOUT.doubled(cells, 0)) // 256
    np.testing.assert_array_equal(LAYOUT.inside(scores), LAYOUT.inside(expected))


def test_pooling_and_interpolating():
    planes = random_planes(3)
    cells = LAYOUT.pooled(planes, 2)
    np.testing.assert_allclose(cells, planes.reshape(3, -1, 4, LAYOUT.columns // 4, 4).mean((2, 4)), atol=2)
    cells = LAYOUT.pooled(planes, 1)
    expected = ndimage.zoom(cells * 1.0, (1, 2, 2), order=1, grid_mode=True, mode="grid-constant")
    np.testing.assert_allclose(LAYOUT.inside(LAYOUT.doubled(cells, 0)), LAYOUT.inside(expected), atol=1.6)


@pytest.mark.parametrize("shape", [(1, 14, 40), (4, 8, 9)])
def test_lines_get_their_refund(shape):
    rng, is_solid = np.random.default_rng(0), shape[0] > 1
    ids = rng.integers(1, 7, shape, "u1")
    ids[0, 4], ids[-1, :, 6:8], ids[:, 1, 1] = 1, 2, 3
    evidence = Evidence.of_map(Layout(shape, CUBES, 2 + is_solid, 0), ids, 6)
    pull = on_lines(evidence, 0, evidence.ids.size, (200, 50))
    kinds = np.reshape([naive.line_kind(ids, at, is_solid) for at in np.ndindex(shape)], shape)
    assert set(kinds.flat) == {0, 1, 2}
    expected = np.take([0, 50, 200], kinds) * (ids == np.arange(1, 7)[:, None, None, None])
    np.testing.assert_array_equal(evidence.layout.inside(pull), expected)


@pytest.mark.parametrize("logits", [False, True])
def test_evidence_is_the_log_ratio_to_the_best_class(logits):
    chances = np.random.default_rng(0).random((3, 5, 30), "f4") ** 3 + 1e-6
    scores, window = np.log(chances) if logits else 70 * chances, Image(chances, 0).window()
    evidence = Evidence.of_scores(
        Layout(window.shape, CUBES, 2, 0), pad(scores.reshape(3, -1)), logits, 0.5, window
    )
    expected = np.maximum(255 * (1 + 0.5 * np.log(chances / chances.max(axis=0)) / NATS), 0)
    np.testing.assert_allclose(evidence.layout.inside(evidence.planes)[:, 0], expected, atol=1)
    np.testing.assert_array_equal(evidence.layout.inside(evidence.ids)[0, 0], chances.argmax(axis=0) + 1)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_sheets(dtype):
    rng, steps = np.random.default_rng(0), np.array([2, 3, 5, 6, 0])
    spare = rng.choice(np.array([0, 1, 1, 2, 200], dtype), 200)
    ids, around = spare[:128], spare[np.arange(128)[:, None] + steps]
    alike = (around == ids[:, None]).sum(axis=1)
    regions.find_sheets(ids, steps, 0, 128, 2, sheets := np.zeros_like(ids))
    for at, tally in enumerate(map(np.bincount, around)):
        has_leader = tally.max() >= 3 and tally.argmax() != 0
        assert sheets[at] == (tally.argmax() if has_leader else ids[at] * (alike[at] >= 2))


@pytest.mark.parametrize("level", [0, 1, 3, 4])
@pytest.mark.parametrize("shape", [(72, 1100), (400, 403), (33, 20, 330)])
def test_a_part_with_its_halo_scores_as_the_whole_does_and_no_class_is_favoured(level, shape):
    ids = np.random.default_rng(level).integers(0, 4, shape, "u1")
    prior, image = RegionPrior(6.0, level, 2, faint_lines=True), Image(ids)

    def posterior(core, renamed=(0, 1, 2, 3)):
        needed = prior.tiling(image, 3).around(core, image)
        window = image.load(needed).window(within(core, needed))
        evidence = Evidence.of_map(
            prior.layout(window, image.ndim), np.array(renamed, "u1")[window.values[0]], 3
        )
        return prior.probabilities(evidence, window.core)

    expected = posterior(whole(image.shape))
    np.testing.assert_allclose(posterior(whole(image.shape), (0, 3, 2, 1))[::-1], expected, atol=1e-6)
    for share in 0, 0.47, 1:
        core = tuple(slice(at := int(share * max(n - 11, 0)), min(at + 11, n)) for n in image.shape)
        np.testing.assert_array_equal(posterior(core), expected[:, *core])
