"""Chunks of timed positions, and the gripper inside chunks and setpoints."""

import json
import time

import numpy as np
import pytest
from harness.agent import Agent, AwpError
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until

BOTH = {"embodiment": None, "embodiments": ["arm_01", "gripper_01"]}
ARM = {"embodiment_id": "arm_01"}


def ramp(from_rad=0.0, points=50):
    return {"q_rad": [[from_rad + 0.006 * index, 0] for index in range(points)], "dt_ms": 20}


def test_fifty_chunks_a_second_make_one_smooth_motion(new_daemon):
    daemon = new_daemon(mock_config() + "[robot.envelope]\nmax_action_rate_hz = 50").start()
    agent = Agent(daemon).open()
    origin_ns = agent.clock_ns()
    for index in range(100):
        time.sleep(max(0, index * 0.02 - (agent.clock_ns() - origin_ns) / 1e9))
        start_ns = agent.clock_ns()
        chunk = ramp(0.3 * (start_ns - origin_ns) / 1e9) | {"start_ts_mono_ns": start_ns}
        last = agent.submit("follow_chunk", chunk, preempt=["replace", "blend"][index % 2])
    assert agent.outcome(last) == ("completed", None)
    daemon.terminate()
    commands, end_rad = Commands(daemon), chunk["q_rad"][-1][0]
    commands.assert_smooth()
    assert (
        commands.q[-1, 0] == pytest.approx(end_rad, abs=1e-4) and commands.q.max() < end_rad + 1e-3
    )
    assert commands.speed[(commands.q[:, 0] > 0.1) & (commands.q[:, 0] < end_rad - 0.1)].min() > 0.2


def test_a_chunk_from_before_a_cancel_is_refused(new_daemon):
    daemon = new_daemon(mock_config()).start()
    agent = Agent(daemon).open()
    running = agent.submit("follow_chunk", ramp())
    time.sleep(0.2)
    basis_ns, delayed = agent.clock_ns(), ramp(agent.observe()["q_rad"][0], 100)
    agent.call("action.cancel", action_id=running)
    assert agent.outcome(running) == ("cancelled", "cancelled_by_agent")
    code, detail = agent.refusal("follow_chunk", delayed, basis_ts_mono_ns=basis_ns)
    assert code == 3007 and "precedes the last stop" in detail
    assert_still(daemon)


def test_a_bad_chunk_is_refused_whole(new_daemon):
    daemon = new_daemon(mock_config()).start()
    agent = Agent(daemon).open()

    def spoiled(point):
        chunk = ramp()
        chunk["q_rad"][37] = point
        return chunk

    for chunk, words in [
        (spoiled([None, 0]), "null"),
        (spoiled([1e308, 0]), "point 37"),
        (spoiled([0.2]), "point 37"),
        (spoiled([45, -30]), "degrees"),
        (ramp() | {"dt_ms": 0}, "dt_ms"),
        (ramp(points=0), "0 points"),
        (ramp(points=1001), "1001 points"),
        (ramp() | {"gripper": [1] * 50}, "gripper"),
        (ramp() | {"start_ts_mono_ns": agent.clock_ns() + 10**10}, "session clock"),
    ]:
        assert words in agent.refusal("follow_chunk", chunk)[1]
    # NaN is not JSON, so the whole message is refused.
    params = {"action_id": "nan", "type": "follow_chunk", "params": spoiled([float("nan"), 0])}
    agent.send(id="nan", method="action.submit", params=params)
    with pytest.raises(AwpError):
        agent.answer(None)
    assert_still(daemon)
    assert (Commands(daemon).q == 0).all()


def test_the_gripper_goes_inside_setpoints_and_chunks_and_stops_with_the_arm(new_daemon):
    daemon = new_daemon("[safety]\nstream_watchdog_ms = 2000").start()
    agent = Agent(daemon).open(**BOTH)
    home = agent.observe()["q_rad"]

    def is_at(opening):
        return agent.observe()["gripper"] == pytest.approx(opening, abs=3e-3)

    agent.submit("servo", **ARM)
    agent.hold(lambda: is_at(0.25), q_rad=home, gripper=0.25)
    chunk = {"q_rad": [home] * 50, "dt_ms": 20, "gripper": np.linspace(0.25, 1, 50).tolist()}
    assert agent.outcome(agent.submit("follow_chunk", chunk, **ARM)) == ("completed", None)
    wait_until(lambda: is_at(1))

    slow = chunk | {"dt_ms": 100, "gripper": np.linspace(1, 0, 50).tolist()}
    agent.submit("follow_chunk", slow, **ARM)
    wait_until(lambda: agent.observe()["gripper"] < 0.9)
    assert agent.outcome(agent.submit("stop", **ARM)) == ("completed", None)
    time.sleep(0.3)
    stopped = agent.observe()["gripper"]
    time.sleep(0.3)
    assert is_at(stopped) and stopped > 0.5


def test_a_session_without_the_gripper_cannot_move_it(new_daemon):
    daemon = new_daemon("[safety]\nstream_watchdog_ms = 2000").start()
    Agent(daemon).open("gripper_01", [])
    agent = Agent(daemon).open()
    servo, home = agent.submit("servo"), agent.observe()["q_rad"]
    agent.command(json.dumps({"q_rad": home, "gripper": 0}).encode())
    assert "gripper" in agent.wait_for(servo)["detail"]
    assert daemon.status()["robots"][1]["q"] == [0.08]


def test_chunks_for_two_arms_with_one_start_time_run_in_step(new_daemon):
    right = mock_config()
    left = right[right.index("[[robot]]") :].replace("commands.txt", "left.txt")
    daemon = new_daemon(right + left.replace("[[robot]]", '[[robot]]\nprefix = "left_"')).start()
    agent = Agent(daemon).open(None, [], embodiments=["arm_01", "left_arm_01"])
    chunk = ramp() | {"start_ts_mono_ns": agent.clock_ns() + 10**9}
    chunks = [
        agent.submit(f"{side}follow_chunk", chunk, embodiment_id=f"{side}arm_01")
        for side in ("", "left_")
    ]
    assert [agent.outcome(each) for each in chunks] == [("completed", None)] * 2
    daemon.terminate()
    right, left = (np.loadtxt(daemon.folder / name)[:, 1] for name in ("commands.txt", "left.txt"))
    assert right.max() > 0.29 and (right == left).all()
