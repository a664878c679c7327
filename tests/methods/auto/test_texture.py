"""The default of `segment` on classes that differ in texture or colour."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scenery import SHAPE, TRUTH, blurred, chosen, iou, noise

import bayesmorph
from bayesmorph import Auto, scenes

REGIONS = scenes.blobs(SHAPE, 2, 20).astype(int)
ROWS, COLUMNS = np.indices(SHAPE)
PAIRS = {
    "grain": (noise(2, 2), noise(3, 0.6)),
    "direction": (noise(2, (2.5, 0.5)), noise(3, (0.5, 2.5))),
    "energy": (noise(2, 1), 3 * noise(3, 1)),
    "gratings": (np.sin(0.9 * COLUMNS) + 0.3 * noise(), np.sin(0.6 * (ROWS + COLUMNS)) + 0.3 * noise()),
}


@pytest.mark.parametrize("case", PAIRS)
def test_two_textures_of_one_mean(case):
    result = bayesmorph.segment(np.choose(REGIONS, PAIRS[case]))
    assert chosen(result)["texture"] and "by texture" in str(result)
    assert len(result.classes) == 2 and iou(result, REGIONS) > 0.9


def test_directions_in_a_volume_with_gaps():
    truth = scenes.blobs((56, 64, 72), 2, 10).astype(int)
    image = np.where(truth, noise(2, (2, 0.5, 0.5), truth.shape), noise(3, (0.5, 0.5, 2), truth.shape))
    used = noise(4, 0, truth.shape) < 2
    labels = bayesmorph.segment(image, 2, channel_axis=None, mask=used, method=Auto(texture=True)).labels
    assert max(np.mean((labels == 1 + side)[used] == truth[used]) for side in (0, 1)) > 0.93


def test_the_edges_of_plain_objects_are_no_texture():
    truth = (noise(3, 6) > 1.2).astype(int)
    result = bayesmorph.segment(blurred(truth, 1.5) + 0.05 * noise(blur=0.7), 2)
    assert not chosen(result)["texture"] and "textur" not in str(result) and iou(result, truth) > 0.97


def test_texture_can_be_forced_and_forbidden():
    image = np.choose(REGIONS, PAIRS["direction"]) + 6 * (COLUMNS > 150)
    assert iou(bayesmorph.segment(image, 2, method=Auto(texture=True)), REGIONS) > 0.85
    assert not chosen(bayesmorph.segment(np.choose(REGIONS, PAIRS["grain"]), 2, method=Auto(texture=False)))[
        "texture"
    ]
    with pytest.raises(ValueError, match="too small"):
        bayesmorph.segment(image[:20, :20], 2, method=Auto(texture=True))
    with pytest.raises(ValueError, match="grain alone"):
        Auto(texture=True, shading="fine")


def test_a_faint_stain_under_brightness_that_varies_more():
    light = 150 * np.exp(0.4 * noise(5, 3))[..., None]
    colours = np.array([[0.6, 0.6, 0.6], [0.66, 0.56, 0.6]])[REGIONS]
    result = bayesmorph.segment(colours * light + 1.5 * noise(shape=colours.shape), 2, channel_axis=-1)
    assert iou(result, REGIONS) > 0.98


def test_the_steps_of_a_smooth_colour_cast_are_no_classes():
    grey = 120 + 12 * (TRUTH > 0) + 14 * noise(blur=1.5)
    cast = np.sign(noise(7, 40))[..., None] * [1, 0, -1]
    labels = bayesmorph.segment(np.rint(grey[..., None] + cast).astype("u1"), 2, channel_axis=-1).labels
    assert np.corrcoef(labels.ravel(), grey.ravel())[0, 1] > 0.5


def test_a_volume_is_split_by_its_values_unless_texture_is_asked_for():
    truth = scenes.blobs((48, 64, 64), 2, 10)
    image = noise(2, 1, truth.shape) * (1 + 2 * truth)
    assert not chosen(bayesmorph.segment(image, 2, channel_axis=None))["texture"]


@pytest.mark.parametrize("lines", [1, 4, 14])
@pytest.mark.parametrize("grain", [0, 6])
def test_a_block_of_text_is_no_texture(lines, grain):
    page = Image.new("L", (900, 900), 240)
    for line in range(lines):
        font = ImageFont.load_default(15)
        ImageDraw.Draw(page).text(
            (60, 80 + 22 * line), "Pack my box with five dozen jugs. " * 2, 20, font=font
        )
    clean = np.array(page)
    is_ink = bayesmorph.segment(clean + grain * noise(shape=clean.shape), 2).labels == 1
    assert is_ink[clean < 60].mean() > 0.9 and is_ink[clean > 225].mean() < 0.002
