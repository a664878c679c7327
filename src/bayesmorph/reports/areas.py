"""Areas that can be defended: a stratified random sample of a map, and the estimates that follow from it.

The estimators are those of Olofsson, Foody, Herold, Stehman, Woodcock and Wulder (2014), "Good practices for
estimating area and assessing accuracy of land change". The strata are the map's classes.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph import io
from bayesmorph.inputs.shapes import shapely
from bayesmorph.inputs.values import class_codes
from bayesmorph.io.features import is_feature_file, write_features
from bayesmorph.kernels.compiler import Array
from bayesmorph.reports.label_image import LabelImage
from bayesmorph.reports.random_pixels import draw
from bayesmorph.results.legend import ClassLegend
from bayesmorph.results.report import percent
from bayesmorph.results.staging import PathLike

Z_95 = 1.96  # standard errors in a margin of 95 %
FEWEST_POINTS = 2  # in a stratum, for it to have a variance
# Points are not in proportion to the map if this share of them would have to move to another class,
# and chance would do that less often than this.
_FAR_SHARE = 0.05
_UNLIKELY = 0.001


@dataclass(frozen=True, eq=False)
class Points:
    """What `bayesmorph.sample` returns: a `table` of columns, whose x and y are in the `crs`, if any."""

    table: dict[str, Array]
    crs: str | None = field(repr=False)
    _inputs: tuple[Path, ...] = field(repr=False)

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the points as .gpkg, .geojson, .shp or .csv."""
        target = Path(path)
        check_output(target, overwrite, self._inputs)
        if is_feature_file(target):
            points = shapely().points(self.table["x"], self.table["y"])
            write_features(target, points, "Point", self.table, self.crs, overwrite)
        else:
            io.write_table(target, self.table, overwrite=overwrite)


def check_output(path: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Raise now what `Points.write` would raise about the path."""
    if not (path.suffix.lower() == ".csv" or is_feature_file(path)):
        raise ValueError(f"Cannot write points to {path}. Give .gpkg, .geojson, .shp or .csv.")
    io.check_output(path, overwrite, inputs, image=False)


def sample(
    labels: Any,
    per_class: int,
    *,
    counts: Mapping[Any, int] | None = None,
    rng: Any = 0,
    legend: ClassLegend | None = None,
    mask: Any = None,
    nodata: float | None = None,
) -> Points:
    """Draw random pixels from each class of a flat map, to be checked for `metrics.score(stratified=True)`.

    Parameters
    ----------
    labels
        A class map, or a `Result`. A lazy one is read a slab at a time.
    per_class
        The number of points in each class. A class with fewer pixels gives them all.
    counts
        Another number for some classes, by code or by name.
    rng
        The seed of the draw.
    legend
        Names for the classes.
    mask, nodata
        As for `segment`.

    Returns
    -------
    Points
        The pixels' centres in random order, each with its `label`, and an empty `truth` to fill in.
    """
    source = LabelImage.of(labels, legend, mask, nodata, None)
    crs = source.plane().crs
    counts = counts or {}
    for count in per_class, *counts.values():
        if not isinstance(count, int | np.integer) or count < FEWEST_POINTS:
            raise ValueError(
                f"a class needs a whole number of points, at least {FEWEST_POINTS}, not {count!r}"
            )
    count_of = dict(zip(class_codes(counts, source.names), counts.values(), strict=True))
    random = np.random.default_rng(rng)
    drawn = draw(source, lambda code: count_of.get(code, per_class), random)
    if not drawn:
        raise ValueError("every pixel of the map is masked, so there is nothing to sample")
    absent = count_of.keys() - drawn.keys()
    if absent:
        raise ValueError(f"the map has no pixel of the class {min(absent)}")
    for code, own in drawn.items():
        if len(own) < count_of.get(code, per_class):
            name = source.names.get(code, code)
            warnings.warn(f"the class {name!r} has only {len(own)} pixels, and all were taken", stacklevel=2)

    codes = np.repeat(list(drawn), [len(own) for own in drawn.values()])
    order = random.permutation(len(codes))
    pixels = np.concatenate(list(drawn.values()))[order]
    x, y = source.on_plane(np.column_stack(np.unravel_index(pixels, source.shape)) + 0.5).T
    table = {
        "point": np.arange(1, len(codes) + 1),
        "x": x,
        "y": y,
        **source.class_columns(codes[order]),
        "truth": np.full(len(codes), "", object),
    }
    return Points(table, crs, source.paths)


def _margin(variance: float) -> float:
    """Return the half width of the 95 % confidence interval."""
    return Z_95 * float(np.sqrt(variance))


@dataclass(frozen=True, eq=False)
class Estimates:
    """The `areas` of a map that are truly of each class (rows) in each stratum, and their `variances`."""

    areas: Array
    variances: Array

    @classmethod
    def of(cls, source: LabelImage, strata: list[int], counts: Array) -> "Estimates":
        """Take the `counts` of points of each true class (rows) in the map's classes `strata` (columns)."""
        sizes = source.class_sizes()
        unsampled = [source.names.get(code, code) for code in sorted(sizes.keys() - strata)]
        if unsampled:
            raise ValueError(
                f"no point lies in the map's classes {unsampled}, so what they truly hold is unknown; "
                "sample every class, or mask those"
            )
        points = counts.sum(axis=0)
        lonely = [source.names.get(strata[at], strata[at]) for at in np.flatnonzero(points < FEWEST_POINTS)]
        if lonely:
            warnings.warn(
                f"the margins leave out the classes {lonely}, which have one point each", stacklevel=3
            )
        mapped_areas = np.array([sizes[code] for code in strata])
        shares = counts / points
        variances = mapped_areas**2 * shares * (1 - shares) / np.maximum(points - 1, 1)
        if not variances.any(axis=1).all():
            warnings.warn(
                "a margin of 0 means only that no point found an error in that class; errors that are too "
                "rare for so few points are not ruled out",
                stacklevel=3,
            )
        return cls(mapped_areas * shares, variances)

    def of_class(self, row: int | None, stratum: int | None) -> dict[str, float | None]:
        """Return a class's estimates. It has no `row` if no point is of it, and no `stratum` if unmapped."""
        is_row = np.arange(self.areas.shape[0]) == row
        is_stratum = np.arange(self.areas.shape[1]) == stratum
        areas = self.areas[is_row].sum(axis=0)
        variances = self.variances[is_row].sum(axis=0)
        area = float(areas.sum())
        mapped = float(self.areas[:, is_stratum].sum())
        own_variance = variances[is_stratum].sum()
        figures: dict[str, float | None] = {
            "mapped_area": mapped,
            "estimated_area": area,
            "area_margin": _margin(variances.sum()),
            "users_margin": _margin(own_variance) / mapped if mapped else None,
            "producers_margin": None,
        }
        if area:
            producers = areas[is_stratum].sum() / area
            variance = (1 - producers) ** 2 * own_variance + producers**2 * variances[~is_stratum].sum()
            figures["producers_margin"] = _margin(variance) / area
        return figures

    def overall(self, stratum_of_row: Mapping[int, int]) -> dict[str, float]:
        """Return the map's area, and the share of it that is right, given each true class's stratum."""
        right = list(stratum_of_row), list(stratum_of_row.values())
        area = float(self.areas.sum())
        return {
            "area": area,
            "accuracy": float(self.areas[right].sum()) / area,
            "accuracy_margin": _margin(self.variances[right].sum()) / area,
        }


def warn_unless_in_proportion(source: LabelImage, points_in: Mapping[int, int]) -> None:
    """Warn if the points in the map's classes are too unlike their areas to be a simple random sample."""
    from scipy.special import chdtrc

    sizes = source.class_sizes()
    points = np.array([points_in.get(code, 0) for code in sizes])
    expected = points.sum() * np.array(list(sizes.values())) / sum(sizes.values())
    gaps = np.abs(points - expected)
    # A class that expects less than one point would make too much of getting one.
    chi_square = (gaps**2 / np.maximum(expected, 1)).sum()
    if gaps.sum() / 2 > _FAR_SHARE * points.sum() and chdtrc(len(points) - 1, chi_square) < _UNLIKELY:
        worst = int(gaps.argmax())
        code = list(sizes)[worst]
        warnings.warn(
            f"the class {source.names.get(code, code)!r} has {percent(points[worst], points.sum())} of the "
            f"points but {percent(expected[worst], points.sum())} of the map, so these scores are not the "
            "map's; if the points were drawn class by class, give stratified=True (--stratified)",
            stacklevel=3,
        )
