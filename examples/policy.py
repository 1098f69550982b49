"""A policy at the daemon's full rate: it swings the first joint for two seconds."""

import numpy as np

import awpd

with awpd.connect() as robot:
    start = np.array(robot.observe().q)
    start[0] += 0.1
    robot.move_joints(start)
    swing = np.zeros_like(start)
    swing[0] = -0.1
    with robot.servo() as servo:
        first, answered = robot.observe(), 0
        while (cycles := robot.observe().cycle - first.cycle) < 2000:
            servo.send(q=start + swing * (1 - np.cos(np.pi * cycles / 1000)))
            answered += 1
    print(f"answered {answered} of {cycles} cycles over {robot.binding}")
