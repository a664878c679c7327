import json
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import tifffile

from bayesmorph import scenes, video


@pytest.fixture
def frames(run, truth):
    tints = np.array([[0, 0, 0], [50, 150, 60], [110, 60, 170], [190, 180, 90]])[truth[:59]]
    pictures = [scenes.add_noise(tints, 15, rng).clip(0, 255).astype(np.uint8) for rng in range(6)]
    with av.open("clip.avi", "w") as container:
        stream = container.add_stream("ffv1", 25, width=70, height=59, pix_fmt="bgr0")
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return pictures


def decoded(name, **layout):
    with av.open(name) as container:
        return np.array([frame.to_ndarray(**layout) for frame in container.decode()])


def test_a_video_gives_the_labels_of_its_frames(run, frames):
    expected = list(video.segment(frames, 3, channel_axis=2))
    assert run("segment clip.avi out.tif -k 3 --preview view.mp4 --json").json["frames"] == 6
    assert run("segment clip.avi out.mkv -k 3").status == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), expected)
    np.testing.assert_array_equal(decoded("out.mkv"), expected)
    assert decoded("view.mp4", format="rgb24").shape == (6, 60, 70, 3)


def test_what_a_video_cannot_do(run, frames):
    whole = Path("clip.avi").read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) * 2 // 3])
    assert "truncated" in run("segment cut.avi out.tif -k 3").error
    assert "lossless" in run("segment clip.avi out.mp4 -k 3").error
    assert "--probabilities" in run("segment clip.avi out.tif --probabilities p.tif").error
    assert "--each" in run("segment clip.avi out.tif --each 0").error
    assert "segment" in run("clean clip.avi out.tif").error
    assert not list(Path().glob("out.*"))


def test_a_batch_of_a_video_and_an_image_drops_no_option(run, frames):
    done = run("segment clip.avi grey.tif --out-dir out -k 3 --method morphology --set neighbours=4 --json")
    assert [json.loads(line)["parameters"]["neighbours"] for line in done.out.splitlines()] == [4, 4]
    assert "--min-size" in run("segment grey.tif clip.avi --out-dir sieved -k 3 --min-size 9").error


def test_a_video_has_a_table_and_a_legend(run, frames):
    Path("legend.csv").write_text("code,name,colour\n2,forest,green\n")
    assert (
        run("segment clip.avi out.tif -k 3 --preview view.mp4 --table t.csv --legend legend.csv").status == 0
    )
    labels = tifffile.imread("out.tif")
    forest = pd.read_csv("t.csv").query("name == 'forest'")
    assert forest.pixels.tolist() == (labels == 2).sum(axis=(1, 2)).tolist()
    assert forest.mean_3.iloc[4] == pytest.approx(frames[4][labels[4] == 2, 2].mean())
    shown = decoded("view.mp4", format="rgb24")[*np.nonzero(labels == 2)]
    np.testing.assert_allclose(np.median(shown, axis=0), [0, 128, 0], atol=12)
