"""What `segment` spends after its fit, on real images, by the kind of model that each gets.

    python benchmarks/labelling.py --data FOLDER

It takes the first flat image of each source on the wide board. Times are geometric means.
"""

from timing import milliseconds, print_head, print_row, race  # isort: skip

import argparse
import sys
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from real import SIDE, firsts, mirrored

from bayesmorph import Result, segment
from bayesmorph.inputs.interpretation import interpret
from bayesmorph.methods.shared.field_predictor import FieldPredictor

sys.path.append(str(Path(__file__).with_name("accuracy")))
import wide_cases


def kind_of(predictor):
    if not isinstance(predictor, FieldPredictor):
        return "texture"
    if predictor.field.sweeps > 1:
        return "several sweeps"
    classes = "two classes" if len(predictor.gaussians) == 2 else "more classes"
    return f"{classes}, blurred" if predictor.smoothing else classes


def measure(name, cases, side=None):
    times = defaultdict(list)
    for case in cases:
        image, mask = (case.data, case.mask) if side is None else (mirrored(case.data, side), None)
        model = segment(image, case.k, channel_axis=case.channel_axis, mask=mask).model
        label = partial(Result, model, interpret(image, case.channel_axis, mask, None, None, None))
        seconds, _ = race(partial(label, 1), partial(label, 2), seconds=0.4 if side else 0.05)
        for kind in "all", kind_of(model.predictor):
            times[kind].append(seconds)
    for kind, each in sorted(times.items()):
        one, two = np.exp(np.log(each).mean(axis=0))
        print_row(name, kind, len(each), milliseconds(one), f"{one / two:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    warnings.simplefilter("ignore")
    board = wide_cases.load(parser.parse_args().data, 0, {"segment"}, "")
    flat = [case for case in board if case.truth.ndim == 2]
    print_head("images", "model", "sources", "ms", "two cores")
    measure("as they are", {case.family: case for case in reversed(flat)}.values())
    measure(f"8-bit grey, mirrored out to {SIDE}²", firsts(flat, ()), SIDE)
    measure("8-bit colour, the same", firsts(flat, (3,)), SIDE)
