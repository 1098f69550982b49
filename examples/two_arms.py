"""Every arm of a daemon turns its first joint, in step."""

import contextlib

import numpy as np

import awpd

DT_S = 0.02
TURN_RAD = 0.1 * (1 - np.cos(np.pi * np.linspace(0, 1, 50)))

with contextlib.ExitStack() as stack:
    robots = [stack.enter_context(awpd.connect(arm=arm.id)) for arm in awpd.describe().arms]
    # Chunks with one basis share their clock. The delay lets each arrive before they start.
    basis = robots[0].observe()
    for robot in robots:
        q = np.tile(robot.observe().commanded_q, (len(TURN_RAD), 1))
        q[:, 0] += TURN_RAD
        robot.follow_chunk(q, DT_S, basis, delay_s=0.3)
    # Each arm's watchdog is fed only by calls to that arm.
    while max(robot.observe().cycle for robot in robots) < basis.cycle + 1300:
        pass
    for robot in robots:
        robot.wait()
