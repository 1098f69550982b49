"""One of the daemon's cameras, read as LeRobot reads its own."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

import awpd

COLOUR_FORMATS = ("rgb8", "bgr8", "jpeg")
# The last frame is given again, in place of a wait, for this many periods after it came.
REUSE_PERIODS = 2


class DaemonCamera:
    def __init__(self, info: awpd.SensorInfo) -> None:
        self.info = info
        self._frame: awpd.Frame | None = None
        self._came_s = 0.0

    def read_latest(self, robot: awpd.Robot) -> NDArray[np.uint8]:
        sensor = robot.sensor(self.info.id)
        frame = sensor.poll()
        is_recent = time.monotonic() - self._came_s < REUSE_PERIODS / self.info.rate_hz
        if frame or not (self._frame and is_recent):
            self._frame, self._came_s = frame or sensor.read(), time.monotonic()
        # A copy, as torch wants an array that it may write to.
        return self._frame.data[..., :: -1 if self.info.format == "bgr8" else 1].copy()


def choose(
    sensors: Sequence[awpd.SensorInfo], names: Mapping[str, str] | None
) -> dict[str, DaemonCamera]:
    colour = {sensor.id: sensor for sensor in sensors if sensor.format in COLOUR_FORMATS}
    names = {id: id for id in colour} if names is None else names
    if unknown := [id for id in names.values() if id not in colour]:
        raise awpd.InvalidArgument(f"`sensors` names {unknown}; choose from {list(colour)}")
    return {name: DaemonCamera(colour[id]) for name, id in names.items()}
