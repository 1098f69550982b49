"""Hands a measurement's samples to the benchmark, which keeps the histograms."""

import json
import sys
import time
from collections.abc import Callable

# More than a period, so that a new observation has come.
GAP_NS = 1_100_000


def wait_a_cycle() -> None:
    due_ns = time.perf_counter_ns() + GAP_NS
    while time.perf_counter_ns() < due_ns:
        pass


def report(sample_ns: Callable[[], int]) -> None:
    """Samples for as many seconds as the first argument says, after a warm-up."""
    for seconds in (0.5, float(sys.argv[1]) - 0.5):
        ends_s, samples_ns = time.monotonic() + seconds, []
        while time.monotonic() < ends_s:
            samples_ns.append(sample_ns())
    print(json.dumps(samples_ns))
