"""LeRobot's robot type `awpd`."""

from lerobot_robot_awpd.config import AwpdRobotConfig
from lerobot_robot_awpd.robot import AwpdRobot

__all__ = ["AwpdRobot", "AwpdRobotConfig"]
