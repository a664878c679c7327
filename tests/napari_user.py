"""Works the napari panel with mouse events, for the tests and for benchmarks/viewer.py."""

import time

import numpy as np
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

LEFT = Qt.MouseButton.LeftButton
MOUSE_PAUSE = 0.015  # seconds; the canvas drops moves that come sooner
PATIENCE = 180  # seconds; only there so that a fault cannot hang the tests


class User:
    """Opens the panel as the Plugins menu does, and on leaving closes it and every layer."""

    def __init__(self, viewer):
        self.viewer = viewer
        self._canvas = viewer.window._qt_viewer.canvas.native

    def __enter__(self):
        notification_manager.records.clear()
        self._dock, self.panel = self.viewer.window.add_plugin_dock_widget("bayesmorph")
        QApplication.processEvents()
        return self

    def __exit__(self, *_):
        self.close_panel()
        self.close_layers()

    def close_layers(self):
        # napari then flushes its drawing to whichever OpenGL context is current, which can crash Mesa.
        self._canvas.makeCurrent()
        self.viewer.layers.clear()

    def close_panel(self):
        if self._dock is not None:
            self.viewer.window.remove_dock_widget(self._dock)
        self._dock = None

    def wait(self, until=None):
        """Run the window until the panel is idle, or until that function returns true."""
        deadline = time.monotonic() + PATIENCE
        QApplication.processEvents()
        while not until() if until else self.panel.is_busy:
            assert time.monotonic() < deadline
            time.sleep(0.001)  # QTest.qWait would keep the GIL from the job
            QApplication.processEvents()

    def press(self, name, wait=True):
        QTest.mouseClick(getattr(self.panel, f"{name}_button"), LEFT)
        if wait:
            self.wait()

    def pick_images(self, *names):
        images, keys = self.panel.images, Qt.KeyboardModifier
        for name in names:
            (item,) = images.findItems(name, Qt.MatchFlag.MatchExactly)
            images.scrollToItem(item)
            held = keys.NoModifier if name == names[0] else keys.ControlModifier
            QTest.mouseClick(images.viewport(), LEFT, held, images.visualItemRect(item).center())

    def stroke(self, label, *points, wait=True):
        """Drag through these (row, column) pixels of the active layer, in the plane on view."""
        layer, widget = self.viewer.layers.selection.active, self._canvas
        layer.selected_label = label
        spots = [self._on_screen(layer, point) for point in points]
        QTest.mousePress(widget, LEFT, pos=spots[0])
        for spot in spots[1:]:
            self._pause()
            QTest.mouseMove(widget, spot)
        self._pause()
        QTest.mouseRelease(widget, LEFT, pos=spots[-1])
        if wait:
            self.wait()

    def _pause(self):
        time.sleep(MOUSE_PAUSE)
        QApplication.processEvents()

    def _on_screen(self, layer, point):
        world = np.array(layer.data_to_world([0] * (layer.ndim - 2) + list(point))[-2:])
        camera, middle = self.viewer.scene.camera, np.divide([self._canvas.height(), self._canvas.width()], 2)
        row, column = np.rint(middle + (world - camera.center[-2:]) * camera.zoom).astype(int).tolist()
        return QPoint(column, row)

    def report(self):
        return self.panel.report.toPlainText()

    def notifications(self):
        """Those since the last call."""
        messages = [record.message for record in notification_manager.records]
        notification_manager.records.clear()
        return messages

    def data(self, name):
        return np.asarray(self.viewer.layers[name].data)
