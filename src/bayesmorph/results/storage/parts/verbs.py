"""How a model reads its input, and which labels it writes."""

import numpy as np

from bayesmorph.results.storage.schema import (
    FLAG,
    INTEGERS,
    Facts,
    Field,
    Nullable,
    Number,
    Numbers,
    Part,
    Several,
    Size,
    Text,
    Whole,
    declare,
    require,
)
from bayesmorph.results.storage.sizes import BANDS, CLASSES, FINITE
from bayesmorph.results.verbs import Bands, Clean, Ranges, Refine, Segment


def _check_bands(bands: Bands, facts: Facts) -> None:
    facts.agree("bands", len(bands.used))
    require(len(set(bands.used)) == len(bands.used), "uses a band twice")
    require(max(bands.used) < bands.count, "uses a band beyond its count")
    require(bands.names is None or len(bands.names) == bands.count, "needs a name for each band")


def _check_ranges(ranges: Ranges, facts: Facts) -> None:
    require((ranges.low <= ranges.high).all(), "has a low above its high")


def _check_codes(verb: Segment | Refine, facts: Facts) -> None:
    facts.agree("classes", len(verb.codes) - 1)
    require(len(np.unique(verb.codes[1:])) == len(verb.codes) - 1, "gives two classes one code")


def _check_segment(verb: Segment, facts: Facts) -> None:
    _check_codes(verb, facts)
    facts.agree("priors", verb.has_priors)
    for each in filter(None, (verb.names, verb.held_out)):
        facts.agree("classes", len(each))


_BAND_VALUES = Numbers((BANDS,), -FINITE, FINITE)
_LABELS = {"codes": Numbers((Size(2, CLASSES.most + 1),), dtypes=INTEGERS), "bands": Part("bands")}

declare(
    "bands",
    Bands,
    {
        "count": Whole(1, BANDS.most),
        "names": Nullable(Several(Text(), 1, BANDS.most)),
        "used": Several(Whole(0, BANDS.most), 1, BANDS.most),
    },
    check=_check_bands,
)
declare("ranges", Ranges, dict.fromkeys(("low", "high", "faintest"), _BAND_VALUES), check=_check_ranges)
declare(
    "segment",
    Segment,
    _LABELS
    | {
        "ranges": Part("ranges"),
        "names": Field(Nullable(Several(Nullable(Text()), 1, CLASSES.most)), absent=None),
        "held_out_accuracy": Field(
            Nullable(Several(Nullable(Number(0, 1)), 1, CLASSES.most)), "held_out", None
        ),
        "has_priors": Field(FLAG, absent=False),
    },
    role="verb",
    facts={"verb": "segment"},
    check=_check_segment,
)
declare("refine", Refine, _LABELS, role="verb", facts={"verb": "refine"}, check=_check_codes)
declare("clean", Clean, {}, role="verb", facts={"verb": "clean"})
