"""The default of `segment` on rare classes, on none at all, and beside extreme values."""

import numpy as np
import pytest
from scenery import ACROSS, DOWN, SHAPE, TRUTH, blurred, chosen, iou, noise
from scipy import ndimage

import bayesmorph
from bayesmorph import scenes


def counts(light):
    return np.random.default_rng(5).poisson(light).astype("u2")


def discs(shape, count, radius):
    outside = np.ones(shape, bool)
    outside[tuple(np.random.default_rng(2).integers(15, np.subtract(shape, 15), (count, 2)).T)] = False
    return ndimage.distance_transform_edt(outside) < radius


@pytest.mark.parametrize(
    ("shape", "count", "radius", "contrast"),
    [((1500, 1700), 1, 9, 80), (SHAPE, 1, 12, 400), (SHAPE, 30, 7, 300)],
)
def test_blurred_cells_end_at_half_the_contrast(shape, count, radius, contrast):
    cells = discs(shape, count, radius)
    found = bayesmorph.segment(counts(50 + contrast * blurred(cells, 1.5)), 2).labels == 2
    assert found.sum() == pytest.approx(cells.sum(), rel=0.1) and (found & cells).sum() > 0.9 * cells.sum()


@pytest.mark.parametrize("glow", [0, 120])
def test_each_of_a_dozen_spots_is_found_once(glow):
    spots = blurred(discs(SHAPE, 12, 0.5), 1.6)
    image = counts(80 + glow * np.exp(-2 * (DOWN**2 + ACROSS**2)) + 110 * spots / spots.max())
    assert ndimage.label(bayesmorph.segment(image).labels == 2)[1] == 12


@pytest.mark.parametrize("share", [0.25, 0.01])
def test_a_small_class_that_overlaps(share):
    truth = (noise(4, 5) > np.quantile(noise(4, 5), 1 - share)) * 1
    assert iou(bayesmorph.segment(truth + 0.5 * noise(), 2), truth) > 0.9


def test_faint_pores_in_correlated_noise():
    pores = (noise(4, 4) > 1.55) * 1
    assert iou(bayesmorph.segment(0.42 * noise(blur=0.7) - blurred(pores), 2), pores) > 0.8


def test_cracks_in_a_mottled_surface():
    cracks = ndimage.binary_dilation(scenes.with_lines(np.eye(*SHAPE, dtype="u1"), 1, pixels_per_line=20_000))
    image = 0.08 * noise(2, 0.7) + 0.15 * noise(3, 50) - 0.5 * blurred(cracks, 0.7)
    assert iou(bayesmorph.segment(image, 2), cracks * 1) > 0.8


def test_a_thousandth_of_the_pixels_in_one_corner():
    truth = scenes.blobs((1000, 1000), 2).astype(int)
    truth[-32:, :32] = 2
    image = np.array([0, 6, 3])[truth] + 0.3 * noise(shape=truth.shape)
    assert iou(bayesmorph.segment(image, 3), truth) > 0.97


@pytest.mark.parametrize("level", [-1.5, 2.5])
def test_the_blur_of_the_sites_makes_no_class_of_edges_in_place_of_a_rare_one(level):
    truth = np.where(np.hypot(DOWN - 0.3, ACROSS) < 0.06, 2, scenes.blobs(SHAPE, 2, 5).astype(int))
    means = np.array([0, 1, level])
    labels = bayesmorph.segment(means[truth] + 0.2 * noise(), 3).labels
    expected = 1 + means.argsort().argsort()[truth]
    assert np.mean((labels == expected)[truth == 2]) > 0.9 and np.mean(labels == expected) > 0.98


NOISES = {
    "white": noise(),
    "correlated": noise(blur=1),
    "few counts": counts(np.full(SHAPE, 3)),
    "mostly no counts": counts(np.full(SHAPE, 1 / 3)),
    "long tails": np.abs(noise(blur=0.5)) ** 2,
    "a volume": noise(shape=(40, 50, 60)),
    "lit from one side": noise() + 3 * ACROSS,
    "small": noise(shape=(40, 40)),
}


GRAINY = ["correlated"]


@pytest.mark.parametrize("case", NOISES)
def test_noise_is_one_class_with_a_note(case):
    with pytest.warns(UserWarning, match="only noise"):
        assert bayesmorph.segment(NOISES[case], channel_axis=None).classes == [1]


@pytest.mark.parametrize("case", [case for case in NOISES if case not in GRAINY])
def test_white_noise_overrules_the_classes_asked_for(case):
    with pytest.warns(UserWarning, match="only noise"):
        assert bayesmorph.segment(NOISES[case], 3, channel_axis=None).classes == [1]


@pytest.mark.parametrize(
    "image", [*map(NOISES.get, GRAINY), noise(2, 8) + noise(), (TRUTH > 0) + 0.2 * noise()]
)
def test_more_classes_than_the_image_shows_come_with_a_warning(image):
    with pytest.warns(UserWarning, match="may hold fewer than 3 classes"):
        assert len(bayesmorph.segment(image, 3).classes) == 3


def test_regions_far_fainter_than_the_noise_are_not_noise():
    truth = scenes.blobs((512, 512), 2, 14).astype(int)
    assert iou(bayesmorph.segment(truth + 3 * noise(shape=truth.shape), 2), truth) > 0.75


@pytest.mark.parametrize("blur", [0, 1])
@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[40:46, 90:96], 500), (np.s_[:, 77], -1e6), (noise(9) > 3, 1e3)],
    ids=["clump", "column", "hot"],
)
def test_extreme_values_take_no_class(where, value, blur):
    image = TRUTH + 0.25 * noise(blur=blur)
    expected = iou(bayesmorph.segment(image, 3), TRUTH)
    image[where] = value
    result = bayesmorph.segment(image)
    assert len(result.classes) >= 3 and iou(bayesmorph.segment(image, 3), TRUTH) > expected - 0.025


def test_bright_scatterers_in_radar_power():
    power = 4.0**TRUTH * np.exp(0.4 * noise(blur=0.7)) * np.where(blurred(noise(6), 1.5) > 0.6, 300, 1)
    result = bayesmorph.segment(power, 3)
    assert chosen(result)["stabilise"] == "log" and iou(result, TRUTH) > 0.9


@pytest.mark.filterwarnings("ignore:one class is only", "ignore:a constant region")
@pytest.mark.parametrize("asked", [None, 3, 4])
@pytest.mark.parametrize(("width", "value"), [(12, -7), (250, -7), (30, 1)])
def test_a_constant_border_is_a_class_beside_the_others(width, value, asked):
    result = bayesmorph.segment(np.pad(TRUTH + 0.25 * noise(), width, constant_values=value), asked)
    assert len(result.classes) == 4 and iou(result, np.pad(TRUTH, width, constant_values=3)) > 0.99
    assert any("constant" in note for note in result.summary()["notes"])


def test_a_background_cut_off_at_zero_is_no_border():
    cells = discs(SHAPE, 25, 12) * 1
    image = np.rint(60 * blurred(cells, 1.5) + 2 * noise(blur=1.5)).clip(0).astype("u1")
    assert iou(bayesmorph.segment(image, 2), cells) > 0.97


def test_a_small_class_just_beyond_three_large_ones_is_not_traded_for_half_of_one():
    truth = np.where(np.hypot(DOWN, ACROSS) < 0.07, 3, scenes.blobs(SHAPE, 3, 10).astype(int))
    assert iou(bayesmorph.segment(truth + 0.2 * noise(blur=1), 4), truth) > 0.9


@pytest.mark.filterwarnings("ignore:one class is only", "ignore:a constant region")
@pytest.mark.parametrize("width", [7, 23, 41, 77])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_straight_border_is_found_at_any_width(width, axis):
    truth = scenes.blobs((900, 900), 2, 30).astype(int)
    image = (500 + 60 * truth + 14 * noise(1, 1, truth.shape)).astype("u2")
    image.swapaxes(0, axis)[:width] = 0
    assert iou(bayesmorph.segment(image, 2), np.where(image, truth + 1, 0)) > 0.93


@pytest.mark.parametrize("brightness", [150, 600, 4000])
def test_two_bright_cells_do_not_hide_forty_dim_ones(brightness):
    cells = discs((600, 600), 42, 17)
    numbers = ndimage.label(cells)[0]
    light = np.append([0, brightness, brightness], np.linspace(25, 50, numbers.max() - 2))[numbers]
    found = bayesmorph.segment(10 + blurred(light, 2) + 2 * noise(1, 1, light.shape), 2).labels == 2
    assert found[cells].mean() > 0.85 and found[~cells].mean() < 0.04


def test_single_bright_pixels_of_any_height_are_objects():
    spots = discs(SHAPE, 20, 0.5)
    image = noise() + spots * np.random.default_rng(0).uniform(40, 60, SHAPE)
    np.testing.assert_array_equal(bayesmorph.segment(image, 2).labels == 2, spots)


def test_a_small_change_among_mottled_fields_is_all_that_is_mapped():
    change = np.hypot(*np.indices((700, 700)) - 250) < 30
    image = 1.4 * noise(2, 8, change.shape) + 3 * noise(3, 0.5, change.shape) + 10 * change
    assert np.mean((bayesmorph.segment(image, 2).labels == 2) != change) < 0.002


def test_two_large_classes_in_twenty_noisy_bands():
    truth = scenes.blobs((240, 240), 2, 12).astype(int)
    image = truth[..., None] * np.linspace(-0.4, 0.4, 20) + noise(shape=(*truth.shape, 20))
    assert iou(bayesmorph.segment(image, 2, channel_axis=-1), truth) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_two_large_classes_in_a_grainy_volume_are_not_taken_for_a_tail(seed):
    shape = 30, 36, 40
    truth = noise(seed, 2, shape) > 0
    grain = noise(seed + 10, (0, 0.7, 0.7, 0.7), (6, *shape))
    found = bayesmorph.segment(blurred(truth, 0.6) + 1.6 * grain, 2, channel_axis=0).labels == 2
    assert np.mean(found == truth) > 0.75


@pytest.mark.parametrize("seed", range(4))
def test_faint_specks_in_grainy_noise_do_not_get_half_of_the_image(seed):
    specks = discs((200, 200), 14, 4)
    image = specks + 0.7 * noise(seed, 0.7, specks.shape)
    found = bayesmorph.segment(image, 2).labels == 2
    assert found.mean() < 0.05 and specks[found].mean() > 10 * specks.mean()


@pytest.mark.parametrize("seed", range(4))
def test_faint_specks_in_twenty_bands_are_not_called_noise(seed):
    specks = discs((200, 200), 3, 8)
    image = blurred(specks, 1)[..., None] * np.linspace(-0.4, 0.4, 20) + noise(
        seed, shape=(*specks.shape, 20)
    )
    found = bayesmorph.segment(image, 2, channel_axis=-1)
    assert iou(found, specks.astype(int)) > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_faint_objects_are_found_whole(seed):
    objects = discs((450, 450), 10, 7)
    image = objects + 0.8 * noise(seed, shape=objects.shape)
    assert iou(bayesmorph.segment(image, 2), objects.astype(int)) > 0.9


def test_thin_fibres_are_not_noise():
    fibres = noise(1, (0.8, 0.8, 12), (60, 60, 60)) + 0.5 * noise(2, 0.5, (60, 60, 60))
    assert len(bayesmorph.segment(fibres, channel_axis=None).classes) == 2


def test_faint_grains_under_a_vignette_are_not_split_by_the_light():
    grains = discs(SHAPE, 120, 9)
    image = 100 - 30 * (DOWN**2 + ACROSS**2) + 14 * grains + 5 * noise(1, 2)
    assert iou(bayesmorph.segment(image, 2), grains.astype(int)) > 0.7
