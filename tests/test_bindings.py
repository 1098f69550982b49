"""One suite of behaviour, on all four bindings."""

import hashlib
import io
import json
import time

import pytest
from harness.agent import BINDINGS, Agent, packed_setpoint
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, sensor, wait_until
from harness.frames import RESYNC
from PIL import Image

pytestmark = pytest.mark.parametrize("binding", BINDINGS)

CAMERA = sensor(width=160, height=120)
PATIENT = "stream_watchdog_ms = 1000"
LATEST_WINS = ["proprio", "proprio_packed", "awp.tf"]


def test_channels_move_to_the_binding_and_start_with_a_resync(daemon, binding):
    agent = Agent(daemon).open(subscribe=[*LATEST_WINS, "arm_state"])
    before = {channel: agent.frame(channel) for channel in LATEST_WINS}
    agent.use(binding)
    for channel in LATEST_WINS:
        if binding == "shm":
            first = wait_until(lambda channel=channel: agent.newest(channel))
        else:
            agent.frame(channel)
            own = [each for each in agent.received if each["channel_id"] == agent.channels[channel]]
            first = next(each for each in own if (each["via"] == "inline") == (binding == "inline"))
        assert bool(first["flags"] & RESYNC) == (binding != "inline")
        assert binding == "inline" or first["seq"] > before[channel]["seq"]
        wait_until(lambda channel=channel: not agent.frame(channel)["flags"] & RESYNC)
        assert (agent.frame(channel)["via"] == "inline") == (binding == "inline")


def test_a_reliable_channel_loses_nothing_and_keeps_its_order(daemon, binding):
    agent = Agent(daemon).open(subscribe=[]).use(binding)
    agent.subscribe("arm_state").subscribe("proprio", rate_hz=500)
    wait_until(lambda: (agent.newest("arm_state") or {"seq": 0})["seq"] >= 8)
    own = [each for each in agent.received if each["channel_id"] == agent.channels["arm_state"]]
    assert [each["seq"] for each in own[:8]] == list(range(1, 9))
    assert len({each["via"] for each in own}) == 1 and own[0]["via"] != "datagram"


def test_the_rate_is_kept_to_and_unsubscribing_ends_the_frames(daemon, binding):
    agent = Agent(daemon).open(subscribe=[]).use(binding).subscribe("proprio", rate_hz=20)
    first = agent.frame("proprio")
    time.sleep(0.5)
    last = agent.frame("proprio")
    assert 0 < last["seq"] - first["seq"] <= (last["ts_mono_ns"] - first["ts_mono_ns"]) / 50e6 + 1
    agent.call("obs.unsubscribe", channels=["proprio"])
    time.sleep(0.2)
    ended = agent.newest("proprio")
    time.sleep(0.2)
    assert agent.newest("proprio") == ended


def test_silence_stops_the_arm_and_later_setpoints_restart_nothing(new_daemon, binding):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 300")).start()
    agent = Agent(daemon).open().use(binding)
    servo = agent.submit("servo")
    agent.stream_for(0.5, "dq_radps", [0.4, 0])
    assert agent.outcome(servo) == ("failed", "watchdog")
    agent.stream_for(0.1, "dq_radps", [0.4, 0])
    assert_still(daemon, 0.1)
    assert agent.observe()["q_rad"][0] > 0.15
    Commands(daemon).assert_smooth()


def test_a_setpoint_that_a_newer_one_has_overtaken_is_dropped(new_daemon, binding):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    agent = Agent(daemon).open().use(binding)
    servo = agent.submit("servo")
    agent.seq = 1000
    agent.stream_for(0.1, "dq_radps", [0, 0], packed=True)
    agent.seq = 0
    agent.stream_for(0.2, "dq_radps", [0.5, 0], packed=True)
    assert agent.wait_for(servo)["stream"]["x-awpd.refused_count"] > 0
    assert (Commands(daemon).q == 0).all()


def test_a_setpoint_from_before_a_stop_does_not_move_the_next_stream(new_daemon, binding):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 2000")).start()
    agent = Agent(daemon).open().use(binding)
    first, issued = agent.submit("servo"), time.monotonic()
    agent.call("x-awpd.stop")
    assert agent.outcome(first) == ("cancelled", "cancelled_by_agent")
    second = agent.submit("servo")
    agent.wait_for(second, {"executing"})
    agent.command(b'{"dq_radps": [0.5, 0]}', ahead_s=issued - time.monotonic())
    assert_still(daemon, 0.2)
    agent.command(packed_setpoint("dq_radps", [0.5, 0]), "servo_arm_packed")
    wait_until(lambda: agent.observe()["q_rad"][0] > 0.01)


def test_an_e_stop_ends_the_stream_and_is_heard_of(new_daemon, binding):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    agent = Agent(daemon).open().use(binding)
    servo = agent.submit("servo")
    agent.stream_for(0.3, "dq_radps", [0.3, 0])
    daemon.command("estop")
    agent.event("e_stop_engaged")
    agent.stream_for(0.4, "dq_radps", [0.3, 0])
    assert agent.outcome(servo) == ("failed", "e_stop")
    wait_until(lambda: daemon.arm()["phase"] == "idle")
    agent.stream_for(0.1, "dq_radps", [0.3, 0])
    assert_still(daemon, 0.1)


def test_a_resume_goes_on_inline_and_then_on_a_new_stream(new_daemon, binding):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    old = Agent(daemon).open().use(binding)
    servo, before = old.submit("servo"), old.frame("proprio")
    agent = Agent(daemon).resume(old)
    resumed = agent.frame("proprio")
    assert resumed["via"] == "inline" and resumed["seq"] > before["seq"]
    agent.use(binding).stream_for(0.3, "dq_radps", [0.3, 0])
    assert agent.observe()["q_rad"][0] > 0.02
    assert agent.statuses(servo)[-1]["state"] == "executing"


def test_a_camera_comes_raw_and_as_jpeg_with_its_capture_time(new_daemon, binding):
    daemon = new_daemon(CAMERA).start().with_patterns("wrist")
    agent = Agent(daemon).open(subscribe=[]).use(binding).subscribe("wrist", "wrist_jpeg")
    raw, jpeg = agent.frame("wrist"), agent.frame("wrist_jpeg")
    assert raw["ts_mono_ns"] < agent.call("ping", origin_ns=0)["receive_ns"]
    pixels = Image.frombytes("RGB", (160, 120), raw["payload"])
    decoded = Image.open(io.BytesIO(jpeg["payload"]))
    assert (decoded.size, pixels.getpixel((110, 30))) == ((160, 120), (255, 0, 0))
    assert decoded.getpixel((110, 30)) == pytest.approx((255, 0, 0), abs=8)
    assert agent.frame("wrist")["payload"] != raw["payload"]


def test_every_frame_is_in_the_audit_log(new_daemon, binding):
    daemon = new_daemon(mock_config(safety=PATIENT) + CAMERA).start().with_patterns("wrist")
    agent = Agent(daemon).open(subscribe=[]).use(binding).subscribe("proprio", "wrist")
    agent.submit("servo")
    sent = packed_setpoint("dq_radps", [0.125, 0])
    agent.command(sent, "servo_arm_packed")
    wait_until(lambda: agent.observe()["q_rad"][0] > 0)
    payloads = [sent, agent.frame("proprio")["payload"], agent.frame("wrist")["payload"]]
    agent.close()
    payloads.append(agent.newest("wrist")["payload"])
    daemon.terminate()
    daemon.command("audit", "verify")
    lines = (daemon.audit_dir / f"{agent.ready['session_id']}.jsonl").read_text().splitlines()
    bodies = [json.loads(line)["body"] for line in lines]
    logged = {
        body["payload_sha256"]: body["binding"] for body in bodies if "payload_sha256" in body
    }
    assert [logged[hashlib.sha256(payload).hexdigest()] for payload in payloads] == [binding] * 4
    assert "audit records came for logs" not in daemon.log()


def test_a_revoked_token_gets_no_more_frames(new_daemon, binding):
    daemon = new_daemon(CAMERA).start().with_patterns("wrist")
    token = daemon.command("token", "create", "t", "--channel", "wrist").stdout.strip()
    agent = Agent(daemon, token=token).open(subscribe=[]).use(binding).subscribe("wrist_jpeg")
    agent.frame("wrist_jpeg")
    daemon.command("token", "revoke", "t")
    time.sleep(0.2)
    last = agent.newest("wrist_jpeg")
    time.sleep(0.3)
    assert agent.newest("wrist_jpeg") == last


def test_a_kick_stops_the_arm_and_frees_it(new_daemon, binding):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 5000")).start()
    agent = Agent(daemon).open().use(binding)
    servo = agent.submit("servo")
    agent.stream_for(0.3, "dq_radps", [0.3, 0])
    assert agent.ready["session_id"] in daemon.command("kick").stdout
    assert daemon.arm()["phase"] == "idle"
    Agent(daemon).open()
    agent.event("x-awpd.kicked")
    assert agent.outcome(servo) == ("cancelled", "session_closed")
    Commands(daemon).assert_smooth()


def test_a_stream_that_drops_is_reported_and_can_be_made_again(daemon, binding):
    """Inline has no connection of its own to drop, so there the control connection does."""
    agent = Agent(daemon).open(subscribe=["proprio", "arm_state"]).use(binding)
    before = agent.frame("proprio")
    if binding == "inline":
        agent.socket.close()
        time.sleep(0.6)
        agent = Agent(daemon).resume(agent)
    else:
        (agent.attachment.link if binding == "shm" else agent.stream).close()
        time.sleep(0.3)
        agent.received.clear()
        time.sleep(0.3)
        assert all(each["channel_id"] != before["channel_id"] for each in agent.received)
    if binding != "shm":
        assert agent.event("channel_degraded")["detail"] == {"channel": "arm_state"}
    assert agent.use(binding).frame("proprio")["seq"] > before["seq"]
    assert agent.observe("arm_state")["phase"] == "idle"
