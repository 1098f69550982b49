"""The flight recorder, the metrics, `awpd top`, `awpd doctor` and `awpd measure`."""

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import struct
import subprocess
import termios
import time
import urllib.error
import urllib.request

import numpy as np
import pyte
from harness.agent import Agent
from harness.daemon import AWPD, awpd, is_readable, mock_config, wait_until
from mcap.reader import make_reader
from prometheus_client.openmetrics.parser import text_string_to_metric_families

PATIENT = "stream_watchdog_ms = 600"


def flights(daemon):
    return sorted(daemon.state_dir.glob("flights/*.mcap"))


def starve(daemon, **opening):
    """Streams towards a target, and falls silent."""
    agent = Agent(daemon).open(**opening)
    servo = agent.submit("servo")
    agent.stream_for(0.3, "q_rad", [0.45, 0])
    assert agent.outcome(servo) == ("failed", "watchdog")
    return agent


def test_a_stop_that_nobody_asked_for_is_recorded_with_its_cause(new_daemon, tmp_path):
    daemon = new_daemon(mock_config("lag_ms = 20", PATIENT)).start()
    agent = Agent(daemon).open()
    agent.submit("move_joints", {"q_rad": [0, 1]})
    agent.close()
    assert daemon.command("flights").stdout == "no stop has been recorded\n"
    starve(daemon)
    (path,) = wait_until(lambda: flights(daemon))
    why = "arm_01 was stopped: no valid setpoint came for 600 ms"
    assert daemon.command("flights").stdout == f"{path}\n  {why}\n"
    daemon.command("flights", "--out", copy := tmp_path / "stop.mcap")
    assert "choose a new name" in daemon.command("flights", "--out", copy, check=False).stderr

    with copy.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        (facts,) = reader.iter_metadata()
        messages = list(reader.iter_messages())
    assert facts.metadata == {"version": "1", "why": why, "joints": '["j1","j2"]'}
    topics = {"/motion": [], "/stop": []}
    for schema, channel, message in messages:
        fields = json.loads(message.data)
        assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
        assert fields.keys() <= json.loads(schema.data)["properties"].keys()
        assert abs(message.log_time / 1e9 - time.time()) < 60
        topics[channel.topic].append(fields)
    assert [entry["message"] for entry in topics["/stop"]] == [why]
    streamed = [
        each for each in topics["/motion"] if each["phase"] == "servo" and "asked_q" in each
    ]
    asked, commanded, measured = np.array(
        [[each[key][0] for key in ("asked_q", "commanded_q", "q")] for each in streamed]
    ).T
    assert (asked == 0.45).all() and (commanded - measured).max() > 0.01
    assert commanded[0] < 0.01 and measured[-1] > 0.4 and topics["/motion"][-1]["phase"] == "idle"


def test_routine_stops_push_out_only_their_own_kind(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    daemon.command("estop")
    (rare,) = wait_until(lambda: flights(daemon))
    daemon.command("release")
    old = [
        rare.with_name(f"2020{day:04}T000000.000Z-arm_01-StreamWatchdog.mcap") for day in range(50)
    ]
    for path in old:
        path.touch()
    starve(daemon)
    daemon.terminate()
    assert flights(daemon)[:-1] == [*old[1:], rare]


def get(daemon, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(daemon.status()["console_url"] + path, headers=headers)
    try:
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=10
        )
    except urllib.error.HTTPError as refusal:
        answer = refusal
    return answer.status, answer.read().decode()


def test_metrics_and_status_are_behind_a_token_that_sees_everything(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    watching = daemon.command("token", "create", "watching", "--observe-only").stdout.strip()
    narrow = daemon.command("token", "create", "narrow", "--channel", "proprio").stdout.strip()
    for path in ("/metrics", "/status"):
        codes = [get(daemon, path, token)[0] for token in (None, "x" * 43, narrow, watching)]
        assert codes == [401, 401, 403, 200]
    assert json.loads(get(daemon, "/status", daemon.token)[1])["approvals"] is None
    assert [get(daemon, path)[0] for path in ("/", "/../agent.token", "/awpd/")] == [200, 404, 404]

    starve(daemon)
    daemon.command("estop")

    def scrape():
        families = text_string_to_metric_families(get(daemon, "/metrics", watching)[1])
        samples = [sample for family in families for sample in family.samples]
        return {(each.name, *each.labels.values()): each.value for each in samples}

    wait_until(lambda: scrape().get(("awpd_stops_total", "arm_01", "EStop")))
    values = scrape()
    assert values["awpd_stops_total", "arm_01", "StreamWatchdog"] == 1
    assert values["awpd_estop_engaged",] == values["awpd_sessions",] == 1
    assert values["awpd_cycles_total",] > 500 and values["awpd_cycle_seconds", "work", "50"] > 0


def test_a_request_that_is_too_long_or_no_get_is_dropped_at_once(daemon):
    for request in (b"GET / HTTP/1.1\r\nA: " + b"a" * 20_000, b"POST / HTTP/1.1\r\n"):
        address = ("127.0.0.1", int(daemon.url.rsplit(":", 1)[1]))
        with (
            socket.create_connection(address, 3) as link,
            contextlib.suppress(ConnectionResetError),
        ):
            link.sendall(request)
            assert link.recv(100) == b""


class Terminal:
    def __init__(self, *command):
        self.port, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], env={"TERM": "xterm"}, **streams
        )
        self.screen, self.written = pyte.Screen(120, 30), b""
        self.stream = pyte.ByteStream(self.screen)

    def shows(self, pattern):
        def found():
            while is_readable(self.port, 0):
                self.written += (written := os.read(self.port, 65536))
                self.stream.feed(written)
            return re.search(pattern, "\n".join(self.screen.display))

        return wait_until(found, what=pattern)


def test_top_shows_joints_sessions_and_the_last_stop_and_knows_when_it_is_stale(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    assert "needs a terminal" in daemon.command("top", check=False).stderr
    top = Terminal(AWPD, "top", "--state-dir", daemon.state_dir)
    try:
        starve(daemon, task={"content": [{"type": "text", "text": "wipe \x1b]0;title\x07"}]})
        top.shows(r"j1 +0\.450 rad +-2\.00 ─{14}█─{9} 2\.00")
        top.shows(r"arm_01, \d+ s ago: no valid setpoint came for 600 ms")
        top.shows(r'"tests" on this machine\) holds arm_01, to "wipe')
        top.shows(r"lateness +median")
        print("\n".join(top.screen.display))
        assert b"\x1b]0;" not in top.written
        os.write(top.port, b"e")
        top.shows("E-STOP")
        os.kill(daemon.process.pid, signal.SIGSTOP)
        top.shows("STALE")
        os.write(top.port, b"q")
        assert top.process.wait(5) == 0
    finally:
        top.process.kill()


def test_doctor_gives_the_fix_for_each_finding(tmp_path):
    doctor = [AWPD, "doctor", "--seconds", "1", "--state-dir", tmp_path]
    bare = ["prlimit", "--rtprio=0", "--memlock=65536"]
    if os.getuid() == 0:
        bare += ["setpriv", "--bounding-set=-sys_nice,-ipc_lock"]
    done = subprocess.run([*bare, *doctor], capture_output=True, text=True)
    assert done.returncode == 1 and "2 of these findings" in done.stderr
    assert "LimitRTPRIO=80" in done.stdout and "LimitMEMLOCK=infinity" in done.stdout
    names = re.findall(r"^(?:ok|warning|PROBLEM) +(\w+)", done.stdout, re.M)
    assert {"kernel", "isolation", "governor", "memory", "jitter"} < set(names)
    assert done.stdout.count(" fix: ") == len(re.findall(r"^(warning|PROBLEM)", done.stdout, re.M))
    Terminal(*doctor).shows("measuring jitter")


def test_doctor_asks_a_running_daemon(new_daemon):
    daemon = new_daemon(mock_config("fault = 1")).start()
    said = daemon.command("doctor", "--seconds", "1", check=False).stdout
    assert re.search(r"PROBLEM +robot +arm_01 is offline.*\n.*a motor is too hot", said)
    assert "the daemon's latest cycle" in said
    assert "would disturb its robots" in daemon.command("measure", check=False).stderr


def test_no_second_loop_starts_beside_hardware(new_daemon, tmp_path):
    daemon, config = new_daemon(mock_config("hardware = true")).start(), tmp_path / "empty.toml"
    config.touch()
    for command in (["demo"], ["evidence", "--config", config]):
        assert "would disturb its robots" in daemon.command(*command, check=False).stderr


def test_measure_ends_in_a_table_and_a_plot_of_every_cycle(tmp_path):
    table, plot = awpd("measure", "--seconds", 1, "--state-dir", tmp_path).stdout.split("up to µs")
    rows = re.findall(r"^(lateness|work|sense to act)(?: +[\d.]+){4}$", table, re.M)
    assert len(rows) == 3, table
    lateness = (re.search(r"█ (\d+)", line[:31]) for line in plot.splitlines())
    cycles = int(re.search(r"(\d+) cycles ran", table)[1])
    assert sum(int(bar[1]) for bar in lateness if bar) == cycles > 0, plot
