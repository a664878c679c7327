"""The names and colours that a user gives to classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayesmorph.inputs.values import codes_by_name


@dataclass(frozen=True)
class ClassLegend:
    """The `names` and the `colours` of some codes. A colour is "#rrggbb", "#rgb" or a name of CSS.

    `paths` holds the file that it was read from, which no output may replace.
    """

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        code_of: dict[str, int] = {}
        for code, name in self.names.items():
            if code_of.setdefault(name, code) != code:
                raise ValueError(f"the legend gives the name {name!r} to both {code_of[name]} and {code}")
        colours = {code: hex_colour(colour) for code, colour in self.colours.items()}
        object.__setattr__(self, "colours", colours)

    def names_over(self, own: Mapping[int, str] | None) -> dict[int, str]:
        """Return a map's `own` names with the legend's in their place. Refuse one that has another code."""
        own_codes = codes_by_name(self.names.values(), own or {})
        for code, name in self.names.items():
            if own_codes.get(name, code) != code:
                raise ValueError(
                    f"the legend gives {name!r} the code {code}, but that class has the code "
                    f"{own_codes[name]}; a legend does not renumber classes, so change it there"
                )
        return {**(own or {}), **self.names}

    def coded(self, classes: Iterable[Any]) -> list[Any]:
        """Return some codes and names, with the code in place of each name that the legend has."""
        return [
            codes_by_name([each], self.names).get(each, each) if isinstance(each, str) else each
            for each in classes
        ]

    def colours_over(self, own: Mapping[int, str]) -> dict[int, str]:
        """Return the `own` colours of some classes, with the legend's in their place."""
        return {code: self.colours.get(code, colour) for code, colour in own.items()}


def hex_colour(text: str) -> str:
    """Return any colour of CSS as "#rrggbb"."""
    from PIL import ImageColor

    try:
        return "#" + bytes(ImageColor.getrgb(text.replace(" ", ""))[:3]).hex()
    except ValueError:
        raise ValueError(f"{text!r} is not a colour such as #228b22 or forestgreen") from None


def as_legend(legend: ClassLegend | None) -> ClassLegend:
    """Return the value of a `legend` keyword, which is empty for None."""
    if legend is not None and not isinstance(legend, ClassLegend):
        raise TypeError(f"legend must be a ClassLegend, as from io.read_legend, not {type(legend).__name__}")
    return legend or ClassLegend()
