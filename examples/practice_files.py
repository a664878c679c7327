"""Put the files that a guide uses into the new folder practice/GUIDE.

python practice_files.py GUIDE, where GUIDE is satellite, mri, micro-ct or microscopy.

Most are made up here, with their truth. One image is real, and is copied from real/GUIDE.
"""

import argparse
import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from scipy import ndimage

from bayesmorph import scenes

REAL_IMAGES = Path(__file__).resolve().parent / "real"

rng = np.random.default_rng(0)


def smooth_noise(shape, width):
    """With a standard deviation of 1."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width)
    return field / field.std()


def radius(shape):
    """0 in the middle of the array, and 1 in the middle of each side."""
    return np.sqrt(sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, side) for side in shape))))


def write_legend(*classes):
    rows = [f"{code},{name},{colour}" for code, (name, colour) in enumerate(classes, 1)]
    Path("legend.csv").write_text("\n".join(["code,name,colour", *rows, ""]))


def satellite():
    """Three Sentinel-2 bands and a cloud layer, training areas, survey points, and radar of a flood."""
    import rasterio
    from rasterio.warp import transform_geom

    shape, crs, west, north = (300, 400), "EPSG:32633", 500_000, 5_200_000

    def save(name, values, metres=10, nodata=None):
        grid = {"crs": crs, "transform": rasterio.Affine(metres, 0, west, 0, -metres, north)}
        with rasterio.open(name, "w", "GTiff", *values.shape[::-1], 1, dtype=values.dtype, **grid) as file:
            file.nodata = nodata
            file.write(values, 1)

    def feature(kind, pixels, cover):
        points = (np.flip(pixels, -1) + 0.5) * (10, -10) + (west, north)
        geometry = transform_geom(crs, "EPSG:4326", {"type": kind, "coordinates": points.tolist()})
        return {"type": "Feature", "geometry": geometry, "properties": {"cover": cover}}

    # Each kind of ground: its cover, its reflectance in the three bands, and how mottled it is.
    grounds = [
        ("forest", (350, 2900, 1400), 0.12),
        ("farmland", (550, 3800, 1900), 0.07),
        ("farmland", (1500, 2300, 2900), 0.07),
        ("town", (1350, 2000, 2200), 0.22),
        ("water", (400, 300, 150), 0.1),
    ]
    covers, spectra, mottle = map(np.array, zip(*grounds, strict=True))
    rows, columns = np.indices(shape)
    to_river = np.abs(rows - 190 - 35 * np.sin(columns / 45) + columns / 8)
    ground = np.where(to_river < 9, 4, scenes.blobs(shape, 4, 14))
    cloud = np.hypot(rows - 60, (columns - 310) / 1.5) + 6 * smooth_noise(shape, 8) < 36
    grain = smooth_noise(shape, 0.7)
    for name, spectrum in zip(("B04", "B08", "B11"), spectra.T, strict=True):
        light = spectrum[ground] * np.exp(mottle[ground] * grain) + rng.normal(0, 90, shape)
        band = ndimage.gaussian_filter(np.where(cloud, 6000, light), 0.5).clip(1)
        step = 2 if name == "B11" else 1
        save(f"{name}.tif", ndimage.zoom(band, 1 / step, order=1).astype(np.uint16), 10 * step, nodata=0)
    overcast = ndimage.binary_dilation(cloud, iterations=4)
    save("SCL.tif", np.where(overcast, 9, np.array([4, 4, 5, 5, 6])[ground])[::2, ::2].astype(np.uint8), 20)

    square, training = 4 * np.array([[-1, -1], [-1, 1], [1, 1], [1, -1], [-1, -1]]), []
    for kind, cover in enumerate(covers):
        inside = np.argwhere(ndimage.minimum_filter((ground == kind) & ~overcast, 13, mode="constant"))
        training += [feature("Polygon", [centre + square], cover) for centre in rng.choice(inside, 4)]
    survey = [
        feature("Point", at, covers[ground[*at]])
        for at in rng.choice(np.argwhere(~overcast), 300, replace=False)
    ]
    for name, features in ("training", training), ("survey", survey):
        Path(f"{name}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    write_legend(
        ("farmland", "goldenrod"), ("forest", "forestgreen"), ("town", "#555555"), ("water", "royalblue")
    )
    save("cover_truth.tif", np.array([2, 1, 1, 3, 4], np.uint8)[ground])

    flooded = (to_river + 14 * smooth_noise(shape, 12) < 40) & (ground != 4)
    dry = np.array([-8, -10, -12, -6, -21])[ground]
    for name, decibels in ("before", dry), ("after", np.where(flooded, -21, dry)):
        speckle = 10 * np.log10(rng.gamma(4.4, 1 / 4.4, shape))
        save(f"vv_{name}.tif", (decibels + speckle).astype(np.float32))
    save("flood_truth.tif", 1 + flooded.astype(np.uint8))


def mri():
    """A T1-weighted head with a bias field, its brain mask, and the true tissues."""
    import nibabel

    shape = 80, 96, 72
    depth = 0.82 - radius(shape)
    folds = depth - 0.22 * np.exp(-2 * smooth_noise(shape, 5) ** 2)
    tissue = np.select(
        [depth < 0, (folds < -0.1) | (depth < 0.04) | (depth > 0.66), folds < 0.1], [0, 1, 2], 3
    )
    scalp = (depth > -0.14) & (depth < -0.07)
    signal = ndimage.gaussian_filter(np.where(scalp, 900, np.array([0.0, 250, 560, 760])[tissue]), 0.5)
    bias = np.linspace(0.8, 1.2, shape[1])[:, None]
    scan = np.hypot(signal * bias + rng.normal(0, 35, shape), rng.normal(0, 35, shape))
    for name, values in ("t1", scan), ("brain_mask", tissue > 0), ("truth", tissue):
        image = nibabel.Nifti1Image(values.astype(np.int16), np.diag([2, 2, 2, 1]))
        image.header.set_xyzt_units("mm")
        nibabel.save(image, f"{name}.nii.gz")
    write_legend(("CSF", "steelblue"), ("grey matter", "darkorange"), ("white matter", "tan"))


def micro_ct():
    """A folder of slices across a core of rock in air, and the true phases."""
    shape = 48, 200, 200
    grains, distance = smooth_noise(shape, 3), radius(shape[1:])
    phases = np.select([distance > 0.9, grains < -0.9, smooth_noise(shape, 4) < 1.2], [0, 1, 2], 3)
    hardening = 1 + 0.15 * distance**2
    density = ndimage.gaussian_filter(np.array([0.0, 0, 14_000, 24_000])[phases] * hardening, 0.7)
    counts = (8000 + density + 2500 * smooth_noise(shape, 0.5)).clip(0).astype(np.uint16)
    Path("slices").mkdir()
    for z, plane in enumerate(counts):
        tifffile.imwrite(f"slices/core_{z:03}.tif", plane)
    tifffile.imwrite("truth.tif", phases.astype(np.uint8), imagej=True, metadata={"axes": "ZYX"})


def microscopy():
    """Forty stained nuclei under a lamp that is off centre, and a film in which they bleach."""
    shape = 300, 400
    rows, columns = np.indices(shape)
    nuclei = np.zeros(shape, bool)
    for place in rng.choice(7 * 10, 40, replace=False):
        row, column = 40 * np.array(divmod(place, 10)) + (30, 20) + rng.uniform(-6, 6, 2)
        nuclei |= np.hypot((rows - row) / rng.uniform(8, 12), (columns - column) / rng.uniform(8, 12)) < 1
    lamp = np.exp(-((rows - 110) ** 2 + (columns - 130) ** 2) / (2 * 190**2))
    stain = ndimage.gaussian_filter(nuclei * (40 + 4 * smooth_noise(shape, 2)), 1)
    film = np.stack([100 + rng.poisson((30 + stain) * lamp * left) for left in (1, 0.9, 0.8, 0.7, 0.6)])
    for name, values, axes in ("nuclei", film[0], "YX"), ("film", film, "TYX"), ("truth", 1 + nuclei, "YX"):
        calibration = {"resolution": (2, 2), "metadata": {"axes": axes, "unit": "um"}}
        tifffile.imwrite(f"{name}.tif", values.astype(np.uint16), imagej=True, **calibration)


GUIDES = {"satellite": satellite, "mri": mri, "micro-ct": micro_ct, "microscopy": microscopy}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guide", choices=GUIDES)
    guide = parser.parse_args().guide
    folder = Path("practice", guide)
    if folder.exists():
        parser.exit(1, f"{folder} exists already. Go on with the files in it, or delete it to start again.\n")
    with TemporaryDirectory() as draft:  # so that a missing extra leaves no folder behind
        with chdir(draft):
            GUIDES[guide]()
        shutil.copytree(REAL_IMAGES / guide, draft, dirs_exist_ok=True)
        shutil.copytree(draft, folder)
    (folder / ".gitignore").write_text("*\n")
    print(f"The files are in {folder}.")
