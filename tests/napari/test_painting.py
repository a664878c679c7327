"""Strokes, from the mouse to the new labels."""

import threading

import numpy as np
import pytest

import bayesmorph
from bayesmorph import scenes

# Three stripes, from dark to bright.
TRUTH = np.repeat(np.arange(3), 40)[None].repeat(100, axis=0)
IMAGE = scenes.add_noise(TRUTH, 0.3)


def paint_stripe(user, label, stripe, **options):
    user.stroke(label, (20, 40 * stripe + 12), (50, 40 * stripe + 20), (80, 40 * stripe + 28), **options)


def share(labels, codes):
    return (labels == np.array(codes)[TRUTH]).mean()


@pytest.fixture
def painter(user):
    user.viewer.add_image(IMAGE.copy(), name="rock", scale=(0.5, 0.5), translate=(7, -3))
    user.press("paint")
    user.viewer.layers["rock strokes"].brush_size = 4
    return user


class Gate:
    """Holds each call of `segment` until it is opened."""

    def __init__(self, monkeypatch):
        self.threads, self.opened, self._segment = [], threading.Event(), bayesmorph.segment
        monkeypatch.setattr(bayesmorph, "segment", self)

    def __call__(self, *arguments, **keywords):
        self.threads.append(threading.current_thread())
        assert self.opened.wait(60)
        return self._segment(*arguments, **keywords)


def test_a_whole_job(painter, tmp_path, monkeypatch):
    viewer, path = painter.viewer, str(tmp_path / "model.json")
    paint_stripe(painter, 5, 0)
    assert (painter.data("rock strokes")[[20, 50, 80], [12, 20, 28]] == 5).all()
    assert "second class" in painter.report() and "rock classes" not in viewer.layers
    paint_stripe(painter, 2, 1)
    assert set(np.unique(painter.data("rock classes"))) == {2, 5}
    paint_stripe(painter, 7, 2)
    assert share(painter.data("rock classes"), [5, 2, 7]) > 0.97
    seeded = bayesmorph.segment(IMAGE, seeds=painter.data("rock strokes"), spacing=(0.5, 0.5))
    assert (painter.data("rock classes") == seeded.labels).all()
    assert np.allclose(painter.data("rock uncertainty"), 1 - seeded.probabilities().max(axis=-1))
    assert viewer.layers["rock uncertainty"].visible
    assert viewer.layers[-1].name == viewer.layers.selection.active.name == "rock strokes"

    painter.press("clean")
    assert share(painter.data("rock classes cleaned"), [5, 2, 7]) > 0.97

    for dialog in "getSaveFileName", "getOpenFileName":
        monkeypatch.setattr(f"qtpy.QtWidgets.QFileDialog.{dialog}", lambda *_: (path, ""))
    painter.press("save")
    assert painter.notifications() == ["The model is saved."]
    viewer.add_image(scenes.add_noise(TRUTH, 0.3, rng=1)[:, ::-1], name="other")
    painter.pick_images("other")
    painter.press("segment")
    assert share(painter.data("other classes"), [3, 2, 1]) > 0.97, "the first image's strokes stay with it"
    painter.press("open")
    painter.press("apply")
    assert share(painter.data("other classes"), [7, 2, 5]) > 0.97
    painter.pick_images("rock")
    assert painter.panel.strokes.currentText() == "rock strokes"
    assert (painter.data("rock") == IMAGE).all()


def test_the_screen_and_the_table_show_the_colours_of_the_strokes(painter):
    strokes = painter.viewer.layers["rock strokes"]
    strokes.colormap = {None: "transparent", 3: "#ff0000", 8: "#0000ff"}
    paint_stripe(painter, 3, 0)
    paint_stripe(painter, 8, 2)
    screen = painter.viewer.screenshot(flash=False).astype(int)
    redness = (screen[..., 0] - screen[..., 2]).mean(axis=0)
    assert redness[: len(redness) // 3].mean() > 20 and redness[-len(redness) // 3 :].mean() < -20
    table = painter.panel.report.toHtml()
    assert 0 < table.index("color:#ff0000") < table.index("color:#0000ff")


def test_the_result_follows_undo_and_redo(painter):
    for stripe in range(3):
        paint_stripe(painter, stripe + 1, stripe)
    painter.viewer.layers["rock strokes"].undo()
    painter.wait()
    assert painter.data("rock classes").max() == 2
    painter.viewer.layers["rock strokes"].redo()
    painter.wait()
    assert painter.data("rock classes").max() == 3


def test_a_redraw_starts_no_run(painter, monkeypatch):
    paint_stripe(painter, 1, 0)
    paint_stripe(painter, 2, 2)
    gate = Gate(monkeypatch)
    gate.opened.set()
    painter.viewer.layers["rock strokes"].refresh()
    painter.wait()
    assert gate.threads == []


def test_runs_are_off_the_main_thread_and_stale_ones_are_dropped(painter, monkeypatch):
    paint_stripe(painter, 1, 0)
    paint_stripe(painter, 2, 1)
    shown, gate = [], Gate(monkeypatch)
    painter.viewer.layers["rock classes"].events.data.connect(lambda event: shown.append(event.value.max()))
    paint_stripe(painter, 3, 2, wait=False)
    painter.wait(lambda: gate.threads)
    for label in 4, 5, 6:
        paint_stripe(painter, label, 2, wait=False)
    gate.opened.set()
    painter.wait()
    assert shown == [6]
    assert len(gate.threads) == 2 and threading.main_thread() not in gate.threads


def test_a_run_whose_image_is_closed_adds_nothing(user, monkeypatch):
    user.viewer.add_image(IMAGE)
    gate = Gate(monkeypatch)
    user.press("segment", wait=False)
    user.wait(lambda: gate.threads)
    user.close_layers()
    gate.opened.set()
    user.viewer.add_image(IMAGE, name="next")
    user.press("segment")
    assert [layer.name for layer in user.viewer.layers] == ["next", "next classes", "next uncertainty"]


def test_a_closed_panel_follows_no_strokes(painter):
    paint_stripe(painter, 1, 0)
    painter.close_panel()
    paint_stripe(painter, 2, 2, wait=False)
    assert not painter.panel.is_busy and len(painter.viewer.layers) == 2


@pytest.mark.parametrize("edit", ["paint", "rename"])
def test_a_result_that_the_user_has_touched_is_kept(user, edit):
    user.viewer.add_image(IMAGE, name="rock")
    user.press("segment")
    layer = user.viewer.layers.selection.active = user.viewer.layers["rock classes"]
    if edit == "paint":
        layer.mode = "paint"
        paint_stripe(user, 9, 0)
    else:
        layer.name = "mine"
    kept = layer.data.copy()
    user.panel.n_classes.setValue(2)
    user.press("segment")
    assert (layer.data == kept).all() and kept.max() > 2
    assert user.panel.class_map.picked[0].data.max() == 2


def test_strokes_on_several_frames_are_all_used(user):
    gains = 1, 1, 1, 0.5  # the frame without strokes has faded
    film = np.stack([scenes.add_noise(TRUTH, 0.3, rng=t) * gain for t, gain in enumerate(gains)])
    user.viewer.add_image(film, name="film")
    user.panel.image_sliders.setCurrentText("time")
    user.press("paint")
    user.viewer.layers["film strokes"].brush_size = 4
    for stripe in range(3):
        user.viewer.dims.set_current_step(0, stripe)
        paint_stripe(user, 3 - stripe, stripe)
    assert all(share(frame, [3, 2, 1]) > 0.97 for frame in user.data("film classes"))


@pytest.mark.parametrize("multiscale", [False, True])
def test_a_very_large_image_is_painted_on_a_coarser_grid(user, monkeypatch, multiscale):
    monkeypatch.setattr("bayesmorph.napari.strokes.LONGEST_SIDE", 40)
    image = user.viewer.add_image(
        [IMAGE, IMAGE[::2, ::2]] if multiscale else IMAGE, name="slide", scale=(2, 2)
    )
    user.press("paint")
    strokes = user.viewer.layers["slide strokes"]
    assert strokes.data.shape == (34, 40)
    assert np.allclose(strokes.data_to_world((0, 0)), image.data_to_world((1, 1)))
    for stripe in range(3):
        user.stroke(3 - stripe, (5, 13 * stripe + 6), (28, 13 * stripe + 7))
    labels = user.viewer.layers["slide classes"].data
    assert share(np.asarray(labels[0] if multiscale else labels), [3, 2, 1]) > 0.97


def test_compiling_is_shown_while_the_window_goes_on(user, monkeypatch):
    import numba

    gate = Gate(monkeypatch)

    def compiling_first(*arguments, **keywords):
        numba.njit(lambda: 1)()
        return gate(*arguments, **keywords)

    monkeypatch.setattr(bayesmorph, "segment", compiling_first)
    user.viewer.add_image(IMAGE)
    user.press("segment", wait=False)
    user.wait(lambda: gate.threads)
    user.wait(lambda: "Compiling" in user.panel.status.text())
    gate.opened.set()
    user.wait()
    assert user.panel.status.text() == ""


def test_one_stroke_corrects_a_result_and_undo_brings_it_back(user):
    rows, columns = np.indices((160, 160))
    cells = (np.hypot(rows % 30 - 15, columns % 30 - 15) < 8) & (rows < 90)
    debris = np.hypot(rows - 135, columns - 130) < 10
    image = scenes.add_noise(1 * (cells | debris), 0.12)
    user.viewer.add_image(image, name="dish")
    user.panel.n_classes.setValue(2)
    user.press("segment")
    user.press("paint")
    strokes, before = user.viewer.layers["dish strokes"], user.data("dish classes")
    strokes.brush_size = 2
    user.stroke(1, (135, 124), (135, 136))
    after = user.data("dish classes")
    assert (
        after == bayesmorph.segment(image, seeds=strokes.data, start=bayesmorph.segment(image, 2)).labels
    ).all()
    assert (before[debris] == 2).all() and (after[debris] == 1).mean() > 0.5
    assert (after[cells] == 2).mean() > 0.93
    for step, expected in (strokes.undo, before), (strokes.redo, after):
        step()
        user.wait()
        assert (user.data("dish classes") == expected).all()


def test_an_erased_stroke_is_forgotten(painter):
    for stripe in range(3):
        paint_stripe(painter, stripe + 1, stripe)
    painter.stroke(1, (90, 90), (90, 110))
    painter.stroke(2, (5, 50), (5, 70))
    assert painter.data("rock classes")[90, 100] == 1
    strokes = painter.viewer.layers["rock strokes"]
    strokes.mode = "erase"
    strokes.brush_size = 12
    painter.stroke(1, (90, 90), (90, 110))
    assert (painter.data("rock classes")[85:95, 90:110] == 3).mean() > 0.95


def test_the_strokes_of_all_images_teach_one_model(user):
    for name, stripes in ("left", (0, 1)), ("right", (1, 2)):
        image = user.viewer.add_image(scenes.add_noise(TRUTH, 0.3, rng=stripes[0]), name=name)
        user.pick_images(name)
        user.press("paint")
        user.viewer.layers[f"{image.name} strokes"].brush_size = 4
        for stripe in stripes:
            paint_stripe(user, 3 - stripe, stripe)
    user.press("learn")
    user.viewer.add_image(scenes.add_noise(TRUTH, 0.3, rng=5), name="unseen")
    user.pick_images("unseen")
    user.press("apply")
    for name in "left", "right", "unseen":
        assert share(user.data(f"{name} classes"), [3, 2, 1]) > 0.97
