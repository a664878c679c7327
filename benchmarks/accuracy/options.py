"""The options that choose a board and its cases."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import cases
import wide_cases


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    folder = os.environ.get("BAYESMORPH_DATA")
    made.add_argument("tasks", nargs="*", help="all of the board's by default")
    made.add_argument("--wide", action="store_true", help="the wide board: real images from many sources")
    made.add_argument("--only", default="", metavar="TEXT", help="just the images with this in their name")
    made.add_argument("--data", type=Path, default=folder, required=not folder, help="or BAYESMORPH_DATA")
    made.add_argument("--peers", type=Path, help="the peers' figures, if not those that are recorded here")
    made.add_argument("--seed", type=int, default=0, help="of the noise, strokes and training pixels")
    return made


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    known = (wide_cases if args.wide else cases).TASKS
    if not set(args.tasks) <= set(known):
        parser.error(f"this board's tasks are {', '.join(known)}")
    if args.seed and not args.peers:
        parser.error("the recorded figures are for seed 0, so another needs its own --peers")
    args.tasks = set(args.tasks or known)
    args.peers = args.peers or Path(__file__).with_name("wide_peers.json" if args.wide else "peers.json")
    return args


def chosen_cases(args: argparse.Namespace) -> Iterator[cases.Case]:
    return (wide_cases if args.wide else cases).load(args.data, args.seed, args.tasks, args.only)
