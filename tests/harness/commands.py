"""What the mock robot was commanded, and the checks on it."""

import time

import numpy as np

from harness.daemon import wait_until

LIMITS = (1.0, 5.0, 50.0)
# A stop's last step may go back by the last bit of a position; in rad/s.
ROUNDING = 1e-9


class Commands:
    def __init__(self, daemon):
        *lines, _unfinished = (daemon.folder / "commands.txt").read_text().split("\n")
        rows = [line.split() for line in lines if not line.startswith("#")]
        self.closing = [line for line in lines if line.startswith("#")]
        self.times_ns = np.array([int(row[0]) for row in rows], dtype=np.int64)
        self.q = np.array([row[1:] for row in rows], dtype=float).reshape(-1, 2)
        self.speed = np.diff(self.q[:, 0], prepend=self.q[:1, 0]) * 1000

    def assert_smooth(self):
        assert len(self.q) > 3, "there are no commands"
        assert_smooth(self.q)

    def only_stop(self, speed):
        """The cycles at which the one cruise at `speed` ended, and at which the robot rested."""
        cruising = np.flatnonzero(np.abs(self.speed - speed) < 1e-5)
        braking, rest = cruising[-1] + 1, np.flatnonzero(self.speed)[-1] + 1
        assert (np.diff(self.speed[braking - 1 :]) <= ROUNDING).all(), "it sped up again"
        assert (self.speed[braking:] > -ROUNDING).all(), "it stepped back"
        return braking, rest


def assert_smooth(q):
    for order, limit in enumerate(LIMITS, 1):
        worst = np.abs(np.diff(q, order, axis=0)).max(initial=0) * 1000**order
        assert worst <= limit, f"derivative {order} reached {worst}"


def assert_still(daemon, seconds=0.3):
    """Watches the commands from now on for a while."""
    began_ns = time.monotonic_ns()
    time.sleep(seconds)

    def recorded():
        commands = Commands(daemon)
        recent = commands.q[commands.times_ns > began_ns]
        return len(recent) > seconds * 500 and [recent]

    (recent,) = wait_until(recorded, what="commands")
    assert np.ptp(recent, axis=0).max() == 0, "the robot moved"
