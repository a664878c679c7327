"""The files of microscopes and slide scanners, the sizes of their pixels, and folders of slices."""

from pathlib import Path

import czifile
import nibabel
import numpy as np
import pytest
import tifffile
from pylibCZIrw import czi
from readlif.reader import LifFile
from vendors import save_lif, save_nd2

from bayesmorph import clean, io

pytestmark = pytest.mark.usefixtures("in_scratch")
STACK = np.random.default_rng(0).integers(0, 4000, (3, 2, 12, 20)).astype("u2")  # z, c, y, x
PLANE = STACK[0, 0]


def test_a_czi_stack():
    with czi.create_czi("in.czi") as file:
        for z, c in np.ndindex(3, 2):
            file.write(STACK[z, c], (-7, 100), {"Z": z, "C": c})
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_y=2e-7, scale_z=1.5e-6)
    raster = io.read("in.czi", lazy=True)
    assert (raster.axes, raster.band_names) == (("c", "z", "y", "x"), ("DAPI", "GFP"))
    assert (raster.spacing, raster.unit) == ((1.5, 0.2, 0.2), "µm")
    np.testing.assert_array_equal(raster.data[:, 1:, 3:9, 5:], STACK.swapaxes(0, 1)[:, 1:, 3:9, 5:])
    assert czifile.imread("in.czi").sum() == raster.data[...].sum()


def test_the_scenes_of_a_czi_in_colour():
    blue_first = STACK[:, 0].transpose(1, 2, 0).astype("u1")
    with czi.create_czi("in.czi") as file:
        file.write(blue_first * 0, scene=0)
        for left in 100, 120:
            file.write(blue_first, (left, 0), scene=1)
    with pytest.raises(ValueError, match="images: 1; 2"):
        io.read("in.czi")
    raster = io.read("in.czi", variable="2")
    assert raster.is_colour and raster.spacing is None
    np.testing.assert_array_equal(raster.data, np.hstack([blue_first[..., ::-1]] * 2))


def test_a_lif_as_readlif_reads_it():
    save_lif("in.lif", STACK, ["first", "second"])
    with pytest.raises(ValueError, match="1 first; 2 second"):
        io.read("in.lif")
    raster = io.read("in.lif", variable="second")
    theirs = LifFile("in.lif").get_image(1)
    np.testing.assert_array_equal(raster.data[2, 1], theirs.get_frame(z=2, c=1))
    assert raster.spacing == pytest.approx(1 / np.abs(theirs.scale[2::-1]))
    assert (raster.axes, raster.channel_axis, raster.unit) == (("z", "c", "y", "x"), 1, "µm")


@pytest.mark.parametrize(("is_calibrated", "spacing"), [(True, (1.5, 0.2, 0.2)), (False, None)])
def test_an_nd2_stack(is_calibrated, spacing):
    save_nd2("in.nd2", STACK, is_calibrated)
    raster = io.read("in.nd2")
    np.testing.assert_array_equal(raster.data, STACK)
    assert (raster.axes, raster.band_names, raster.spacing) == (
        ("z", "c", "y", "x"),
        ("DAPI", "GFP"),
        spacing,
    )


@pytest.mark.parametrize("name", ["a.czi", "a.nd2", "a.lif"])
def test_a_damaged_file_is_named(name):
    Path(name).write_bytes(bytes(range(256)) * 9)
    with pytest.raises(ValueError, match=f"Cannot read {name}"):
        io.read(name)


def test_a_slide_opens_at_full_size_and_its_labels_get_its_pyramid():
    slide = np.random.default_rng(0).integers(0, 2, (128, 192, 1)).astype("u1").repeat(3, axis=2)
    with tifffile.TiffWriter("slide.svs") as file:
        for step, tile in (1, (64, 64)), (8, None), (4, (16, 16)):
            file.write(slide[::step, ::step], tile=tile, description="Aperio x|MPP = 0.25", metadata=None)
    raster = io.read("slide.svs", lazy=True)
    assert (raster.data.shape, raster.spacing, raster.unit) == (slide.shape, (0.25, 0.25), "µm")
    io.write("out.ome.zarr", slide[..., 0], like=raster)
    coarse = io.read("out.ome.zarr/1")
    assert coarse.spacing == (1, 1) and (coarse.data == slide[1::4, 1::4, 0]).all()


@pytest.mark.parametrize(
    ("tag", "text", "spacing", "unit"),
    [
        (34682, "[Scan]\r\nPixelWidth=4.5e-009\r\nPixelHeight=5e-009\r\n", (5, 4.5), "nm"),
        (34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2.5 nm\r\n", (2.5, 2.5), "nm"),
    ],
    ids=["FEI", "Zeiss"],
)
def test_the_pixel_size_of_an_electron_microscope(tag, text, spacing, unit):
    tifffile.imwrite("a.tif", PLANE, metadata=None, extratags=[(tag, "s", 0, text, True)])
    assert (io.read("a.tif").spacing, io.read("a.tif").unit) == (spacing, unit)


@pytest.mark.parametrize(("state", "spacing"), [("on", (0.32, 0.32)), ("off", None)])
def test_the_calibration_of_metamorph(state, spacing):
    entries = [
        ("state", "bool", state),
        ("x", "float", 0.32),
        ("y", "float", 0.32),
        ("units", "string", "um"),
    ]
    listed = "".join(
        f'<prop id="spatial-calibration-{key}" type="{kind}" value="{value}"/>'
        for key, kind, value in entries
    )
    description = f"<MetaData><PlaneInfo>{listed}</PlaneInfo></MetaData>"
    tifffile.imwrite("a.tif", PLANE, metadata=None, software="MetaSeries", description=description)
    assert io.read("a.tif").spacing == spacing


@pytest.mark.parametrize(
    ("dots", "spacing"), [(28.35, None), (28, None), (37.8, None), (118.11, None), (1, None), (40, 0.025)]
)
def test_a_density_for_printing_is_no_pixel_size(dots, spacing):
    tifffile.imwrite("a.tif", PLANE, metadata=None, resolution=(dots, dots), resolutionunit="centimeter")
    assert io.read("a.tif").spacing == (spacing and (spacing, spacing))
    tifffile.imwrite("b.tif", PLANE, imagej=True, resolution=(72, 72), metadata={"unit": "inch"})
    assert io.read("b.tif").spacing is None


def save_slices(names, **keywords):
    Path("slices").mkdir()
    for value, name in enumerate(names):
        tifffile.imwrite(f"slices/{name}.tif", np.full((4, 5), value, "u1"), **keywords)


def test_no_depth_is_made_up_for_slices():
    save_slices("012", imagej=True, resolution=(0.2, 0.2), metadata={"unit": "um"})
    result = clean(io.read("slices"), strength=0)
    io.write("out.tif", result)
    assert io.read("out.tif").spacing is None and io.read("out.tif", select={"z": 0}).spacing == (5, 5)
    with pytest.warns(UserWarning, match="a size along every axis"):
        io.write("out.nii", result)
    assert nibabel.load("out.nii").header.get_xyzt_units()[0] == "unknown"


@pytest.mark.parametrize(
    "names",
    [
        ["z-10", "z-2", "z0", "z+1", "z3"],
        ["z_-10", "z_-2", "z_-1"],
        ["slice-1", "slice-2", "slice-10"],
        ["at -0.5mm", "at 0.25mm", "at 0.5mm", "at 1mm", "at 1.125mm"],
        ["s1.1", "s1.2", "s1.9", "s1.10"],
        ["run7-9", "run7-10", "run7-11"],
        ["i1_z5.5", "i2_z3.0", "i3_z-1.0"],
        ["2020-11-30", "2020-12-01", "2021-01-01"],
        ["a", "b", "c"],
        ["S2_blue", "S2_green", "S2_red"],
    ],
)
def test_slices_are_in_the_order_of_their_numbers(names):
    save_slices(names)
    assert io.read("slices").data[:, 0, 0].tolist() == list(range(len(names)))


def test_two_counters_are_two_axes():
    save_slices([f"s_z{z}_ch{c:02}" for z in (1, 2, 10) for c in (0, 1)])
    raster = io.read("slices")
    assert (raster.axes, raster.channel_axis) == (("z", "c", "y", "x"), 1)
    assert raster.data[..., 0, 0].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["r0_q0", "r0_q1", "r1_q0", "r1_q1"], "several counters"),
        (["t0_z0", "t0_z1", "t1_z0"], "no file is missing"),
        (["dapi_1", "dapi_2", "gfp_1", "gfp_2"], "dapi_1.tif and gfp_1.tif"),
    ],
)
def test_other_folders_of_several_stacks_are_refused(names, message):
    save_slices(names)
    with pytest.raises(ValueError, match=message):
        io.read("slices")
