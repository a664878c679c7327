"""One figure of a result. `Result.plot` is the way in."""

from bayesmorph.io.guards import require

require("matplotlib", "plot")

from bayesmorph.plot.figure import check_format, draw, save  # noqa: E402
from bayesmorph.plot.planes import sections  # noqa: E402

__all__ = ["check_format", "draw", "save", "sections"]
