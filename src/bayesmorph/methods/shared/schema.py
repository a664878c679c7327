"""How a dataclass is stored in a model file: `@stored` names it, and its fields state their ranges.

Each kind of value writes itself as JSON, and checks all that it reads. docs/saved-models.md has an example.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import NoneType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import numpy as np

from bayesmorph.core.neighbourhoods import SIZES
from bayesmorph.inputs.interpretation import MOST_BANDS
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


class Kind:
    """A kind of value in a model file."""

    def read(self, stored: Any, facts: Facts) -> Any:
        """Return the value that some JSON stands for, or raise `Invalid`."""
        raise NotImplementedError

    def write(self, value: Any) -> Any:
        """Return the JSON for a value."""
        return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, eq=False)
class Number(Kind):
    low: float = -LARGEST
    high: float = LARGEST

    def read(self, stored: Any, facts: Facts) -> float:
        is_fine = type(stored) in (int, float) and self.low <= stored <= self.high
        require(is_fine, f"must be a number from {self.low:g} to {self.high:g}")
        return float(stored)


@dataclass(frozen=True, eq=False)
class Whole(Number):
    """With a `fact`, it must agree with the rest of the model."""

    fact: str | None = None

    def read(self, stored: Any, facts: Facts) -> int:
        require(super().read(stored, facts).is_integer(), "must be a whole number")
        if self.fact:
            facts.agree(self.fact, int(stored))
        return int(stored)


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
class Nullable(Kind):
    kind: Kind

    def read(self, stored: Any, facts: Facts) -> Any:
        return None if stored is None else self.kind.read(stored, facts)

    def write(self, value: Any) -> Any:
        return None if value is None else self.kind.write(value)


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
class Size:
    """The length of an axis. With a `fact`, it must agree with the rest of the model."""

    least: int
    most: int
    fact: str | None = None


@dataclass(frozen=True, eq=False)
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
        require(_are_representable(values, dtype), f"must hold values of type {dtype}")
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


def _are_representable(values: list[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return bool(max(map(abs, values), default=0) <= float(np.finfo(dtype).max))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return all(low <= value <= high and value % 1 == 0 for value in values)


class StoredAs(NamedTuple):
    """Marks a field whose name in the file differs from that in the code."""

    name: str


class IfAbsent(NamedTuple):
    """Marks a field that older files lack, with the JSON that they mean."""

    stored: Any


UNSTORED = object()  # marks a field that is left out of the file, and so gets its default


class Entry(NamedTuple):
    """One field of a record in the file, and the attribute that holds it."""

    attribute: str
    kind: Kind
    if_absent: IfAbsent | None = None


@dataclass(frozen=True, eq=False)
class Record(Kind):
    """Named fields, read in their order, and returned under the names of their attributes."""

    entries: Mapping[str, Entry]

    def read(self, stored: Any, facts: Facts) -> dict[str, Any]:
        require(isinstance(stored, dict), "must be an object")
        if unknown := sorted(set(stored) - set(self.entries)):
            raise Unknown(f"has the unknown field {unknown[0]!r}")
        values = {}
        for name, entry in self.entries.items():
            with at(name):
                if name in stored:
                    values[entry.attribute] = entry.kind.read(stored[name], facts)
                elif entry.if_absent:
                    values[entry.attribute] = entry.kind.read(entry.if_absent.stored, facts)
                else:
                    raise Invalid("is missing")
        return values

    def write(self, value: Any) -> dict[str, Any]:
        return {name: each.kind.write(getattr(value, each.attribute)) for name, each in self.entries.items()}


class Declaration(NamedTuple):
    """What `stored` records about a dataclass. `variant_of` adds the `variants`."""

    name: str
    role: str
    dataclass: type[Any]
    record: Record
    facts: Mapping[str, Any]
    variants: dict[type[Any], Callable[[Any], bool]]


PARTS: dict[str, Declaration] = {}
_DECLARATIONS: dict[type[Any], Declaration] = {}


@dataclass(frozen=True, eq=False)
class Part(Kind):
    """Any part of that role, or only the one of that `name`, as an object whose "part" is its name."""

    role: str
    name: str | None = None

    def read(self, stored: Any, facts: Facts) -> Any:
        require(isinstance(stored, dict) and isinstance(stored.get("part"), str), "must name its part")
        declared = PARTS.get(stored["part"])
        if declared is None:
            raise Unknown(f"is the unknown part {stored['part']!r}")
        is_fine = declared.role == self.role and self.name in (None, declared.name)
        require(is_fine, f"must be a {self.name or self.role}, not {declared.name!r}")
        require(facts.depth < DEEPEST, "is nested too deeply")
        for name, value in declared.facts.items():
            facts.agree(name, value)
        fields = {name: value for name, value in stored.items() if name != "part"}
        values = declared.record.read(fields, Facts(facts.known, facts.depth + 1))
        part = declared.dataclass(**values)
        if hasattr(part, "check_stored"):
            part.check_stored(facts)
        for variant, applies_to in declared.variants.items():
            if applies_to(part):
                return variant(**values)
        return part

    def write(self, value: Any) -> Any:
        declared = _DECLARATIONS.get(type(value))
        if declared is None or declared.role != self.role:
            raise TypeError(f"{type(value).__name__} is not declared with @stored as a {self.role}")
        return {"part": declared.name} | declared.record.write(value)


def stored(name: str, *, role: str | None = None, **facts: Any) -> Callable[[type[Built]], type[Built]]:
    """Declare a dataclass as the part `name` of a model file. Once released, stored names never change.

    It may stand wherever `Part(role)` does; the role is its name unless several parts share one. `facts` are
    those that it settles by being there, such as verb="segment". If it has a method `check_stored(facts)`,
    that refuses what its fields cannot refuse alone.
    """

    def declare(cls: type[Built]) -> type[Built]:
        if name in PARTS:
            raise TypeError(f"the part {name!r} needs a name of its own")
        PARTS[name] = _DECLARATIONS[cls] = Declaration(name, role or name, cls, _record_of(cls), facts, {})
        return cls

    return declare


def variant_of(base: type[Any], when: Callable[[Any], bool]) -> Callable[[type[Built]], type[Built]]:
    """Declare a subclass that is stored as its `base` is, and is loaded in its place `when` that holds."""

    def declare(cls: type[Built]) -> type[Built]:
        _DECLARATIONS[cls] = _DECLARATIONS[base]
        _DECLARATIONS[base].variants[cls] = when
        return cls

    return declare


def _record_of(cls: Any) -> Record:
    """Return the stored form of a dataclass, from the annotations of its fields."""
    entries = {}
    for each in dataclasses.fields(cls):
        hint, *marks = get_args(each.type) if get_origin(each.type) is Annotated else [each.type]
        if UNSTORED in marks:
            continue
        is_optional = NoneType in get_args(hint)
        kind = _first(marks, Kind) or _implied_kind(get_args(hint)[0] if is_optional else hint)
        if kind is None:
            raise TypeError(f"{cls.__name__}.{each.name} must be annotated with its kind, or as UNSTORED")
        if is_optional:
            kind = Nullable(kind)
        renamed = _first(marks, StoredAs)
        entries[renamed.name if renamed else each.name] = Entry(each.name, kind, _first(marks, IfAbsent))
    return Record(entries)


def _first(marks: list[Any], cls: type[Built]) -> Built | None:
    return next((mark for mark in marks if isinstance(mark, cls)), None)


def _implied_kind(hint: Any) -> Kind | None:
    """Return the kind of a type that needs no range: a flag, or a stored dataclass."""
    if hint is bool:
        return FLAG
    if hint in _DECLARATIONS:
        return Part(_DECLARATIONS[hint].role, _DECLARATIONS[hint].name)
    return None


# The axes and limits that several parts share.
Ndim = Annotated[int, Whole(2, 3, "ndim")]
BANDS = Size(1, MOST_BANDS, "bands")  # those in use
FEATURES = Size(1, 256, "features")
CLASSES = Size(1, 255, "classes")
NEIGHBOURS = Choice((*SIZES[2], *SIZES[3]))
FINITE = sys.float_info.max  # for numbers in the image's own units
MOST_SWEEPS = 2000  # forty times the default cap


def check_neighbours(neighbours: int, facts: Facts) -> None:
    require(neighbours in SIZES[facts["ndim"]], f"{neighbours} neighbours do not suit {facts['ndim']} axes")
