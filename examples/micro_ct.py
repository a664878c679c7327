"""The porosity of a rock from a micro-CT stack of any size.

python micro_ct.py STACK OUT, where STACK is a TIFF or a folder of slices across the core.
"""

import sys

import numpy as np
from scipy import ndimage, spatial

import bayesmorph

RIM = 0.01  # of the width: grains break away there, and leave gaps that are not pores


def outline_of_core(slices):
    """True inside the convex hull of the rock. The air around it would otherwise count as pore."""
    # Scanners pad the field of view with zeros.
    solid = np.any([bayesmorph.segment(each, 2, nodata=0).labels == 2 for each in slices], axis=0)
    pieces = ndimage.label(solid)[0]
    rock = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    rows, columns = np.ogrid[: rock.shape[0], : rock.shape[1]]
    inside = np.ones(rock.shape, bool)
    for down, across, offset in spatial.ConvexHull(np.argwhere(rock)).equations:
        inside &= down * rows + across * columns + offset < 0.5 - RIM * max(rock.shape)
    return inside


stack_path, output_path = sys.argv[1:]
# A large stack stays in its file, and is labelled a window at a time as it is written.
stack = bayesmorph.io.read(stack_path, channel_axis=None, lazy="auto")
depth = stack.data.shape[0]
core = outline_of_core(stack.data[depth * eighths // 8] for eighths in range(2, 7))
# One plane serves as the mask of every slice.
result = bayesmorph.segment(stack, 3, mask=core)
bayesmorph.io.write(output_path, result)

pores, *solids = (found["pixels"] for found in result.summary()["classes"])
print(f"porosity: {pores / (pores + sum(solids)):.1%}")
