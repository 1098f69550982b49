"""Replay bundles, `awpd replay` and `awpd scenarios`."""

import base64
import hashlib
import json
import os
import random
import signal
import time

import numpy as np
import pytest
from awp_conformance import spec
from harness import lockstep
from harness.agent import Agent, pose
from harness.daemon import awpd as command
from harness.daemon import mock_config, wait_until
from harness.lockstep import Ticker
from harness.python import connect

RECORDS = "[audit]\npayloads = true\n"
FAR, NEAR = pose(0.35, 0.3, 0.55), pose(0.05, -0.1, 0.35)


def bundle_of(daemon, agent):
    return daemon.audit_dir / f"{agent.ready['session_id']}.jsonl"


def forged(bundle, change):
    """A copy whose chain holds, though `change` has altered its records."""
    records = [json.loads(line) for line in bundle.read_text().splitlines()][:-1]
    change(records)
    lines, prev_hash = [], None
    for record in [*records, {"kind": "recovery"}]:
        lines.append(json.dumps(record | {"prev_hash": prev_hash}))
        prev_hash = hashlib.sha256(lines[-1].encode()).hexdigest()
    copy = bundle.parent.parent / "forged.jsonl"
    copy.write_text("\n".join(lines) + "\n")
    return copy


def difference(bundle):
    done = command("replay", bundle, check=False)
    assert done.returncode == 1, done.stdout
    return done.stderr


@pytest.fixture
def lockstep_bundle(new_daemon):
    """A short seeded session."""
    daemon = new_daemon(lockstep.config(audit="payloads = true")).start()
    agent = Ticker(daemon).open(seed=5)
    move = agent.submit("move_to_pose", FAR)
    agent.tick(6)
    agent.call("action.cancel", action_id=move)
    agent.tick(2)
    agent.close()
    daemon.terminate()
    return bundle_of(daemon, agent)


def test_a_lockstep_session_replays_with_all_that_happened_to_it(new_daemon):
    daemon = new_daemon(lockstep.config(audit="payloads = true\nsegment_mb = 1")).start()
    with connect(daemon, seed=9) as earlier:
        earlier.move_joints(lockstep.LOW, wait=False)
        earlier.tick(7)
        snapshot = earlier.snapshot()
    approver = Agent(daemon, token=(daemon.state_dir / "approver.token").read_text())
    channels = ["proprio", "arm_state", "awp.tf", "proprio_packed"]
    agent = Ticker(daemon).open(subscribe=channels, admin=["reset"], seed=4)
    other = Ticker(daemon).open("gripper_01", ["gripper_state"], admin=["restore"])
    other.submit("gripper_move", {"width_m": 0.02})
    agent.submit("move_to_pose", FAR)
    agent.tick(10)
    agent.submit("move_to_pose", NEAR, preempt="queue")
    other.call("world.restore", snapshot_token=snapshot)
    wait_until(lambda: agent.now == 7)
    agent.submit("move_to_pose", FAR)
    agent.tick(5)
    daemon.command("disturb", "--joint", "elbow", "--by", "0.3")
    agent.tick(30)
    agent.call("world.reset", initial_state="low", seed=11)
    agent.submit("park")
    (request,) = wait_until(lambda: approver.notes)
    approver.call("safety.approval.respond", approval_id=request["approval_id"], decision="approve")
    agent.tick(5)
    pending = agent.start_tick(1500)
    wait_until(lambda: agent.now > 5)
    daemon.process.send_signal(signal.SIGUSR1)
    agent.answer(pending)
    other.close()
    late = Ticker(daemon).open("gripper_01", ["gripper_state"])
    assert late.event("e_stop_engaged")
    daemon.command("release")
    agent.event("e_stop_released")
    agent.socket.close()
    agent = Ticker(daemon).resume(agent)
    agent.submit("move_to_pose", FAR)
    agent.tick(10)
    taker = Ticker(daemon).open(takeover=True, **agent.call("session.transfer"))
    taker.submit("move_to_pose", NEAR)
    taker.tick(20)
    daemon.terminate()

    said = daemon.command("replay", agent.ready["session_id"]).stdout
    transitions = {
        (note["action_id"], note["state"]) for note in agent.notes if "action_id" in note
    }
    assert f" {len(transitions) + 1} transitions and " in said, said
    assert "arm_01 at 0.301 s was stopped: " in said
    assert list((daemon.audit_dir / "archive").glob("*/*.zst"))
    assert daemon.command("replay").stdout.count("reproduced") == 5


def test_a_bundle_with_one_changed_byte_does_not_replay(lockstep_bundle):
    copy, whole = lockstep_bundle.parent.parent / "copy.jsonl", lockstep_bundle.read_bytes()
    copy.write_bytes(whole)
    assert "4 transitions and 18 frames" in command("replay", copy).stdout
    last = whole.rindex(b"\n", 0, -1)
    places = [*random.Random(7).sample(range(last), 25), *range(last, len(whole), 9), 3, -1]
    for place in places:
        changed = bytearray(whole)
        changed[place] ^= 1
        copy.write_bytes(changed)
        assert "panicked" not in difference(copy), place


def test_a_replay_runs_the_session_again_and_names_the_first_difference(lockstep_bundle):
    def called(records, method):
        return next(each["body"] for each in records if each["body"].get("method") == method)

    def other_goal(records):
        called(records, "action.submit")["params"]["params"]["pose"]["p_m"][0] += 1e-9

    def no_cancel(records):
        called(records, "action.cancel")["method"] = "action.status"
        records[:] = [each for each in records if each["kind"] != "frame"]

    def other_command(records):
        piece = [each["body"] for each in records if each["kind"] == "tape"][3]
        entries = bytearray(base64.b64decode(piece["entries_b64"]))
        entries[entries.rindex(b"\x09\x07") + 2] ^= 1
        piece["entries_b64"] = base64.b64encode(entries).decode()

    assert "has no end" in difference(forged(lockstep_bundle, lambda records: None))
    assert "at tick 1, has another payload" in difference(forged(lockstep_bundle, other_goal))
    said = difference(forged(lockstep_bundle, no_cancel))
    assert 'has action "a1" cancelling for cancelled_by_agent, and the replay' in said
    said = difference(forged(lockstep_bundle, other_command))
    assert 'arm_01 at 0.040 s: joint "shoulder_yaw" was commanded' in said


@pytest.mark.parametrize("binding", ["shm", "webtransport"])
def test_a_streaming_session_replays_bit_for_bit_and_tells_of_its_stops(new_daemon, binding):
    daemon = new_daemon(f"{RECORDS}[[robot]]\nimpedance = true\nsim.noise_rad = 1e-4").start()
    with connect(daemon, gripper=True, impedance=True, binding=binding) as robot:
        robot.move_to_pose([0.1, 0, 0.4], wait=False)
        servo = robot.servo()
        for step in range(400):
            robot.observe()
            servo.send(v_mps=[0.3, 0, 9 * (step == 50)], gripper=0.5)
        wait_until(lambda: robot.observe().phase == "idle")
        basis = robot.observe()
        points = basis.commanded_q + np.outer(np.arange(1000), np.eye(7)[0] * 1e-4)
        robot.follow_chunk(points, 0.001, basis, gripper=np.linspace(0.5, 1, 1000))
        time.sleep(0.2)
        with robot.impedance() as spring:
            spring.send(robot.observe().q, stiffness_nmprad=[50] * 7, damping_nmsprad=[5] * 7)
            daemon.command("disturb", "--joint", "elbow", "--by", "0.3")
        daemon.command("disturb", "--fault", "1")
        daemon.command("disturb", "--clear")
        cycles = robot.observe().cycle - basis.cycle
    daemon.terminate()
    said = daemon.command("replay").stdout
    assert "no valid setpoint came for 200 ms" in said and "too hot" in said, said
    assert int(said.split("reproduced ")[1].split()[0]) > 2 * (cycles + 400)


def test_a_bundle_replays_across_the_gateways_death_and_from_a_takeover_in_motion(new_daemon):
    daemon = new_daemon(RECORDS + mock_config(safety="stream_watchdog_ms = 1000")).start()
    giver, taker = Agent(daemon).open().use("shm"), Agent(daemon)
    giver.submit("servo")
    giver.stream_for(0.4, "dq_radps", [0.8, 0])
    taker.open(takeover=True, **giver.call("session.transfer")).use("shm").submit("servo")
    taker.stream_for(0.4, "dq_radps", [-0.5, 0])
    os.kill(daemon.status()["gateway_pid"], signal.SIGKILL)
    wait_until(lambda: "not closed" not in daemon.command("audit", "verify").stdout)
    said = daemon.command("replay").stdout
    assert said.count("reproduced") == 2 and "gateway" in said, said


def test_a_payload_with_a_token_in_it_is_kept_only_as_its_hash(new_daemon):
    daemon = new_daemon(RECORDS).start()
    agent = Agent(daemon).open(subscribe=["arm_state"])
    agent.submit("servo", action_id=daemon.token)
    agent.command(agent.ready["session_token"].encode())
    wait_until(lambda: agent.observe("arm_state")["action_id"])
    agent.close()
    daemon.terminate()
    records = [json.loads(line) for line in bundle_of(daemon, agent).read_text().splitlines()]
    kept = [each["body"].get("payload_b64") for each in records if each["kind"] == "frame"]
    assert None in kept and any(kept)
    assert not any(b"awpd_" in base64.b64decode(payload) for payload in kept if payload)
    header = base64.b64decode(records[0]["body"]["world_b64"])
    assert daemon.token.encode() not in header and records[0]["class"] == "replay_bundle"


def test_a_log_of_hashes_gets_an_error_that_says_how_to_record_payloads(daemon, tmp_path):
    agent = Agent(daemon).open()
    agent.close()
    daemon.terminate()
    out = tmp_path / "out.mcap"
    for words in (["replay"], ["audit", "export", "--out", out, bundle_of(daemon, agent)]):
        assert "`payloads = true` under [audit]" in daemon.command(*words, check=False).stderr
    assert "there is no log" in daemon.command("replay", "s_0000000000000001", check=False).stderr
    assert not out.exists()


def test_each_scenario_passes_and_its_trace_is_valid_awp(tmp_path):
    names = [line.split()[0] for line in command("scenarios", "--list").stdout.splitlines()]
    command("scenarios", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["passed"] and [each["name"] for each in report["scenarios"]] == names
    assert len(names) == 12
    for name in names:
        text = (tmp_path / f"{name}--agent.jsonl").read_text()
        assert "awpd_" not in text and "[redacted:sha256:" in text
        asked = {}
        for line in map(json.loads, text.splitlines()):
            message = line["msg"]
            if "method" in message:
                part, method = "params" if "id" in message else "notification", message["method"]
                asked[line["from"], message.get("id")] = method
            else:
                part = "result"
                method = asked["agent" if line["from"] == "world" else "world", message["id"]]
            schema = "error" if "error" in message else spec.METHODS[method].get(part)
            body = next(message[key] for key in ("error", "result", "params") if key in message)
            if schema and method != "obs.frame":
                assert spec.schema_errors(schema, body, sender=True) == [], (name, line)
    assert "no scenario" in command("scenarios", "nothing", check=False).stderr
