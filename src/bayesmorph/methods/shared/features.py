"""From an image's measurements to the well-scaled numbers that the models see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Window, unpacked
from bayesmorph.core.points import empty_points
from bayesmorph.core.sample import thinned
from bayesmorph.kernels import features as kernels
from bayesmorph.kernels import summaries
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES
from bayesmorph.kernels.compiler import Array, read_only
from bayesmorph.methods.shared.schema import (
    BANDS,
    FEATURES,
    FINITE,
    Choice,
    Facts,
    Numbers,
    Part,
    Several,
    Size,
    StoredAs,
    require,
    stored,
)
from bayesmorph.methods.shared.separation import principal_axes

Transform = str | float | Sequence[str | float] | None
MOST_FEATURES = 16
CACHED_VALUES = 1 << 18
SHORT_RECORD = 7  # up to so many interleaved bands get a kernel of their own
COMPONENTS = 12
_COMPILED_TYPES = (np.uint8, np.uint16, np.int16, np.float32)  # each further one would cost a compilation
_NAMES = "'log', 'sqrt', 'power:0.25' (or just the exponent), 'standardize-bands', 'standardize-pixels'"
MOST_STEPS = 64


@stored("transform", role="step")
@dataclass(frozen=True, eq=False)
class Step:
    """One transform of (bands, n) measurements, with the constants that it took from the sample."""

    name: Annotated[str, Choice(("log", "power", "standardize-bands", "standardize-pixels"))]
    constants: Annotated[Array, Numbers((Size(0, BANDS.most),) * 2, -FINITE, FINITE, least_axes=1)]

    def check_stored(self, facts: Facts) -> None:
        bands, constants = facts["bands"], self.constants
        shape = {"log": (bands,), "power": (1,), "standardize-bands": (2, bands)}.get(self.name, (0,))
        require(constants.shape == shape, f"{self.name} needs constants of shape {shape}")
        scales = constants[1] if constants.ndim == 2 else constants
        require((scales > 0).all(), f"{self.name} needs positive constants")

    def __call__(self, values: Array) -> Array:
        constants = self.constants.astype(values.dtype)
        result: Array
        if self.name == "log":
            result = np.log(np.maximum(values, constants[:, None]))
        elif self.name == "power":
            result = np.maximum(values, 0) ** constants[0]
        elif self.name == "standardize-bands":
            result = (values - constants[0, :, None]) / constants[1, :, None]
        else:
            # Summed band by band, so that rounding does not depend on the tile's layout.
            values = values - sum(values) / len(values)
            spread = np.sqrt(sum(values * values) / len(values))
            result = values / np.where(spread > 0, spread, 1)
        return result

    def undone(self, values: Array) -> Array:
        """Return the measurements that give these values."""
        if self.name == "standardize-pixels":
            raise ValueError("the transform 'standardize-pixels' leaves no way back to the image's units")
        result: Array
        if self.name == "log":
            result = np.exp(values)
        elif self.name == "power":
            result = np.maximum(values, 0) ** (1 / self.constants[0])
        else:
            result = values * self.constants[1, :, None] + self.constants[0, :, None]
        return result

    def __str__(self) -> str:
        """Return the name that gives this step again, with every digit of an exponent."""
        if self.name != "power":
            return self.name
        return f"power:{np.format_float_positional(self.constants[0], trim='-')}"


@stored("stabiliser", role="step")
@dataclass(frozen=True, eq=False)
class Stabiliser:
    """A root or log of 1 + (value - darkest) / pedestal. It is never combined with a `Step`.

    `constants` holds each band's darkest value and pedestal, so no shift or scale of the data matters.
    """

    name: Annotated[str, Choice(("shifted-root", "shifted-log"))]
    constants: Annotated[Array, Numbers((2, BANDS), -FINITE, FINITE)]

    def check_stored(self, facts: Facts) -> None:
        require((self.constants[1] > 0).all(), "needs positive pedestals")

    def __call__(self, values: Array) -> Array:
        """Return the stabilised values. `Features` has its kernels do the same."""
        heights = 1 + np.maximum((values - self.constants[0, :, None]) / self.constants[1, :, None], 0)
        curved: Array = np.log(heights) if self.name == "shifted-log" else np.sqrt(heights)
        return curved

    def undone(self, values: Array) -> Array:
        heights = np.exp(values) if self.name == "shifted-log" else np.square(np.maximum(values, 0))
        measurements: Array = (heights - 1) * self.constants[1, :, None] + self.constants[0, :, None]
        return measurements

    def __str__(self) -> str:
        return self.name


def _requested_steps(transform: Transform) -> Sequence[str | float]:
    if isinstance(transform, str):
        return transform.split(",")
    if isinstance(transform, int | float | np.number):
        return [transform]
    return transform or ()


def _fit_step(request: str | float, values: Array) -> Step:
    """Return the transform that a user named, with its constants for a (bands, n) sample."""
    text = str(request).strip().lower().replace("standardise", "standardize").replace("_", "-")
    text = {"sqrt": "0.5", "standardize": "standardize-bands"}.get(text, text)
    if text == "standardize-bands":
        deviations = np.where(np.ptp(values, axis=1), values.std(axis=1), 1)
        return Step(text, np.array([values.mean(axis=1), deviations]))
    if text == "standardize-pixels":
        if len(values) < 3:
            raise ValueError(f"the transform {request!r} needs at least 3 bands, not {len(values)}")
        return Step(text, np.empty(0))
    if text == "log":
        # Zeros count as half the smallest positive value.
        smallest = np.min(values, axis=1, where=values > 0, initial=max(values.max(), 1e-30))
        step = Step(text, smallest / 2)
    else:
        try:
            exponent = float(text.removeprefix("power").lstrip(":="))
        except ValueError:
            raise ValueError(f"unknown transform {request!r}; use {_NAMES}") from None
        if not 0 < exponent < math.inf:
            raise ValueError(f"the exponent of a power transform must be positive, not {exponent:g}")
        step = Step("power", np.array([exponent]))
    if values.min() < 0:
        raise ValueError(
            f"the transform {request!r} needs values that are not negative, but the image has "
            f"{values.min():g}; mask them, or leave the transform out"
        )
    return step


def _in_memory(values: Array) -> tuple[Array, int]:
    """Return the flat memory that (bands, n) values span, and the step between bands.

    The kernels take those, since loops over strided arrays do not vectorise.
    """
    bands, n = values.shape
    size = values.itemsize
    if values.strides[1] != size or values.strides[0] % size or values.strides[0] <= n * size or bands == 1:
        return read_only(np.ascontiguousarray(values).reshape(-1)), n
    step = values.strides[0] // size
    return np.lib.stride_tricks.as_strided(values, [(bands - 1) * step + n], [size], writeable=False), step


@stored("features")
@dataclass(frozen=True, eq=False)
class Features:
    """features = matrix @ ((steps(measurements) - centre) * scale).

    `floor` is the least variance that a class may have in each: that of rounding, or a thousandth of the
    image's spread, squared.
    """

    steps: Annotated[tuple[Step, ...] | tuple[Stabiliser], Several(Part("step"), 0, MOST_STEPS)]
    centre: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]
    scale: Annotated[Array, Numbers((BANDS,), 0, FINITE), StoredAs("gain")]
    floor: Annotated[Array, Numbers((FEATURES,), 0), StoredAs("least_variance")]
    matrix: Annotated[Array | None, Numbers((FEATURES, BANDS)), StoredAs("projection")] = None

    def check_stored(self, facts: Facts) -> None:
        if self.matrix is None:
            facts.agree("features", facts["bands"])
        is_stabilised = any(isinstance(step, Stabiliser) for step in self.steps)
        require(len(self.steps) == 1 or not is_stabilised, "cannot combine a stabiliser with another step")

    @classmethod
    def fit(cls, values: Array, transform: Transform) -> "Features":
        """Return features that scale each band of a (bands, n) sample by its bulk, whatever its outliers."""
        # Short floats sort quickest.
        exact = np.result_type(values, np.float32 if transform is None else np.float64)
        most = 4096 if len(values) <= MOST_FEATURES else 1024
        values = thinned(values, most).astype(exact, order="C")
        steps = []
        for request in _requested_steps(transform):
            steps.append(_fit_step(request, values))
            values = steps[-1](values)
        centre, scale, floor = summaries.scaling(np.sort(values, axis=1).astype(np.float64))
        return cls(tuple(steps), centre, scale, floor)

    def projected(self, matrix: Array) -> "Features":
        """Return the features `matrix @ self`."""
        whole = matrix if self.matrix is None else matrix @ self.matrix
        return Features(self.steps, self.centre, self.scale, np.square(matrix) @ self.floor, whole)

    def compact(self, values: Array, components: int | None = None) -> "Features":
        """Return the leading principal components of a sample if there are many bands, or else `self`."""
        if len(self.floor) <= (components or MOST_FEATURES):
            return self
        points = self.unpadded(values)
        points -= points.mean(axis=1, keepdims=True)
        covariance = (points @ points.T).astype(float) / values.shape[1]
        leading = principal_axes(covariance)[: components or COMPONENTS]
        return self.projected(leading / math.sqrt(max(leading[0] @ covariance @ leading[0], 1e-12)))

    def of_moments(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Return the features' means and covariances, from (K, bands) moments of the transformed bands."""
        linear = np.diag(self.scale) if self.matrix is None else self.matrix * self.scale
        return (means - self.centre) @ linear.T, (linear * variances[:, None]) @ linear.T

    def moved(self, values: Array | None, change: Array) -> Array:
        """Return the (bands, n) measurements whose features are those of `values` plus `change`.

        Without `values` the features are `change` itself. What a projection drops stays as it is.
        """
        exact = change.dtype if values is None else np.dtype(float)
        if values is None:
            start = self.centre[:, None].astype(exact)
        else:
            start = values.astype(exact)
            for step in self.steps:
                start = step(start)
        if self.matrix is not None:
            change = np.linalg.pinv(self.matrix).astype(exact) @ change
        result: Array = start + change / self.scale.astype(exact)[:, None]
        for step in self.steps[::-1]:
            result = step.undone(result)
        return result

    def of_values(self, values: Array, packing: Array | None = None) -> Array:
        """Return the float32 (features, n) of (bands, n) values, with zeros added to fill whole vectors."""
        bands, n = values.shape
        step = max(CACHED_VALUES // bands // BYTE_LANES, 8) * BYTE_LANES
        if n <= 2 * step or (values.dtype in _COMPILED_TYPES and not self._transforms):
            return self._of_part(values, packing)
        # Several passes over the bands are quicker on a part that stays in cache.
        points = empty_points(len(self.floor), n)
        for start in range(0, n, step):
            part = values[:, start : start + step]
            points[:, start : start + part.shape[1]] = self._of_part(part, packing)[:, : part.shape[1]]
        return points

    def unpadded(self, values: Array) -> Array:
        """Return the float32 (features, n) of (bands, n) values, with no zeros added."""
        return self.of_values(values)[:, : values.shape[1]]

    @cached_property
    def _transforms(self) -> list[Step]:
        """The steps that NumPy applies. The kernels apply a `Stabiliser`."""
        return [step for step in self.steps if isinstance(step, Step)]

    @cached_property
    def _stages(self) -> tuple[Array, Array, kernels.Finish]:
        """The centre and scale that the kernels apply first, and what they do after that."""
        matrix = np.empty((0, len(self.centre))) if self.matrix is None else self.matrix
        rest = [each.astype(np.float32, "C") for each in (self.centre, self.scale, matrix)]
        if len(self.steps) == len(self._transforms):
            return self.centre, self.scale, kernels.Finish(kernels.STRAIGHT, *rest)
        darkest, pedestal = self.steps[0].constants
        curve = kernels.LOG if self.steps[0].name == "shifted-log" else kernels.ROOT
        return darkest, 1 / pedestal, kernels.Finish(curve, *rest)

    def _of_part(self, values: Array, packing: Array | None) -> Array:
        exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        centre, scale, finish = self._stages
        if self._transforms:
            values = np.ascontiguousarray(unpacked(values, packing), exact if packing is None else np.float64)
            with np.errstate(all="ignore"):
                for step in self._transforms:
                    values = step(values)
        elif packing is not None:
            centre = (centre - packing[:, 1]) / packing[:, 0]
            scale = scale * packing[:, 0]
        values = read_only(values if values.dtype in _COMPILED_TYPES else values.astype(exact, copy=False))
        bands, n = values.shape
        centre, scale = centre.astype(exact), scale.astype(exact)
        points = empty_points(len(self.floor), n)
        if bands > 1 and values.T.flags.c_contiguous and exact is np.float32:
            # Numba compiles a kernel for each length of this tuple.
            each_band = (0,) * (bands if bands <= SHORT_RECORD else FLOAT_LANES)
            kernels.of_records(values.T, each_band, centre, scale, finish, points)
        else:
            memory, band_step = _in_memory(values)
            kernels.of_bands(memory, band_step, n, centre, scale, finish, points)
        points[:, n:] = 0
        return points

    def __call__(self, window: Window) -> Array:
        """Return the features of a window's pixels, flat. Those of masked pixels are finite but arbitrary."""
        return self.of_values(window.flat(), window.packing)

    def describe(self) -> dict[str, object]:
        found: dict[str, object] = {"transform": [str(step) for step in self.steps]}
        return found if self.matrix is None else found | {"components": len(self.matrix)}
