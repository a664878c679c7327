"""JPEG, read as a viewer shows it."""

from pathlib import Path

import numpy as np

from bayesmorph.grid.guards import check_whole
from bayesmorph.grid.raster import Raster
from bayesmorph.io.formats.picture import EXIF_ORIENTATION, picture, upright


def read(path: Path) -> Raster:
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(path) as image:
        check_whole(path, (image.height, image.width, len(image.getbands())), np.uint8)
        values = np.array(image if image.mode == "L" else image.convert("RGB"))
        return upright(picture(values), image.getexif().get(EXIF_ORIENTATION, 1))
