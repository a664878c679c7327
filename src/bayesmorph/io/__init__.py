"""Read image files with their masks, axes and georeference, and write results on the same grid."""

from bayesmorph.grid.raster import Raster
from bayesmorph.io.reading import read, read_aligned, read_onto
from bayesmorph.io.staging import atomic, together
from bayesmorph.io.writing import check_output, write

__all__ = ["Raster", "atomic", "check_output", "read", "read_aligned", "read_onto", "together", "write"]
