"""Reading and writing each format, beside the format's own library with the same compression.

    python benchmarks/files.py [images] [shapes] [commands] [--only TEXT]

`commands` sets a whole `segment` against only importing the library and scikit-learn's k-means.
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import csv
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path

import geopandas
import h5py
import liffile
import mrcfile
import nd2
import nibabel
import numpy as np
import pandas
import rasterio.features
import shapely
import SimpleITK
import tifffile
from pylibCZIrw import czi

from bayesmorph import io, objects, scenes

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from vendors import save_lif, save_nd2

VOLUMES = {"small": (4, 128, 128), "large": (32, 512, 512)}
MAPS = {"small": (256, 100), "large": (2048, 20_000)}  # the side, and the number of shapes
UTM, PIXEL = "EPSG:32633", rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)


def save_itk(name, values):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values), name, useCompression=True, compressionLevel=1)


def load_itk(name):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(name))


def save_mrc(name, values):
    mrcfile.write(name, values, overwrite=True)


def save_nifti(name, values):
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(name)


def load_nifti(name):
    return np.asarray(nibabel.load(name, mmap=False).dataobj)


def save_tiff(name, values):
    options = {"compression": "zlib", "compressionargs": {"level": 1}, "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(name, values, imagej=True, **options)


def save_slide(name, values):
    colours = (values.reshape(-1, 4 * values.shape[-1], 1) // [16, 20, 24]).astype("u1")
    options = {"compression": "jpeg", "description": "Aperio x|MPP = 0.25", "metadata": None}
    tifffile.imwrite(name, colours, tile=(256, 256), **options)


def save_hdf5(name, values):
    with h5py.File(name, "w") as file:
        file.create_dataset("image", data=values, compression="lzf").attrs["element_size_um"] = 2, 1, 1


def load_hdf5(name):
    with h5py.File(name) as file:
        return file["image"][()]


def save_czi(name, values):
    with czi.create_czi(name, exist_ok=True) as file:
        for z, plane in enumerate(values):
            file.write(plane, plane={"Z": z})


def load_czi(name):
    with czi.open_czi(name) as file:
        return np.stack([file.read(plane={"Z": z}) for z in range(*file.total_bounding_box["Z"])])


def in_two_channels(values):
    return values.reshape(-1, 2, *values.shape[1:])


load_tiff = partial(tifffile.imread, maxworkers=1)
# For each suffix: the library, how it saves a volume and loads one, and whether we write the format too.
FORMATS = {
    ".nrrd": ("SimpleITK", save_itk, load_itk, True),
    ".mha": ("SimpleITK", save_itk, load_itk, True),
    ".mrc": ("mrcfile", save_mrc, mrcfile.read, True),
    ".nii.gz": ("nibabel", save_nifti, load_nifti, True),
    ".tif": ("tifffile", save_tiff, load_tiff, True),
    ".npy": ("numpy", np.save, np.load, True),
    ".svs": ("tifffile", save_slide, load_tiff, False),
    ".h5": ("h5py", save_hdf5, load_hdf5, False),
    ".czi": ("pylibCZIrw.czi", save_czi, load_czi, False),
    ".nd2": ("nd2", lambda name, values: save_nd2(name, in_two_channels(values), True), nd2.imread, False),
    ".lif": (
        "liffile",
        lambda name, values: save_lif(name, in_two_channels(values), "a"),
        liffile.imread,
        False,
    ),
}


def volume(shape):
    """Return 16-bit measurements, and their classes."""
    classes = np.resize(scenes.blobs((4, *shape[1:]), 3), shape) + 1
    return (scenes.add_noise(classes, 0.2) * 800).clip(0).astype("u2"), classes


def image_cases():
    """Yield each job's name, our call and the library's."""
    for size, shape in VOLUMES.items():
        values, classes = volume(shape)
        for suffix, (_, save, load, is_written) in FORMATS.items():
            name = f"{size}{suffix}"
            save(name, values)
            yield f"read {name}", partial(io.read, name), partial(load, name)
            if is_written:
                ours = partial(io.write, f"ours{suffix}", classes, overwrite=True)
                yield f"write {name}", ours, partial(save, f"theirs{suffix}", classes)


def burn(name, shape):
    """Return the classes of a vector file or a table of points as an image."""
    if name.endswith(".csv"):
        table = pandas.read_csv(name)
        frame = geopandas.GeoDataFrame(table, geometry=geopandas.points_from_xy(table.x, table.y))
    else:
        frame = geopandas.read_file(name).to_crs(UTM)
    return rasterio.features.rasterize(
        zip(frame.geometry, frame["cover"], strict=True), shape, transform=PIXEL
    )


def trace(name, classes):
    """Write a polygon for each patch."""
    found = rasterio.features.shapes(classes, connectivity=8, transform=PIXEL)
    features = [{"geometry": geometry, "properties": {"label": label}} for geometry, label in found]
    geopandas.GeoDataFrame.from_features(features, UTM).to_file(name)


def save_rows(name, columns):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def shape_cases():
    rng = np.random.default_rng(0)
    for size, (side, count) in MAPS.items():
        classes = scenes.blobs((side, side), 3) + 1
        with rasterio.open("map.tif", "w", "GTiff", side, side, 1, UTM, PIXEL, "uint8") as file:
            file.write(classes, 1)
        grid = io.read("map.tif")
        x, y = PIXEL * rng.uniform(0, side, (2, count))
        cover = rng.integers(1, 4, count)
        pandas.DataFrame({"x": x, "y": y, "cover": cover}).to_csv(f"{size}.csv", index=False)
        plots = geopandas.GeoDataFrame(
            {"cover": cover}, geometry=shapely.buffer(shapely.points(x, y), 40, 4), crs=UTM
        )
        plots.to_file(f"{size}.gpkg")
        plots.to_file(f"{size}.shp")
        plots.to_crs(4326).to_file(f"{size}.geojson")
        for suffix in ".gpkg", ".shp", ".geojson", ".csv":
            name = f"{size}{suffix}"
            ours = partial(io.read_seeds, name, grid, class_field="cover")
            yield f"draw {name}, {count:,} shapes", ours, partial(burn, name, classes.shape)
        patches = objects(grid)
        for suffix in ".gpkg", ".geojson":
            ours = partial(patches.write, f"ours{suffix}", overwrite=True)
            yield (
                f"write {size}{suffix}, {len(patches):,} patches",
                ours,
                partial(trace, f"theirs{suffix}", classes),
            )
        columns = {"x": x, "y": y, "cover": cover, **{f"mean_{band}": rng.random(count) for band in range(5)}}
        ours = partial(io.write_table, "ours.csv", columns, overwrite=True)
        yield f"write {size}.csv, {count:,} rows", ours, partial(save_rows, "theirs.csv", columns)


def command_cases():
    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    values, _ = volume(VOLUMES["small"])
    for suffix, (library, save, _, is_written) in FORMATS.items():
        save(f"in{suffix}", values)
        line = f"segment in{suffix} out{suffix if is_written else '.tif'} -k 3 --overwrite"
        line += " --channel-axis none" if suffix == ".npy" else ""
        ours = partial(python, "-m", "bayesmorph", *line.split())
        yield f"segment small{suffix}", ours, partial(python, "-c", f"import {library}, sklearn.cluster")


def compare(cases, only):
    rows = []
    for name, *calls in cases:
        if only in name:
            (ours, theirs), _ = race(*calls, seconds=0.2)
            rows.append((ours / theirs, name, milliseconds(ours), milliseconds(theirs)))
    print_head("job", "ms", "the library's ms", "our time ÷ the library's")
    for ratio, *cells in sorted(rows, reverse=True):
        print_row(*cells, f"{ratio:.2f}")


if __name__ == "__main__":
    parts = {"images": image_cases, "shapes": shape_cases, "commands": command_cases}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["images", "shapes"])
    parser.add_argument("--only", default="", metavar="TEXT", help="just the jobs with this in their name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in arguments.parts:
            compare(parts[part](), arguments.only)
