"""A numpy policy: each target comes from the positions that were just observed."""

import numpy as np

import awpd

SPAN_RAD = np.array([0.1, 0.04, 0.05, -0.08, 0.2, 0.2, 0.3])
STEP_RAD = SPAN_RAD * 0.012

with awpd.connect() as robot, robot.servo() as servo:
    while True:
        for step in (STEP_RAD, -STEP_RAD):
            for _ in range(1000):
                servo.send(q=robot.observe().q + step)
