"""A LeRobot teleoperator that turns the first joint and grasps, and stalls between episodes."""

import json
import math
import time
from dataclasses import dataclass

from lerobot.teleoperators import Teleoperator, TeleoperatorConfig


@TeleoperatorConfig.register_subclass("scripted")
@dataclass(kw_only=True)
class ScriptedConfig(TeleoperatorConfig):
    start_file: str
    grasp_at_s: float
    pause_at_s: float
    pause_s: float


class Scripted(Teleoperator):
    config_class, name = ScriptedConfig, "scripted"
    action_features = feedback_features = None
    is_connected = is_calibrated = True

    def __init__(self, config):
        super().__init__(config)
        self.config, self.began, self.steps = config, None, 0
        with open(config.start_file) as file:
            self.start = json.load(file)

    def get_action(self):
        self.began = self.began or time.monotonic()
        action, time_s = dict(self.start), self.steps / 30
        action[next(iter(action))] += 10 * (1 - math.cos(min(time_s * 1.5, math.pi)))
        action["gripper.pos"] = 100.0 if time_s < self.config.grasp_at_s else 20.0
        self.steps += 1
        if time.monotonic() - self.began > self.config.pause_at_s:
            time.sleep(self.config.pause_s)
            self.began, self.steps = None, 0
        return action

    def connect(self, *_):
        pass

    calibrate = configure = send_feedback = disconnect = connect
