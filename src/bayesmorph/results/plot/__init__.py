"""One figure of a result. `Result.plot` is the way in."""

from bayesmorph.core.guards import require

require("matplotlib", "plot")

from bayesmorph.results.plot.figure import (  # noqa: E402
    check_format,
    draw,
    save,
)
from bayesmorph.results.plot.planes import sections  # noqa: E402

__all__ = ["check_format", "draw", "save", "sections"]
