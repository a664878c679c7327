"""Read image files with their masks, axes and georeference, and write results on the same grid."""

from bayesmorph.core.raster import Raster
from bayesmorph.io.reading import read, read_aligned, read_frames, read_onto, read_seeds
from bayesmorph.io.tables import read_legend, write_table
from bayesmorph.io.writing import check_output, write
from bayesmorph.results.staging import atomic, together

__all__ = [
    "Raster",
    "atomic",
    "check_output",
    "read",
    "read_aligned",
    "read_frames",
    "read_legend",
    "read_onto",
    "read_seeds",
    "together",
    "write",
    "write_table",
]
