"""The plug-in's units, keys and errors. It runs in LeRobot's environment."""

import contextlib
import math
import os
import subprocess
import sys
import time

import numpy as np

import awpd
from lerobot_robot_awpd import AwpdRobot, AwpdRobotConfig


def make(units="degrees", **options):
    return AwpdRobot(AwpdRobotConfig(units=units, **options))


def failure(call):
    try:
        call()
    except awpd.Error as error:
        return str(error)
    raise AssertionError("it did not fail")


assert "give degrees, radians or normalized" in failure(lambda: make("rad"))
assert "name each of" in failure(lambda: make(joints={"pan": "j1"}))
assert "choose from" in failure(lambda: make(sensors={"top": "front"}))
assert "choose from" in failure(lambda: make(arm="left"))

for units, wanted in [("radians", 0.5), ("degrees", math.degrees(0.5)), ("normalized", 25)]:
    with make(units, joints={"lift": "j2", "pan": "j1"}, sensors={"top": "wrist"}) as robot:
        seen = robot.get_observation()
        assert list(seen) == list(robot.observation_features) == ["lift.pos", "pan.pos", "top"]
        assert math.isclose(seen["pan.pos"], wanted) and seen["lift.pos"] == 0
        assert seen["top"].shape == (48, 64, 3) and seen["top"].flags.writeable
        with awpd.connect(observe_only=True) as other:
            bgr = other.sensor("wrist").read().data
        assert np.array_equal(seen["top"][0, 20], bgr[0, 20, ::-1])

if os.geteuid() == 0:
    with make(), contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(99))
    assert os.sched_getscheduler(0) == os.SCHED_OTHER, "the video encoder could outrank the loop"

with make("radians") as robot:
    assert "match them with" in failure(lambda: robot.send_action({"pan.pos": 0, "j2.pos": 0}))
    assert "degrees" in failure(lambda: robot.send_action({"j1.pos": 45, "j2.pos": -30}))

with make() as robot:
    action = {"j1.pos": 29.0, "j2.pos": 0.0}
    robot.get_observation()
    assert math.isclose(robot.send_action(action)["j1.pos"], 29)
    time.sleep(1)
    for command in ("estop", "release"):
        subprocess.run([sys.argv[1], command], check=True)
    robot.get_observation()
    assert "e-stop" in failure(lambda: robot.send_action(action))
