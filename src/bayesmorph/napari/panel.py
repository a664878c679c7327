"""The panel: it starts a job for each button or stroke, and shows the outcomes."""

import html
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari.layers
import numpy as np
from napari.utils.notifications import show_error, show_info
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QFileDialog

import bayesmorph
from bayesmorph.napari import files, jobs, objects
from bayesmorph.napari.form import Form
from bayesmorph.napari.history import History
from bayesmorph.napari.outputs import Outputs
from bayesmorph.napari.runner import Runner, Watcher
from bayesmorph.napari.source import Source, ids
from bayesmorph.napari.strokes import Painting, canvas
from bayesmorph.results.verbs import Segment

MODEL_FILES = "bayesmorph model (*.json)"
RESULT_KEY = "bayesmorph"  # in a Labels layer's metadata
BRUSHES_ACROSS = 100  # the first brush is this many times narrower than the image


class Panel(Form):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._model: bayesmorph.Model | None = None
        self._finder: objects.ObjectFinder | None = None
        self._reported_layer: Any = None
        # By the layers' ids, and by all else that makes them another image.
        self._histories: dict[tuple[tuple[Any, ...], Hashable], History] = {}
        self._outputs = Outputs(napari_viewer, self._offer_layers)
        self._watcher = Watcher(napari_viewer)
        self._runner = Runner()
        self._folder_runner = Runner()  # so that strokes need not wait for a folder
        for runner in self._runner, self._folder_runner:
            runner.busy_changed.connect(self._on_busy_changed)
            runner.compiling.connect(self.status.count_compilation)
            runner.failed.connect(self._notify)
        self._watcher.changed.connect(partial(self._attempt, self._correct))
        for signal in self.names.editingFinished, self.min_size.valueChanged, self.mask_layer.activated:
            signal.connect(self._on_settings_changed)
        for button, action in {
            self.segment_button: self._segment,
            self.paint_button: self._paint,
            self.clean_button: self._clean,
            self.objects_button: self._find_objects,
            self.table_button: self._save_table,
            self.apply_button: self._apply,
            self.learn_button: self._learn_from_all,
            self.folder_button: self._apply_to_folder,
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
        return self._runner.is_busy or self._folder_runner.is_busy or self._watcher.is_busy

    def _on_busy_changed(self) -> None:
        self.status.set_busy(self._runner.is_busy or self._folder_runner.is_busy)

    def changeEvent(self, event: Any) -> None:
        """Let go of the viewer when napari closes the panel, which it does by taking it out of its dock."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._viewer.layers.events.disconnect(self._on_layers_event)
            self._watcher.watch(None)
            self._runner.drop()
            self._folder_runner.drop()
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
            for layer_ids, content in list(self._histories):
                if event.value.unique_id in layer_ids:
                    del self._histories[layer_ids, content]
        if event.type in ("inserted", "removed", "reordered", "name", "axis_labels", "units"):
            self._offer_layers()

    def _offer_layers(self) -> None:
        layers = list(self._viewer.layers)
        owns = self._outputs.owns
        maps = [layer for layer in layers if isinstance(layer, napari.layers.Labels)]
        paintable = [each for each in maps if isinstance(each.data, np.ndarray) and not owns(each)]
        self.strokes.offer(paintable)
        self.mask_layer.offer(paintable)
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
        self.strokes.follow(self.images.picked)
        self.mask_layer.follow(self.images.picked)
        self._offer_readings()

    def _on_strokes_picked(self) -> None:
        self._watcher.watch(next(iter(self.strokes.picked), None))

    def _on_settings_changed(self) -> None:
        """Bring the picked image's result up to date, if it has one."""
        if self._outputs.has_classes(ids(self.images.picked)):
            self._attempt(self._correct)

    def _picked_images(self) -> list[Any]:
        if not (layers := self.images.picked):
            raise ValueError("open an image, and pick its layer in the panel")
        return list(layers)

    def _picked_map(self, purpose: str) -> tuple[Any, Source]:
        """Return the picked Labels layer, and its source."""
        if not (layers := self.class_map.picked):
            raise ValueError(f"there is no Labels layer to {purpose}")
        return layers[0], Source.of(layers, self.map_sliders.roles_of(layers[0]), self._viewer.dims)

    def _request(self, images: list[Any]) -> jobs.Request:
        """Return all that a job needs to know of the layers that make up an image."""
        image = images[0]
        roles = self.image_sliders.roles_of(image)
        source = Source.of(images, roles, self._viewer.dims)
        if (mask := self.mask_layer.kept_for(image)) is not None:
            source = replace(source, mask=Painting.of(mask, image, roles, "mask").on, mask_id=mask.unique_id)
        strokes = Painting({}, ())
        colormap = None
        if (layer := self.strokes.kept_for(image)) is not None:
            strokes = Painting.of(layer, image, roles, "strokes")
            colormap = layer.colormap
        content = roles, source.spacing, tuple(id(each.data) for each in images)
        history = self._histories.setdefault((source.layer_ids, content), History())
        n_classes = self.n_classes.value() or None
        min_size = self.min_size.value() or None
        return jobs.Request(source, strokes, colormap, history, n_classes, min_size, self.class_names())

    def _model_to_use(self) -> bayesmorph.Model:
        assert self._model is not None
        verb = self._model.kind
        if self.normalise.isChecked() and isinstance(verb, Segment):
            if verb.appearance is None:
                raise ValueError("this model is too old to normalise; fit it again")
            return replace(self._model, kind=replace(verb, normalises=True))
        return self._model

    # The buttons

    def _segment(self) -> None:
        request = self._request(self._picked_images())
        self._start(request.source.layer_ids, jobs.segment(request))

    def _correct(self) -> None:
        request = self._request(self._picked_images())
        self._start(request.source.layer_ids, jobs.correct(request))

    def _learn_from_all(self) -> None:
        # Layers that share their strokes are the channels of one image.
        channels: dict[Any, list[Any]] = {}
        for image in self.images.offered:
            if (strokes := self.strokes.kept_for(image)) is not None and strokes.data.any():
                channels.setdefault(strokes.unique_id, []).append(image)
        if not channels:
            raise ValueError("no image has strokes; pick each in turn, and press Paint")
        # The picked image comes last, so that its table is the one that stays.
        images = sorted(channels.values(), key=lambda layers: ids(layers) == ids(self.images.picked))
        layer_ids = ids([layer for layers in images for layer in layers])
        self._start(layer_ids, jobs.segment(*map(self._request, images)))

    def _paint(self) -> None:
        images = self._picked_images()
        if not self.strokes.picked:
            grid = canvas(images[0], self.image_sliders.roles_of(images[0]))
            empty = np.zeros(grid.shape, np.uint8)
            added = self._viewer.add_labels(
                empty, name=f"{images[0].name} strokes", opacity=1, **grid.keywords
            )
            added.brush_size = max(1, max(grid.shape[axis] for axis in grid.spatial_axes) // BRUSHES_ACROSS)
            self.strokes.pick(added.unique_id)
        layer = self.strokes.picked[0]
        self._viewer.layers.selection.active = layer
        layer.mode = "paint"
        self._outputs.reveal_uncertainty(ids(images))

    def _clean(self, model: bayesmorph.Model | None = None) -> None:
        layer, source = self._picked_map("clean")
        # Only our own layers are known to have a label for masked pixels. In any other map, 0 is a class.
        made_by = layer.metadata.get(RESULT_KEY)
        nodata = None if made_by is None else made_by.masked_label
        if model is None:
            verb = partial(bayesmorph.clean, nodata=nodata, min_size=self.min_size.value() or None)
        else:
            verb = partial(model.apply, nodata=nodata)
        self._start(source.layer_ids, jobs.clean(source, layer.colormap, verb))

    def _find_objects(self) -> None:
        layer, source = self._picked_map("find objects in")
        image = None
        if images := self.images.picked:
            picked = Source.of(images, self.image_sliders.roles_of(images[0]), self._viewer.dims)
            if (picked.n_frames, picked.shape()) == (source.n_frames, source.shape()):
                image = picked
        made_by = layer.metadata.get(RESULT_KEY)
        classes = self.object_classes.text()
        finder = objects.ObjectFinder(
            source, image, made_by, self.class_names(), classes, self.split.isChecked()
        )
        self._start(source.layer_ids, objects.find(finder))

    def _save_table(self) -> None:
        assert self._finder is not None
        if path := QFileDialog.getSaveFileName(self, "Save the table", "objects.csv", "CSV (*.csv)")[0]:
            self._folder_runner.start(path, objects.save(self._finder, Path(path)), self._show)

    def _apply(self) -> None:
        model = self._model_to_use()
        if model.verb == "clean":
            self._clean(model)
        else:
            request = self._request(self._picked_images())
            self._start(request.source.layer_ids, jobs.apply(request, model))

    def _apply_to_folder(self) -> None:
        model = self._model_to_use()
        if folder := QFileDialog.getExistingDirectory(self, "The folder of images"):
            paths = files.images_in(Path(folder))
            if target := QFileDialog.getExistingDirectory(self, "Another folder, for their labels", folder):
                self._folder_runner.start(
                    "folder", jobs.apply_to_folder(model, paths, Path(target)), self._show
                )

    def _save(self) -> None:
        model = self._model_to_use()
        if path := QFileDialog.getSaveFileName(self, "Save the model", "model.json", MODEL_FILES)[0]:
            model.save(path)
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
        for button in self.apply_button, self.folder_button, self.save_button:
            button.setEnabled(model is not None)

    def _start(self, layer_ids: tuple[Any, ...], job: Iterator[jobs.Outcome | objects.Numbered]) -> None:
        self._runner.start(layer_ids, job, self._show)

    def _show(self, outcome: jobs.Outcome | objects.Numbered) -> None:
        match outcome:
            case jobs.Labels():
                self._show_labels(outcome)
            case objects.Numbered(finder, levels, features):
                layer = self._outputs.show_labels(finder.source, "objects", levels)
                layer.features = features
                self._finder = finder
                self.table_button.setEnabled(True)
            case jobs.Report():
                self.show_report(outcome, self._reported_layer)
            case jobs.Uncertainty(source, levels):
                self._outputs.show_uncertainty(source, levels, reveal=bool(self.strokes.picked))

    def _show_labels(self, labels: jobs.Labels) -> None:
        layer = self._outputs.show_labels(labels.source, labels.suffix, labels.levels)
        self._reported_layer = layer
        layer.metadata[RESULT_KEY] = labels.result
        names = labels.result.class_names
        if names or len(layer.features):
            # napari shows the features of the label under the mouse.
            layer.features = {"index": list(names), "name": list(names.values())}
        if labels.colormap is not None and labels.colormap != layer.colormap:
            layer.colormap = labels.colormap
        if labels.model is not None:
            self._set_model(labels.model)
            self.class_map.pick(layer.unique_id)
