"""What the benchmarks share: one thread in the libraries, fair timing, and Markdown tables."""

import os
import time

# Read when the libraries load, so this module is imported first.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def race(*calls, seconds=3.0):
    """The best time of each call, and its result. They take turns, so a busy moment hits all alike."""
    results, best, spent = [], [], []
    for call in calls:
        start = time.perf_counter()
        results.append(call())
        best.append(time.perf_counter() - start)
        spent.append(0.0)
    for turn in range(25):
        for i, call in enumerate(calls):
            if turn == 0 or spent[i] < seconds / len(calls):
                start = time.perf_counter()
                call()
                taken = time.perf_counter() - start
                best[i], spent[i] = min(best[i], taken), spent[i] + taken
    return best, results


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def milliseconds(seconds):
    return f"{seconds * 1e3:,.{2 if seconds < 1e-3 else 1 if seconds < 0.1 else 0}f}"
