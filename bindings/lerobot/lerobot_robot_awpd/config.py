"""The options under `--robot`."""

from dataclasses import dataclass, field
from pathlib import Path

from lerobot.cameras import CameraConfig
from lerobot.robots import RobotConfig


# It has no token, since LeRobot logs its config. Set AWPD_TOKEN.
@RobotConfig.register_subclass("awpd")
@dataclass(kw_only=True)
class AwpdRobotConfig(RobotConfig):
    # Of joint positions: degrees, radians or normalized. A wrong guess would move the arm.
    units: str
    # The connection string of a daemon on another machine.
    url: str | None = None
    # The state directory of a daemon on this machine.
    state_dir: Path | None = None
    # The arm's id; by default the first.
    arm: str | None = None
    # LeRobot's name for each joint, and awpd's, in the dataset's order; by default awpd's own.
    joints: dict[str, str] | None = None
    # Whether to drive the arm's gripper, if it has one.
    gripper: bool = True
    # LeRobot's name for each of the daemon's cameras, and its id; by default all colour cameras.
    sensors: dict[str, str] | None = None
    # Cameras that LeRobot opens itself.
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
    # The joint speed at which a distant first target is approached.
    approach_radps: float = 0.3
