"""LeRobot's keys and units, to and from awpd's."""

import math
from collections.abc import Mapping
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

import awpd

GRIPPER_KEY = "gripper.pos"
# LeRobot's grippers go from 0 (closed) to this.
GRIPPER_OPEN = 100.0


class Keys:
    def __init__(
        self, arm: awpd.ArmInfo, names: Mapping[str, str] | None, units: str, has_gripper: bool
    ) -> None:
        joints = {joint.name: joint for joint in arm.joints}
        names = names or {name: name for name in joints}
        if sorted(names.values()) != sorted(joints):
            raise awpd.InvalidArgument(
                f"`joints` names {list(names.values())}; name each of {list(joints)} once"
            )
        self.joint_names = list(names.values())
        self.has_gripper = has_gripper
        self._joint_keys = [f"{name}.pos" for name in names]
        self.all = self._joint_keys + [GRIPPER_KEY] * has_gripper
        if len(set(self.all)) < len(self.all):
            raise awpd.InvalidArgument('a joint is called "gripper"; rename it in `joints`')
        scalings = [_scaling(joints[name], units) for name in self.joint_names]
        self._zeros, self._steps = np.array(scalings).T

    def to_lerobot(self, q: NDArray[np.float64], opening: float | None) -> dict[str, float]:
        values = ((q - self._zeros) / self._steps).tolist()
        named = dict(zip(self._joint_keys, values, strict=True))
        if self.has_gripper and opening is not None:
            named[GRIPPER_KEY] = opening * GRIPPER_OPEN
        return named

    def to_awpd(
        self, action: Mapping[str, SupportsFloat]
    ) -> tuple[NDArray[np.float64], float | None]:
        if action.keys() != set(self.all):
            raise awpd.InvalidArgument(
                f"the action has {list(action)}, and the robot takes {self.all}; "
                "match them with --robot.joints and --robot.gripper"
            )
        q = np.array([float(action[key]) for key in self._joint_keys]) * self._steps + self._zeros
        if not self.has_gripper:
            return q, None
        # Policies overshoot the ends a little, and LeRobot's own robots clip that too.
        return q, float(np.clip(float(action[GRIPPER_KEY]) / GRIPPER_OPEN, 0, 1))


def _scaling(joint: awpd.JointInfo, units: str) -> tuple[float, float]:
    """The joint's position at LeRobot's 0, and how far it goes for LeRobot's 1."""
    if units == "normalized":
        if math.isinf(joint.max):
            raise awpd.InvalidArgument(f"joint {joint.name!r} has no range; use other `units`")
        return (joint.min + joint.max) / 2, (joint.max - joint.min) / 200
    if units not in ("degrees", "radians"):
        raise awpd.InvalidArgument(f"`units` is {units!r}; give degrees, radians or normalized")
    return 0.0, math.radians(1) if units == "degrees" and not joint.is_sliding else 1.0
