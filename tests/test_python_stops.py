"""`bindings/python`: each way out of a program stops the arm, and nothing restarts it unasked."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until
from harness.python import awpd, connect, environment

# Long enough that no watchdog can be what stops the arm.
PATIENT = "stream_watchdog_ms = 5000\nwatchdog_ms = 5000"
SLOW_MOVE = "robot.move_joints([1.9, 0], max_velocity_radps=0.2)"


@pytest.fixture
def daemon(new_daemon):
    return new_daemon(mock_config(safety=PATIENT)).start()


@pytest.fixture
def start_program(daemon):
    started = []

    def start(*lines):
        source = "\n".join(["import awpd, os, signal, sys, time", *lines])
        pipes = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
        command = [sys.executable, "-uc", source]
        started.append(subprocess.Popen(command, env=environment(daemon), **pipes))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.communicate()


def wait_for_motion(daemon):
    wait_until(lambda: daemon.arm()["q"][0] > 0.02, what="motion")


def assert_stopped_on_request(daemon):
    daemon.wait_for_state("idle")
    assert daemon.arm()["last_stop"]["cause"] in ("AgentWord", "Requested")
    assert_still(daemon, 0.1)
    Commands(daemon).assert_smooth()


@pytest.mark.parametrize("block", ["servo", "robot"])
def test_an_exception_leaves_a_block_with_the_arm_at_rest(daemon, block):
    robot = connect(daemon)
    servo = robot.servo()
    with pytest.raises(ZeroDivisionError), servo if block == "servo" else robot:
        servo.send(dq=[0.5, 0])
        wait_for_motion(daemon)
        raise ZeroDivisionError
    assert daemon.status()["state"] == "idle"
    assert_stopped_on_request(daemon)
    robot.close()


def test_a_program_that_just_ends_frees_the_arm(daemon, start_program):
    program = start_program("robot = awpd.connect()", "robot.servo().send(dq=[0.3, 0])", "input()")
    wait_for_motion(daemon)
    program.communicate("\n")
    assert program.returncode == 0 and daemon.status()["sessions"] == []
    assert_stopped_on_request(daemon)


@pytest.mark.parametrize("binding", ["shm", "webtransport"])
def test_ctrl_c_ends_a_move_even_outside_a_block(daemon, start_program, binding):
    caught = ["except KeyboardInterrupt: print('caught'); input()", "robot.move_joints([0, 0])"]
    program = start_program(f"robot = awpd.connect({binding=})", f"try: {SLOW_MOVE}", *caught)
    wait_for_motion(daemon)
    program.send_signal(signal.SIGINT)
    assert program.stdout.readline() == "caught\n"
    assert_stopped_on_request(daemon)
    assert daemon.arm()["q"][0] < 1
    program.communicate("\n")
    assert program.returncode == 0


@pytest.mark.parametrize("call", ["awpd.connect()", "robot.park()", "while True: robot.observe()"])
def test_ctrl_c_ends_a_wait_that_would_go_on(daemon, start_program, call):
    waiting = ["print(); input()", "try:", f" {call}", "except KeyboardInterrupt: os._exit(7)"]
    program = start_program("robot = awpd.connect()", *waiting)
    program.stdout.readline()
    if "park" not in call:
        os.killpg(daemon.process.pid, signal.SIGSTOP)
    print(file=program.stdin, flush=True)
    time.sleep(0.3)
    program.send_signal(signal.SIGINT)
    # Left alone, the soonest of them would give up after 2 s.
    assert program.wait(1.2) == 7


def test_a_signal_handler_may_stop_the_move_that_it_interrupts(daemon, start_program):
    handler = "signal.signal(signal.SIGTERM, lambda *_: robot.stop())"
    caught = "except awpd.ActionEnded as ended: print(ended.reason)"
    program = start_program("robot = awpd.connect()", handler, f"try: {SLOW_MOVE}", caught)
    wait_for_motion(daemon)
    program.terminate()
    assert program.stdout.readline() == "cancelled_by_agent\n"
    assert_stopped_on_request(daemon)


def test_another_thread_runs_during_a_move_and_can_stop_it(daemon):
    with connect(daemon) as robot:
        stopping = threading.Thread(target=lambda: wait_for_motion(daemon) or robot.stop())
        stopping.start()
        with pytest.raises(awpd.ActionEnded, match="cancelled"):
            robot.move_joints([1.9, 0])
        stopping.join()
        assert_stopped_on_request(daemon)


def test_a_forked_child_that_exits_leaves_the_arm_alone(daemon, start_program):
    move = "robot.move_joints([1, 0], wait=False)"
    forking = ["os.fork() or sys.exit()", "os.wait()", "robot.wait()"]
    assert start_program("robot = awpd.connect()", move, *forking).wait(8) == 0


def ramp(obs):
    return obs.commanded_q + np.outer(np.arange(50) * 0.02, [0.3, 0])


def test_chunks_run_on_through_inference_and_a_slow_first_one_is_planned_again(daemon):
    seen = []

    def infer(obs):
        seen.append(obs)
        time.sleep(0.7 if len(seen) == 1 else 0.1)
        return ramp(obs) if len(seen) < 12 else None

    with connect(daemon) as robot:
        awpd.run_chunks(robot, infer, 0.02)
        assert robot.observe().q[0] == pytest.approx(ramp(seen[-2])[-1, 0], abs=2e-3)
    assert seen[1].q[0] == 0
    commands = Commands(daemon)
    commands.assert_smooth()
    between = (commands.q[:, 0] > 0.1) & (commands.q[:, 0] < seen[-1].q[0] + 0.1)
    assert commands.speed[between].min() > 0.2


def test_a_policy_that_is_always_late_is_told_so(daemon):
    with connect(daemon) as robot, pytest.raises(awpd.Refused, match="the limit is 500"):
        awpd.run_chunks(robot, lambda obs: time.sleep(0.55) or ramp(obs), 0.02)
    assert not Commands(daemon).q.any()


def halt(daemon, robot, cause):
    """Stops the arm, and leaves it free to move again."""
    if cause == "stop":
        return robot.stop()
    daemon.command(*(["estop"] if cause == "e-stop" else ["disturb", "--fault", "0"]))
    wait_until(lambda: daemon.arm()["phase"] in ("idle", "offline"))
    daemon.command(*(["release"] if cause == "e-stop" else ["disturb", "--clear"]))
    daemon.wait_for_state("idle")


@pytest.mark.parametrize("cause", ["e-stop", "fault", "stop"])
@pytest.mark.parametrize("during", [1, 4])
def test_chunks_never_start_again_after_a_halt(daemon, cause, during):
    calls = []

    def infer(obs):
        calls.append(obs)
        if len(calls) == during:
            halt(daemon, robot, cause)
        return ramp(obs) if len(calls) < 8 else None

    with connect(daemon) as robot:
        with pytest.raises(awpd.Halted):
            awpd.run_chunks(robot, infer, 0.02)
        assert len(calls) == during
        assert_still(daemon, 0.1)


def test_a_policys_exception_stops_its_chunk(daemon):
    with connect(daemon) as robot:
        with pytest.raises(ZeroDivisionError):
            awpd.run_chunks(robot, lambda obs: ramp(obs) if obs.q[0] < 0.05 else 1 / 0, 0.02)
        assert_stopped_on_request(daemon)


@pytest.fixture
def following(new_daemon):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 400\nwatchdog_ms = 800")).start()
    with connect(daemon) as robot:
        yield daemon, robot, awpd.Follower(robot)


def follow(follower, q):
    def arrived():
        obs = follower.observe()
        return follower.send(q) and obs.phase == "servo" and np.abs(obs.q - q).max() < 1e-3

    wait_until(arrived)


@pytest.mark.parametrize("pause_s", [0.6, 1.5])
def test_a_follower_approaches_slowly_and_goes_on_after_a_pause(following, pause_s):
    daemon, _, follower = following
    follow(follower, [0.6, 0])
    follower.observe()
    time.sleep(pause_s)
    assert not follower.send([0.3, 0])
    assert_still(daemon, 0.1)
    follow(follower, [0.3, 0])
    assert np.abs(Commands(daemon).speed).max() == pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize("cause", ["e-stop", "fault", "stop"])
@pytest.mark.parametrize("pause_s", [0, 1])
def test_a_follower_never_goes_on_after_a_halt(following, cause, pause_s):
    daemon, robot, follower = following
    follow(follower, [0.02, 0])
    time.sleep(pause_s)
    halt(daemon, robot, cause)
    for _ in range(2):
        follower.observe()
        with pytest.raises(awpd.Halted):
            follower.send([0.05, 0])
    assert_still(daemon, 0.1)


def test_a_follower_does_not_approach_a_target_that_its_stream_refused(following):
    daemon, _, follower = following
    follow(follower, [0.0, 0])
    with pytest.raises(awpd.ActionEnded, match="max_setpoint_jump_rad"):
        follow(follower, [1.5, 0])
    with pytest.raises(awpd.Halted):
        follower.send([1.5, 0])
    assert not Commands(daemon).q.any()
