"""The seeds of several images, under one set of codes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.api.collection import Collection, naming
from bayesmorph.api.models import names_in
from bayesmorph.core.image import unpacked
from bayesmorph.core.sample import used_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.examples import (
    UNMARKED,
    Examples,
    choose_pyramid,
    roughness_at_seeds,
    unmarked_places,
)
from bayesmorph.methods.seeded.pooling import joined
from bayesmorph.methods.shared.features import Features, Transform
from bayesmorph.methods.shared.preparation import SAMPLED_PIXELS
from bayesmorph.methods.shared.seeds import Seeds, check_classes, find_seeds


@dataclass(frozen=True, eq=False)
class Teachers:
    """The `seeds` of each image that has some, by its index. Their ids all count the same `codes`."""

    seeds: dict[int, Seeds]
    codes: Array
    names: dict[int, str]

    @classmethod
    def of(cls, collection: Collection, layers: Sequence[Any]) -> "Teachers | None":
        """Return the teachers, with a share of each image's seeds; or None if all the layers are None."""
        found: dict[int, Seeds] = {}
        names = {}
        is_any_given = False
        for index in collection.usable:
            with naming(index, len(layers)):
                layer = layers[index]
                if layer is None:
                    continue
                is_any_given = True
                given = collection.read(index)
                own = find_seeds(collection.image(index, given), given.on_grid("seeds", layer))
            if own is not None:
                found[index] = own.share_of(len(found) + 1)
                names[index] = names_in(layer)
                has_doubled = len(found).bit_count() == 1
                if has_doubled:
                    # The earlier images' shares are cut too, so that the seeds of many stay bounded.
                    found = {at: each.share_of(len(found)) for at, each in found.items()}
        if not is_any_given:
            return None

        recoded, class_names = _common_codes({at: each.codes.tolist() for at, each in found.items()}, names)
        listed = sorted({code for own in recoded.values() for code in own})
        check_classes(listed)
        codes = np.array(listed, np.min_scalar_type(listed[-1]))
        for index, own_codes in recoded.items():
            ids = 1 + np.array([listed.index(code) for code in own_codes])
            found[index] = replace(found[index], codes=codes, ids=ids[found[index].ids - 1])

        if class_names:
            lost = [name for code, name in class_names.items() if code not in listed]
        else:
            hidden = {code for own in found.values() for code in own.hidden}
            lost = [str(code) for code in sorted(hidden) if code not in listed]
        if lost:
            note = f"the seeds of {', '.join(lost)} mark no usable pixel, so they are left out"
            warnings.warn(note, stacklevel=3)
        return cls(found, codes, class_names)

    def examples(self, collection: Collection, transform: Transform, rng: int) -> Examples:
        """Return the marks of all the images, and some unmarked pixels, measured with one pyramid."""
        features = Features.fit(collection.pooled, transform).compact(collection.pooled)
        values, roughness = [], []
        for index, seeds in self.seeds.items():
            values.append(unpacked(seeds.values, collection.rescaling(index)))
            image = collection.image(index)
            roughness.append(roughness_at_seeds(image, features, seeds, len(self.seeds)))
        ids = np.concatenate([seeds.ids for seeds in self.seeds.values()])
        steps, steps_ids = (np.concatenate(column) for column in zip(*roughness, strict=True))
        marked = np.hstack(values), ids
        pyramid = choose_pyramid(features, image.ndim, collection.pooled, marked, (steps, steps_ids))

        parts = []
        for index, seeds in self.seeds.items():
            image = collection.image(index)
            sampled = used_pixels(image, SAMPLED_PIXELS).places
            unmarked = unmarked_places(image, sampled, 1 + 2 * UNMARKED // len(self.seeds), rng)
            parts.append(Examples.of(image, pyramid, seeds, unmarked))
        return joined(parts, rng)


def _common_codes(
    codes: dict[int, list[int]], names: dict[int, dict[int, str]]
) -> tuple[dict[int, list[int]], dict[int, str]]:
    """Return each image's codes as the model has them, and the model's names.

    Each file of shapes numbers its own texts, so one code may have several names. Then the names count.
    """
    pairs = {pair for own in names.values() for pair in own.items()}
    texts = sorted({name for _, name in pairs})
    name_of = dict(pairs)
    is_one_to_one = len(pairs) == len(name_of) == len(texts)
    if is_one_to_one:
        return codes, name_of
    if any(code not in names[index] for index, own in codes.items() for code in own):
        raise ValueError("the seeds give one class several names or codes; name every class, or none")
    recoded = {index: [1 + texts.index(names[index][code]) for code in own] for index, own in codes.items()}
    return recoded, dict(enumerate(texts, 1))
