"""Hands a measurement's samples to the benchmark, which keeps the histograms."""

import json
import sys
import time
from collections.abc import Callable


def report(sample_ns: Callable[[], int]) -> None:
    """Samples for as many seconds as the first argument says, after a warm-up."""
    for seconds in (0.5, float(sys.argv[1]) - 0.5):
        ends_s, samples_ns = time.monotonic() + seconds, []
        while time.monotonic() < ends_s:
            samples_ns.append(sample_ns())
    print(json.dumps(samples_ns))
