"""Bad input is refused or dropped and counted. It moves nothing and disturbs nobody else."""

import json
import math
import threading
import time
from socket import create_connection
from urllib.parse import urlsplit

import pytest
from harness.agent import BINDINGS, Agent, AwpError, pose, websocket
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until
from harness.frames import binary_frame
from websockets.exceptions import ConnectionClosed, InvalidStatus

BAD_SETPOINTS = [
    ("dq_radps", [0.3, math.nan], {}, ("finite", "malformed")),
    ("q_rad", [0.3, math.inf], {}, ("finite", "malformed")),
    ("dq_radps", [1e308, 0.0], {}, ("finite",)),
    ("dq_radps", [0.3], {}, ("it has 1 values; send 2",)),
    ("q_rad", [0.1, 0.1, 0.1], {}, ("it has 3 values; send 2",)),
    ("q_rad", [45.0, -30.0], {}, ("degrees",)),
    ("dq_radps", [0.3, 0.0], {"ahead_s": 10}, ("in the future",)),
    ("dq_radps", [0.3, 0.0], {"ahead_s": -1}, ("ms old",)),
]


@pytest.mark.parametrize("policy", ["reject", "clamp"])
@pytest.mark.parametrize(
    ("binding", "packed"),
    [(each, False) for each in BINDINGS if each != "shm"] + [(each, True) for each in BINDINGS],
)
def test_bad_setpoints_are_refused_with_a_reason_and_feed_no_watchdog(
    new_daemon, binding, packed, policy
):
    envelope = f'[robot.envelope]\non_violation = "{policy}"'
    daemon = new_daemon(mock_config(envelope, "stream_watchdog_ms = 150")).start()
    agent = Agent(daemon).open().use(binding)
    for key, values, options, reasons in BAD_SETPOINTS:
        servo = agent.submit("servo")
        deadline = time.monotonic() + 5
        while not any(each["state"] == "failed" for each in agent.statuses(servo)):
            assert time.monotonic() < deadline, f"{values} fed the watchdog"
            agent.stream_for(0.02, key, values, packed=packed, **options)
        end = agent.wait_for(servo)
        assert end["reason"] == "watchdog"
        assert any(reason in end["detail"] for reason in reasons), end
        assert end["stream"]["frames_applied"] == 0 < end["stream"]["x-awpd.refused_count"]
    assert (Commands(daemon).q == 0).all()
    assert daemon.status()["counters"]["dropped_frames"] > 0

    agent.submit("servo")
    agent.stream_for(0.3, "dq_radps", [0.3, 0.0], packed=packed)
    assert agent.observe()["q_rad"][0] > 0


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"{}",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"q_rad": [0.1, 0], "dq_radps": [0.1, 0]}',
        b'{"w_radps": [0, 0, 1]}',
        b'{"dq_radps": ["0.1", 0]}',
        b'{"pose": {"frame": "camera", "p_m": [0.19, 0, 0.2], "q": [0, 0, 0, 1]}}',
    ],
    ids=lambda payload: repr(payload[:24]),
)
def test_a_malformed_json_setpoint_moves_nothing(new_daemon, payload):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 300")).start()
    agent = Agent(daemon).open()
    servo = agent.submit("servo")
    agent.command(payload)
    assert "malformed" in agent.wait_for(servo)["detail"]
    assert (Commands(daemon).q == 0).all()


def test_malformed_messages_get_errors_and_the_session_goes_on(daemon):
    agent = Agent(daemon).open()
    submit = '{"jsonrpc":"2.0","id":1,"method":"action.submit","params":{"x":%s}}'
    for text, code in [
        ("{", -32700),
        (submit % "NaN", -32700),
        (submit % "1e999", -32700),
        (submit % ("[" * 200_000), -32700),
        (submit % ("[" * 200 + "]" * 200), -32700),
        ("[]", -32600),
        ("42", -32600),
        ('{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600),
        (b"AWPF", -32600),
    ]:
        agent.socket.send(text)
        with pytest.raises(AwpError) as error:
            agent.answer(None)
        assert error.value.code == code, text[:80]
    for method in ["action.submit", "action.cancel", "obs.subscribe", "ping"]:
        for params in [
            None,
            7,
            [],
            ["a", "stop", {}, None, None, None, None, None],
            {"action_id": 7},
        ]:
            agent.send(id="odd", method=method, params=params)
            with pytest.raises(AwpError) as error:
                agent.answer("odd")
            assert error.value.code == 1002
    wait_until(lambda: daemon.status()["counters"]["malformed_messages"] == 29)
    assert agent.outcome(agent.submit("move_to_pose", pose(0.05, 0, 0.4))) == ("completed", None)


@pytest.mark.parametrize(
    ("kind", "params", "fields", "code", "words"),
    [
        ("move_joints", {"q_rad": [0.1] * 6}, {}, 3001, "has 6 values; give 7"),
        ("move_joints", {"q_rad": [1e308] * 7}, {}, 3001, "no position"),
        ("move_joints", {"q_rad": [45] * 7}, {}, 4002, "degrees"),
        ("move_to_pose", pose(0.1, 0), {}, 3001, "length"),
        ("move_to_pose", pose(0.1, 0, 0.4) | {"max_velocity": 0.1}, {}, 3001, "max_velocity_mps"),
        ("move_to_pose", pose(0.1, 0, 0.4) | {"max_velocity_mps": 0}, {}, 3001, "above 0"),
        ("move_to_pose", pose(0.1, 0, 0.4) | {"max_velocity_mps": 9}, {}, 4002, "0.5 or less"),
        (
            "move_to_pose",
            {"pose": {"frame": "base", "p_m": [0, 0, 0.3], "q": [0] * 4}},
            {},
            3001,
            "unit",
        ),
        (
            "move_to_pose",
            pose(0.1, 0, 0.4),
            {"basis_ts_mono_ns": None},
            3007,
            "give basis_ts_mono_ns",
        ),
        ("move_to_pose", pose(0.1, 0, 0.4), {"basis_ts_mono_ns": 10**12}, 3007, "future"),
        ("move_to_pose", pose(0.1, 0, 0.4), {"deadline_ms": 0}, 1002, "nonzero"),
        ("move_to_pose", pose(0.1, 0, 0.4), {"action_id": "x" * 129}, 1002, "128"),
    ],
)
def test_a_bad_submission_names_its_fault_and_moves_nothing(
    daemon, kind, params, fields, code, words
):
    agent, before = Agent(daemon).open(), daemon.arm()["q"]
    with pytest.raises(AwpError) as error:
        agent.submit(kind, params, **fields)
    assert (error.value.code, words in error.value.data["detail"]) == (code, True), error.value
    assert agent.observe()["q_rad"] == before


def test_the_default_profile_refuses_a_submission_with_no_basis(daemon):
    agent = Agent(daemon).open()
    with pytest.raises(AwpError) as error:
        agent.call("action.submit", action_id="a", type="move_to_pose", params=pose(0.1, 0, 0.4))
    assert error.value.code == 3007


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.recv(10)
    return closed.value.rcvd.code


def test_an_oversized_message_is_refused_from_its_header(daemon):
    socket = websocket(daemon.url, daemon.token)
    socket.socket.sendall(b"\x81\xff" + (2**40).to_bytes(8) + bytes(4))
    assert close_code(socket) == 1009


@pytest.mark.parametrize("message", ["text", b"AWPF", binary_frame(1, 1, 0, b"") + b"\0"])
def test_a_malformed_frame_closes_only_its_stream(daemon, message):
    agent = Agent(daemon).open()
    stream = websocket(agent.endpoint("ws")["url"], agent.ready["session_token"])
    stream.send(message)
    assert close_code(stream) == 1002
    assert agent.outcome(agent.submit("stop")) == ("completed", None)


@pytest.mark.parametrize(
    ("path", "token", "options", "status"),
    [
        ("", None, {}, 401),
        ("", "awpd_not_the_token", {}, 401),
        ("/?token=x", True, {}, 400),
        ("/stream", True, {}, 401),
        ("", True, {"origin": "http://example.org"}, 403),
        ("", True, {"origin": "http://127.0.0.1:1"}, 403),
        ("", True, {"origin": "null"}, 403),
        ("", True, {"subprotocols": None}, 400),
    ],
)
def test_the_handshake_refuses(daemon, path, token, options, status):
    with pytest.raises(InvalidStatus) as refusal:
        websocket(daemon.url + path, daemon.token if token is True else token, **options)
    assert refusal.value.response.status_code == status
    websocket(daemon.url, daemon.token, origin=daemon.url.replace("ws", "http")).close()


@pytest.mark.parametrize("method", ["ping", "world.manifest"])
@pytest.mark.parametrize("reads", [True, False])
def test_a_flood_is_slowed_and_disturbs_no_other_session(new_daemon, start_policy, method, reads):
    daemon = new_daemon(mock_config("start = [-1.9, 0]", "stream_watchdog_ms = 1000")).start()
    policy = start_policy(daemon, "stream", "0.05", "0")
    flooder = websocket(daemon.url, daemon.token, max_queue=None if reads else 1)
    agent = {"name": "flood", "version": "0", "vendor": "awpd"}
    hello = {"protocol_versions": ["0.1"], "agent": agent, "consumes_modalities": ["none"]}
    flooder.send(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}))
    text = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"origin_ns": 0}}
    ).encode()
    flood = (bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text) * (
        20_000 if method == "ping" else 1500
    )

    def send():
        with pytest.raises(OSError):
            for _ in range(50):
                flooder.socket.sendall(flood)

    sender = threading.Thread(target=send)
    sender.start()
    if reads:
        wait_until(lambda: daemon.status()["counters"]["throttled_messages"] > 0)
    observer = Agent(daemon).open(embodiment=None)
    for _ in range(20):
        assert observer.observe()["dq_radps"][0] == pytest.approx(0.05, abs=1e-3)
        time.sleep(0.05)
    assert policy.poll() is None and daemon.arm()["last_stop"] is None
    flooder.socket.shutdown(2)
    sender.join()


def test_an_observer_cannot_command_the_arm(new_daemon):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 5000")).start()
    holder = Agent(daemon).open()
    servo = holder.submit("servo")
    for binding in BINDINGS:
        observer = Agent(daemon).open(embodiment=None).use(binding)
        observer.channels = holder.channels
        observer.stream_for(0.1, "dq_radps", [0.5, 0])
    observer.attachment.stop()
    assert_still(daemon, 0.1)
    assert (Commands(daemon).q == 0).all()
    assert holder.statuses(servo)[-1]["state"] == "executing"


def test_setpoints_that_are_waiting_together_count_as_their_newest(new_daemon):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 1000")).start()
    agent = Agent(daemon).open().use("ws")
    servo = agent.submit("servo")
    agent.stream_for(0.05, "dq_radps", [0, 0])
    burst, payloads = b"", [b'{"dq_radps": [0.8, 0]}'] * 550 + [b'{"dq_radps": [0, 0]}']
    for seq, payload in enumerate(payloads, 100):
        frame = binary_frame(agent.channels["servo_arm"], seq, agent.clock_ns(), payload)
        burst += bytes([0x82, 0x80 | len(frame), 0, 0, 0, 0]) + frame
    agent.stream.socket.sendall(burst)
    assert agent.wait_for(servo)["stream"]["last_seq"] == 650
    assert (Commands(daemon).q == 0).all()


def test_idle_handshakes_make_room_for_one_that_is_quick(daemon):
    url = urlsplit(daemon.url)
    idle = [create_connection((url.hostname, url.port)) for _ in range(300)]
    assert Agent(daemon).open().observe()
    assert daemon.descriptors()[1] < 100
    for each in idle:
        each.close()
