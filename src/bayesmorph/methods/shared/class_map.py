"""A map to clean, as the methods of `clean` are given it, and the way from its codes to ids and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Protocol

import numpy as np

from bayesmorph.core.codes import MOST_CODES, encode, look_up, representable
from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import PatchSample, draw_patches, used_pixels
from bayesmorph.core.tiles import Tiling, scan
from bayesmorph.inputs.values import class_codes
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import (
    CLASSES,
    FINITE,
    FLOATS,
    INTEGERS,
    Facts,
    Numbers,
    Part,
    Size,
    require,
    stored,
)

SAMPLED_PIXELS = 1024
FEW_CHANGES = 0.05  # along a lattice: with fewer, patches that fell anywhere would nearly all be flat
MOST_CONFUSED = 255  # classes
PIXELS_BEHIND_RATES = 200  # for each class, where a confusion matrix holds rates and not counts
LEAST_ERROR = 0.01

# The limits that the stored parts of `clean` and `refine` share.
MOST_PASSES = 17
CONFUSED = Size(2, MOST_CONFUSED, "confused classes")
FOR_EACH_CODE = Size(1, MOST_CODES + 1)
_CODE_TYPES = ("bool", "float16", *FLOATS, *INTEGERS)
ProtectedCodes = Annotated[Array, Numbers((Size(0, 1 << 20),), -FINITE, FINITE, _CODE_TYPES)]
ProtectedClasses = Annotated[Array, Numbers((CLASSES,), 0, 1, ("bool",))]


class Restorer(Protocol):
    """A local function from noisy ids to ids. A window may hold more `classes` than the sample did."""

    def tiling(self, image: Image) -> Tiling: ...

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None: ...

    def restore_pair(self, window: Window, pair: Array, out: Array) -> bool:
        """Take a short cut for an unmasked window of just two codes, and return whether there is one."""
        return False

    def posterior(self, ids: Array, classes: int, window: Window) -> Array: ...


def unprotected(window: Window, protect: Array) -> Array | None:
    """Return where a window is used and not protected, or None if everywhere. Only those pixels vote."""
    if not len(protect):
        return window.valid
    # For a few codes, "sort" only compares, which is far quicker than NumPy's default of a table.
    free: Array = np.isin(window.values[0], protect, invert=True, kind="sort")
    return free if window.valid is None else free & window.valid


@stored("restored_map", role="predictor", verb="clean")
@dataclass(frozen=True, eq=False)
class MapPredictor(Predictor):
    """A restorer as a predictor. Its labels are the map's own codes, and unused pixels keep theirs."""

    restorer: Annotated[Restorer, Part("restorer")]
    codes: Annotated[Array, Numbers((Size(0, MOST_CODES),), -FINITE, FINITE, _CODE_TYPES)]
    protect: ProtectedCodes

    def check_stored(self, facts: Facts) -> None:
        codes = self.codes
        require(len(np.unique(codes)) == len(codes) and not (codes % 1).any(), "needs different, whole codes")
        require(facts.known.get("confused classes", len(codes)) == len(codes), "needs a code for each class")

    def tiling(self, image: Image) -> Tiling:
        return self.restorer.tiling(image)

    def encoded(self, values: Array, valid: Array | None) -> tuple[Array, Array]:
        """Return the ids of a window's values, and the code of each id."""
        ids, codes = encode(values, valid, self.codes)
        if len(codes) > len(self.codes) + 1:
            # Codes that the sample missed must rank alike in every tile, in case they tie.
            return encode(values, valid, self.knowing(np.sort(codes)).codes)
        return ids, codes

    def label(self, window: Window, out: Array) -> None:
        values, valid = window.values[0], unprotected(window, self.protect)
        if valid is None and len(self.codes) == 2 and self.restorer.restore_pair(window, self.codes, out):
            return
        ids, codes = self.encoded(values, valid)
        restored = np.empty(out.shape, ids.dtype)
        self.restorer.restore(ids, len(codes), window, restored)
        look_up(restored, np.concatenate([np.zeros(1, codes.dtype), codes]), out)
        if valid is not None:
            np.copyto(out, values[window.core], where=~valid[window.core])

    def adapted(self, image: Image) -> "MapPredictor":
        codes = representable(list(self.codes), image.data.dtype)
        protect = representable(list(self.protect), image.data.dtype)
        if len(codes) < len(self.codes):
            raise ValueError(f"a map of {codes.dtype} cannot hold the model's codes {self.codes.tolist()}")
        return replace(self, codes=codes, protect=protect)

    def covering(self, labels: Sequence[Any]) -> tuple["MapPredictor", list[Any]]:
        predictor = self.knowing(np.array(labels, self.codes.dtype))
        return predictor, predictor.codes.tolist()

    def knowing(self, codes: Array) -> "MapPredictor":
        """Return the same predictor, with an id for each of `codes`."""
        return replace(self, codes=encode(codes, None, self.codes)[1])

    def probabilities(self, window: Window) -> Array:
        ids, codes = encode(window.values[0], unprotected(window, self.protect), self.codes)
        posterior = self.restorer.posterior(ids, len(codes), window)
        fixed = ids[window.core] == 0
        posterior[:, fixed] = window.values[0][window.core][fixed] == codes[:, None]
        return posterior


def _as_table(matrix: Any) -> Array:
    try:
        return np.array(matrix, float, ndmin=2)
    except (TypeError, ValueError):
        raise TypeError("confusion must be a square table of numbers, with a row for each class") from None


def _in_order(matrix: Mapping[str, Any], codes: Array, names: Mapping[int, str] | None) -> Array:
    """Return the counts of a table with headings, for the map's sorted `codes`, which must all be there."""
    true = class_codes(matrix["truth"], names)
    mapped = class_codes(matrix["labels"], names)
    counts = _as_table(matrix["counts"])
    if counts.shape != (len(set(true)), len(set(mapped))):
        raise ValueError("confusion must have one heading for each row and each column, and none twice")
    if len(codes) < 2:
        return np.eye(2)
    missing = [code for code in codes.tolist() if code not in true and code not in mapped]
    if missing:
        raise ValueError(f"confusion is headed {mapped}, but the map also has the codes {missing}")
    # A class that was never mapped, or never true, takes the added zeros.
    rows = [true.index(code) if code in true else -1 for code in codes.tolist()]
    columns = [mapped.index(code) if code in mapped else -1 for code in codes.tolist()]
    ordered: Array = np.pad(counts, (0, 1))[np.ix_(rows, columns)]
    return ordered


@dataclass(frozen=True, eq=False)
class Confusion:
    """`rates[c, k]` is the chance that a pixel of class `codes[c]` was mapped as `codes[k]`."""

    codes: Array
    rates: Array

    @classmethod
    def of(cls, matrix: Any, image: Image, names: Mapping[int, str] | None = None) -> "Confusion":
        """Return the rates of a table with a row for each true class, for the codes that the map has.

        Its rows and columns are in the order of those codes, unless it has the codes as headings: as the dict
        that `metrics.score` gives has, or a DataFrame. A heading may be one of the classes' `names`.
        """
        codes_of_tiles = scan(image, lambda window: encode(window.values[0], window.valid)[1])
        codes = np.unique(np.hstack(codes_of_tiles))
        if hasattr(matrix, "columns"):
            matrix = {"truth": matrix.index, "labels": matrix.columns, "counts": matrix}
        counts = _in_order(matrix, codes, names) if isinstance(matrix, Mapping) else _as_table(matrix)
        if counts.shape != (len(counts),) * 2 or not 2 <= len(counts) <= MOST_CONFUSED:
            raise ValueError(
                f"confusion must be square, for 2 to {MOST_CONFUSED} classes, not {counts.shape}"
            )
        if not (np.isfinite(counts) & (counts >= 0)).all() or not counts.trace():
            raise ValueError("confusion must hold counts or rates: none negative, and some on the diagonal")
        if len(codes) not in (0, 1, len(counts)):
            raise ValueError(
                f"confusion has {len(counts)} rows, but the map has {len(codes)} codes, from {codes[0]} to "
                f"{codes[-1]}; give one row for each, or give the codes as headings"
            )
        totals = counts.sum(axis=1, keepdims=True)
        if (counts % 1).any() or totals.max() <= 1:
            counts *= PIXELS_BEHIND_RATES / np.where(totals > 0, totals, 1)
        # One more pixel of each class, with errors spread evenly, so that no count of 0 is a certainty.
        error = max(1 - counts.trace() / counts.sum(), LEAST_ERROR)
        counts += np.where(np.eye(len(counts)), 1 - error, error / (len(counts) - 1))
        return cls(codes, counts / counts.sum(axis=1, keepdims=True))

    def among(self, codes: Array) -> Array:
        """Return the rates for some of the codes, in their order."""
        places = np.searchsorted(self.codes, codes)
        rates: Array = self.rates[np.ix_(places, places)]
        return rates


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A map to clean."""

    image: Image
    protect: Array
    strength: float
    confusion: Confusion | None = None
    has_dates: bool = False

    def patches(self, pixels: int, count: int) -> tuple[PatchSample, Array, Array]:
        """Return a sample, its ids and their codes. If every pixel is masked, so is the sample."""
        found = used_pixels(self.image, SAMPLED_PIXELS)
        places = found.places
        changes = np.flatnonzero(found.values[0, 1:] != found.values[0, :-1])
        if 0 < len(changes) < FEW_CHANGES * len(places):
            places = places[np.union1d(changes, changes + 1)]
        sample = draw_patches(self.image, places if len(places) else np.zeros(1, int), pixels, count)
        values = sample.window.values[0]
        ids, codes = encode(values, unprotected(sample.window, self.protect))
        if self.confusion:
            codes = encode(np.setdiff1d(self.confusion.codes, self.protect), None, codes)[1]
        return sample, ids, codes
