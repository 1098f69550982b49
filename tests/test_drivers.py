"""The contract that every driver keeps, each against what stands in for its robot."""

import time

import numpy as np
import pytest
from harness.daemon import wait_until
from harness.python import awpd, connect
from harness.rigs import External, Feetech, Franka, Mock, Mujoco, Sim

OUTSIDE = {Feetech: [], Franka: [pytest.mark.namespaces], Mujoco: []}
SPEED_RADPS = 0.15


def on(*rigs):
    marks = {rig: [pytest.mark.slow, *more] for rig, more in OUTSIDE.items()}
    rigs = [pytest.param(rig, marks=marks.get(rig, []), id=rig.__name__) for rig in rigs]
    return pytest.mark.parametrize("rig", rigs, indirect=True)


on_every_driver = on(Sim, Mock, External, *OUTSIDE)


def first_joint(robot, value):
    return np.eye(len(robot.joint_names))[0] * value


def cruise(robot, servo, seconds, speed=SPEED_RADPS):
    seen, ends_s = [], time.monotonic() + seconds
    while time.monotonic() < ends_s:
        servo.send(dq=first_joint(robot, speed))
        seen.append(robot.observe())
    return seen


def cruise_until_it_ends(robot, servo, speed=SPEED_RADPS):
    with pytest.raises(awpd.ActionEnded) as ended:
        cruise(robot, servo, 2, speed)
    return ended.value


def assert_rests(rig, robot, seconds=0.3):
    wait_until(lambda: robot.observe().phase == "idle")
    time.sleep(rig.ringing_s)
    seen = [robot.observe() for _ in range(int(seconds * 1000))]
    assert np.ptp([obs.commanded_q for obs in seen], axis=0).max() == 0
    assert np.ptp([obs.q for obs in seen], axis=0).max() < rig.tolerance
    return seen[-1].q


def assert_reaches(rig, robot, q):
    assert robot.observe().commanded_q == pytest.approx(q, abs=1e-3 + rig.tolerance)
    wait_until(lambda: robot.observe().q == pytest.approx(q, abs=rig.tolerance), 3)


def assert_moves(rig, robot, by=0.05):
    target = robot.observe().commanded_q + first_joint(robot, by)
    robot.move_joints(target)
    assert_reaches(rig, robot, target)


@on_every_driver
def test_it_is_held_where_it_starts_and_then_moves_streams_and_plays_chunks(rig):
    with connect(rig.daemon, gripper=rig.has_gripper) as robot:
        start = assert_rests(rig, robot)
        assert_moves(rig, robot, 0.1)
        with robot.servo() as servo:
            assert np.median([obs.dq[0] for obs in cruise(robot, servo, 1, -SPEED_RADPS)]) < -0.1
        basis = robot.observe()
        grips = np.linspace(1, 0.6, 50) if rig.has_gripper else None
        robot.follow_chunk(np.linspace(basis.commanded_q, start, 50), 0.02, basis, gripper=grips)
        robot.wait()
        assert_reaches(rig, robot, start)
        if rig.has_gripper:
            wait_until(lambda: abs(robot.observe().gripper - 0.6) < 0.03)
            robot.move_gripper(0.9)
            assert robot.observe().gripper == pytest.approx(0.9, abs=0.03)
        assert robot.take_halt() in (None, "this program stopped it")


@on_every_driver
def test_a_killed_policy_leaves_the_arm_at_rest(rig, start_policy):
    with connect(rig.daemon, observe_only=True) as robot:
        start = robot.observe().q
        start_policy(rig.daemon, "stream", *map(str, first_joint(robot, SPEED_RADPS))).kill()
        assert assert_rests(rig, robot)[0] > start[0] + 0.05
    assert rig.daemon.arm()["last_stop"]["cause"] == "StreamWatchdog"


@on_every_driver
def test_a_fault_reaches_the_agent_and_recovery_moves_nothing(rig):
    with connect(rig.daemon) as robot:
        servo = robot.servo()
        cruise(robot, servo, 0.4)
        rig.fault()
        ended = cruise_until_it_ends(robot, servo)
        assert ended.reason == "world_error" and "the robot reports" in str(ended)
        wait_until(lambda: rig.fault_words in (rig.daemon.arm()["fault"] or ""))
        with pytest.raises(awpd.Refused, match=rig.fault_words):
            robot.servo()
        stopped = robot.observe().q[0]
        if rig.can_be_pushed:
            rig.push(-0.2)
        time.sleep(0.2)
        rig.clear()
        rested = assert_rests(rig, robot)[0]
        assert rested == pytest.approx(stopped - 0.2 * rig.can_be_pushed, abs=0.02)
        assert_moves(rig, robot)


@pytest.mark.slow
@pytest.mark.timeout(300)
@on(External, *OUTSIDE)
def test_a_hundred_faults_need_no_restart(rig):
    with connect(rig.daemon) as robot:
        for round in range(100):
            servo, speed = robot.servo(), 0.05 * (-1) ** round
            cruise(robot, servo, 0.02, speed)
            rig.fault()
            assert cruise_until_it_ends(robot, servo, speed).reason == "world_error"
            rig.clear()
            wait_until(lambda: robot.observe().phase == "idle")
        assert_moves(rig, robot)


@on(External, *OUTSIDE)
def test_a_few_missed_cycles_are_counted_and_many_are_a_fault_without_a_jump(rig):
    with connect(rig.daemon) as robot:
        servo = robot.servo()
        cruise(robot, servo, 0.3)
        missed = rig.daemon.arm()["missed_cycles"]
        rig.fall_silent(0.015 if isinstance(rig, Feetech) else 0.004)
        seen = cruise(robot, servo, 0.3)
        assert rig.daemon.arm()["missed_cycles"] > missed
        assert max(obs.dq[0] for obs in seen) < 4 * SPEED_RADPS

        before = cruise(robot, servo, 0.05)[-1].q[0]
        rig.fall_silent(0.05 if isinstance(rig, Franka) else 0.6)
        ended = cruise_until_it_ends(robot, servo)
        words = "communication_constraints" if isinstance(rig, Franka) else "not answer"
        assert words in str(ended) or "no valid setpoint" in str(ended)
        # Had it caught up with its command, it would be 0.045 rad further on.
        assert assert_rests(rig, robot)[0] == pytest.approx(before, abs=0.025)
        assert_moves(rig, robot)


@on(Feetech, Franka)
def test_a_corrupt_reply_is_counted_and_survived(rig):
    with connect(rig.daemon) as robot, robot.servo() as servo:
        corrupt = rig.daemon.arm()["corrupt_replies"]
        rig.order("corrupt")
        cruise(robot, servo, 0.4)
    assert rig.daemon.arm()["corrupt_replies"] > corrupt


@on(Sim, Franka, Mujoco)
def test_impedance_takes_over_from_a_move_follows_and_ends_held(rig):
    with connect(rig.daemon, impedance=True) as robot:
        start = robot.observe().q
        robot.move_joints(start + first_joint(robot, 0.3), wait=False)
        wait_until(lambda: robot.observe().dq[0] > 0.1)
        gains = {"stiffness_nmprad": [600] * 4 + [60] * 3, "damping_nmsprad": [60] * 4 + [3] * 3}
        with robot.impedance() as servo:
            assert abs(robot.observe().dq[0]) < 0.02
            wait_until(
                lambda: servo.send(start, **gains) or abs(robot.observe().q - start)[0] < 0.01
            )
        assert_rests(rig, robot)
        assert_moves(rig, robot)


@on(External, Feetech, Franka)
def test_the_robot_is_left_as_configured_and_a_restart_moves_nothing(rig):
    with connect(rig.daemon) as robot:
        assert_moves(rig, robot)
        left = robot.observe().q
    rig.daemon.terminate()
    if not isinstance(rig, Franka):
        assert rig.order("has_torque") == isinstance(rig, Feetech)
    rig.daemon.start(rig.wrapper)
    rig.wait_until_ready()
    with connect(rig.daemon) as robot:
        assert assert_rests(rig, robot) == pytest.approx(left, abs=rig.tolerance)
