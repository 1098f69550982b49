"""Runs a policy that plans a stretch of motion at a time."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from awpd._errors import Error, Halted, Refused
from awpd._native import Observation, Robot

STALE_INTENT = 3007
# A first inference or two may be slow, as a model warms up. After that the policy is too slow.
LATE_CHUNKS_MAX = 3
# Most of a blend is over after this long.
BLEND_S = 0.2
# About this long before a chunk's end, the arm brakes for its last point.
BRAKING_S = 0.2


@dataclass(frozen=True, eq=False)
class Chunk:
    """A row of joint positions for each point, and optionally the gripper's opening at each."""

    q: ArrayLike
    gripper: ArrayLike | None = None


def run_chunks(
    robot: Robot,
    infer: Callable[[Observation], Chunk | ArrayLike | None],
    dt_s: float,
    *,
    replan_s: float | None = None,
    blend: bool = True,
) -> None:
    """Calls `infer` with a fresh observation while the daemon plays the chunk before.

    A chunk's points are `dt_s` apart, and its first is for the moment of that observation.
    Observations are `replan_s` apart, or as near as inference allows; by default, each waits until
    the arm has eased onto the last chunk. Once `infer` returns None, the last chunk is played to
    its end. Any exception stops the arm.
    """
    robot.take_halt()
    try:
        _run(robot, infer, dt_s, replan_s, blend)
    except BaseException:
        # If this fails the daemon is out of reach, and its watchdogs take over.
        with contextlib.suppress(Error):
            robot.stop()
        raise


def _run(
    robot: Robot,
    infer: Callable[[Observation], Chunk | ArrayLike | None],
    dt_s: float,
    replan_s: float | None,
    blend: bool,
) -> None:
    late_chunks, has_started, due_s = 0, False, 0.0
    while True:
        basis = robot.observe()
        if time.monotonic() < due_s:
            continue
        observed_s = time.monotonic()
        if basis.is_estop_engaged:
            raise Halted("the e-stop is engaged; an operator can run `awpd release`")
        planned = infer(basis)
        if why := robot.take_halt():
            raise Halted(f"the arm was stopped: {why}; call run_chunks again once it is safe")
        if planned is None:
            return robot.wait() if has_started else None
        chunk = planned if isinstance(planned, Chunk) else Chunk(planned)
        try:
            robot.follow_chunk(chunk.q, dt_s, basis, gripper=chunk.gripper, blend=blend)
        except Refused as refusal:
            late_chunks += 1
            if refusal.code != STALE_INTENT or late_chunks == LATE_CHUNKS_MAX:
                raise
            continue
        late_chunks, has_started = 0, True
        taken_s, length_s = time.monotonic() - observed_s, (np.shape(chunk.q)[0] - 1) * dt_s
        interval_s = _interval_s(taken_s, length_s) if replan_s is None else replan_s
        due_s = observed_s + max(interval_s, 1 / robot.arm.max_action_rate_hz)


def _interval_s(taken_s: float, length_s: float) -> float:
    """A chunk that starts from a state in mid-blend disagrees with the one before it, and the arm
    swings between the two. So the blend is waited for, if the next chunk can still be in time."""
    return min(taken_s + BLEND_S, length_s - 2 * taken_s - BRAKING_S)
