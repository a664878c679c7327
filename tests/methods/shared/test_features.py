import numpy as np
import pytest

from bayesmorph import load_model, scenes, segment
from bayesmorph.core.image import Image
from bayesmorph.kernels.features import all_finite
from bayesmorph.methods.auto.stabilising import stabilised
from bayesmorph.methods.shared.features import Features

VALUES = np.random.default_rng(0).gamma(2, size=(4, 320)) * [[1], [2], [30], [4]]


def standardised(values, axis):
    return (values - values.mean(axis, keepdims=True)) / values.std(axis, keepdims=True)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (None, VALUES),
        ("log", np.log(VALUES)),
        ("sqrt", VALUES**0.5),
        (0.25, VALUES**0.25),
        ("standardize-pixels", standardised(VALUES, 0)),
        ("power:0.25,standardize-pixels", standardised(VALUES**0.25, 0)),
        (["standardize-bands", "standardize-pixels"], standardised(standardised(VALUES, 1), 0)),
    ],
)
def test_features_are_the_transformed_bands_rescaled(transform, expected):
    features = Features.fit(VALUES, transform)
    found = features.of_values(VALUES) / features.scale[:, None] + features.centre[:, None]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_known_moments_follow_the_features():
    features = Features.fit(VALUES, None).projected(np.array([[1.0, 2, 0, 1], [0, 1, -1, 0]]))
    means, covariances = features.of_moments(VALUES.mean(axis=1)[None], VALUES.var(axis=1)[None])
    np.testing.assert_allclose(means[0], features.of_values(VALUES).mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(covariances[0], np.cov(features.of_values(VALUES)), atol=0.6)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("cube", "unknown transform"),
        (-1, "positive"),
        ("log", "not negative"),
        ("standardize-pixels", "3 bands"),
    ],
)
def test_a_bad_transform_is_named(transform, message):
    with pytest.raises(ValueError, match=message):
        Features.fit(VALUES[:2] - 1, transform)


def test_the_model_keeps_the_transform_and_statistics_keep_the_units(tmp_path):
    truth = scenes.blobs((80, 80))
    image = np.exp(4 * scenes.add_noise(truth, 0.3))
    result = segment(image, 2, method="morphology", transform="log")
    assert (result.labels != truth + 1).mean() < 0.01
    for entry in result.summary()["classes"]:
        own = image[result.labels == entry["label"]].astype(float)
        expected = [own.size, own.mean(), own.std(), own.std() / own.mean()]
        assert [entry[key] for key in ("pixels", "mean", "std", "cv")] == pytest.approx(expected)
    result.model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load_model(tmp_path / "model.json").apply(image).labels, result.labels)


@pytest.mark.parametrize(("bands", "dtype"), [(3, "u1"), (7, "i2"), (8, "f4"), (12, "f4"), (37, "u2")])
def test_interleaved_bands_give_the_very_same_features(bands, dtype):
    rng = np.random.default_rng(0)
    records = (rng.random((603, bands)) * 200).astype(dtype)
    plain = Features.fit(records.T, None)
    for features in plain, stabilised(np.sort(records.T), "root").projected(rng.normal(size=(2, bands))):
        np.testing.assert_array_equal(features.of_values(records.T), features.of_values(records.T.copy()))


@pytest.mark.parametrize(("kind", "curve"), [("root", np.sqrt), ("log", np.log)])
@pytest.mark.parametrize("rows", [1, 4])
def test_stabilised_and_projected_features_follow_their_formula(kind, curve, rows):
    matrix, features = np.random.default_rng(0).normal(size=(rows, 4)), stabilised(np.sort(VALUES), kind)
    darkest, pedestal = features.steps[0].constants[..., None]
    curved = curve(np.maximum(VALUES - darkest, 0) / pedestal + 1)
    expected = matrix @ ((curved - features.centre[:, None]) * features.scale[:, None])
    np.testing.assert_allclose(features.projected(matrix).of_values(VALUES), expected, atol=1e-4)


@pytest.mark.parametrize("part", [np.s_[:, 7:300], np.s_[::-1], np.s_[::2, ::3], np.s_[:1, :1], np.s_[:, :0]])
def test_any_view_gives_the_features_of_its_copy(part):
    values = VALUES[part]
    features = Features((), *np.ones((3, len(values))))
    np.testing.assert_array_equal(features.of_values(values)[:, : values.shape[1]], (values - 1).astype("f4"))


def test_a_gap_in_any_band_of_a_tile_is_masked():
    values = np.zeros((3, 200, 200), "f4")
    values[2, 99, 5] = np.nan
    valid = Image(values[:, :100], 0).window().valid
    assert np.argwhere(~valid).tolist() == [[0, 99, 5]]


def test_features_are_finite_whatever_the_values():
    plain = Features((), np.ones(1), np.full(1, 0.5), np.zeros(1))
    found = plain.of_values(np.array([[3, np.nan, np.inf, -np.inf]], "f4"))
    assert found[0, :5].tolist() == [1, -1e6, 1e6, -1e6, 0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_value_that_is_not_finite_is_found(dtype):
    values = np.full(99, np.finfo(dtype).max, dtype)
    assert all_finite(values)
    for place in range(99):
        assert not all_finite(np.where(np.arange(99) == place, [np.nan, np.inf, -np.inf][place % 3], values))


@pytest.mark.parametrize("exponent", [np.float32(0.5), np.int64(2)])
def test_an_exponent_may_be_a_numpy_number(exponent):
    (step,) = Features.fit(np.abs(VALUES), exponent).steps
    assert str(step) == f"power:{exponent}"


def test_a_steps_name_gives_the_same_exponent_again():
    (step,) = Features.fit(np.abs(VALUES), 1 / 3).steps
    (again,) = Features.fit(np.abs(VALUES), str(step)).steps
    assert again.constants[0] == 1 / 3
