"""What each axis of a layer is. napari shows depth, time and channels alike, as sliders."""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from napari.layers import Labels


class Role(StrEnum):
    TIME = "time"
    CHANNELS = "channels"
    DEPTH = "depth"
    PLANE = "plane"


Roles = tuple[Role, ...]
LETTERS = {Role.TIME: "t", Role.CHANNELS: "c", Role.DEPTH: "z"}
_NAMES = {
    Role.TIME: {"t", "time", "frame", "frames"},
    Role.CHANNELS: {"c", "ch", "channel", "channels", "band", "bands", "wavelength"},
    Role.DEPTH: {"z", "depth", "slice"},
    Role.PLANE: {"y", "x"},
}
# For each number of sliders, the most usual reading.
_USUAL = [(), (Role.DEPTH,), (Role.TIME, Role.DEPTH), (Role.TIME, Role.CHANNELS, Role.DEPTH)]


def _stated(label: str, unit: Any) -> Role | None:
    if unit.is_compatible_with("second"):
        return Role.TIME
    return next((role for role, names in _NAMES.items() if label.lower() in names), None)


def readings(layer: Any) -> list[Roles]:
    """Every way to read the layer's axes that its labels and units allow, the most usual first."""
    stated = list(map(_stated, layer.axis_labels, layer.units))
    unnamed = [axis for axis, role in enumerate(stated) if role is None]
    while unnamed and stated.count(Role.PLANE) < 2:
        stated[unnamed.pop()] = Role.PLANE
    if stated.count(Role.PLANE) != 2 or len(stated) - 2 >= len(_USUAL):
        return []
    sliders = [role for role in stated if role != Role.PLANE]
    orders = sorted(itertools.permutations(LETTERS, len(sliders)), key=lambda order: order not in _USUAL)
    found = [
        _filled(stated, order)
        for order in orders
        if all(said in (None, role) for said, role in zip(sliders, order, strict=True))
    ]
    return [roles for roles in found if Role.CHANNELS not in roles or _takes_channels(layer, roles)]


def _takes_channels(layer: Any, roles: Roles) -> bool:
    """RGB has its channels already. A class map has just the one that `Grid` gives it."""
    if isinstance(layer, Labels):
        return bool(layer.data.shape[roles.index(Role.CHANNELS)] == 1)
    return not layer.rgb


def _filled(stated: Sequence[Role | None], sliders: Roles) -> Roles:
    rest = iter(sliders)
    return tuple(Role.PLANE if role == Role.PLANE else next(rest) for role in stated)


def describe(roles: Roles) -> str:
    return ", ".join(role for role in roles if role != Role.PLANE)
