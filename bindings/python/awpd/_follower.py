"""Follows a policy that gives one target a step, and that pauses now and then."""

import math
import time

import numpy as np
from numpy.typing import ArrayLike, NDArray

from awpd._errors import ActionEnded, Error, Halted, InvalidArgument
from awpd._native import Observation, Robot, Servo

# A stream may start this far from its first target. Anything further is approached.
NEAR_RAD = 0.05
# A sliding joint's 10 cm count as a radian.
RAD_PER_M = 10.0
# A stream starts only on a target whose observation is at most this old.
FRESH_S = 0.5
WATCHDOG_REASONS = ("watchdog", "connection_lost")
TAKEN_VERDICTS = ("none", "applied", "limited")


class Follower:
    """Streams joint targets, and starts a new stream after a pause has ended the last.

    It never does so after an e-stop, a breach, a fault, a `stop` or an error of the daemon's.
    From then on every `send` raises `Halted`.
    """

    def __init__(self, robot: Robot, *, approach_radps: float = 0.3) -> None:
        if not 0 < approach_radps < math.inf:
            raise InvalidArgument(f"approach_radps is {approach_radps}; give a speed above 0")
        self._robot = robot
        self._approach_radps = approach_radps
        self._servo: Servo | None = None
        self._observed_s: float | None = None
        self._sent_s = 0.0
        self._halt: str | None = None

    def observe(self) -> Observation:
        """As `Robot.observe`. The next target is taken to come from this observation."""
        observation = self._robot.observe()
        self._observed_s = time.monotonic() - observation.age_s
        return observation

    def send(self, q: ArrayLike, gripper: float | None = None) -> bool:
        """Sends a target. A distant first one is approached slowly, and the call waits for that.

        Returns False if the target was dropped, because it would have started motion from an
        old observation.
        """
        target = np.asarray(q, dtype=np.float64)
        if target.shape != (len(self._robot.arm.joints),) or not np.isfinite(target).all():
            raise InvalidArgument(f"q is {target}; give a finite number for each joint")
        try:
            self._check_halt()
            return self._continue(target, gripper) or self._start(target, gripper)
        except Error as error:
            if not isinstance(error, InvalidArgument):
                self._halt = self._halt or str(error)
            raise
        finally:
            self._observed_s, self._sent_s = None, time.monotonic()

    def _check_halt(self) -> None:
        self._halt = self._halt or self._robot.take_halt()
        if self._halt:
            raise Halted(f"the arm was stopped: {self._halt}; connect again once it is safe")

    def _continue(self, target: NDArray[np.float64], gripper: float | None) -> bool:
        """False if there is no stream, or a pause has ended it."""
        if self._servo is None:
            return False
        has_paused = time.monotonic() - self._sent_s >= self._robot.arm.stream_watchdog_s
        now = self._robot.observe()
        try:
            # The stream's end is reported at rest. Until then setpoints would go unheard.
            if now.phase == "stopping":
                self._robot.wait()
            self._servo.send(target, gripper=gripper)
        except ActionEnded as ended:
            # Refused targets starve the watchdog too. To approach them would undo the refusal.
            was_refused = now.verdict not in TAKEN_VERDICTS and not has_paused
            if ended.reason not in WATCHDOG_REASONS or was_refused:
                raise
            self._servo = None
        return self._servo is not None

    def _start(self, target: NDArray[np.float64], gripper: float | None) -> bool:
        if self._observed_s is not None and time.monotonic() - self._observed_s > FRESH_S:
            return False
        gaps = self._gaps(target, self._robot.observe().commanded_q)
        weights = [RAD_PER_M if joint.is_sliding else 1 for joint in self._robot.arm.joints]
        distance_rad = (gaps * weights).max()
        self._check_halt()
        if distance_rad > NEAR_RAD:
            speed = self._approach_radps * gaps.max() / distance_rad
            self._robot.move_joints(target, max_velocity_radps=speed)
        else:
            self._servo = self._robot.servo(sync=False)
            self._servo.send(target, gripper=gripper)
        return True

    def _gaps(self, target: NDArray[np.float64], q: NDArray[np.float64]) -> NDArray[np.float64]:
        """How far each joint would travel: up to its end, or the short way if it has none."""
        return np.abs(
            [
                math.remainder(there - here, math.tau)
                if math.isinf(joint.max)
                else min(max(there, joint.min), joint.max) - here
                for joint, there, here in zip(self._robot.arm.joints, target, q, strict=True)
            ]
        )
