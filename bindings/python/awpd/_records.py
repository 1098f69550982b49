"""The plain data that the client returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class JointInfo:
    """In radians, or in metres if the joint slides. A continuous joint's range is infinite."""

    name: str
    is_sliding: bool
    min: float
    max: float
    max_velocity: float


@dataclass(frozen=True)
class ArmInfo:
    id: str
    joints: tuple[JointInfo, ...]
    has_gripper: bool
    max_action_rate_hz: float
    stream_watchdog_s: float


@dataclass(frozen=True)
class SensorInfo:
    """`shape` and `dtype` are those of `Frame.data`. A point cloud may have fewer rows."""

    id: str
    format: str
    rate_hz: float
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Description:
    """What a daemon serves."""

    arms: tuple[ArmInfo, ...]
    sensors: tuple[SensorInfo, ...]


@dataclass(frozen=True)
class Event:
    """One of AWP's world events, such as "e_stop_engaged"."""

    name: str
    ts_mono_ns: int
    detail: Any


@dataclass(frozen=True, eq=False)
class Frame:
    """`data` is read-only and never changes. `ts_mono_ns` is on the clock of observations."""

    data: NDArray[Any]
    seq: int
    ts_mono_ns: int
    age_s: float


@dataclass(frozen=True, eq=False)
class Command:
    """With `torque_nm`, the arm applies that on top of gravity compensation, and ignores `q`."""

    q: NDArray[np.float64]
    dq: NDArray[np.float64]
    ddq: NDArray[np.float64]
    torque_nm: NDArray[np.float64] | None


@dataclass(frozen=True)
class Disturbance:
    """From `awpd disturb`. `index` is a joint's or a fault's; `amount` a distance or newtons."""

    kind: Literal["push", "force", "jam", "fault", "clear"]
    index: int
    amount: float
    speed: float


@dataclass(frozen=True)
class Reply:
    """The daemon's answer to a `Plant`. With no `command`, bring the robot to rest and hold it."""

    command: Command | None
    disturbance: Disturbance | None
    is_torque_off: bool
