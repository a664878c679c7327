"""What each axis of a layer is, where its pixels lie, and the way to our axes: (time, *space, channels)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from napari.layers import Labels

_PLACEMENT = ("scale", "translate", "rotate", "shear")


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


_ORDER = {Role.TIME: 0, Role.DEPTH: 1, Role.PLANE: 1, Role.CHANNELS: 2}


def placement(layer: Any, steps: Any = 1) -> dict[str, Any]:
    """A new layer's keywords, so that it lies on `layer` with one pixel for each `steps` of that one."""
    found = {name: np.asarray(getattr(layer, name), float) for name in _PLACEMENT}
    affine, centre = layer.affine.affine_matrix, np.broadcast_to((np.asarray(steps) - 1) / 2, layer.ndim)
    shift = np.subtract(layer.data_to_world(centre), layer.data_to_world(0 * centre))
    found["translate"] = found["translate"] + np.linalg.solve(affine[:-1, :-1], shift)
    found["scale"] = found["scale"] * steps
    return {name: value.tolist() for name, value in found.items()} | {"affine": affine.tolist()}


def lies_at(layer: Any, wanted: dict[str, Any]) -> bool:
    return all(np.allclose(value, wanted[name], atol=0) for name, value in placement(layer).items())


@dataclass(frozen=True)
class Grid:
    """The `roles` of a layer's axes, and the `shape` and `keywords` of a new layer that lies on it.

    Such a layer has one pixel along an axis of channels, as thick as all of them, so it shows with each.
    """

    roles: Roles
    shape: tuple[int, ...]
    keywords: dict[str, Any]

    @classmethod
    def of(cls, layer: Any, roles: Roles, plane_step: int = 1) -> "Grid":
        sizes = layer.data.shape[: layer.ndim]
        steps = [
            {Role.CHANNELS: size, Role.PLANE: plane_step}.get(role, 1)
            for role, size in zip(roles, sizes, strict=True)
        ]
        shape = tuple(-(-size // step) for size, step in zip(sizes, steps, strict=True))
        # Our layers say what their sliders are, so nobody is asked twice.
        labels = [LETTERS.get(role, label) for role, label in zip(roles, layer.axis_labels, strict=True)]
        units = [str(unit) for unit in layer.units]
        return cls(roles, shape, placement(layer, steps) | {"axis_labels": labels, "units": units})

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis, role in enumerate(self.roles) if role in (Role.DEPTH, Role.PLANE)]

    def arrange(self, array: Any) -> Any:
        """A view of a layer's array as (time, *space, channels). RGB has an axis past the roles."""
        roles = self.roles + (Role.CHANNELS,) * (array.ndim - len(self.roles))
        for role in Role.TIME, Role.CHANNELS:
            if role not in roles:
                array, roles = array[..., None], (*roles, role)
        return array.transpose(_our_order(roles))

    def restore(self, array: Any) -> Any:
        """A (time, *space) array with the layer's axes."""
        if Role.TIME not in self.roles:
            array = array[0]
        if Role.CHANNELS in self.roles:
            array = array[..., None]
        return array.transpose(np.argsort(_our_order(self.roles)).tolist())


def _our_order(roles: Roles) -> list[int]:
    return sorted(range(len(roles)), key=lambda axis: _ORDER[roles[axis]])
