"""Times `observe` and `send` with an observation waiting."""

from time import perf_counter_ns

from timing import report

import awpd

# More than a period, so that a new observation has come.
GAP_NS = 1_100_000

with awpd.connect() as robot, robot.servo(sync=False) as servo:
    q = robot.observe().q

    def sample_ns() -> int:
        due_ns = perf_counter_ns() + GAP_NS
        while (began_ns := perf_counter_ns()) < due_ns:
            pass
        robot.observe()
        servo.send(q=q)
        return perf_counter_ns() - began_ns

    report(sample_ns)
