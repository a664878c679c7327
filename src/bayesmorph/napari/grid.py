"""Where a layer's pixels lie, and the way between its axes and ours: (time, *space, channels)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.napari.axes import LETTERS, Role, Roles

_PLACEMENT = ("scale", "translate", "rotate", "shear")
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
