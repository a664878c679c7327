import numpy as np
import pydicom
import pytest
import rasterio


@pytest.fixture
def codes():
    return np.random.default_rng(0).integers(1, 4, (40, 50)).astype(np.uint8)


@pytest.fixture
def geotiff(tmp_path):
    def make(values, name="in.tif", edit=None, **profile):
        values = values.reshape(-1, *values.shape[-2:])
        count, height, width = values.shape
        grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6), "driver": "GTiff"}
        with rasterio.open(
            tmp_path / name,
            "w",
            count=count,
            height=height,
            width=width,
            dtype=values.dtype,
            **grid | profile,
        ) as dataset:
            dataset.write(values)
            if edit:
                edit(dataset)
        return tmp_path / name

    return make


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dicom():
    def make(path, values, **tags):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.MRImageStorage, "1.2.3"
        file.set_pixel_data(values, "MONOCHROME2", 8 * values.itemsize)
        file.update(tags)
        file.save_as(path, enforce_file_format=True)
        return file

    return make
