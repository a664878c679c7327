"""Units of length and time, under one spelling each."""

from collections.abc import Sequence

DEGREE = "degree"
Step = tuple[float, str | None]  # a size and its unit

# The length in metres, then the other spellings, of which the first is OME-Zarr's.
_LENGTHS = {
    "pm": (1e-12, ["picometer", "picometre"]),
    "Å": (1e-10, ["angstrom", "ångström", "å"]),
    "nm": (1e-9, ["nanometer", "nanometre"]),
    "µm": (1e-6, ["micrometer", "micrometre", "micron", "um", "μm"]),
    "mm": (1e-3, ["millimeter", "millimetre"]),
    "cm": (1e-2, ["centimeter", "centimetre"]),
    "in": (0.0254, ["inch", "inches"]),
    "ft": (0.3048, ["foot", "feet"]),
    "US survey foot": (1200 / 3937, ["foot", "us_survey_foot"]),
    "m": (1.0, ["meter", "metre"]),
    "km": (1e3, ["kilometer", "kilometre"]),
}
_TIMES = {
    "ns": ("nanosecond",),
    "µs": ("microsecond", "usec", "us", "μs"),
    "ms": ("millisecond", "msec"),
    "s": ("second", "sec"),
    "min": ("minute",),
    "h": ("hour", "hr"),
    "d": ("day",),
}
METRES: dict[str | None, float] = {unit: metres for unit, (metres, _) in _LENGTHS.items()}
LONG_NAMES: dict[str | None, str] = {unit: names[0] for unit, (_, names) in _LENGTHS.items()}
LONG_NAMES |= {unit: names[0] for unit, names in _TIMES.items()}


def standard_unit(unit: object) -> str | None:
    """Return our spelling of a unit; None for no unit; and an unknown one as it is."""
    spelling = str(unit or "").strip().lower()
    if spelling in ("", "1", "unknown", "pixel", "pixels"):
        return None
    if spelling.startswith(DEGREE):
        return DEGREE
    for name, (_, others) in _LENGTHS.items():
        if spelling == name.lower() or {spelling, spelling.removesuffix("s")} & set(others):
            return name
    for name, spellings in _TIMES.items():
        if {spelling, spelling.removesuffix("s")} & set(spellings):
            return name
    return str(unit)


def in_one_unit(steps: Sequence[Step]) -> tuple[tuple[float, ...], str | None] | None:
    """Return the sizes in the unit of the last step, and that unit. None if they cannot be compared."""
    common = steps[-1][1]
    if all(unit == common for _, unit in steps):
        return tuple(float(size) for size, _ in steps), common
    if all(unit in METRES for _, unit in steps):
        return tuple(size * (METRES[unit] / METRES[common]) for size, unit in steps), common
    return None
