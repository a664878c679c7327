"""The panel: it starts a job for each button or stroke, and shows the outcomes."""

import html
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import napari.layers
import numpy as np
from napari.utils.notifications import show_error, show_info
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QFileDialog

import bayesmorph
from bayesmorph.napari import jobs
from bayesmorph.napari.form import Form
from bayesmorph.napari.outputs import Outputs
from bayesmorph.napari.pickers import ids
from bayesmorph.napari.runner import Runner, Watcher
from bayesmorph.napari.source import Source
from bayesmorph.napari.strokes import Strokes, canvas

MODEL_FILES = "bayesmorph model (*.json)"
RESULT_KEY = "bayesmorph"  # in a Labels layer's metadata
BRUSHES_ACROSS = 100  # the first brush is this many times narrower than the image


@dataclass(eq=False)
class _Showing:
    """How a job's labels are named and coloured, and their layer once it is there."""

    source: Source
    suffix: str
    colormap: Any
    layer: Any = None


class Panel(Form):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._model: bayesmorph.Model | None = None
        self._strokes_of: dict[Any, Any] = {}
        self._outputs = Outputs(napari_viewer, self._offer_layers)
        self._runner, self._watcher = Runner(), Watcher(napari_viewer)
        self._runner.busy_changed.connect(self.status.set_busy)
        self._runner.compiling.connect(self.status.count_compilation)
        self._runner.failed.connect(self._notify)
        self._watcher.changed.connect(self._on_strokes_changed)
        for button, action in {
            self.segment_button: self._segment,
            self.paint_button: self._paint,
            self.clean_button: self._clean,
            self.apply_button: self._apply,
            self.save_button: self._save,
            self.open_button: self._open,
        }.items():
            button.clicked.connect(partial(self._attempt, action))
        self.images.changed.connect(self._on_images_picked)
        self.strokes.changed.connect(self._on_strokes_picked)
        self.class_map.changed.connect(self._offer_readings)
        napari_viewer.layers.events.connect(self._on_layers_event)
        self._set_model(None)
        self._offer_layers()

    @property
    def is_busy(self) -> bool:
        return self._runner.is_busy or self._watcher.is_busy

    def changeEvent(self, event: Any) -> None:
        """napari closes a panel by taking it out of its dock."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._viewer.layers.events.disconnect(self._on_layers_event)
            self._watcher.watch(None)
            self._runner.drop()
            self._outputs.release_all()
            self.deleteLater()
        super().changeEvent(event)

    def _attempt(self, action: Callable[[], object], *_: object) -> None:
        try:
            action()
        except Exception as error:
            self._notify(error)

    def _notify(self, error: Exception) -> None:
        """Bad input gets a plain notification. Anything else is a fault, and napari shows its traceback."""
        if not isinstance(error, ValueError | TypeError | OSError | MemoryError):
            raise error
        show_error(f"bayesmorph: {error}")

    # What is picked

    def _on_layers_event(self, event: Any) -> None:
        if event.type == "removed":
            self._outputs.release(event.value)
            self._runner.drop(lambda layer_ids: event.value.unique_id in layer_ids)
        if event.type in ("inserted", "removed", "reordered", "name", "axis_labels", "units"):
            self._offer_layers()

    def _offer_layers(self) -> None:
        layers, owns = list(self._viewer.layers), self._outputs.owns
        maps = [layer for layer in layers if isinstance(layer, napari.layers.Labels)]
        self.strokes.offer([each for each in maps if isinstance(each.data, np.ndarray) and not owns(each)])
        self.images.offer(
            [each for each in layers if isinstance(each, napari.layers.Image) and not owns(each)]
        )
        self.class_map.offer(maps)
        self._offer_readings()

    def _offer_readings(self) -> None:
        self.image_sliders.offer(self.images.picked)
        self.map_sliders.offer(self.class_map.picked)
        self.ask_for_sliders()

    def _on_images_picked(self) -> None:
        """Strokes stay with the image that they were picked for."""
        known = (self._strokes_of[each] for each in ids(self.images.picked) if each in self._strokes_of)
        self.strokes.pick(next(known, None))
        self._offer_readings()

    def _on_strokes_picked(self) -> None:
        layer = next(iter(self.strokes.picked), None)
        self._watcher.watch(layer)
        self._strokes_of |= dict.fromkeys(ids(self.images.picked), layer and layer.unique_id)

    def _on_strokes_changed(self) -> None:
        self._attempt(self._segment)

    def _picked_images(self) -> list[Any]:
        if not (layers := self.images.picked):
            raise ValueError("open an image, and pick its layer in the panel")
        return list(layers)

    def _image_source(self) -> Source:
        return Source.of(self._picked_images(), self.image_sliders.roles, self._viewer.dims.point)

    # The buttons

    def _segment(self) -> None:
        source, strokes, colormap = self._image_source(), None, None
        for layer in self.strokes.picked:
            strokes, colormap = Strokes.of(layer, self.images.picked[0], source.grid.roles), layer.colormap
        job = jobs.segment(source, self.n_classes.value() or None, strokes)
        self._start(job, _Showing(source, "classes", colormap))

    def _paint(self) -> None:
        images = self._picked_images()
        if not self.strokes.picked:
            grid = canvas(images[0], self.image_sliders.roles)
            empty, name = np.zeros(grid.shape, np.uint8), f"{images[0].name} strokes"
            added = self._viewer.add_labels(empty, name=name, opacity=1, **grid.keywords)
            added.brush_size = max(1, max(grid.shape[axis] for axis in grid.spatial_axes) // BRUSHES_ACROSS)
            self.strokes.pick(added.unique_id)
        layer = self._viewer.layers.selection.active = self.strokes.picked[0]
        layer.mode = "paint"
        self._outputs.reveal_uncertainty(ids(images))

    def _clean(self, model: bayesmorph.Model | None = None) -> None:
        if not (layers := self.class_map.picked):
            raise ValueError("there is no Labels layer to clean")
        source = Source.of(layers, self.map_sliders.roles, self._viewer.dims.point)
        # Only our own layers are known to have a label for masked pixels. In any other map, 0 is a class.
        made_by = layers[0].metadata.get(RESULT_KEY)
        job = jobs.clean(source, None if made_by is None else made_by.masked_label, model)
        self._start(job, _Showing(source, "cleaned", layers[0].colormap))

    def _apply(self) -> None:
        assert self._model is not None
        if self._model.verb == "clean":
            self._clean(self._model)
        else:
            source = self._image_source()
            self._start(jobs.apply(source, self._model), _Showing(source, "classes", None))

    def _save(self) -> None:
        assert self._model is not None
        if path := QFileDialog.getSaveFileName(self, "Save the model", "model.json", MODEL_FILES)[0]:
            self._model.save(path)
            show_info("The model is saved.")

    def _open(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a model", "", MODEL_FILES)[0]:
            self._set_model(bayesmorph.load_model(path))
            self.report.setHtml(
                f"<p>Pick a layer, and press Apply to use {html.escape(Path(path).name)}.</p>"
            )

    # The outcomes

    def _set_model(self, model: bayesmorph.Model | None) -> None:
        self._model = model
        self.apply_button.setEnabled(model is not None)
        self.save_button.setEnabled(model is not None)

    def _start(self, job: Iterator[jobs.Outcome], showing: _Showing) -> None:
        self._runner.start(showing.source.layer_ids, job, partial(self._show, showing))

    def _show(self, showing: _Showing, outcome: jobs.Outcome) -> None:
        match outcome:
            case jobs.Labels(levels, result, model):
                layer = showing.layer = self._outputs.show_labels(showing.source, showing.suffix, levels)
                layer.metadata[RESULT_KEY] = result
                if showing.colormap is not None and showing.colormap != layer.colormap:
                    layer.colormap = showing.colormap
                if model is not None:
                    self._set_model(model)
                    self.class_map.pick(layer.unique_id)
            case jobs.Report():
                self.show_report(outcome, showing.layer)
            case jobs.Uncertainty(levels):
                self._outputs.show_uncertainty(showing.source, levels, reveal=bool(self.strokes.picked))
