"""The requirements of the Robotics profile for which the official suite has no test."""

import re
import time
import warnings

import pytest
from harness.agent import BINDINGS, Agent, AwpError, pose
from harness.commands import Commands
from harness.daemon import awpd, mock_config, wait_until

FULL = """
[safety]
stream_watchdog_ms = 2000
[[robot]]
impedance = true
[robot.envelope]
max_force_n = 10
keep_out_m = [[[0.02, -0.1, 0.3], [0.1, 0.1, 0.5]]]
"""
RESYNC = 0x08


def test_rob_001_every_limit_is_checked_on_each_submission(new_daemon):
    daemon = new_daemon(FULL).start()
    agent = Agent(daemon).open()
    home = agent.observe()["q_rad"]

    def swing(step_rad, points):
        q_rad = [[home[0] + step_rad * index, *home[1:]] for index in range(points)]
        return {"q_rad": q_rad, "dt_ms": 20}

    for kind, params, words in [
        ("move_to_pose", pose(0, 0.6, 0.4), "outside the box"),
        ("move_to_pose", pose(0.05, 0, 0.4), "keep-out"),
        ("move_to_pose", pose(0, 0.1, 0.4) | {"max_velocity_mps": 0.6}, "max_velocity_mps"),
        ("move_joints", {"q_rad": [1.5, *home[1:]]}, "outside the box"),
        ("follow_chunk", swing(0.005, 300), "outside the box"),
        ("follow_chunk", swing(0.02, 20), "m/s"),
    ]:
        code, detail = agent.refusal(kind, params)
        assert code == 4002 and words in detail, detail
    assert agent.observe()["q_rad"] == home

    stop = {"type": "stop", "params": {}, "basis_ts_mono_ns": agent.clock_ns()}
    for index in range(10):
        agent.send(
            id=f"s{index}", method="action.submit", params={"action_id": f"s{index}", **stop}
        )
    with pytest.raises(AwpError) as error:
        for index in range(10):
            agent.answer(f"s{index}")
    assert error.value.code == 4002 and error.value.data["retry_after_ms"] > 0


@pytest.mark.parametrize("binding", BINDINGS)
def test_rob_001_every_limit_is_checked_on_each_command_frame(new_daemon, binding):
    daemon = new_daemon(FULL).start()
    agent = Agent(daemon).open(action_types=["servo", "impedance", "stop"]).use(binding)
    home = daemon.arm()["q"]
    spring = {"q_rad": home, "stiffness_nmprad": [10] * 7, "damping_nmsprad": [5] * 7}
    for kind, setpoint, words in [
        ("servo", pose(0.05, 0, 0.4), "keep-out"),
        ("servo", {"v_mps": [0, 0.6, 0]}, "m/s"),
        ("servo", {"dq_radps": [0] * 6 + [9]}, "rad/s"),
        ("servo", spring, "impedance"),
        ("impedance", {"q_rad": home}, "impedance"),
        ("impedance", spring | {"torque_nm": [15] + [0] * 6}, "force"),
        ("impedance", spring | {"torque_nm": [0] * 6 + [900]}, "torque"),
        ("impedance", spring | {"stiffness_nmprad": [1e5] * 7}, "stiffness"),
        ("impedance", spring | {"damping_nmsprad": [-1] * 7}, "damping"),
    ]:
        action = agent.submit(kind)
        agent.wait_for(action, {"executing"})

        def refusal(action=action):
            return agent.statuses(action)[-1].get("detail")

        assert words in agent.hold(refusal, **setpoint)
        assert agent.outcome(agent.submit("stop")) == ("completed", None)
    assert daemon.arm()["q"] == pytest.approx(home, abs=1e-9)


def test_rob_005_a_submission_needs_a_basis_younger_than_500_ms(daemon):
    agent = Agent(daemon).open()
    assert agent.manifest["safety_policy"]["max_basis_age_ms"] <= 500
    home = agent.observe()["q_rad"]
    params = {
        "move_to_pose": pose(0.1, 0, 0.4),
        "move_joints": {"q_rad": home},
        "follow_chunk": {"q_rad": [home] * 50, "dt_ms": 20},
    }
    time.sleep(0.6)
    for kind in agent.ready["granted"]["action_types"]:
        with pytest.raises(AwpError) as error:
            agent.call("action.submit", action_id=kind, type=kind, params=params.get(kind, {}))
        assert error.value.code == 3007
        old_ns = agent.clock_ns() - 501_000_000
        assert agent.refusal(kind, params.get(kind), basis_ts_mono_ns=old_ns)[0] == 3007
    assert agent.observe()["q_rad"] == home


def test_rob_006_every_latest_wins_channel_runs_over_shm(new_daemon):
    agent = Agent(new_daemon(FULL).start())

    def latest_wins(direction):
        channels = agent.manifest[f"{direction}_channels"]
        return {each["id"] for each in channels if each["loss_class"] == "latest-wins"}

    assert latest_wins("observation") == {"proprio", "proprio_packed", "awp.tf"}
    assert latest_wins("command") == {"servo_arm", "servo_arm_packed"}
    shm = agent.open(subscribe=latest_wins("observation")).use("shm").attachment
    readers = {
        "proprio": lambda: shm.read_json("proprio"),
        "awp.tf": lambda: shm.read_json("awp.tf"),
        "proprio_packed": shm.read_observation,
    }
    for channel, read in readers.items():
        first = wait_until(read)
        assert first["channel_id"] == agent.channels[channel] and first["flags"] & RESYNC
        wait_until(lambda read=read: (frame := read()) and not frame["flags"] & RESYNC)
    agent.latest.clear()

    agent.submit("servo")
    agent.hold(lambda: agent.observe()["p_m"][2] > 0.41, v_mps=[0, 0, 0.1])
    down = [0, 0, -0.1, 0, 0, 0]
    wait_until(
        lambda: agent.setpoint("twist", down) or wait_until(shm.read_observation)["p_m"][2] < 0.39
    )
    assert agent.observe("awp.tf")["transforms"][-1]["p_m"][2] < 0.4
    assert agent.latest == {}, "frames still came inline"


def test_rob_007_every_extended_action_has_a_longest_duration_that_holds(new_daemon):
    daemon = new_daemon("[safety]\nmax_duration_ms = 400\nrequires_approval = []").start()
    agent = Agent(daemon).open()
    extended = [each for each in agent.manifest["action_schemas"] if each["duration"] == "extended"]
    assert len(extended) >= 5 and {each["max_duration_ms"] for each in extended} == {400}
    move = agent.submit("move_to_pose", pose(0.4, 0.4, 0.6), deadline_ms=60_000)
    assert agent.outcome(move) == ("failed", "deadline_exceeded")
    assert agent.observe()["p_m"][0] < 0.3


@pytest.mark.parametrize("force", [True, False])
def test_evidence_measures_each_limit_and_words_the_claim(tmp_path, force):
    limit = "max_force_n = 30" if force else ""
    (tmp_path / "awpd.toml").write_text(
        f"[safety]\nstream_watchdog_ms = 400\n[[robot]]\n[robot.envelope]\n{limit}"
    )
    # A stall of this machine can make the watchdog late, which the exit status would say.
    report = awpd("evidence", "--config", tmp_path / "awpd.toml", check=False).stdout
    claim = "(experimental)" if force else "(experimental; no force monitoring)"
    assert f"Core World + robotics {claim}, self-assessed against 0.1-draft.12" in report
    measured = re.findall(r"\| `(\w+)` \| [^|]+ \| \d+ Hz \| [\d.]+ ms \|", report)
    assert measured == ["spatial", "max_velocity_mps", "max_force_n"][: 2 + force], report
    watchdogs = re.findall(r"\| (\d+) ms \| ([\d.]+) ms", report)
    assert len(watchdogs) == 2 and all(float(seen) >= int(set_to) - 2 for set_to, seen in watchdogs)


def test_evidence_moves_no_hardware_unasked_and_nothing_disturbs_it(new_daemon, tmp_path):
    config = mock_config("hardware = true")
    (tmp_path / "awpd.toml").write_text(config)
    assert "is hardware" in awpd("evidence", "--config", tmp_path / "awpd.toml", check=False).stderr
    assert not (tmp_path / "commands.txt").exists()
    simulated = new_daemon().start()
    is_privileged = simulated.status()["realtime"]
    simulated.terminate()
    if not is_privileged:
        warnings.warn("no real-time privileges, so no running hardware was tested", stacklevel=1)
        return
    daemon = new_daemon(config).start()
    assert "--move-hardware" in daemon.command("evidence", check=False).stderr
    assert daemon.command("disturb", "--joint", "j1", "--by", "1", check=False).returncode == 1
    assert (Commands(daemon).q == 0).all() and daemon.arm()["q"] == [0, 0]
    report = daemon.command("evidence", "--move-hardware", check=False).stdout
    assert "`both`: none" in report, report
    daemon.wait_for_state("idle")
    assert 0 < abs(Commands(daemon).q).max() <= 0.05 and daemon.status()["sessions"] == []
