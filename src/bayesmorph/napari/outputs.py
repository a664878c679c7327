"""The layers that the panel adds. It updates one only until the user edits or renames it."""

from collections.abc import Callable
from typing import Any

from napari.utils import Colormap

from bayesmorph.napari.grid import Grid
from bayesmorph.napari.source import Source

# Yellow stands out from grey images, and from napari's first labels.
_UNCERTAINTY = {
    "colormap": Colormap([(1, 0.9, 0, 0), (1, 0.9, 0, 1)], name="bayesmorph uncertainty"),
    "contrast_limits": (0, 0.5),
    "gamma": 2,  # so that slight doubt does not tint the whole image
    "rgb": False,
}
LABELS_OPACITY = 0.45  # fainter than the strokes, which have the same colours


class Outputs:
    def __init__(self, viewer: Any, on_change: Callable[[], object]) -> None:
        """`on_change` is called when the layers that are ours have changed."""
        self._viewer, self._on_change = viewer, on_change
        # By what they show, and of which layers.
        self._own: dict[tuple[str, tuple[Any, ...]], tuple[Any, Grid]] = {}

    def owns(self, layer: Any) -> bool:
        return any(layer.unique_id == own.unique_id for own, _ in self._own.values())

    def has_classes(self, layer_ids: tuple[Any, ...]) -> bool:
        """Return whether one of our layers shows the classes of these layers."""
        return ("classes", layer_ids) in self._own

    def show_labels(self, source: Source, suffix: str, levels: list[Any]) -> Any:
        add = self._viewer.add_labels
        return self._show(source, suffix, levels, add, visible=True, opacity=LABELS_OPACITY)

    def show_uncertainty(self, source: Source, levels: list[Any], *, reveal: bool) -> Any:
        """Return the layer of the uncertainty. `reveal` says whether a new one is visible."""
        return self._show(source, "uncertainty", levels, self._viewer.add_image, reveal, **_UNCERTAINTY)

    def reveal_uncertainty(self, layer_ids: tuple[Any, ...]) -> None:
        if found := self._own.get(("uncertainty", layer_ids)):
            layer, _ = found
            layer.visible = True

    def release(self, layer: Any) -> None:
        """Stop updating a layer. The next outcome of its kind gets a new one."""
        self._own = {key: own for key, own in self._own.items() if own[0].unique_id != layer.unique_id}

    def release_all(self) -> None:
        self._own.clear()

    def _on_edit(self, event: Any) -> None:
        if self.owns(event.source):
            self.release(event.source)
            self._on_change()

    def _show(
        self, source: Source, suffix: str, levels: list[Any], add: Any, visible: bool, **looks: Any
    ) -> Any:
        """Return our layer for that source and suffix with the new data, or `add` one if there is none."""
        key = suffix, source.layer_ids
        data = levels if len(levels) > 1 else levels[0]
        layer, grid = self._own.get(key, (None, None))
        if layer is not None and grid == source.grid:
            with layer.events.data.blocker(self._on_edit):
                layer.data = data
            return layer
        layers = self._viewer.layers
        active = layers.selection.active
        name = f"{source.name} {suffix}"
        multiscale = len(levels) > 1
        # A layer that starts visible computes its first slice, whichever is on view.
        layer = add(data, name=name, multiscale=multiscale, visible=False, **source.grid.keywords, **looks)
        layer.visible = visible
        # napari selects a new layer, which would take the brush out of the user's hand.
        is_drawing = active is not None and active.mode not in ("pan_zoom", "transform")
        if is_drawing:
            layers.move(layers.index(layer), layers.index(active))
        if is_drawing or not visible:
            layers.selection.active = active
        self._own[key] = layer, source.grid
        for edit in {"paint", "data", "name"} & set(layer.events.emitters):
            layer.events[edit].connect(self._on_edit)
        self._on_change()
        return layer
