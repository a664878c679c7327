"""Draw the README's picture. python docs/draw_examples.py, with the test-all extra."""

from pathlib import Path

from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from skimage import data

import bayesmorph
from bayesmorph import scenes

images = {
    "Stained tissue": data.immunohistochemistry(),
    "Coins in uneven light": data.coins(),
    "A generated scene with heavy noise": scenes.add_noise(scenes.blobs((300, 380), 4, size=10), 0.5),
}
figure = Figure(figsize=(10, 5.9), layout="constrained")
panels = figure.subplots(2, 3, width_ratios=[image.shape[1] / image.shape[0] for image in images.values()])
for (title, image), above, below in zip(images.items(), *panels, strict=True):
    result = bayesmorph.segment(image, channel_axis=-1 if image.ndim == 3 else None)
    above.imshow(image, cmap="gray")
    above.set(title=title, xticks=[], yticks=[])
    below.imshow(
        result.labels, cmap=ListedColormap(list(result.colours().values())), interpolation_stage="rgba"
    )
    below.set(xlabel=f"{len(result.classes)} classes found", xticks=[], yticks=[])
figure.savefig(
    Path(__file__).with_name("examples.jpg"), dpi=100, pil_kwargs={"quality": 85, "subsampling": 0}
)
