"""A command's first run ever, with an empty cache of kernels, and the kernels that take longest to compile.

python benchmarks/first_run.py [COMMAND LINE]

Without a command line it runs `demo`. A kernel's time includes that of the helpers compiled into it.
"""

from timing import print_head, print_row  # isort: skip

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout

LISTED = 20


def costs_of(events):
    """Return the seconds and the number of variants of each kernel that Python itself asked for."""
    seconds, variants, starts = Counter(), Counter(), []
    for moment, event in events:
        if event.is_start:
            starts.append(moment)
            continue
        start = starts.pop()
        if not starts:
            function = event.data["dispatcher"].py_func
            name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
            seconds[name] += moment - start
            variants[name] += 1
    return seconds, variants


def main(folder):
    os.environ["NUMBA_CACHE_DIR"] = folder  # read when Numba is imported
    start = time.perf_counter()
    from numba.core import event

    from bayesmorph import cli

    line = sys.argv[1:] or ["demo", "--plot", f"{folder}/demo.png"]
    with event.install_recorder("numba:compile") as recorder, redirect_stdout(None):
        status = cli.run(line)
    total = time.perf_counter() - start
    if status:
        sys.exit(status)
    seconds, variants = costs_of(recorder.buffer)
    print_head("kernel", "variants", "s")
    for name, taken in seconds.most_common(LISTED):
        print_row(f"`{name}`", variants[name], f"{taken:.2f}")
    print_row(f"all {len(seconds)} kernels", variants.total(), f"{seconds.total():.1f}")
    print_row("the whole command", "", f"{total:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        main(cache)
