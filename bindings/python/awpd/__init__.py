"""The client for awpd, the daemon between a robot and the policies that drive it.

with awpd.connect() as robot:
    robot.move_joints(start)
    with robot.servo() as servo:
        while running:
            servo.send(q=policy(robot.observe().q))
"""

from awpd._chunks import Chunk, run_chunks
from awpd._errors import (
    ActionEnded,
    ConnectError,
    ConnectionLost,
    Error,
    Halted,
    InvalidArgument,
    Refused,
    SensorLost,
    Timeout,
)
from awpd._follower import Follower
from awpd._native import (
    ApprovalRequest,
    Approver,
    Observation,
    Plant,
    Robot,
    Sensor,
    Servo,
    connect,
    describe,
)
from awpd._records import (
    ArmInfo,
    Command,
    Description,
    Disturbance,
    Event,
    Frame,
    JointInfo,
    Reply,
    SensorInfo,
)

__all__ = [
    "ActionEnded",
    "ApprovalRequest",
    "Approver",
    "ArmInfo",
    "Chunk",
    "Command",
    "ConnectError",
    "ConnectionLost",
    "Description",
    "Disturbance",
    "Error",
    "Event",
    "Follower",
    "Frame",
    "Halted",
    "InvalidArgument",
    "JointInfo",
    "Observation",
    "Plant",
    "Refused",
    "Reply",
    "Robot",
    "Sensor",
    "SensorInfo",
    "SensorLost",
    "Servo",
    "Timeout",
    "connect",
    "describe",
    "run_chunks",
]
