"""The volumes of the three tissues in a T1-weighted scan of a brain.

python mri_tissue.py T1 BRAIN_MASK OUT
"""

import sys

import bayesmorph

scan_path, mask_path, output_path = sys.argv[1:]
scan = bayesmorph.io.read(scan_path)
result = bayesmorph.segment(scan, 3, mask=bayesmorph.io.read_aligned(mask_path, scan))
bayesmorph.io.write(output_path, result)

# Classes run from dark to bright, and the voxels are measured in millimetres.
tissues = "cerebrospinal fluid", "grey matter", "white matter"
for tissue, found in zip(tissues, result.summary()["classes"], strict=True):
    print(f"{tissue}: {found['volume'] / 1000:.0f} mL")
