"""A checksum by which a result notices that its input array has been written to."""

import zlib
from dataclasses import replace

import numpy as np

from bayesmorph.core.image import Image, whole
from bayesmorph.core.sample import lattice

# Reading all of a large image again would take as long as labelling it does.
MOST_BYTES = 1 << 18
LATTICE_PIXELS = 8192


def fingerprint(image: Image) -> int:
    """Return a checksum of the values and masks: of all of a small image, or a lattice over a large one."""
    if not isinstance(image.data, np.ndarray):
        return 0
    image = replace(image, masks=tuple(mask for mask in image.masks if isinstance(mask, np.ndarray)))
    pixels = MOST_BYTES // image.pixel_bytes
    box = whole(image.shape) if image.size <= pixels else lattice(image.shape, min(pixels, LATTICE_PIXELS))
    part = image.load_strided(box)
    checksum = 0
    for array in part.data, *part.masks:
        for layer in np.ma.getdata(array), np.ma.getmask(array):
            checksum = zlib.crc32(np.ascontiguousarray(layer).view(np.uint8).data, checksum)
    return checksum
