"""An arm behind awpd, as a LeRobot robot."""

import logging
from typing import Any

from lerobot.cameras.utils import make_cameras_from_configs
from lerobot.robots import Robot
from lerobot.utils.errors import DeviceAlreadyConnectedError, DeviceNotConnectedError

import awpd
from lerobot_robot_awpd import camera
from lerobot_robot_awpd.config import AwpdRobotConfig
from lerobot_robot_awpd.keys import Keys
from lerobot_robot_awpd.priority import forgo_realtime

logger = logging.getLogger(__name__)


class AwpdRobot(Robot):
    config_class = AwpdRobotConfig
    name = "awpd"

    def __init__(self, config: AwpdRobotConfig) -> None:
        super().__init__(config)
        self.config = config
        self._session: tuple[awpd.Robot, awpd.Follower] | None = None
        # LeRobot asks for the features before it connects.
        served = awpd.describe(config.url, state_dir=config.state_dir)
        arms = {arm.id: arm for arm in served.arms}
        if config.arm is not None and config.arm not in arms:
            raise awpd.InvalidArgument(f"there is no arm {config.arm!r}; choose from {list(arms)}")
        arm = arms[config.arm or served.arms[0].id]
        self._keys = Keys(arm, config.joints, config.units, config.gripper and arm.has_gripper)
        self._daemon_cameras = camera.choose(served.sensors, config.sensors)
        self._own_cameras = make_cameras_from_configs(config.cameras)
        if both := sorted(self._daemon_cameras.keys() & self._own_cameras.keys()):
            raise awpd.InvalidArgument(f"{both} are in `cameras` and `sensors`; rename one")
        # LeRobot counts these to size its pool of image writers.
        self.cameras = {**self._daemon_cameras, **self._own_cameras}

    @property
    def action_features(self) -> dict[str, type]:
        return dict.fromkeys(self._keys.all, float)

    @property
    def observation_features(self) -> dict[str, type | tuple[int, ...]]:
        return {
            **self.action_features,
            **{name: each.info.shape for name, each in self._daemon_cameras.items()},
            **{name: (each.height, each.width, 3) for name, each in self.config.cameras.items()},
        }

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    def connect(self, calibrate: bool = True) -> None:
        if self._session:
            raise DeviceAlreadyConnectedError(f"{self} is connected already")
        forgo_realtime()
        robot = awpd.connect(
            self.config.url,
            state_dir=self.config.state_dir,
            arm=self.config.arm,
            joints=self._keys.joint_names,
            gripper=self._keys.has_gripper,
            # Torch's threads would inherit it, and lose a core.
            tune_thread=False,
        )
        try:
            self._session = robot, awpd.Follower(robot, approach_radps=self.config.approach_radps)
            for own in self._own_cameras.values():
                own.connect()
            self.get_observation()
        except BaseException:
            robot.close()
            self.disconnect()
            raise
        logger.info("%s is connected over %s", self, robot.binding_reason)

    def get_observation(self) -> dict[str, Any]:
        robot, follower = self._connected()
        images = {name: each.read_latest(robot) for name, each in self._daemon_cameras.items()}
        images |= {name: each.read_latest() for name, each in self._own_cameras.items()}
        # Last, since a camera may have made us wait.
        seen = follower.observe()
        return {**self._keys.to_lerobot(seen.q, seen.gripper), **images}

    def send_action(self, action: dict[str, Any]) -> dict[str, float]:
        robot, follower = self._connected()
        q, opening = self._keys.to_awpd(action)
        if follower.send(q, opening):
            return self._keys.to_lerobot(q, opening)
        logger.warning("%s holds still: the action is from an old observation", self)
        held = robot.observe()
        return self._keys.to_lerobot(held.commanded_q, held.gripper)

    def disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            session[0].close()
        for own in self._own_cameras.values():
            if own.is_connected:
                own.disconnect()

    def _connected(self) -> tuple[awpd.Robot, awpd.Follower]:
        if self._session is None:
            raise DeviceNotConnectedError(f"{self} is not connected; call connect()")
        return self._session

    @property
    def is_calibrated(self) -> bool:
        return True

    def calibrate(self) -> None:
        """The daemon's driver has the calibration."""

    def configure(self) -> None:
        """The daemon's config has the settings."""
