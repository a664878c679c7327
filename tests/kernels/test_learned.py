import numpy as np
import pytest
from naive import stencils as naive
from scipy.special import softmax

from bayesmorph.kernels import learned
from bayesmorph.kernels.stencils import pattern_class, pattern_kind
from bayesmorph.methods.maps.learned import Padded, Pass, bit_layout, counts_at


def random_ids(shape, classes):
    rng = np.random.default_rng(classes)
    ids = np.where(
        rng.random(shape) < 0.7,
        rng.integers(1, min(classes, 3) + 1, shape),
        rng.integers(0, classes + 1, shape),
    )
    return ids.astype(np.min_scalar_type(classes))


@pytest.mark.parametrize(("stencil", "terms"), [("flat", naive.flat_terms), ("cliques", naive.clique_terms)])
def test_counts_equal_counting_by_hand(stencil, terms):
    ids = random_ids((1, 9, 13), 10)
    counts = counts_at(ids, 10, stencil, np.arange(ids.size))
    for place, at in enumerate(np.ndindex(ids.shape)):
        for label in 1, 3, 10:
            assert counts[label - 1, :, place].tolist() == terms(naive.surroundings(ids, at, label))


def test_counts_in_a_volume():
    ids, places = random_ids((6, 7, 8), 5), np.arange(0, 336, 67)
    counts = dict(zip(bit_layout("solid")[0], counts_at(ids, 5, "solid", places)[3], strict=True))
    for i, at in enumerate(zip(*np.unravel_index(places, ids.shape), strict=True)):
        hit = naive.surroundings(ids, at, 4)
        assert counts["2z"][i] == hit(2, 0, 0) + hit(-2, 0, 0)
        assert counts["zx"][i] == sum(hit(z, 0, x) for z in (1, -1) for x in (1, -1))
        assert sum(counts[f"path of {n}"][i] for n in range(1, 7)) == naive.best_path(hit, (0, 1, 2))


def test_there_are_51_pattern_classes_and_each_is_of_one_kind():
    assert len({pattern_class(pattern) for pattern in range(512)}) == 51
    assert all(pattern_kind(pattern) == pattern_kind(pattern_class(pattern)) for pattern in range(512))
    examples = {0: "uniform", 0b000_111_111: "edge", 0b010_010_010: "line", 0b000_010_000: "noise"}
    assert {pattern: pattern_kind(pattern) for pattern in examples} == examples


@pytest.mark.parametrize("classes", [2, 3, 5, 11, 300])
def test_a_pass_takes_the_posterior_mode(classes):
    rng, ids, names = np.random.default_rng(0), random_ids((1, 12, 70), classes), bit_layout("flat")[0]
    predictor, padded = (
        Pass("flat", rng.normal(0, 0.2, len(names)), rng.normal(0, 0.3, classes), 2 * rng.random(classes)),
        Padded(ids.shape, "flat"),
    )
    scores = np.empty((classes, padded.length), np.uint8)
    winners = padded.inside(
        predictor.run(padded, padded.flat(ids), padded.flat(ids), classes, scores)
    ).ravel()
    scores = padded.inside(scores).reshape(classes, -1).astype(int)

    counts, seen = (
        counts_at(ids, classes, "flat", np.arange(ids.size)),
        ids.ravel() == np.arange(1, classes + 1)[:, None],
    )
    exact = predictor.weights @ counts + predictor.offsets[:, None] + predictor.odds[:, None] * seen
    np.testing.assert_allclose((scores - scores[0]) * predictor.in_bytes.nats, exact - exact[0], atol=0.7)
    eligible = (2 * scores + seen) * (seen | (counts[:, names.index("path of 1")] > 0))
    np.testing.assert_array_equal(winners, np.where(ids.ravel(), eligible.argmax(axis=0) + 1, 0))


def test_predictions_and_their_slopes():
    rng = np.random.default_rng(0)
    counts, likelihoods = rng.integers(0, 5, (3, 4, 32), "u1"), rng.random((3, 32), "f4")
    theta, slopes = rng.normal(0, 0.5, 7), np.empty((7, 32), "f4")

    def logs(theta):
        return np.log((softmax(theta[:4] @ counts + theta[4:, None], axis=0) * likelihoods).sum(axis=0))

    found = learned.predict(counts, likelihoods, theta[:4].astype("f4"), theta[4:].astype("f4"), slopes)
    assert found == pytest.approx(logs(theta).sum(), abs=1e-3)
    numeric = [(logs(theta + 1e-6 * unit) - logs(theta)) / 1e-6 for unit in np.eye(7)]
    np.testing.assert_allclose(slopes, numeric, atol=1e-3)
