"""Time the napari plug-in from the end of a stroke to the new labels, or take the manual's screenshot.

    python benchmarks/viewer.py [--screenshot docs/napari.png]

It opens a real window. On Linux without a screen, put `xvfb-run -a -s "-screen 0 1400x900x24"` before it.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data
from timing import milliseconds, print_head, print_row

from bayesmorph import scenes

SIDE = 1024
STROKES = 12
# On scikit-image's stained colon: glands, background and nuclei, as (label, (row, column), ...).
COLON_STROKES = [
    (1, (60, 40), (110, 70), (170, 70)),
    (1, (60, 380), (120, 410), (190, 420)),
    (2, (300, 15), (345, 25), (385, 20)),
    (2, (275, 150), (300, 185), (325, 190)),
    (3, (305, 438), (325, 430)),
    (3, (272, 242), (290, 232)),
]


def scene_strokes(truth, count):
    """Short strokes well inside each class in turn."""
    rng, strokes = np.random.default_rng(0), []
    insides = [np.argwhere(ndimage.distance_transform_edt(truth == k) > 12) for k in np.unique(truth)]
    for turn in range(count):
        middle = rng.choice(insides[turn % len(insides)])
        strokes.append((turn % len(insides) + 1, middle - 4, middle, middle + 4))
    return strokes


def images():
    truth = scenes.blobs((SIDE, SIDE), 4)
    yield "grey, 4 classes", scenes.add_noise(truth, 0.5), scene_strokes(truth, 4)
    doubled = [(label, *2 * np.array(points)) for label, *points in COLON_STROKES]
    yield (
        "stained tissue, RGB, 3 classes",
        ndimage.zoom(data.immunohistochemistry(), (2, 2, 1), order=1),
        doubled,
    )


def time_strokes(user, image, strokes):
    """For each further stroke, the seconds from letting go to the labels, and to the panel's last output."""
    user.viewer.add_image(image, name="image")
    user.press("paint")
    user.viewer.reset_view()
    for stroke in strokes:
        user.stroke(*stroke)
    layers, ended, shown, times = user.viewer.layers, [], [], []
    layers["image strokes"].events.paint.connect(lambda: ended.append(time.perf_counter()), position="first")
    layers["image classes"].events.data.connect(lambda: shown.append(time.perf_counter()), position="last")
    for turn in range(STROKES):
        label, *points = strokes[turn % len(strokes)]
        user.stroke(label, *np.add(points, (0, 3 + 3 * (turn // len(strokes)))))
        assert len(ended) == len(shown) == turn + 1, "each stroke must give one result"
        times.append((shown[-1] - ended[-1], time.perf_counter() - ended[-1]))
    return np.transpose(times)


def screenshot(user, path):
    user.panel.setMinimumWidth(440)
    user.viewer.add_image(data.immunohistochemistry(), name="colon")
    user.panel.names.setText("gland, stroma, nuclei")
    user.press("paint")
    user.viewer.reset_view()
    for stroke in COLON_STROKES:
        user.stroke(*stroke)
    window = Image.fromarray(user.viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    window.quantize(kmeans=2).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--screenshot", metavar="FILE")
    args = parser.parse_args()
    os.environ["NAPARI_CONFIG"] = ""  # napari's defaults, and not this computer's settings
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import napari
    from napari_user import User

    viewer = napari.Viewer()
    viewer.window.resize(1400, 680)
    if args.screenshot:
        with User(viewer) as user:
            screenshot(user, args.screenshot)
    else:
        print_head(f"{SIDE}²", "ms to the labels: median", "worst", "to the uncertainty: median")
        for name, image, strokes in images():
            with User(viewer) as user:
                labels, everything = time_strokes(user, image, strokes)
            figures = np.median(labels), labels.max(), np.median(everything)
            print_row(name, *map(milliseconds, figures))
    viewer.close()


if __name__ == "__main__":
    main()
