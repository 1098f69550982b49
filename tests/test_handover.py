"""Several agents and one robot: transfer, shared control and blends; and a session's task."""

import json
import time

import numpy as np
import pytest
from harness.agent import BINDINGS, Agent, AwpError, pose
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until
from harness.python import awpd, connect

PATIENT = "stream_watchdog_ms = 1000"
SHARED = mock_config(safety=PATIENT).replace("[[robot]]", "[[robot]]\nshared_control = true")


def task(text):
    return {"content": [{"type": "text", "text": text}]}


def cruise(robot, servo, speed, seconds=0.4):
    ends_s = time.monotonic() + seconds
    while time.monotonic() < ends_s:
        servo.send(dq=[speed, 0])
        seen = robot.observe()
    return seen


def test_an_arm_goes_from_a_policy_to_a_teleoperator_and_back_without_a_jerk(new_daemon):
    daemon = new_daemon(mock_config("start = [-1, 0]", PATIENT)).start()
    with connect(daemon) as policy:
        servo, token = policy.servo(), policy.transfer()
        cruise(policy, servo, 0.8)
        with connect(daemon, takeover=token, binding="ws") as person:
            steering = person.servo()
            with pytest.raises(awpd.ActionEnded, match="preempted for transferred"):
                cruise(policy, servo, 0.8)
            assert "taken over" in policy.take_halt()
            # Neither its stops nor its end reach the arm any more.
            policy.close()
            assert cruise(person, steering, -0.3, 0.8).dq[0] == pytest.approx(-0.3, abs=0.01)
            with connect(daemon, takeover=person.transfer()) as policy:
                assert cruise(policy, policy.servo(), 0.2, 0.8).dq[0] == pytest.approx(
                    0.2, abs=0.01
                )
    daemon.terminate()
    Commands(daemon).assert_smooth()
    assert token not in "".join(path.read_text() for path in daemon.audit_dir.glob("*.jsonl"))


def test_the_gripper_can_go_with_its_arm(daemon):
    with connect(daemon, gripper=True) as policy:
        with connect(daemon, gripper=True, takeover=policy.transfer()) as person:
            person.move_gripper(0.5)
            with pytest.raises(awpd.Refused, match="not granted"):
                policy.move_gripper(1)
        with pytest.raises(awpd.Refused, match="no robot to hand over"):
            policy.transfer()


def test_a_takeover_that_is_refused_changes_nothing(new_daemon):
    daemon = new_daemon(mock_config()).start()
    holder = Agent(daemon).open()
    replaced = holder.call("session.transfer")["transfer_token"]
    token = holder.call("session.transfer", expires_in_ms=1000)["transfer_token"]
    move = holder.submit("move_joints", {"q_rad": [1.9, 0]})
    watcher = daemon.command("token", "create", "other", "--embodiment", "arm_01").stdout.strip()

    def refusal(**params):
        with pytest.raises(AwpError) as refused:
            Agent(daemon, token=watcher).open(takeover=True, **params)
        return refused.value.code

    assert refusal() == refusal(transfer_token=replaced) == 2001
    assert refusal(transfer_token=token, subscribe=["nothing"]) == 2007
    time.sleep(1)
    assert refusal(transfer_token=token) == 2001
    assert holder.outcome(move) == ("completed", None)


def test_an_action_that_is_being_cancelled_ends_as_cancelled(new_daemon):
    daemon = new_daemon(mock_config().replace("radps2 = 5", "radps2 = 0.5")).start()
    holder, taker = Agent(daemon).open(), Agent(daemon)
    token = holder.call("session.transfer")["transfer_token"]
    move = holder.submit("move_joints", {"q_rad": [1.9, 0]})
    queued = holder.submit("move_joints", {"q_rad": [0, 0]}, preempt="queue")
    wait_until(lambda: holder.observe()["dq_radps"][0] > 0.4)
    holder.call("action.cancel", action_id=move)
    taker.open(takeover=True, transfer_token=token)
    assert holder.outcome(move) == ("cancelled", "cancelled_by_agent")
    assert holder.outcome(queued) == ("cancelled", "transferred")


@pytest.mark.parametrize("binding", BINDINGS)
def test_of_two_sessions_on_a_shared_arm_only_the_one_in_turn_moves_or_stops_it(
    new_daemon, binding
):
    daemon = new_daemon(SHARED).start()
    other, first = Agent(daemon).open().use(binding), Agent(daemon).open()
    servo = first.submit("servo")
    code, detail = other.refusal("move_joints", {"q_rad": [1, 0]})
    assert code == 3002 and first.ready["session_id"] in detail
    other.stream_for(0.15, "dq_radps", [0.5, 0])
    other.call("x-awpd.stop")
    assert_still(daemon, 0.15)
    assert first.statuses(servo)[-1]["state"] == "executing"
    first.call("action.cancel", action_id=servo)
    first.wait_for(servo)

    move = other.submit("move_joints", {"q_rad": [0.6, 0]})
    first.close()
    assert other.outcome(move) == ("completed", None)
    assert not first.statuses(move)


def test_an_old_stop_does_not_hit_a_session_once_its_turn_comes(new_daemon):
    daemon = new_daemon(SHARED).start()
    with connect(daemon) as first, connect(daemon) as second:
        second.stop()
        second.move_joints([0.2, 0])
        first.move_joints([0, 0])


def test_the_silence_of_the_session_in_turn_stops_a_shared_arm_though_the_other_speaks(new_daemon):
    daemon = new_daemon(SHARED.replace("[safety]", "[safety]\nwatchdog_ms = 400")).start()
    talker, silent = Agent(daemon).open(), Agent(daemon, pings=False).open()
    assert silent.outcome(silent.submit("move_joints", {"q_rad": [1.9, 0]})) == (
        "failed",
        "connection_lost",
    )
    assert talker.outcome(talker.submit("move_joints", {"q_rad": [0, 0]})) == ("completed", None)


def test_a_shared_gripper_is_busy_while_an_arms_stream_may_set_it(new_daemon):
    daemon = new_daemon(f"[safety]\n{PATIENT}\n[[robot]]\ngripper.shared_control = true").start()
    other = Agent(daemon).open("gripper_01", ["gripper_state"])
    with connect(daemon, gripper=True) as robot:
        with robot.servo() as servo:
            wait_until(
                lambda: servo.send(dq=np.zeros(7), gripper=0.7) or robot.observe().gripper < 0.8
            )
            assert other.refusal("gripper_move", {"width_m": 0})[0] == 3002
        closing = other.submit("gripper_move", {"width_m": 0})
        basis = robot.observe()
        with pytest.raises(awpd.Refused, match="is using gripper_01"):
            robot.follow_chunk([basis.commanded_q] * 9, 0.1, basis, gripper=[1] * 9)
        assert other.outcome(closing) == ("completed", None)


@pytest.mark.parametrize(
    ("embodiment", "first", "then"),
    [
        ("arm_01", ("move_to_pose", pose(0.4, 0.3, 0.6)), ("servo", {})),
        ("arm_01", ("move_to_pose", pose(0.0, 0.0, 0.1)), ("park", {})),
        ("gripper_01", ("gripper_move", {"width_m": 0}), ("gripper_move", {"width_m": 0.01})),
    ],
)
def test_a_stream_parking_and_the_gripper_blend(new_daemon, embodiment, first, then):
    daemon = new_daemon("[safety]\nrequires_approval = []").start()
    agent = Agent(daemon).open(embodiment, [])
    running = agent.submit(*first)
    blend = agent.submit(*then, preempt="blend")
    assert agent.wait_for(running)["blended"] and agent.wait_for(blend, {"executing"})
    assert agent.outcome(blend) in [("completed", None), ("failed", "watchdog")]


def test_operators_and_approvers_see_the_newest_task(daemon):
    approver = Agent(daemon, token=(daemon.state_dir / "approver.token").read_text())
    agent = Agent(daemon).open(task=task("pick"))
    agent.call("task.update", task=task("place"))
    for bad in [task("x" * 70_000), {"content": [{"type": "image"}]}, {"content": []}, 5]:
        with pytest.raises(AwpError):
            agent.call("task.update", task=bad)
    agent.submit("park")
    assert wait_until(lambda: approver.notes)[0]["task"] == task("place")
    wait_until(lambda: "place" in json.dumps(daemon.status()["sessions"]))
