"""What each axis of a layer is, where its pixels lie, and the way to our axes: (time, *space, channels)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from napari.layers import Labels

from bayesmorph.napari import files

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


def _named(label: str) -> Role | None:
    return next((role for role, names in _NAMES.items() if label.lower() in names), None)


def _stated_roles(layer: Any) -> list[Role | None]:
    """Return the role that each axis's label or unit gives it. The last without one make up the plane."""
    roles = [
        Role.TIME if unit.is_compatible_with("second") else _named(label)
        for label, unit in zip(layer.axis_labels, layer.units, strict=True)
    ]
    unnamed = [axis for axis, role in enumerate(roles) if role is None]
    while unnamed and roles.count(Role.PLANE) < 2:
        roles[unnamed.pop()] = Role.PLANE
    return roles


def readings(layer: Any) -> list[Roles]:
    """Return every way to read the layer's axes that its labels and units allow.

    That of its file comes first, and then the most usual.
    """
    stated = _stated_roles(layer)
    sliders = [role for role in stated if role != Role.PLANE]
    if stated.count(Role.PLANE) != 2 or len(sliders) >= len(_USUAL):
        return []
    found = []
    for order in sorted(itertools.permutations(LETTERS, len(sliders)), key=lambda order: order not in _USUAL):
        roles = _filled(stated, order)
        agrees = all(said in (None, role) for said, role in zip(sliders, order, strict=True))
        if agrees and (Role.CHANNELS not in roles or _takes_channels(layer, roles)):
            found.append(roles)
    if len(found) > 1 and (stored := files.description(layer)):
        stored_roles = tuple(map(_named, stored.axes[: layer.ndim]))
        found.sort(key=lambda roles: roles != stored_roles)
    return found


def _takes_channels(layer: Any, roles: Roles) -> bool:
    """Return whether a slider can hold channels. RGB has its own, and a class map has only one."""
    if isinstance(layer, Labels):
        return bool(layer.data.shape[roles.index(Role.CHANNELS)] == 1)
    return not layer.rgb


def _filled(stated: Sequence[Role | None], sliders: Roles) -> Roles:
    """Return the roles of all axes, given those of the sliders in their order."""
    rest = iter(sliders)
    return tuple(Role.PLANE if role == Role.PLANE else next(rest) for role in stated)


def describe(roles: Roles) -> str:
    return ", ".join(role for role in roles if role != Role.PLANE)


_ORDER = {Role.TIME: 0, Role.DEPTH: 1, Role.PLANE: 1, Role.CHANNELS: 2}


def placement(layer: Any, steps: Any = 1) -> dict[str, Any]:
    """Return the keywords of a new layer that lies on `layer`, with a pixel for each `steps` of that one."""
    found = {name: np.asarray(getattr(layer, name), float) for name in _PLACEMENT}
    affine = layer.affine.affine_matrix
    centre = np.broadcast_to((np.asarray(steps) - 1) / 2, layer.ndim)
    shift = np.subtract(layer.data_to_world(centre), layer.data_to_world(0 * centre))
    found["translate"] = found["translate"] + np.linalg.solve(affine[:-1, :-1], shift)
    found["scale"] = found["scale"] * steps
    return {name: value.tolist() for name, value in found.items()} | {"affine": affine.tolist()}


def lies_at(layer: Any, wanted: dict[str, Any]) -> bool:
    """Return whether a layer has the `wanted` placement."""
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
        shape = tuple(math.ceil(size / step) for size, step in zip(sizes, steps, strict=True))
        # Our layers say what their sliders are, so nobody is asked twice.
        labels = [LETTERS.get(role, label) for role, label in zip(roles, layer.axis_labels, strict=True)]
        units = [str(unit) for unit in layer.units]
        return cls(roles, shape, placement(layer, steps) | {"axis_labels": labels, "units": units})

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis, role in enumerate(self.roles) if role in (Role.DEPTH, Role.PLANE)]

    def arrange(self, array: Any) -> Any:
        """Return a view of a layer's array as (time, *space, channels). RGB has an axis past the roles."""
        roles = self.roles + (Role.CHANNELS,) * (array.ndim - len(self.roles))
        for role in Role.TIME, Role.CHANNELS:
            if role not in roles:
                array = array[..., None]
                roles = (*roles, role)
        return array.transpose(_our_order(roles))

    def restore(self, array: Any) -> Any:
        """Return a (time, *space) array with the layer's axes."""
        if Role.TIME not in self.roles:
            array = array[0]
        if Role.CHANNELS in self.roles:
            array = array[..., None]
        return array.transpose(np.argsort(_our_order(self.roles)).tolist())


def _our_order(roles: Roles) -> list[int]:
    return sorted(range(len(roles)), key=lambda axis: _ORDER[roles[axis]])
