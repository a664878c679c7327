"""The axes and limits that several parts of a model file share."""

import sys

from bayesmorph.core.neighbourhoods import SIZES
from bayesmorph.inputs.interpretation import MOST_BANDS
from bayesmorph.results.storage.schema import Choice, Facts, Size, Whole, require

NDIM = Whole(2, 3, "ndim")
BANDS = Size(1, MOST_BANDS, "bands")  # those in use
FEATURES = Size(1, 256, "features")
CLASSES = Size(1, 255, "classes")
NEIGHBOURS = Choice((*SIZES[2], *SIZES[3]))
FINITE = sys.float_info.max  # for numbers in the image's own units
MOST_SWEEPS = 2000  # forty times the default cap


def check_neighbours(neighbours: int, facts: Facts) -> None:
    require(neighbours in SIZES[facts["ndim"]], f"{neighbours} neighbours do not suit {facts['ndim']} axes")
