"""Times `observe` and `send` with an observation waiting."""

from time import perf_counter_ns

from timing import report, wait_a_cycle

import awpd

with awpd.connect() as robot, robot.servo(sync=False) as servo:
    q = robot.observe().q

    def sample_ns() -> int:
        wait_a_cycle()
        began_ns = perf_counter_ns()
        robot.observe()
        servo.send(q=q)
        return perf_counter_ns() - began_ns

    report(sample_ns)
