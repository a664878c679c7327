"""`segment --shared-model`."""

import json
from pathlib import Path

import numpy as np
import pytest

from bayesmorph import io, scenes


def wrong(name, truth):
    return np.mean(io.read(f"out/{name}.tif").data != truth)


def test_a_class_that_the_first_input_lacks_is_not_lost(run, truth):
    io.write("first.tif", scenes.add_noise(np.minimum(truth, 2), 0.2))
    io.write("second.tif", scenes.add_noise(truth, 0.2))
    assert run("segment first.tif second.tif -k 3 --out-dir out --shared-model").status == 0
    assert wrong("first", np.minimum(truth, 2)) < 0.02 and wrong("second", truth) < 0.02


def test_the_seeds_of_every_input_teach_and_one_may_have_none(run, truth):
    seeds = truth * (np.arange(60) % 15 == 5)[:, None]
    for name in "abc":
        io.write(f"{name}.tif", scenes.add_noise(truth, 0.2))
    io.write("a_seeds.tif", seeds * (seeds == 1))
    io.write("b_seeds.tif", seeds * (seeds > 1))
    done = run(
        "segment a.tif b.tif c.tif --out-dir out --shared-model --seeds {name}_seeds.tif --save-model m.json"
    )
    assert done.status == 0 and "the seeds mark 2 of the 3 inputs" in done.err
    assert all(wrong(name, truth) < 0.05 for name in "abc") and Path("m.json").exists()
    assert (
        "No input has" in run("segment a.tif b.tif --out-dir other --shared-model --seeds {name}.png").error
    )


def test_one_image_of_seeds_belongs_to_the_first_input(run, truth):
    io.write("turned.tif", scenes.add_noise(truth[::-1], 0.3))
    line = "segment grey.tif turned.tif --out-dir out --shared-model --seeds truth.tif --method icm"
    assert run(line).status == 0 and wrong("turned", truth[::-1]) < 0.05


def test_one_file_of_shapes_spans_the_tiles(run, truth):
    rasterio, _ = map(pytest.importorskip, ("rasterio", "pyogrio"))
    points = []
    for tile in range(3):
        layout = {"width": 70, "height": 60, "count": 1, "dtype": "float32", "crs": "EPSG:4326"}
        grid = rasterio.Affine(0.001, 0, 10 + 0.07 * tile, 0, -0.001, 50)
        with rasterio.open(f"tile{tile}.tif", "w", transform=grid, **layout) as file:
            file.write(scenes.add_noise(truth, 0.2, rng=tile).astype("f4"), 1)
        for row, column in np.argwhere((truth == 1) if tile == 0 else (truth > 1))[::25] if tile < 2 else ():
            place = {
                "type": "Point",
                "coordinates": [10 + 0.07 * tile + 0.001 * (column + 0.5), 50 - 0.001 * (row + 0.5)],
            }
            points.append(
                {"type": "Feature", "geometry": place, "properties": {"cover": "abc"[truth[row, column] - 1]}}
            )
    Path("plots.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": points}))
    options = "--shared-model --seeds plots.geojson --class-field cover"
    done = run(f"segment tile0.tif tile1.tif tile2.tif --out-dir out {options}")
    assert done.status == 0 and "miss the image" not in done.err
    assert all(wrong(f"tile{tile}", truth) < 0.06 for tile in range(3))
    assert "miss the image" in run(f"segment tile2.tif --out-dir other {options}").error
