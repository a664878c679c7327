"""GDAL's `.aux.xml` beside an image: class names, attribute tables, nodata and scale.

rasterio has no call for the first two, but GDAL gives and takes them as this XML for every format.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.axes import band_count
from bayesmorph.inputs.origin import with_origin
from bayesmorph.results.report import printable

_TABLE = "GDALRasterAttributeTable"
# GDAL's codes for a column's type and usage.
_INTEGER, _REAL, _TEXT = "0", "1", "2"
_GENERIC, _PIXEL_COUNT, _NAME, _MIN, _MAX, _VALUE = "0", "1", "2", "3", "4", "5"
_MOST_CATEGORIES = 2**16  # they are listed by position, so larger codes go in the table alone


def beside(path: Path) -> Path:
    return Path(f"{path}.aux.xml")


def with_classes(raster: Raster, band: Element) -> Raster:
    """Add what the XML of a band says about its classes."""
    names = {code: each.text or "" for code, each in enumerate(band.iterfind("CategoryNames/Category"))}
    table = band.find(_TABLE)
    if table is not None and table.find("Row") is not None:
        names = names or _names_in(table)
        _drop_pixel_counts(table)
        raster = with_origin(raster, attribute_table=ElementTree.tostring(table, "unicode"))
    names = {code: name.strip() for code, name in names.items() if name.strip() not in ("", str(code))}
    return replace(raster, class_names=names or raster.class_names)


def applied(raster: Raster, path: Path) -> Raster:
    """Add what a sidecar says to an image that GDAL did not read."""
    listed = ElementTree.parse(beside(path)).findall("PAMRasterBand") if beside(path).is_file() else []
    if not listed:
        return raster
    if any(band.findtext("Scale") or band.findtext("Offset") for band in listed):
        by_number = {int(band.get("band", 1)): band for band in listed}
        bands = [by_number.get(number + 1, Element("PAMRasterBand")) for number in range(band_count(raster))]
        scale = tuple(float(band.findtext("Scale") or 1) for band in bands)
        offset = tuple(float(band.findtext("Offset") or 0) for band in bands)
        raster = replace(raster, scale=scale, offset=offset)
    nodata = listed[0].findtext("NoDataValue")
    return with_classes(replace(raster, nodata=float(nodata) if nodata else raster.nodata), listed[0])


def _columns(table: Element, usage: str, *titles: str) -> list[int]:
    """Return the columns that have a usage, and then those without one whose title fits a pattern."""
    columns = list(enumerate(table.iterfind("FieldDefn")))
    found = [at for at, column in columns if column.findtext("Usage") == usage]
    unused = {
        at: each.findtext("Name", "") for at, each in columns if each.findtext("Usage", _GENERIC) == _GENERIC
    }
    for title in titles:
        found += [at for at, name in unused.items() if re.fullmatch(title, name, re.IGNORECASE)]
    return list(dict.fromkeys(found))


def _names_in(table: Element) -> dict[int, str]:
    """Return each code's name from the first row whose range holds it, as GDAL's GetRowOfValue finds it."""
    types = [column.findtext("Type") for column in table.iterfind("FieldDefn")]
    candidates = _columns(table, _NAME, "(class|cover)?_?names?|class|label", "(?!colou?r).*name.*", ".*")
    name = next((at for at in candidates if types[at] == _TEXT), None)
    if name is None:
        return {}
    values = _columns(table, _VALUE, "value")
    lows, highs = _columns(table, _MIN) + values, _columns(table, _MAX) + values
    is_binned = "Row0Min" in table.attrib and "BinSize" in table.attrib
    first, step = float(table.get("Row0Min", 0)), float(table.get("BinSize", 1))
    names: dict[int, str] = {}
    for at, row in enumerate(table.iterfind("Row")):
        if is_binned or not (lows or highs):
            codes = range(math.ceil(first + at * step), math.ceil(first + (at + 1) * step))
        else:
            low = float(row[(lows or highs)[0]].text or 0)
            high = float(row[(highs or lows)[0]].text or 0)
            codes = range(math.ceil(low), math.floor(high) + 1)
        for code in codes[: max(1, _MOST_CATEGORIES - len(names))]:
            names.setdefault(code, row[name].text or "")
    return names


def _drop_pixel_counts(table: Element) -> None:
    """Remove the columns that count pixels, which would be wrong for a cleaned map."""
    for at in sorted(_columns(table, _PIXEL_COUNT, "count|histogram"), reverse=True):
        table.remove(table.findall("FieldDefn")[at])
        for row in table.iterfind("Row"):
            row.remove(row[at])
    for at, column in enumerate(table.iterfind("FieldDefn")):
        column.set("index", str(at))


def _table(columns: Sequence[tuple[str, str, str]], rows: Iterable[Iterable[object]]) -> Element:
    """Return an attribute table. Each column has a name, a type and a usage."""
    table = Element(_TABLE, tableType="thematic")
    for at, definition in enumerate(columns):
        column = SubElement(table, "FieldDefn", index=str(at))
        for tag, text in zip(("Name", "Type", "Usage"), definition, strict=True):
            SubElement(column, tag).text = text
    for at, cells in enumerate(rows):
        row = SubElement(table, "Row", index=str(at))
        for cell in cells:
            SubElement(row, "F").text = "" if cell is None else printable(str(cell))
    return table


def table_of_arcgis(path: Path) -> list[Element]:
    """Return the attribute table in a `.vat.dbf` beside an image, if there is one."""
    dbase = Path(f"{path}.vat.dbf")
    if not dbase.is_file():
        return []
    described, _, _, values = require("pyogrio.raw", "geo").read(dbase, read_geometry=False)
    types = ({"i": _INTEGER, "f": _REAL}.get(column.dtype.kind, _TEXT) for column in values)
    usages = (_VALUE if name.lower() == "value" else _GENERIC for name in described["fields"])
    columns = list(zip(described["fields"], types, usages, strict=True))
    return [_table(columns, rows=zip(*values, strict=True))]


def write(path: Path, raster: Raster) -> None:
    """Record the class names and the attribute table, beside whatever GDAL has put there."""
    names = {code: printable(name) for code, name in (raster.class_names or {}).items()}
    table = raster.origin.attribute_table
    if not (names or table):
        return
    root = ElementTree.parse(beside(path)).getroot() if beside(path).exists() else Element("PAMDataset")
    band = root.find("PAMRasterBand[@band='1']")
    if band is None:
        band = SubElement(root, "PAMRasterBand", band="1")
    for old in (*band.findall(_TABLE), *band.findall("CategoryNames")):
        band.remove(old)
    if names and min(names) >= 0 and max(names) < _MOST_CATEGORIES:
        categories = SubElement(band, "CategoryNames")
        for code in range(max(names) + 1):
            SubElement(categories, "Category").text = names.get(code, "")
    columns = [("Value", _INTEGER, _VALUE), ("Name", _TEXT, _NAME)]
    band.append(ElementTree.fromstring(table) if table else _table(columns, sorted(names.items())))
    beside(path).write_text(ElementTree.tostring(root, "unicode"), "utf-8")
