"""The `webtransport` binding, as two strangers' clients meet it: aioquic and Chromium."""

import subprocess
import time

import pytest
from harness.agent import Agent, packed_setpoint
from harness.daemon import mock_config, sensor, wait_until
from harness.frames import binary_frame
from harness.webtransport import WebTransport

CAMERA = sensor(width=640, height=480, rate_hz=10)
PATIENT = "stream_watchdog_ms = 2000"


def connect(daemon, suffix="", **options):
    return WebTransport(daemon.status()["webtransport_url"] + suffix, daemon.ca_file, **options)


def test_state_comes_in_datagrams_and_each_large_frame_on_a_stream_of_its_own(new_daemon):
    daemon = new_daemon(CAMERA).start().with_patterns("wrist")
    agent = Agent(daemon).open(subscribe=[]).use("webtransport").subscribe("proprio", "wrist_jpeg")
    assert agent.endpoint("webtransport")["url"] == daemon.status()["webtransport_url"]
    assert agent.frame("proprio")["via"] == "datagram"
    assert len({agent.frame("wrist_jpeg")["via"] for _ in range(3)} - {"datagram"}) == 3


def test_a_setpoint_may_come_on_the_agents_stream(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    agent = Agent(daemon).open().use("webtransport")
    agent.submit("servo")
    payload = b'{"dq_radps": [0.3, 0]}'.ljust(5000)
    agent.stream.send_record(
        binary_frame(agent.channels["servo_arm"], 1, agent.clock_ns(), payload)
    )
    wait_until(lambda: agent.observe()["q_rad"][0] > 0.01)


def test_a_client_whose_address_changes_drives_on(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    agent = Agent(daemon).open().use("webtransport")
    servo = agent.submit("servo")
    for host, sign in [("127.0.0.1", 1), ("127.0.0.2", -1), ("127.0.0.3", 1)]:
        agent.stream.rebind(host)
        agent.stream_for(0.4, "dq_radps", [0.2 * sign, 0])
        assert agent.observe()["dq_radps"][0] * sign > 0.1
    assert agent.statuses(servo)[-1]["state"] == "executing"


def test_only_a_live_sessions_token_is_taken_and_never_from_the_url(daemon):
    agent = Agent(daemon).open()
    token, frames = agent.ready["session_token"], []
    assert connect(daemon, f"?token={token}").status == 404
    assert connect(daemon, origin="https://example.org").status == 403
    for hello, words in [([daemon.token], "token of a session"), ([token, 2], "version 1")]:
        answer = connect(daemon, take=frames.append).hello(*hello)
        assert answer["type"] == "closed" and words in answer["reason"]
    agent.socket.close()
    wait_until(lambda: daemon.status()["sessions"][0]["suspended"])
    assert connect(daemon, take=frames.append).hello(token)["type"] == "closed"
    assert frames == []


def test_a_second_connection_replaces_the_first(daemon):
    agent = Agent(daemon).open().use("webtransport")
    first = agent.stream
    assert agent.use("ws").frame("proprio")["via"] == "ws"
    assert first.close_reason() == "stream ended"


@pytest.mark.parametrize("fault", ["malformed", "oversized", "flood"])
def test_bad_input_closes_only_the_stream_and_says_why(daemon, fault):
    agent = Agent(daemon).open().use("webtransport")
    stream = agent.stream
    if fault == "malformed":
        stream.send(b"AWPF")
        assert stream.close_reason() == "AWP_MALFORMED"
    elif fault == "oversized":
        stream.send_record(bytes(16385))
        assert "16 KiB" in stream.close_reason()
    else:
        frame = binary_frame(1, 1, 0, packed_setpoint("dq_radps", [0] * 7))
        burst = (len(frame).to_bytes(4, "little") + frame) * 30_000
        with stream.sending():
            stream.quic.send_stream_data(stream.own_stream, burst)
        assert "too many" in stream.close_reason()
    assert agent.outcome(agent.submit("stop")) == ("completed", None)


def test_a_peer_that_never_says_hello_is_dropped(daemon):
    silent = connect(daemon)
    began = time.monotonic()
    wait_until(lambda: silent.ended, what="the close")
    assert time.monotonic() - began > 4


@pytest.mark.parametrize("tls", [False, True])
def test_chromium_observes_and_drives_the_arm(new_daemon, page_origin, new_page, tmp_path, tls):
    network = f'[network]\norigins = ["{page_origin}"]\ntls = {str(tls).lower()}\n'
    daemon = new_daemon(mock_config(safety=PATIENT, top=network) + CAMERA).start()
    daemon.with_patterns("wrist")
    if tls:
        store = tmp_path / ".pki" / "nssdb"
        store.mkdir(parents=True)
        certutil = ["certutil", "-d", f"sql:{store}"]
        subprocess.run([*certutil, "-N", "--empty-password"], check=True)
        subprocess.run(
            [*certutil, "-A", "-n", "awpd", "-t", "C,,", "-i", daemon.ca_file], check=True
        )
    script = "async (given) => (await import('/tests/browser/drive.js')).drive(...given)"
    seen = new_page().evaluate(script, [daemon.url, daemon.token])
    assert seen["q"] > 0.2 and daemon.arm()["q"][0] > 0.2
    assert (seen["image"], seen["phase"], seen["closed"]) == ([640, 480], "servo", "stream ended")
    assert seen["datagrams"] > 10
