"""Widgets that pick layers, and say what a layer's sliders are."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QComboBox, QListWidget

from bayesmorph.napari import grid
from bayesmorph.napari.source import ids

VISIBLE_IMAGES = 4


class ImageList(QListWidget):
    """One image layer, or several as the channels of one image."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._layers: list[Any] = []
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedHeight((self.fontMetrics().height() + 8) * VISIBLE_IMAGES)
        self.itemSelectionChanged.connect(self.changed)

    @property
    def picked(self) -> list[Any]:
        return [layer for row, layer in enumerate(self._layers) if self.item(row).isSelected()]

    @property
    def offered(self) -> list[Any]:
        return self._layers

    def offer(self, layers: list[Any]) -> None:
        before = ids(self.picked)
        with QSignalBlocker(self):
            self._layers = layers
            self.clear()
            self.addItems([layer.name for layer in layers])
            kept = [row for row, layer in enumerate(layers) if layer.unique_id in before]
            if layers and not kept:
                kept = [0]
            for row in kept:
                self.item(row).setSelected(True)
        if ids(self.picked) != before:
            self.changed.emit()


class LayerBox(QComboBox):
    """One layer. Given a text for `nothing`, that is a choice too, and the first."""

    changed = Signal()

    def __init__(self, nothing: str | None = None) -> None:
        super().__init__()
        self._nothing = [] if nothing is None else [nothing]
        self._layers: list[Any] = []
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.currentIndexChanged.connect(self.changed)

    @property
    def picked(self) -> list[Any]:
        row = self.currentIndex() - len(self._nothing)
        return [self._layers[row]] if row >= 0 else []

    def pick(self, layer_id: Any) -> None:
        """Pick that layer, or else the first choice."""
        offered = ids(self._layers)
        row = offered.index(layer_id) + len(self._nothing) if layer_id in offered else 0
        self.setCurrentIndex(row)

    def offer(self, layers: list[Any]) -> None:
        before = ids(self.picked)
        with QSignalBlocker(self):
            self._layers = layers
            self.clear()
            self.addItems(self._nothing + [layer.name for layer in layers])
            self.pick(before[0] if before else None)
        if ids(self.picked) != before:
            self.changed.emit()


class CompanionBox(LayerBox):
    """A Labels layer that goes with an image, such as its strokes. Each image keeps the one picked for it."""

    def __init__(self) -> None:
        super().__init__("none")
        self._image_ids: tuple[Any, ...] = ()
        self._kept: dict[Any, Any] = {}
        self.changed.connect(self._remember)

    def follow(self, images: Sequence[Any]) -> None:
        """Show the layer that goes with these images."""
        self._image_ids = ids(images)
        self.pick(next((self._kept[each] for each in self._image_ids if each in self._kept), None))
        self._remember()

    def kept_for(self, image: Any) -> Any:
        """Return the layer that goes with an image, or None."""
        wanted = self._kept.get(image.unique_id)
        return next((layer for layer in self._layers if layer.unique_id == wanted), None)

    def _remember(self) -> None:
        for image_id in self._image_ids:
            self._kept[image_id] = self.picked[0].unique_id if self.picked else None


class SlidersBox(QComboBox):
    """The ways to read a layer's axes. Each layer keeps the one that was chosen for it."""

    def __init__(self) -> None:
        super().__init__()
        self._layer_id: Any = None
        self._chosen: dict[Any, str] = {}
        self.setToolTip("What the layer's sliders are, from its first axis on. Its axis labels do not say.")
        self.currentTextChanged.connect(self._remember)

    @property
    def is_needed(self) -> bool:
        return bool(self.count() > 1)

    def roles_of(self, layer: Any) -> grid.Roles:
        """Return the reading that was chosen for a layer, or else its first."""
        readings = grid.readings(layer)
        if not readings:
            raise ValueError(
                "a layer needs two axes for its plane, and at most one each of depth, time and channels; "
                "an RGB or Labels layer can have no axis of channels"
            )
        chosen = self._chosen.get(layer.unique_id)
        return next((roles for roles in readings if grid.describe(roles) == chosen), readings[0])

    def offer(self, layers: Sequence[Any]) -> None:
        self._layer_id = layers[0].unique_id if layers else None
        readings = grid.readings(layers[0]) if layers else []
        with QSignalBlocker(self):
            self.clear()
            self.addItems(list(map(grid.describe, readings)))
            self.setCurrentText(self._chosen.get(self._layer_id, ""))

    def _remember(self, text: str) -> None:
        self._chosen[self._layer_id] = text
