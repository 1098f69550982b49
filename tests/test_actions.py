"""What the conformance suite does not reach: our own actions and channels."""

import json
import time

import pytest
from harness.agent import BINDINGS, Agent, AwpError, pose
from harness.daemon import ROOT, wait_until

PATIENT = "[safety]\nstream_watchdog_ms = 2000"


@pytest.mark.parametrize("binding", BINDINGS)
def test_every_kind_of_json_setpoint_moves_the_arm_as_asked(new_daemon, binding):
    daemon = new_daemon(PATIENT).start()
    agent = Agent(daemon).open().use(binding)
    home = daemon.arm()["q"]
    servo = agent.submit("servo")

    def stream_until(key, values, reached):
        agent.hold(lambda: reached(daemon.arm()), **{key: values})

    target = [home[0] + 0.1, *home[1:]]
    stream_until("q_rad", target, lambda arm: arm["q"] == pytest.approx(target, abs=1e-5))
    stream_until("dq_radps", [0] * 6 + [0.5], lambda arm: arm["q"][6] > 0.1)
    stream_until("v_mps", [0, 0, 0.1], lambda arm: arm["tip_p_m"][2] > 0.42)
    goal = [0.05, 0.0, 0.35]
    stream_until(
        "pose", pose(*goal)["pose"], lambda arm: arm["tip_p_m"] == pytest.approx(goal, abs=1e-5)
    )
    assert agent.outcome(agent.submit("stop")) == ("completed", None)
    end = agent.wait_for(servo)
    assert (end["state"], end["stream"]["x-awpd.refused_count"]) == ("preempted", 0)


def test_the_channels_agree_with_each_other_and_the_manifest(daemon):
    agent = Agent(daemon).open(subscribe=["proprio", "arm_state", "awp.tf"])
    move = agent.submit("move_to_pose", pose(0.3, -0.2, 0.2))
    state = wait_until(lambda: (state := agent.observe("arm_state"))["phase"] == "moving" and state)
    assert (state["action_id"], state["target_m"]) == (
        move,
        pytest.approx([0.3, -0.2, 0.2], abs=1e-6),
    )
    assert agent.outcome(move) == ("completed", None)
    proprio, (*_, tip) = agent.observe(), agent.observe("awp.tf")["transforms"]
    assert proprio["p_m"] == pytest.approx([0.3, -0.2, 0.2], abs=1e-5) == tip["p_m"]
    assert proprio["q_xyzw"] == pytest.approx([0, 0, 0, 1], abs=1e-5) == tip["q"]
    channels, envelope = (
        agent.manifest["observation_channels"],
        agent.ready["granted"]["envelopes"][0],
    )
    assert [each["id"] for each in channels[:3]] == ["proprio", "arm_state", "gripper_state"]
    assert [joint["name"] for joint in envelope["x-awpd.joints"]] == channels[0]["schema"]["joints"]
    assert len(proprio["q_rad"]) == len(proprio["dq_radps"]) == 7
    assert agent.ready["granted"]["channels"][0]["rate_hz"] == 100


def test_the_measured_state_lags_the_command(daemon):
    agent = Agent(daemon).open(subscribe=["proprio_packed"])
    agent.submit("move_to_pose", pose(0.0, 0.45, 0.4))
    time.sleep(0.5)
    values = memoryview(agent.newest("proprio_packed")["payload"]).cast("d")
    q, dq, commanded = values[15], values[22], values[29]
    assert 0.005 < (commanded - q) / dq < 0.01


def test_a_replacing_move_ends_on_its_own_target(daemon):
    agent = Agent(daemon).open()
    first = agent.submit("move_to_pose", pose(0.45, 0.45, 0.7))
    time.sleep(0.5)
    second = agent.submit("move_to_pose", pose(0.1, -0.1, 0.3))
    assert (agent.outcome(first), agent.outcome(second)) == (
        ("preempted", None),
        ("completed", None),
    )
    assert agent.observe()["p_m"] == pytest.approx([0.1, -0.1, 0.3], abs=1e-5)


def test_a_queued_action_starts_after_a_cancel_unless_its_basis_has_aged(daemon):
    agent = Agent(daemon).open()
    first = agent.submit("move_to_pose", pose(0.45, 0.45, 0.7))
    stale = agent.submit("move_to_pose", pose(0, 0, 0.3), preempt="queue")
    time.sleep(0.5)
    fresh = agent.submit("move_to_pose", pose(0.2, 0.2, 0.5), preempt="queue")
    agent.call("action.cancel", action_id=first)
    assert agent.outcome(stale) == ("rejected", "stale_intent")
    assert agent.outcome(fresh) == ("completed", None)


def test_the_gripper_and_the_arm_move_and_stop_apart(daemon):
    agent = Agent(daemon).open(None, ["gripper_state"], embodiments=["arm_01", "gripper_01"])
    close = agent.submit("gripper_move", {"width_m": 0.0}, embodiment_id="gripper_01")
    assert agent.outcome(agent.submit("stop", embodiment_id="arm_01")) == ("completed", None)
    assert agent.outcome(close) == ("completed", None)
    assert agent.observe("gripper_state")["width_m"] == pytest.approx(0, abs=1e-4)


def test_two_arms_share_a_daemon_and_stop_apart(new_daemon):
    daemon = new_daemon('[[robot]]\n[[robot]]\nid = "arm_02"\nprefix = "left_"').start()
    right, left = Agent(daemon).open(), Agent(daemon).open("arm_02", ["left_proprio"])
    target = {"pose": {"frame": "left_base", "p_m": [0.3, 0.3, 0.4], "q": [0, 0, 0, 1]}}
    move = left.submit("left_move_to_pose", target)
    right.submit("move_to_pose", pose(0.3, 0.3, 0.4))
    right.close()
    assert left.outcome(move) == ("completed", None)
    assert daemon.arm()["tip_p_m"][0] < 0.25


def test_a_reset_returns_to_home_and_restarts_the_cycle_count(daemon):
    agent = Agent(daemon).open(admin=["reset"])
    home = agent.observe()["q_rad"]
    move = agent.submit("move_to_pose", pose(0.45, 0.45, 0.7))
    time.sleep(0.8)
    cycle = agent.observe()["cycle"]
    agent.call("world.reset")
    assert agent.outcome(move) == ("cancelled", "world_reset")
    after = agent.observe()
    assert after["q_rad"] == home and after["cycle"] < cycle


def test_clamp_moves_to_the_wall_and_says_so(new_daemon):
    daemon = new_daemon('[[robot]]\n[robot.envelope]\non_violation = "clamp"').start()
    agent = Agent(daemon).open()
    end = agent.wait_for(agent.submit("move_to_pose", pose(0.9, 0, 0.4)))
    assert (end["state"], end["clamped"]) == ("completed", True)
    assert 0.499 < agent.observe()["p_m"][0] <= 0.5


def test_a_second_agent_is_told_who_holds_the_arm(daemon):
    holder = Agent(daemon).open()
    with pytest.raises(AwpError) as error:
        Agent(daemon).open()
    assert holder.ready["session_id"] in error.value.data["detail"]


def test_sliding_joints_are_in_metres(new_daemon, tmp_path):
    urdf = (ROOT / "tests/robots/two_joints.urdf").read_text()
    urdf = urdf.replace('"j1" type="revolute"', '"j1" type="prismatic"')
    (tmp_path / "lift.urdf").write_text(urdf.replace('"-2.0" upper="2.0"', '"-0.1" upper="0.1"', 1))
    limits = "max_acceleration_radps2 = 5\nmax_jerk_radps3 = 50\n"
    limits += "max_acceleration_mps2 = 2\nmax_jerk_mps3 = 20"
    daemon = new_daemon(
        f'{PATIENT}\n[[robot]]\nurdf = "../lift.urdf"\n[robot.all_joints]\n{limits}'
    ).start()
    agent = Agent(daemon).open()
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [0.3], "q_m": [0.05]})) == (
        "completed",
        None,
    )
    proprio = agent.observe()
    assert [*proprio["q_m"], *proprio["q_rad"], proprio["p_m"][2]] == pytest.approx(
        [0.05, 0.3, 0.25], abs=1e-4
    )
    agent.submit("servo")
    agent.command(json.dumps({"dq_radps": [0], "dq_mps": [-0.05]}).encode())
    wait_until(lambda: agent.observe()["dq_mps"] == pytest.approx([-0.05], abs=1e-3))
