from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from awpd._records import ArmInfo, Description, Event, Frame, Reply, SensorInfo

__all__ = [
    "ApprovalRequest",
    "Approver",
    "Observation",
    "Plant",
    "Robot",
    "Sensor",
    "Servo",
    "connect",
    "describe",
]

_Array: TypeAlias = NDArray[np.float64]
_Binding: TypeAlias = Literal["shm", "webtransport", "ws", "inline"]
_Path: TypeAlias = str | PathLike[str]
_PerJoint: TypeAlias = ArrayLike | Mapping[str, float]

def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    state_dir: _Path | None = None,
    ca_file: _Path | None = None,
    binding: _Binding | Literal["auto"] = "auto",
    arm: str | None = None,
    joints: Sequence[str] | None = None,
    gripper: bool = False,
    impedance: bool = False,
    observe_only: bool = False,
    rate_hz: float = 1000.0,
    tune_thread: bool = True,
) -> Robot: ...
def describe(
    url: str | None = None,
    *,
    token: str | None = None,
    state_dir: _Path | None = None,
    ca_file: _Path | None = None,
) -> Description: ...

@final
class Robot:
    @property
    def arm(self) -> ArmInfo: ...
    @property
    def joint_names(self) -> list[str]: ...
    @property
    def sensors(self) -> tuple[SensorInfo, ...]: ...
    @property
    def binding(self) -> _Binding: ...
    @property
    def binding_reason(self) -> str: ...
    def observe(self) -> Observation: ...
    def poll(self) -> Observation | None: ...
    def move_joints(
        self,
        q: _PerJoint,
        *,
        max_velocity_mps: float | None = None,
        max_velocity_radps: float | None = None,
        wait: bool = True,
    ) -> None: ...
    def move_to_pose(
        self,
        p_m: ArrayLike,
        q_xyzw: ArrayLike | None = None,
        *,
        max_velocity_mps: float | None = None,
        wait: bool = True,
    ) -> None: ...
    def park(self, *, wait: bool = True) -> None: ...
    def move_gripper(self, opening: float) -> None: ...
    def follow_chunk(
        self,
        q: ArrayLike,
        dt_s: float,
        basis: Observation,
        *,
        gripper: ArrayLike | None = None,
        blend: bool = True,
        delay_s: float = 0.0,
    ) -> None: ...
    def wait(self) -> None: ...
    def servo(self, *, sync: bool = True) -> Servo: ...
    def impedance(self, *, sync: bool = True) -> Servo: ...
    def sensor(self, id: str, *, rate_hz: float | None = None) -> Sensor: ...
    def take_events(self) -> list[Event]: ...
    def take_halt(self) -> str | None: ...
    def keep_alive(self) -> None: ...
    def stop(self) -> None: ...
    def engage_estop(self) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Robot: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Servo:
    def send(
        self,
        q: _PerJoint | None = None,
        *,
        dq: _PerJoint | None = None,
        gripper: float | None = None,
        v_mps: ArrayLike | None = None,
        w_radps: ArrayLike | None = None,
        p_m: ArrayLike | None = None,
        q_xyzw: ArrayLike | None = None,
        stiffness_nmprad: _PerJoint | None = None,
        damping_nmsprad: _PerJoint | None = None,
        torque_nm: _PerJoint | None = None,
    ) -> None: ...
    def __enter__(self) -> Servo: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Observation:
    @property
    def q(self) -> _Array: ...
    @property
    def dq(self) -> _Array: ...
    @property
    def commanded_q(self) -> _Array: ...
    @property
    def asked_q(self) -> _Array | None: ...
    @property
    def asked(self) -> dict[str, Any]: ...
    @property
    def tip_p_m(self) -> _Array: ...
    @property
    def tip_q_xyzw(self) -> _Array: ...
    @property
    def tip_v_mps(self) -> _Array: ...
    @property
    def gripper(self) -> float | None: ...
    @property
    def force_n(self) -> float | None: ...
    @property
    def cycle(self) -> int: ...
    @property
    def ts_mono_ns(self) -> int: ...
    @property
    def age_s(self) -> float: ...
    @property
    def phase(self) -> Literal["offline", "idle", "moving", "servo", "stopping"]: ...
    @property
    def verdict(self) -> str: ...
    @property
    def is_estop_engaged(self) -> bool: ...

@final
class Sensor:
    def read(self) -> Frame: ...
    def poll(self) -> Frame | None: ...

@final
class ApprovalRequest:
    @property
    def id(self) -> str: ...
    @property
    def action_type(self) -> str: ...
    @property
    def params(self) -> dict[str, Any]: ...
    @property
    def requester(self) -> dict[str, Any]: ...

@final
class Approver:
    def __new__(
        cls,
        url: str | None = None,
        *,
        token: str | None = None,
        state_dir: _Path | None = None,
        ca_file: _Path | None = None,
    ) -> Approver: ...
    def take_requests(self) -> list[ApprovalRequest]: ...
    def approve(self, request: ApprovalRequest, *, for_s: float | None = None) -> None: ...
    def deny(self, request: ApprovalRequest) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Approver: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Plant:
    def __new__(
        cls, id: str, joints: Sequence[str], *, state_dir: _Path | None = None
    ) -> Plant: ...
    def exchange(
        self,
        q: ArrayLike,
        dq: ArrayLike,
        *,
        force_n: float | None = None,
        fault: int | None = None,
        timeout_s: float = 0.01,
    ) -> Reply: ...
