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
# The arm is on its chunk once its command is within this, and this much of its motion.
ON_CHUNK_RAD = 0.001
ON_CHUNK_S = 0.003
# About this long before a chunk's end, the arm brakes for its last point.
BRAKING_S = 0.2


@dataclass(frozen=True, eq=False)
class Chunk:
    """A row of joint positions for each point, and optionally the gripper's opening at each."""

    q: ArrayLike
    gripper: ArrayLike | None = None


Infer = Callable[[Observation], Chunk | ArrayLike | None]


def run_chunks(
    robot: Robot,
    infer: Infer,
    dt_s: float,
    *,
    replan_s: float = 0.0,
    blend: bool = True,
) -> None:
    """Calls `infer` with a fresh observation while the daemon plays the chunk before.

    A chunk's points are `dt_s` apart, and its first is for the moment of that observation.
    Observations are at least `replan_s` apart. Once `infer` returns None, the last chunk is played
    to its end. Any exception stops the arm.
    """
    robot.take_halt()
    try:
        _run(robot, infer, dt_s, replan_s, blend)
    except BaseException:
        # If this fails the daemon is out of reach, and its watchdogs take over.
        with contextlib.suppress(Error):
            robot.stop()
        raise


def _run(robot: Robot, infer: Infer, dt_s: float, replan_s: float, blend: bool) -> None:
    # In lockstep the world waits for inference.
    clock = time.monotonic if robot.tick_s is None else lambda: 0.0
    late_chunks, has_started, basis = 0, False, robot.observe()
    while True:
        observed_s = clock() - basis.age_s
        if basis.is_estop_engaged:
            raise Halted("the e-stop is engaged; an operator can run `awpd release`")
        planned = infer(basis)
        if why := robot.take_halt():
            raise Halted(f"the arm was stopped: {why}; call run_chunks again once it is safe")
        if planned is None:
            return robot.wait() if has_started else None
        chunk = planned if isinstance(planned, Chunk) else Chunk(planned)
        # An arm at rest is still where it was seen, so it has no points to skip.
        delay_s = clock() - observed_s if basis.phase == "idle" else 0
        try:
            robot.follow_chunk(
                chunk.q, dt_s, basis, gripper=chunk.gripper, blend=blend, delay_s=delay_s
            )
        except Refused as refusal:
            late_chunks += 1
            if refusal.code != STALE_INTENT or late_chunks == LATE_CHUNKS_MAX:
                raise
            basis = robot.observe()
            continue
        late_chunks, has_started, taken_s = 0, True, clock() - observed_s
        ends_s = delay_s + (np.shape(chunk.q)[0] - 1) * dt_s
        soonest_s = max(replan_s, 1 / robot.arm.max_action_rate_hz, taken_s + ON_CHUNK_S)
        basis = _next_basis(robot, basis, soonest_s, ends_s - 2 * taken_s - BRAKING_S)


def _next_basis(robot: Robot, last: Observation, soonest_s: float, latest_s: float) -> Observation:
    """A chunk planned while the arm is still catching up with the one before contradicts it, and
    the arm swings between them. So that is waited out, as long as the next can still be in time."""
    while True:
        obs = robot.observe()
        elapsed_s = (obs.ts_mono_ns - last.ts_mono_ns) / 1e9
        if elapsed_s >= soonest_s and (elapsed_s >= latest_s or _is_on_chunk(obs)):
            return obs


def _is_on_chunk(obs: Observation) -> bool:
    allowed = ON_CHUNK_RAD + ON_CHUNK_S * np.abs(obs.dq)
    return obs.asked_q is None or bool((np.abs(obs.asked_q - obs.commanded_q) <= allowed).all())
