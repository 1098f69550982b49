"""Real robots' URDFs, from `awpd init` to motion."""

import math
import re

import numpy as np
import pinocchio
import pytest
from harness.agent import Agent
from harness.commands import Commands
from harness.daemon import TWO_JOINTS, awpd, mock_config
from harness.rigs import ROBOTS

URDFS = {
    "panda": ("panda_description/urdf/panda.urdf", 7, True),
    "ur5": ("ur_description/urdf/ur5_robot.urdf", 6, False),
    "so101": ("so_arm_description/urdf/so101.urdf", 5, True),
}


def placement(transform):
    return pinocchio.XYZQUATToSE3([*transform["p_m"], *transform["q"]])


@pytest.mark.parametrize("name", URDFS)
def test_a_robot_runs_straight_from_init_and_agrees_with_pinocchio(new_daemon, name):
    path, count, has_gripper = URDFS[name]
    config = awpd("init", "--urdf", ROBOTS / path).stdout
    daemon = new_daemon(config).start()
    agent = Agent(daemon).open(subscribe=["proprio", "awp.tf"])
    joints = agent.ready["granted"]["envelopes"][0]["x-awpd.joints"]
    assert len(joints) == count and len(agent.manifest["embodiments"]) == 1 + has_gripper

    model = pinocchio.buildModelFromUrdf(str(ROBOTS / path))
    data, tip = model.createData(), re.search(r'tip = "(.*?)"', config)[1]

    def expected(q_rad, link):
        q = pinocchio.neutral(model)
        for joint, value in zip(joints, q_rad, strict=True):
            q[model.joints[model.getJointId(joint["name"])].idx_q] = value
        pinocchio.framesForwardKinematics(model, data, q)
        base = (
            model.getFrameId("base", pinocchio.BODY)
            if model.existFrame("base", pinocchio.BODY)
            else 0
        )
        return data.oMf[base].inverse() * data.oMf[model.getFrameId(link, pinocchio.BODY)]

    home = agent.observe()
    target = np.add(home["q_rad"], 0.15).tolist()
    assert agent.outcome(agent.submit("move_joints", {"q_rad": target})) == ("completed", None)
    back = {"frame": "base", "p_m": home["p_m"], "q": home["q_xyzw"]}
    assert agent.outcome(agent.submit("move_to_pose", {"pose": back})) == ("completed", None)
    assert agent.observe()["p_m"] == pytest.approx(home["p_m"], abs=1e-4)

    # Pushes reach every part of the joint space sooner than moves would.
    random, worst_m = np.random.default_rng(3), 0.0
    for index in range(60):
        daemon.command(
            "disturb", "--joint", joints[index % count]["name"], f"--by={random.uniform(-2, 2)}"
        )
        state = agent.observe()
        error = expected(state["q_rad"], tip).inverse() * placement({**state, "q": state["q_xyzw"]})
        worst_m = max(worst_m, np.linalg.norm(error.translation))
        assert np.linalg.norm(pinocchio.log3(error.rotation)) < 1e-9
    print(f"{name}: at worst {worst_m:.1e} m from Pinocchio")
    assert worst_m < 1e-9

    agent.call("session.close")
    watcher = Agent(new_daemon(config).start()).open(None, ["proprio", "awp.tf"])
    frames, q_rad = {"base": pinocchio.SE3.Identity()}, watcher.observe()["q_rad"]
    for each in watcher.observe("awp.tf")["transforms"]:
        frames[each["frame"]] = frames[each["parent"]] * placement(each)
        link = tip if each["frame"] == "tip" else each["frame"].removeprefix("link.")
        assert frames[each["frame"]].isApprox(expected(q_rad, link), 1e-9)
    assert len(frames) == count + 2


def test_init_marks_every_guess_and_leaves_nothing_unlimited(tmp_path):
    config = awpd("init", "--urdf", TWO_JOINTS).stdout
    for key in ["home", "aabb_m", "max_acceleration_radps2", "max_jerk_radps3"]:
        lines = [line for line in config.splitlines() if line.startswith(key)]
        assert lines and all("REVIEW" in line for line in lines)
    (tmp_path / "slow.urdf").write_text(TWO_JOINTS.read_text().replace('velocity="1.0"', "", 1))
    done = awpd("init", "--urdf", tmp_path / "slow.urdf", check=False)
    assert done.returncode == 1 and '"j1"' in done.stderr and "max_velocity_radps" in done.stderr
    (tmp_path / "awpd.toml").write_text(done.stdout)
    assert "max_velocity_radps" in awpd("check", tmp_path / "awpd.toml", check=False).stderr


def test_a_finger_that_mimics_follows_and_caps_its_leader(new_daemon, tmp_path):
    fingers = """<link name="left"/><link name="right"/>
      <joint name="a" type="prismatic"><parent link="tip"/><child link="left"/>
        <limit lower="0" upper="0.04" velocity="0.2"/></joint>
      <joint name="b" type="prismatic"><parent link="tip"/><child link="right"/>
        <limit lower="-0.05" upper="0.01" velocity="0.2"/>
        <mimic joint="a" multiplier="-2" offset="0.01"/></joint></robot>"""
    (tmp_path / "hand.urdf").write_text(TWO_JOINTS.read_text().replace("</robot>", fingers))
    daemon = new_daemon(awpd("init", "--urdf", tmp_path / "hand.urdf").stdout).start()
    shown = awpd("check", daemon.folder / "awpd.toml").stdout
    assert re.search(r"a +m +0.000 +0.030", shown) and re.search('note: .*"b"', shown), shown
    agent = Agent(daemon).open("gripper_01", ["gripper_state"])
    assert agent.observe("gripper_state")["followers"] == {"b": pytest.approx(-0.05)}
    assert agent.outcome(agent.submit("gripper_move", {"width_m": 0})) == ("completed", None)
    assert agent.observe("gripper_state")["followers"] == {"b": pytest.approx(0.01, abs=1e-4)}


def test_a_robot_that_starts_outside_its_range_is_held_named_and_may_come_back(new_daemon):
    daemon = new_daemon(mock_config("start = [2.03, 0]")).start()
    agent = Agent(daemon).open()
    assert agent.observe()["q_rad"] == [2.03, 0] and '"j1"' in daemon.arm()["outside"]
    assert agent.refusal("move_joints", {"q_rad": [2.05, 0]})[0] == 4002
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [1.9, 0]})) == ("completed", None)
    assert daemon.arm()["outside"] is None and Commands(daemon).q.max() == 2.03
    Commands(daemon).assert_smooth()


def test_a_tighter_limit_that_the_robot_reports_holds(new_daemon):
    config = mock_config("reported_range = 0.2\nreported_speed = 0.4", "stream_watchdog_ms = 2000")
    agent = Agent(new_daemon(config).start()).open()
    assert agent.refusal("move_joints", {"q_rad": [0.3, 0]})[0] == 4002
    servo = agent.submit("servo")
    agent.hold(lambda: agent.observe()["q_rad"][0] > 0.199, dq_radps=[0.4, 0])
    agent.stream_for(0.2, "dq_radps", [0.4, 0])
    assert agent.observe()["q_rad"][0] <= 0.2
    agent.setpoint("dq_radps", [-0.5, 0])
    agent.observe(), agent.observe()
    agent.submit("stop")
    assert agent.wait_for(servo)["stream"]["x-awpd.refused_count"] == 1


def test_a_pose_in_the_world_frame_goes_through_the_mount(new_daemon):
    quarter_turn = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]
    daemon = new_daemon(f"[[robot]]\nmount = {{ p_m = [1, 2, 0.5], q = {quarter_turn} }}").start()
    agent = Agent(daemon).open()
    target = {"frame": "world", "p_m": [1, 2.2, 0.8], "q": quarter_turn}
    assert agent.outcome(agent.submit("move_to_pose", {"pose": target})) == ("completed", None)
    assert agent.observe()["p_m"] == pytest.approx([0.2, 0, 0.3], abs=1e-5)
