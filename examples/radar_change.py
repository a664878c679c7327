"""What changed between two radar images on one grid.

python radar_change.py BEFORE AFTER OUT. Class 1 is unchanged, and class 2 changed.
"""

import sys

import numpy as np

import bayesmorph

before_path, after_path, output_path = sys.argv[1:]
dates = bayesmorph.io.read([before_path, after_path])

amplitudes = np.where(dates.data == dates.nodata, np.nan, dates.data.astype(np.float32))
# Speckle multiplies, so the ratio's logarithm has the same noise on bright ground as on dark.
before, after = np.log(amplitudes + 0.01 * np.nanmedian(amplitudes))
result = bayesmorph.segment(np.abs(after - before), 2, mask=dates.mask, spacing=dates.spacing)

bayesmorph.io.write(output_path, result, like=dates)
print(result)
