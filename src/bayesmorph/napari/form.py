"""The panel's widgets and their layout. `panel.py` makes them work."""

import re
import time
from typing import Any

from napari.utils.colormaps.standardize_color import rgb_to_hex
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QSpinBox,
    QTextBrowser,
    QVBoxLayout,
    QWidget,
)

from bayesmorph.methods.shared.seeds import MOST_CLASSES
from bayesmorph.napari.jobs import Report
from bayesmorph.napari.pickers import CompanionBox, ImageList, LayerBox, SlidersBox

# Each change redraws the whole window. Without a graphics card, an animated bar took more time than the job.
TICK_MILLISECONDS = 500
_TABLE_STYLE = "td, th { padding: 1px 3px; text-align: right; white-space: nowrap; font-size: small; }"
_SWATCH_COLOUR = re.compile(r'(?<=style="color:)#[0-9a-f]{6}')


class Status(QLabel):
    """A line that says how long a job has run. It stays empty for one that ends within a tick."""

    def __init__(self) -> None:
        super().__init__()
        self._started = 0.0
        self._compiled = 0
        self._timer = QTimer(self, interval=TICK_MILLISECONDS)
        self._timer.timeout.connect(self._tick)

    def set_busy(self, is_busy: bool) -> None:
        if not is_busy:
            self._timer.stop()
            self.clear()
        elif not self._timer.isActive():
            self._started = time.monotonic()
            self._compiled = 0
            self._timer.start()

    def count_compilation(self) -> None:
        self._compiled += 1

    def _tick(self) -> None:
        doing = f"Compiling, once only: step {self._compiled}" if self._compiled else "Working"
        self.setText(f"{doing}, {time.monotonic() - self._started:.0f} s")


def _with_tip(widget: Any, tip: str) -> Any:
    widget.setToolTip(tip)
    return widget


def _row(*widgets: Any) -> Any:
    """Return a layout of the widgets side by side, in which the first takes the spare width."""
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget, stretch=int(widget is widgets[0]))
    return row


class Form(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.images = _with_tip(ImageList(), "Hold Ctrl, or ⌘ on a Mac, to pick several layers as channels.")
        self.image_sliders, self.map_sliders = SlidersBox(), SlidersBox()
        self.n_classes = _with_tip(QSpinBox(), "Strokes, where there are any, decide the classes instead.")
        self.n_classes.setRange(0, MOST_CLASSES)
        self.n_classes.setSpecialValueText("estimate")
        self.min_size = _with_tip(QSpinBox(), "Smaller patches are joined to a neighbour.")
        self.min_size.setRange(0, 1 << 24)
        self.min_size.setSpecialValueText("none")
        self.min_size.setSuffix(" pixels")
        self.min_size.setKeyboardTracking(False)
        self.names = _with_tip(QLineEdit(), "The names of the labels 1, 2, 3…, or such as 5 = stroma.")
        self.names.setPlaceholderText("such as: gland, lumen, nuclei")
        self.mask_layer = _with_tip(
            CompanionBox(), "Only pixels that are painted in this Labels layer are used."
        )
        self.strokes = _with_tip(CompanionBox(), "What you paint in this Labels layer corrects the result.")
        self.class_map = _with_tip(LayerBox(), "The Labels layer to clean, or to find objects in.")
        self.segment_button = _with_tip(
            QPushButton("Segment"), "Start afresh, from the strokes if there are any."
        )
        self.paint_button = _with_tip(QPushButton("Paint"), "Mark each class with a label of its own.")
        self.clean_button = _with_tip(QPushButton("Clean"), "Remove the specks, into a new layer.")
        self.apply_button = _with_tip(QPushButton("Apply"), "Label the picked layer with the current model.")
        self.learn_button = _with_tip(
            QPushButton("Learn from all"), "Fit one model to the strokes of all images."
        )
        self.folder_button = _with_tip(QPushButton("Apply to folder…"), "Label every image file in a folder.")
        self.normalise = _with_tip(
            QCheckBox("Normalise"), "Bring each image to the brightness of those fitted."
        )
        self.object_classes = _with_tip(QLineEdit(), "The labels or names of the classes that are objects.")
        self.object_classes.setPlaceholderText("all classes")
        self.split = _with_tip(QCheckBox("Split"), "Part round objects that touch.")
        self.objects_button = _with_tip(QPushButton("Find"), "Number the objects, in a new layer.")
        self.table_button = _with_tip(QPushButton("Table…"), "Save a row for each object that was found.")
        self.table_button.setEnabled(False)
        self.save_button = QPushButton("Save…")
        self.open_button = QPushButton("Open…")
        self.status = Status()
        self.report = QTextBrowser()
        self._lay_out()

    def _lay_out(self) -> None:
        self._rows = QFormLayout()
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._rows.addRow("Image", self.images)
        self._rows.addRow("Sliders", self.image_sliders)
        self._rows.addRow("Mask", self.mask_layer)
        self._rows.addRow("Classes", _row(self.n_classes, self.segment_button))
        self._rows.addRow("Strokes", _row(self.strokes, self.paint_button))
        self._rows.addRow("Names", self.names)
        self._rows.addRow("Min. size", self.min_size)
        self._rows.addRow("Labels", _row(self.class_map, self.clean_button))
        self._rows.addRow("Sliders", self.map_sliders)
        self._rows.addRow(
            "Objects", _row(self.object_classes, self.split, self.objects_button, self.table_button)
        )
        self._rows.addRow("Model", _row(self.learn_button, self.save_button, self.open_button))
        self._rows.addRow("", _row(self.apply_button, self.folder_button, self.normalise))
        self.report.setPlaceholderText("Pick an image, and press Segment or Paint.")
        self.report.document().setDefaultStyleSheet(_TABLE_STYLE)
        column = QVBoxLayout(self)
        column.addLayout(self._rows)
        column.addWidget(self.status)
        column.addWidget(self.report, stretch=1)

    def class_names(self) -> dict[int, str]:
        """Return the names that are typed in, by label. One without a number gets the next."""
        names = {}
        label = 0
        for entry in self.names.text().split(","):
            numbered = re.fullmatch(r"\s*(\d+)\s*[=:](.*)", entry)
            label = int(numbered[1]) if numbered else label + 1
            name = (numbered[2] if numbered else entry).strip()
            if name:
                names[label] = name
        return names

    def ask_for_sliders(self) -> None:
        """Show the rows of the sliders only where a layer does not say what they are."""
        for box in self.image_sliders, self.map_sliders:
            self._rows.setRowVisible(box, box.is_needed)

    def show_report(self, report: Report, layer: Any) -> None:
        """Show a report, with the colours that the classes have in the Labels layer."""
        swaps = {own: _colour(layer, label) for label, own in report.colours.items()}
        recoloured = _SWATCH_COLOUR.sub(lambda found: swaps.get(found[0], found[0]), report.html)
        self.report.setHtml(recoloured)


def _colour(layer: Any, label: int) -> str:
    rgba = layer.get_color(label)
    return "transparent" if rgba is None else str(rgb_to_hex(rgba)[0][:7])
