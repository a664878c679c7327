"""The jobs that number the objects of a Labels layer, and save their table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import bayesmorph
from bayesmorph.napari.jobs import Report
from bayesmorph.napari.labeller import as_levels, remembering
from bayesmorph.napari.source import Source
from bayesmorph.results import report


class ObjectFinder:
    """The objects in any frame of a class map, with their means in an `image` on the same grid.

    `made_by` is the result that the map shows, if it is one of ours. `classes` is as the user typed them.
    """

    def __init__(
        self,
        source: Source,
        image: Source | None,
        made_by: bayesmorph.Result | None,
        names: Mapping[int, str],
        classes: str,
        split: bool,
    ) -> None:
        if made_by is not None and source.spacing is None:
            # The image's file may give a pixel size that its layer lacks.
            source = replace(source, spacing=made_by.source.spacing, unit=made_by.source.unit)
        self.source = source
        self._image = image
        typed = [text.strip() for text in classes.split(",") if text.strip()]
        own_names = made_by.class_names if made_by else {}
        self._keywords: dict[str, Any] = {
            "classes": [int(text) if text.lstrip("-").isdecimal() else text for text in typed] or None,
            "split": split,
            "legend": bayesmorph.ClassLegend({**own_names, **names}),
        }
        self.found_in = remembering(self._found_in)

    def _found_in(self, frame: int) -> bayesmorph.Objects:
        image = None if self._image is None else self._image.raster(frame)
        return bayesmorph.objects(self.source.raster(frame), image=image, **self._keywords)

    def numbers_at(self, frame: int, level: int) -> Any:
        """Return the objects' numbers. A coarser level shows some of the finest's pixels."""
        numbers = self.found_in(frame).labels.astype(np.uint32)
        if level == 0:
            return numbers
        for axis, length in enumerate(self.source.shape(level)):
            numbers = np.take(numbers, np.arange(length) * numbers.shape[axis] // length, axis)
        return numbers


@dataclass(frozen=True, eq=False)
class Numbered:
    """An array of the objects' numbers for each level, and the features that napari shows under the mouse."""

    finder: ObjectFinder
    levels: list[Any]
    features: dict[str, Any]


def find(finder: ObjectFinder) -> Iterator[Numbered | Report]:
    """Yield the numbered objects, and then the count of those in the frame on view."""
    source = finder.source
    found = finder.found_in(source.frame_on_view)
    # Each frame numbers its own objects, but a layer has one table of features.
    features = {"index": found.table["object"], **found.table} if source.n_frames == 1 else {}
    yield Numbered(finder, as_levels(source, finder.numbers_at), features)
    where = f" in frame {source.frame_on_view}" if source.n_frames > 1 else ""
    table = report.object_table(found.summary())
    colours = ["transparent"] * len(table.rows)
    words = [f"Found {report.counted(len(found), 'object')}{where}."]
    yield Report(report.as_html(table if len(found) else None, colours, words), {})


def save(finder: ObjectFinder, path: Path) -> Iterator[Report]:
    """Write the objects of every frame as one table, and say how far that has come."""
    frames = finder.source.n_frames
    tables = []
    for frame in range(frames):
        found = finder.found_in(frame)
        tables.append(found.table if frames == 1 else {"frame": np.full(len(found), frame), **found.table})
        yield Report(f"<p>Measured {frame + 1} of {frames} frames.</p>", {})
    table = {title: np.concatenate([each[title] for each in tables]) for title in tables[0]}
    # The file dialogue has asked already.
    bayesmorph.io.write_table(path, table, overwrite=True)
    words = f"Saved {report.counted(len(table['object']), 'object')} in {path.name}."
    yield Report(report.as_html(None, [], [words]), {})
