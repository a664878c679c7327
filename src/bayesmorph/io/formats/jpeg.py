"""JPEG, read as a viewer shows it."""

from io import BytesIO
from pathlib import Path

import numpy as np

from bayesmorph.core.guards import check_whole
from bayesmorph.core.raster import Raster
from bayesmorph.io.formats.picture import EXIF_ORIENTATION, picture, upright

_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_BLOCK_PIXELS = 64
_LOOK_AHEAD = 16  # bytes that libjpeg may ask for past the last block


def read(path: Path) -> Raster:
    from PIL.JpegImagePlugin import JpegImageFile

    file = path.read_bytes()
    with JpegImageFile(stream := BytesIO(file)) as header:
        check_whole(path, (header.height, header.width, len(header.getbands())), np.uint8)
        # Every block takes at least a bit.
        if header.height * header.width > _BLOCK_PIXELS * 8 * len(file):
            raise ValueError(f"it is too short for {header.width} × {header.height} pixels")
        # libjpeg fills the rest with grey if the end marker comes early, but fails if the data run out.
        # With several scans it needs the marker.
        if file.endswith(_END) and file.find(_SCAN, stream.tell()) < 0 and not header.info.get("progressive"):
            file = file[: -len(_END)] + bytes(_LOOK_AHEAD)
    with JpegImageFile(BytesIO(file)) as image:
        values = np.array(image if image.mode == "L" else image.convert("RGB"))
        return upright(picture(values), image.getexif().get(EXIF_ORIENTATION, 1))
