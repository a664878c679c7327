"""Take the speckle out of a scikit-learn classifier's map.

python classifier_map.py IMAGE TRAINING OUT, where TRAINING has a class's code at some pixels and 0 elsewhere.
"""

import sys

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import bayesmorph

image_path, training_path, output_path = sys.argv[1:]
image = bayesmorph.io.read(image_path)
training = bayesmorph.io.read_aligned(training_path, image)

pixels = np.moveaxis(image.data, image.channel_axis, -1)
valid = (np.isfinite(pixels) & (pixels != image.nodata)).all(axis=-1)
if image.mask is not None:
    valid &= image.mask
marked = valid & (training > 0)
forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0).fit(pixels[marked], training[marked])

chances = np.full((*valid.shape, len(forest.classes_)), np.nan, np.float32)
chances[valid] = forest.predict_proba(pixels[valid])
# The probabilities say more than the map does. With only a map, use bayesmorph.clean(map, nodata=0).
result = bayesmorph.refine(chances, channel_axis=-1, classes=forest.classes_)

bayesmorph.io.write(output_path, result, like=image)
print(result)
