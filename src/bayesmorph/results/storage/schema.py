"""The kinds of value in a model file. Each writes itself as JSON, and checks all that it reads."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from bayesmorph.kernels.compiler import Array

Built = TypeVar("Built")
LARGEST = 1e30  # by default, so that a number fits in float32
DEEPEST = 8  # parts within parts
FLOATS = ("float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


class Invalid(ValueError):
    """Says what is wrong. `place` holds the keys that lead to it."""

    place: tuple[str, ...] = ()


class Unknown(Invalid):
    """A part or a field that a later release may have added."""


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise Invalid(complaint)


@contextmanager
def at(key: object) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        error.place = (str(key), *error.place)
        raise


@dataclass
class Facts:
    """What all parts of a model must agree on, such as "ndim", "bands", "features" and "classes"."""

    known: dict[str, Any] = field(default_factory=dict)
    depth: int = 0

    def agree(self, name: str, value: Any) -> None:
        """The first part to state a fact settles it."""
        settled = self.known.setdefault(name, value)
        require(value == settled, f"{name} is {value!r} here, but {settled!r} elsewhere in the model")

    def __getitem__(self, name: str) -> Any:
        return self.known[name]


class Kind(Protocol):
    def read(self, stored: Any, facts: Facts) -> Any: ...

    def write(self, value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Number(Kind):
    low: float = -LARGEST
    high: float = LARGEST

    def read(self, stored: Any, facts: Facts) -> float:
        is_fine = type(stored) in (int, float) and self.low <= stored <= self.high
        require(is_fine, f"must be a number from {self.low:g} to {self.high:g}")
        return float(stored)


@dataclass(frozen=True)
class Whole(Number):
    """With a `fact`, it must agree with the rest of the model."""

    fact: str | None = None

    def read(self, stored: Any, facts: Facts) -> int:
        require(super().read(stored, facts).is_integer(), "must be a whole number")
        if self.fact:
            facts.agree(self.fact, int(stored))
        return int(stored)


@dataclass(frozen=True)
class Choice(Kind):
    choices: Collection[Any]

    def read(self, stored: Any, facts: Facts) -> Any:
        found = [choice for choice in self.choices if choice == stored]
        require(found, f"must be one of {', '.join(map(repr, self.choices))}")
        return found[0]


FLAG = Choice((False, True))


class Text(Kind):
    def read(self, stored: Any, facts: Facts) -> str:
        require(isinstance(stored, str), "must be text")
        return str(stored)


@dataclass(frozen=True)
class Nullable(Kind):
    kind: Kind

    def read(self, stored: Any, facts: Facts) -> Any:
        return None if stored is None else self.kind.read(stored, facts)

    def write(self, value: Any) -> Any:
        return None if value is None else self.kind.write(value)


@dataclass(frozen=True)
class Several(Kind):
    """A tuple of `least` to `most` values."""

    kind: Kind
    least: int
    most: int

    def read(self, stored: Any, facts: Facts) -> tuple[Any, ...]:
        is_fine = isinstance(stored, list) and self.least <= len(stored) <= self.most
        require(is_fine, f"must be a list of {self.least} to {self.most} entries")
        values = []
        for index, item in enumerate(stored):
            with at(index):
                values.append(self.kind.read(item, facts))
        return tuple(values)

    def write(self, value: Any) -> Any:
        return [self.kind.write(item) for item in value]


@dataclass(frozen=True)
class Size:
    """The length of an axis. With a `fact`, it must agree with the rest of the model."""

    least: int
    most: int
    fact: str | None = None


@dataclass(frozen=True)
class Numbers(Kind):
    """An array: its type, its shape and its values in C order. With `least_axes` it may lack later axes."""

    shape: tuple[Size | int, ...]
    low: float = -LARGEST
    high: float = LARGEST
    dtypes: Collection[str] = FLOATS
    least_axes: int | None = None

    def read(self, stored: Any, facts: Facts) -> Array:
        is_array = isinstance(stored, dict) and set(stored) == {"dtype", "shape", "values"}
        require(is_array, "must be an array, with dtype, shape and values")
        with at("dtype"):
            dtype = np.dtype(Choice(self.dtypes).read(stored["dtype"], facts))
        with at("shape"):
            shape = self._shape(stored["shape"], facts)
        values, count = stored["values"], math.prod(shape)
        require(isinstance(values, list) and len(values) == count, f"must have {count} values")
        in_range = all(type(v) in (int, float, bool) and self.low <= v <= self.high for v in values)
        require(in_range, f"must hold numbers from {self.low:g} to {self.high:g}")
        require(_fit(values, dtype), f"must hold values of type {dtype}")
        return np.array(values, dtype).reshape(shape)

    def _shape(self, stored: Any, facts: Facts) -> tuple[int, ...]:
        axes = range(self.least_axes or len(self.shape), len(self.shape) + 1)
        require(isinstance(stored, list) and len(stored) in axes, f"needs {len(self.shape)} axes")
        sizes = [Size(size, size) if isinstance(size, int) else size for size in self.shape]
        return tuple(
            Whole(size.least, size.most, size.fact).read(length, facts)
            for size, length in zip(sizes, stored, strict=False)
        )

    def write(self, value: Array) -> Any:
        return {"dtype": value.dtype.name, "shape": list(value.shape), "values": value.ravel().tolist()}


def _fit(values: list[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return bool(max(map(abs, values), default=0) <= float(np.finfo(dtype).max))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return all(low <= value <= high and value % 1 == 0 for value in values)


@dataclass(frozen=True)
class Field:
    """A field whose `attribute` in the code has another name, or one that files may lack.

    `absent` is then the stored value that such a file means. It is `...` for a field that must be there.
    """

    kind: Kind
    attribute: str | None = None
    absent: Any = ...


@dataclass(frozen=True)
class Record(Kind):
    """Named fields, read in their order, and returned under the names of their attributes."""

    fields: Mapping[str, Kind | Field]

    def attributes(self) -> Iterator[tuple[str, str, Field]]:
        for name, each in self.fields.items():
            entry = each if isinstance(each, Field) else Field(each)
            yield name, entry.attribute or name, entry

    def read(self, stored: Any, facts: Facts) -> dict[str, Any]:
        require(isinstance(stored, dict), "must be an object")
        if unknown := sorted(set(stored) - set(self.fields)):
            raise Unknown(f"has the unknown field {unknown[0]!r}")
        values = {}
        for name, attribute, entry in self.attributes():
            with at(name):
                require(name in stored or entry.absent is not ..., "is missing")
                values[attribute] = entry.kind.read(stored.get(name, entry.absent), facts)
        return values

    def write(self, value: Any) -> dict[str, Any]:
        return {name: entry.kind.write(getattr(value, own)) for name, own, entry in self.attributes()}


@dataclass(frozen=True)
class Declaration:
    name: str
    role: str
    build: type[Any]
    record: Record
    facts: Mapping[str, Any]
    check: Callable[[Any, Facts], None] | None


PARTS: dict[str, Declaration] = {}


def declare(
    name: str,
    build: type[Built],
    fields: Mapping[str, Kind | Field],
    *,
    role: str | None = None,
    facts: Mapping[str, Any] | None = None,
    check: Callable[[Built, Facts], None] | None = None,
    unstored: Collection[str] = (),
) -> None:
    """Store the dataclass `build` as the part `name`. Once released, these names never change.

    It may stand wherever `Part(role)` does; the role is its name unless several parts share one. `facts` are
    those that it settles by being there, and `check` refuses what its fields cannot refuse alone.
    """
    record = Record(fields)
    attributes = {each.name for each in dataclasses.fields(build)}  # type: ignore[arg-type]
    stored = {attribute for _, attribute, _ in record.attributes()}
    if name in PARTS or attributes != stored | set(unstored):
        raise TypeError(f"the part {name!r} needs a name of its own, and the fields {sorted(attributes)}")
    PARTS[name] = Declaration(name, role or name, build, record, facts or {}, check)


@dataclass(frozen=True)
class Part(Kind):
    """Any part of that role, or only the one of that `name`, as an object whose "part" is its name."""

    role: str
    name: str | None = None

    def read(self, stored: Any, facts: Facts) -> Any:
        require(isinstance(stored, dict) and isinstance(stored.get("part"), str), "must name its part")
        if (declared := PARTS.get(stored["part"])) is None:
            raise Unknown(f"is the unknown part {stored['part']!r}")
        is_fine = declared.role == self.role and self.name in (None, declared.name)
        require(is_fine, f"must be a {self.name or self.role}, not {declared.name!r}")
        require(facts.depth < DEEPEST, "is nested too deeply")
        for name, value in declared.facts.items():
            facts.agree(name, value)
        fields = {name: value for name, value in stored.items() if name != "part"}
        built = declared.build(**declared.record.read(fields, Facts(facts.known, facts.depth + 1)))
        if declared.check:
            declared.check(built, facts)
        return built

    def write(self, value: Any) -> Any:
        for declared in PARTS.values():
            if declared.build is type(value) and declared.role == self.role:
                return {"part": declared.name} | declared.record.write(value)
        raise TypeError(f"{type(value).__name__} is not declared as a {self.role} in storage/parts")
