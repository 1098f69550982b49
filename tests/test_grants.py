"""Scoped tokens and approvals."""

import re
import time

import pytest
from harness.agent import Agent, AwpError, pose
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until
from websockets.exceptions import InvalidStatus

PATIENT = "stream_watchdog_ms = 2000"


def create(daemon, name, *scope):
    return daemon.command("token", "create", name, *scope).stdout.strip()


def test_a_token_grants_only_its_scope_and_outlives_a_restart(daemon):
    scope = ["--embodiment", "arm_01", "--action", "move_joints", "--channel", "arm_state"]
    token = create(daemon, "narrow", *scope)
    daemon.terminate()
    daemon.start()
    for beyond in [("gripper_01", []), ("arm_01", ["proprio"])]:
        with pytest.raises(AwpError) as error:
            Agent(daemon, token=token).open(*beyond)
        assert error.value.code == 4001
    agent = Agent(daemon, token=token).open(subscribe=["arm_state"])
    assert agent.ready["granted"]["action_types"] == ["move_joints"]
    assert set(agent.channels) == {"arm_state"} and agent.ready["granted"]["expires_at"] > 0
    assert agent.refusal("move_to_pose", pose(0.1, 0, 0.4))[0] == 4001
    listed = daemon.command("token", "list").stdout
    assert listed.startswith("narrow: embodiments arm_01; actions move_joints; channels arm_state")
    daemon.terminate()
    stored = [path.read_bytes() for path in daemon.folder.rglob("*") if path.is_file()]
    assert token not in listed and not any(token.encode() in content for content in stored)


def test_no_token_but_the_agents_may_reset_and_torque_must_be_named(new_daemon):
    daemon = new_daemon("[[robot]]\nimpedance = true").start()
    asked = {"action_types": ["servo", "impedance"], "admin": ["reset"]}
    agent = Agent(daemon, token=create(daemon, "wide")).open(**asked)
    assert agent.ready["granted"]["action_types"] == ["servo"]
    assert not agent.ready["granted"].get("admin")
    agent.close()
    agent = Agent(daemon).open()
    assert agent.refusal("impedance")[0] == 4001
    agent.close()
    agent = Agent(daemon, token=create(daemon, "soft", "--action", "impedance")).open(**asked)
    assert agent.ready["granted"]["action_types"] == ["impedance"]


@pytest.mark.parametrize("ending", ["expired", "revoked"])
def test_the_end_of_a_token_stops_motion_and_shared_memory(new_daemon, ending):
    daemon = new_daemon(mock_config("start = [-1.9, 0]", PATIENT)).start()
    token = create(daemon, "brief", "--expires-in", "2s" if ending == "expired" else "1h")
    agent = Agent(daemon, token=token).open(subscribe=["proprio", "proprio_packed"]).use("shm")
    servo = agent.submit("servo")
    agent.stream_for(0.5, "dq_radps", [0.3, 0])
    if ending == "revoked":
        daemon.command("token", "revoke", "brief")
    wait_until(
        lambda: (
            agent.setpoint("dq_radps", [0.3, 0]) or agent.statuses(servo)[-1]["state"] == "failed"
        )
    )
    assert agent.event("grant_expired") and ending in agent.wait_for(servo)["detail"]
    assert agent.attachment.link.recv(1) == b""
    # An action fails as braking begins.
    daemon.wait_for_state("idle")
    regions = [agent.attachment.observations, agent.attachment.json_observations]
    last = [region[:] for region in regions]
    agent.stream_for(0.1, "dq_radps", [0.3, 0])
    assert_still(daemon)
    assert [region[:] for region in regions] == last
    Commands(daemon).assert_smooth()
    Commands(daemon).only_stop(0.3)
    assert agent.refusal("servo")[0] == 4001
    with pytest.raises(InvalidStatus):
        Agent(daemon, token=token)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["create", "a b"], "no name"),
        (["create", "a", "--action", "fly"], "move_to_pose"),
        (["create", "a", "--expires-in", "soon"], "such as 90s"),
        (["revoke", "nobody"], "token list"),
    ],
)
def test_a_wrong_token_command_says_what_to_do(daemon, args, words):
    assert words in daemon.command("token", *args, check=False).stderr
    assert daemon.command("token", "list").stdout == ""


def waiting_id(daemon):
    return wait_until(lambda: re.match(r"ap_\w+", daemon.command("approve").stdout))[0]


def test_a_slow_approval_stands_once_for_the_same_params(new_daemon):
    daemon = new_daemon('[safety]\nrequires_approval = ["move_to_pose"]').start()
    agent = Agent(daemon).open()
    home, target = agent.observe()["q_rad"], pose(0.1, 0, 0.4)
    first = agent.submit("move_to_pose", target)
    time.sleep(0.6)
    daemon.command("approve", approval := waiting_id(daemon))
    end = agent.wait_for(first)
    assert (end["state"], end["reason"], end["approval_id"]) == (
        "rejected",
        "stale_intent",
        approval,
    )

    def is_held_up(params):
        action = agent.submit("move_to_pose", params)
        daemon.command("approve", waiting_id(daemon), "--deny")
        return agent.outcome(action) == ("rejected", "approval_denied")

    assert is_held_up(pose(0.2, 0, 0.4)) and agent.observe()["q_rad"] == home
    assert agent.outcome(agent.submit("move_to_pose", target)) == ("completed", None)
    assert is_held_up(target)


def test_a_standing_approval_lasts_its_time_and_silence_is_a_refusal(new_daemon):
    daemon = new_daemon("[safety]\napproval_timeout_ms = 1500").start()
    agent = Agent(daemon).open()
    first = agent.submit("park")
    daemon.command("approve", waiting_id(daemon), "--for", "4s")
    approved = time.monotonic()
    agent.wait_for(first)
    assert [agent.outcome(agent.submit("park")) for _ in range(2)] == [("completed", None)] * 2
    time.sleep(max(0, approved + 4.1 - time.monotonic()))
    assert agent.outcome(agent.submit("park")) == ("rejected", "approval_timeout")


def test_an_agent_cannot_approve_itself(daemon):
    agent = Agent(daemon).open()
    agent.submit("park")
    with pytest.raises(AwpError) as error:
        agent.call("safety.approval.respond", approval_id=waiting_id(daemon), decision="approve")
    assert error.value.code == 4001 and agent.observe()["p_m"] == pytest.approx([0, 0, 0.4])


def test_a_scoped_token_cannot_take_every_connection_or_session(daemon):
    token = daemon.command("token", "create", "greedy").stdout.strip()
    agents = [Agent(daemon, token=token).open(None) for _ in range(16)]
    with pytest.raises(InvalidStatus, match="429"):
        Agent(daemon, token=token)
    agents[0].socket.close()
    wait_until(lambda: any(each["suspended"] for each in daemon.status()["sessions"]))
    with pytest.raises(AwpError, match="16 sessions"):
        Agent(daemon, token=token).open(None)
    Agent(daemon).open()


def test_kick_takes_a_session_or_a_robot_and_never_guesses(daemon):
    assert "no session holds" in daemon.command("kick", check=False).stderr
    arm, gripper = Agent(daemon).open(), Agent(daemon).open("gripper_01", subscribe=[])
    observer = Agent(daemon).open(None)
    assert "several sessions" in daemon.command("kick", check=False).stderr
    assert "arm_09" in daemon.command("kick", "arm_09", check=False).stderr
    daemon.command("kick", "gripper_01")
    daemon.command("kick", observer.ready["session_id"])
    assert gripper.event("x-awpd.kicked") and observer.event("x-awpd.kicked")
    assert [each["id"] for each in daemon.status()["sessions"]] == [arm.ready["session_id"]]
