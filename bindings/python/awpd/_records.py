"""The plain data that the client returns."""

from dataclasses import dataclass
from typing import Any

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
