"""Input far past each stated limit is refused at once, by processes with a cap on their memory."""

import contextlib
import json
import struct
import time
from socket import create_connection
from urllib.parse import urlsplit

import pytest
from harness import shm
from harness.agent import Agent, AwpError, pose, websocket
from harness.daemon import MEMORY_CAP, awpd, mock_config, sensor, wait_until
from harness.rigs import ROBOTS, example
from harness.webtransport import WebTransport
from websockets.exceptions import ConnectionClosed

HUGE = 2**32 - 1


@pytest.fixture
def capped(new_daemon, start_policy):
    """Its arm must cruise on through whatever the test does."""
    config = mock_config("start = [-1.9, 0]", "stream_watchdog_ms = 2000")
    daemon = new_daemon(config).start()
    policy = start_policy(daemon, "stream", "0.02", "0")
    yield daemon
    assert daemon.status()["gateway_restarts"] == 0, daemon.log()
    assert policy.poll() is None and daemon.arm()["last_stop"] is None


@contextlib.contextmanager
def timed(what):
    began_s = time.monotonic()
    yield
    print(f"{(time.monotonic() - began_s) * 1000:.0f} ms: {what}")


def refusal(agent, method, params, id=None):
    with timed(f"{method} {params[:20]}"), pytest.raises(AwpError) as error:
        agent.socket.send(f'{{"jsonrpc":"2.0","id":"x","method":"{method}","params":{params}}}')
        agent.answer(id)
    return error.value.data["detail"]


def assert_hangs_up(link, start):
    """Sends without end."""
    link.settimeout(20)
    with timed(start[:20]), link, pytest.raises(ConnectionError):
        link.sendall(start)
        for _ in range(10_000):
            link.sendall(b"x" * 65536)


def test_control_messages(capped):
    agent = Agent(capped).open(None)
    submission = '{"action_id":"a","type":"stop","params":{"x":%s}}'
    objects = "[" + ",".join(['{"":0}'] * 140_000) + "]"
    assert "50000 values" in refusal(agent, "action.submit", submission % objects)
    assert "recursion" in refusal(agent, "action.submit", submission % ("[" * 40_000))
    task = {"task": {"content": [{"type": "text", "text": '\\",[{' * 140_000}]}}
    assert "64 KiB" in refusal(agent, "task.update", json.dumps(task), "x")
    hello = {
        "protocol_versions": ["0.1"],
        "agent": dict.fromkeys(["name", "version", "vendor"], ""),
    }
    hello["consumes_modalities"] = list(map(str, range(40_000)))
    assert "16 KiB" in refusal(agent, "initialize", json.dumps(hello), "x")
    # The dearest message within the limits.
    objects = "[" + ",".join(['{"":0}'] * 24_990) + "]"
    assert "not granted" in refusal(agent, "action.submit", submission % objects, "x")


def test_a_chunk(new_daemon):
    agent = Agent(new_daemon(mock_config()).start()).open()
    with timed("a chunk"):
        _, detail = agent.refusal("follow_chunk", {"q_rad": [[0, 0]] * 16_000, "dt_ms": 1})
    assert "give 1 to 1000" in detail


def test_messages_and_requests_without_end(capped):
    url = urlsplit(capped.url)
    assert_hangs_up(create_connection((url.hostname, url.port)), b"GET / HTTP/1.1\r\nX: ")
    for path in ("agents/shm.sock", "operator.sock"):
        assert_hangs_up(shm.connect(capped.state_dir / path), struct.pack("<I", HUGE))
    socket = websocket(capped.url, capped.token)
    with timed("fragments"), pytest.raises(ConnectionClosed):
        socket.send("x" * 65536 for _ in range(10_000))


def test_the_attachments_second_message_and_its_nesting(capped):
    agent = Agent(capped).open(None)
    path = agent.endpoint("shm")["x-awpd.socket"]
    for message in (struct.pack("<I", HUGE), struct.pack("<I", 1 << 20) + b"\x91" * (1 << 20)):
        with shm.connect(path) as link, timed("mapped"):
            shm.send(link, type="attach", version=1, session_token=agent.ready["session_token"])
            assert shm.receive(link)[0]["type"] == "regions"
            link.sendall(message)
            assert shm.receive(link)[0]["type"] == "refused"


def test_a_webtransport_record(capped):
    agent = Agent(capped).open(None)
    link = WebTransport(agent.endpoint("webtransport")["url"], capped.ca_file)
    link.hello(agent.ready["session_token"])
    with timed("a record"):
        with link.sending():
            link.quic.send_stream_data(link.own_stream, struct.pack("<I", HUGE))
        assert "16 KiB" in link.close_reason()


def test_observers_and_connections(capped):
    with timed("observers"), pytest.raises(AwpError, match="64"):
        _held = [Agent(capped, pings=False).open(None, []) for _ in range(65)]
    with (
        timed("connections"),
        contextlib.ExitStack() as held,
        pytest.raises(Exception, match="HTTP"),
    ):
        for _ in range(257):
            held.callback(websocket(capped.url, capped.token).close)


def test_queued_actions_and_tokens(daemon):
    agent = Agent(daemon).open()
    agent.submit("move_to_pose", pose(0.4, 0.4, 0.4) | {"max_velocity_mps": 0.03})
    for _ in range(4):
        agent.submit("move_to_pose", pose(0, 0, 0.4), preempt="queue")
    assert agent.refusal("move_to_pose", pose(0, 0, 0.4), preempt="queue")[0] == 3003
    for number in range(256):
        daemon.command("token", "create", f"t{number}")
    assert "256 tokens" in complaint("token", "create", "last", "--state-dir", daemon.state_dir)


def test_standing_approvals(new_daemon):
    config = (
        'safety.requires_approval = ["move_to_pose"]\n[[robot]]\nenvelope.max_action_rate_hz = 200'
    )
    daemon = new_daemon(config).start()
    agent = Agent(daemon).open()
    approver = Agent(daemon, token=(daemon.state_dir / "approver.token").read_text())

    def move(number):
        params = pose(0, 0, 0.4) | {"max_velocity_mps": 0.1 + number / 1000}
        action_id = agent.submit("move_to_pose", params)
        return params, agent.call("action.status", action_id=action_id)["state"]

    for number in range(65):
        params, _ = move(number)
        asked = wait_until(lambda: approver.notes and approver.notes.pop())
        scope = {"type": "move_to_pose", "predicate": {"const": params}}
        standing = {"scope": scope, "expires_at_ns": 10**12}
        answer = {"approval_id": asked["approval_id"], "decision": "approve", "standing": standing}
        approver.call("safety.approval.respond", **answer)
    assert move(64)[1] != "pending_approval" == move(0)[1]


def test_snapshots_and_statuses(new_daemon):
    config = 'mode = "lockstep"\nlockstep.tick_ms = 1\nsafety.max_duration_ms = 100000'
    daemon = new_daemon(config).start()
    agent = Agent(daemon).open(subscribe=[], admin=["snapshot"])
    for number in range(4096):
        agent.send(id=f"s{number}", method="world.snapshot", params={})
    agent.answer("s4095")
    assert "4096 snapshots" in refusal(agent, "world.snapshot", "{}", "x")

    agent.submit("move_to_pose", pose(0.4, 0.4, 0.4) | {"max_velocity_mps": 0.01})
    for tick in range(0, 51_000, 1000):
        agent.call("world.tick", expected_tick=tick, count=1000)
    with timed("a resume"), pytest.raises(AwpError, match="are not kept"):
        Agent(daemon).resume(agent)


def chain(count, name="j"):
    link = '<link name="l{0}"/><joint name="{2}{0}" type="continuous">'
    link += '<parent link="l{1}"/><child link="l{0}"/></joint>'
    links = "".join(link.format(number + 1, number, name) for number in range(count))
    return f'<robot name="r"><link name="l0"/>{links}</robot>'


def complaint(*args):
    with timed(args[0]):
        done = awpd(*args, check=False, wrapper=MEMORY_CAP)
    assert done.returncode == 1, done.stderr
    return done.stderr


def test_files(tmp_path):
    config, urdf = tmp_path / "awpd.toml", tmp_path / "arm.urdf"
    assert "4 MiB" in complaint("check", "/dev/zero")
    assert "4 MiB" in complaint("init", "--urdf", "/dev/zero")
    for text, words in [
        (chain(30_000), "2000"),
        (chain(900), "128"),
        (chain(1, "j" * 1_000_000), "100"),
        ("<robot>" + "<a>" * 1_000_000, "awpd: "),
    ]:
        urdf.write_text(text)
        assert words in complaint("init", "--urdf", urdf)
    so101 = example("robots/so101.toml").replace("calibration.json", "/dev/zero")
    for text, words in [
        ("a = " + "[" * 1_000_000, "line 1"),
        (
            so101.replace("so101.urdf", f"{ROBOTS}/so_arm_description/urdf/so101.urdf"),
            "calibration",
        ),
        (sensor(width=8000, height=8000), "32 MiB"),
    ]:
        config.write_text(text)
        assert words in complaint("check", config)


def test_logs(tmp_path):
    log = tmp_path / "s_0000000000000001.jsonl"
    log.symlink_to("/dev/zero")
    assert "line 1" in complaint("audit", "verify", tmp_path)
    assert "line 1" in complaint("replay", log)
    log.unlink()
    for line in ["[" * 10_000_000, "[" + ",".join(['{"":0}'] * 6_000_000) + "]"]:
        log.write_text(line + "\n")
        assert "line 1" in complaint("audit", "verify", tmp_path)
        assert "line 1" in complaint("replay", log)
