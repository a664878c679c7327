"""Where shapes land, against the slow way: every pixel's centre is moved to the shapes' CRS."""

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

from bayesmorph import Raster, io, segment
from bayesmorph.inputs import drawing

pytestmark = pytest.mark.usefixtures("in_scratch")
PLAIN = Raster(np.zeros((60, 80)), ("y", "x"))
# The CRS, the left and top borders, the size of a pixel, and the rows and columns.
GRIDS = {
    "albers": ("EPSG:5070", -1.2e6, 2.15e6, 5e3, (130, 150)),
    "arctic": ("EPSG:3413", -3.85e6, 5.85e6, 5e4, (224, 152)),
    "fiji": ("EPSG:32760", 7e5, 8.3e6, 2e3, (120, 150)),
    "fiji in mercator": ("EPSG:3857", 1.98e7, -1.7e6, 3e3, (120, 150)),
    "europe": ("EPSG:32633", 4.9e5, 5e6, 1e3, (100, 100)),
    "globe": ("EPSG:4326", -180, 90, 2, (90, 180)),
    "globe from 0": ("EPSG:4326", 0, 90, 2, (90, 180)),
    "pacific": ("+proj=moll +lon_0=150 +ellps=WGS84", -1.81e7, 9.1e6, 2e5, (91, 181)),
    "disc": ("+proj=geos +h=35785831 +lon_0=140 +ellps=WGS84", -5.5e6, 5.5e6, 1e5, (110, 110)),
    "whole azimuthal": ("+proj=laea +lat_0=50 +lon_0=10 +ellps=WGS84", -1.3e7, 1.3e7, 2e5, (130, 130)),
    "rotated pole": (
        "+proj=ob_tran +o_proj=longlat +o_lat_p=39 +lon_0=18 +R=6371229",
        -28,
        22,
        0.4,
        (110, 120),
    ),
}
ACROSS_THE_DATE_LINE = shapely.box(179.3, -17.1, 180, -16.2) | shapely.box(-180, -17.1, -179.2, -16.2)
CASES = [
    ("albers", 4326, shapely.box(-109.05, 37, -102.05, 41)),
    ("albers", 4326, shapely.box(-180, 39.3, 180, 90)),
    ("albers", 4326, shapely.box(251, 37, 258, 41)),
    ("arctic", 4326, shapely.box(-180, 70, 180, 90)),
    ("arctic", 4326, shapely.box(150, 60, 220, 90)),
    ("arctic", 4326, shapely.box(-180, -90, 180, 65)),
    ("fiji", 4326, ACROSS_THE_DATE_LINE),
    ("fiji", 4326, shapely.box(179.3, -17.1, 180.8, -16.2)),
    ("fiji in mercator", 4326, ACROSS_THE_DATE_LINE),
    ("europe", 4326, shapely.box(15, 44.5, 15.2, 44.7) | shapely.box(-170, -10, -160, 10)),
    ("europe", 4326, shapely.box(-180, -90, 180, 90) - shapely.box(15, 44.5, 15.2, 44.7)),
    ("globe", 3413, shapely.box(-2e6, -1e6, 1.5e6, 3e6)),
    ("globe", 32760, shapely.box(3e5, 7e6, 1.6e6, 9e6)),
    ("globe from 0", 3035, shapely.box(2.5e6, 1.5e6, 6e6, 5e6)),
    ("globe from 0", 4326, shapely.box(-20.5, 10.5, 30.5, 50.5)),
    ("pacific", 4326, shapely.box(-60, -40, 10, 30)),
    ("pacific", 4326, shapely.box(100, -40, 170, 30)),
    ("disc", 4326, shapely.box(20, -30, 120, 85)),
    ("whole azimuthal", 4326, shapely.box(-179, -70, -140, -30)),
    ("rotated pole", 4326, shapely.box(-5, 42, 25, 60)),
]


def grid(geotiff, name):
    crs, left, top, size, shape = GRIDS[name]
    transform = rasterio.Affine(size, 0, left, 0, -size, top)
    return io.read(geotiff(np.ones(shape, "u1"), crs=crs, transform=transform))


def centres(name, epsg):
    crs, left, top, size, (height, width) = GRIDS[name]
    x, y = np.meshgrid(left + size * (np.arange(width) + 0.5), top - size * (np.arange(height) + 0.5))
    return pyproj.Transformer.from_crs(crs, epsg, always_xy=True).transform(x, y)


def marked(*shapes, like=PLAIN, crs=None):
    return io.read_aligned(geopandas.GeoSeries(shapes, crs=crs), like)


@pytest.mark.parametrize(("name", "epsg", "polygon"), CASES, ids=[f"{case[0]} {case[1]}" for case in CASES])
def test_a_polygon_marks_the_centres_that_it_holds_in_its_own_crs(geotiff, monkeypatch, name, epsg, polygon):
    monkeypatch.setattr(drawing, "BLOCK", 100)
    x, y = centres(name, epsg)
    expected = shapely.intersects_xy(polygon, x, y) | (epsg == 4326) & shapely.intersects_xy(
        polygon, x + 360, y
    )
    if name == "globe from 0" and epsg == 4326:
        expected = shapely.intersects_xy(polygon, (x + 180) % 360 - 180, y)
    assert expected.sum() > 50
    # A few centres lie within a thousandth of a pixel of an edge.
    assert (marked(polygon, like=grid(geotiff, name), crs=epsg) != expected).sum() <= 4


def test_a_parallel_is_a_circle_round_the_pole(geotiff):
    found = marked(shapely.LineString([(-180, 70), (180, 70)]), like=grid(geotiff, "arctic"), crs=4326)
    longitude, latitude = centres("arctic", 4326)
    assert np.abs(latitude[found] - 70).max() < 0.5 and len(np.unique(longitude[found] // 5)) == 72


def test_a_line_across_the_seam_does_not_cross_the_map(geotiff):
    found = marked(shapely.LineString([(-50, 1), (-10, 1)]), like=grid(geotiff, "pacific"), crs=4326)
    assert found[:, :12].sum() >= 9 and found[:, -12:].sum() >= 9 and not found[:, 15:-15].any()


def test_an_edge_the_long_way_round_is_named(geotiff):
    with pytest.warns(UserWarning, match="the long way round"):
        marked(shapely.box(179.3, -17, -179.2, -16), like=grid(geotiff, "fiji"), crs=4326)


def test_every_small_part_marks_one_pixel():
    spots = [
        shapely.box(5.1, 7.1, 5.3, 7.3),
        shapely.Point(20.02, 30.02).buffer(0.6),
        shapely.box(9, 9, 10, 10),
    ]
    nested = shapely.GeometryCollection([shapely.MultiPolygon(spots), shapely.box(-0.9, 40.1, 0.2, 40.4)])
    assert np.argwhere(marked(nested)).tolist() == [[7, 5], [9, 9], [30, 20], [40, 0]]


def test_a_narrow_strip_marks_its_whole_length():
    assert np.argwhere(marked(shapely.box(10, 50.05, 50, 50.45))).tolist() == [[50, x] for x in range(10, 50)]
    slanted = marked(shapely.LineString([(3, 4), (70, 31)]).buffer(0.05))
    assert slanted.any(axis=0)[3:70].all() and slanted.sum(axis=0).max() <= 2
    assert marked(shapely.box(10, 5, 50, 6)).sum() == 40


def test_a_ring_that_crosses_itself_marks_all_that_it_encloses():
    bow_tie = marked(shapely.Polygon([(10, 10), (50, 50), (50, 10), (10, 50)]))
    assert bow_tie[30, 15] and bow_tie[30, 45] and bow_tie.sum() == pytest.approx(800, abs=40)
    angles = np.arange(5) * 4 * np.pi / 5
    assert marked(shapely.Polygon(30 + 25 * np.column_stack([np.cos(angles), np.sin(angles)])))[30, 30]
    overlapping = shapely.MultiPolygon([shapely.box(0, 0, 20, 20), shapely.box(10, 10, 30, 30)])
    assert marked(overlapping).sum() == 700


@pytest.mark.parametrize("coordinates", ["two-dimensional", "uneven"])
def test_shapes_are_refused_on_a_grid_that_is_not_even(coordinates):
    latitudes, longitudes = 35 + 25 * np.linspace(0, 1, 60) ** 1.3, np.linspace(0, 30, 80)
    image = xr.DataArray(PLAIN.data, {"lat": latitudes, "lon": longitudes})
    if coordinates == "two-dimensional":
        east, north = np.meshgrid(longitudes, latitudes)
        image = xr.DataArray(PLAIN.data, {"lat": (("j", "i"), north), "lon": (("j", "i"), east)}, ("j", "i"))
    with pytest.raises(ValueError, match="not an even grid"):
        marked(shapely.box(10, 40, 20, 50), like=image)


def test_degrees_are_refused_on_a_plain_image():
    with pytest.raises(ValueError, match="look like degrees"):
        marked(shapely.box(15.0123, 44.5345, 15.2456, 44.7567))
    geopandas.GeoSeries([shapely.box(10, 40, 20, 50)], crs=4326).to_file("a.geojson")
    with pytest.raises(ValueError, match="lies on a map"):
        io.read_aligned("a.geojson", PLAIN)


def test_a_data_array_takes_a_geodataframe_as_mask_and_seeds():
    values = np.repeat([0, 5], 40) + np.random.default_rng(0).normal(size=(60, 80))
    image = xr.DataArray(values.T, {"lon": np.arange(80) + 0.5, "lat": np.arange(60) + 0.5})
    boxes = [shapely.box(5, 5, 30, 20), shapely.box(50, 5, 70, 20)]
    frame = geopandas.GeoDataFrame({"cover": ["sea", "land"]}, geometry=boxes, crs=4326)
    seeds = io.read_seeds(frame, image, class_field="cover")
    result = segment(image, seeds=seeds, mask=frame, method="mixture")
    assert result.class_names == {1: "land", 2: "sea"} and (result.labels > 0).sum() == 45 * 15
    assert result.labels.sel(lon=10.5, lat=10.5) == 2
    io.write("out.tif", result.labels.values, like=image)
    assert io.read("out.tif").spacing == (1, 1)
    with pytest.raises(TypeError, match="read_seeds"):
        segment(image, seeds=frame)
