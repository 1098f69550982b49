"""The machine fails the daemon: a blocked log, a full disk, no descriptors."""

import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from harness.agent import Agent
from harness.commands import Commands
from harness.daemon import mock_config, wait_until

CLONE_NEWNS = 0x20000
PATIENT = "stream_watchdog_ms = 2000"


def assert_serves(daemon):
    agent = Agent(daemon).open()
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [0.1, 0]})) == ("completed", None)
    agent.close()


def replace_gateway(daemon):
    restarts = daemon.status()["gateway_restarts"]
    os.kill(daemon.status()["gateway_pid"], signal.SIGKILL)
    wait_until(lambda: daemon.status()["gateway_restarts"] > restarts)


def test_a_blocked_standard_error_holds_nothing_up(new_daemon):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"x" * 4096)
    os.set_blocking(writing, True)
    daemon = new_daemon(mock_config()).start(stderr=writing)
    for command in ["estop", "release"]:
        daemon.command(command)
    replace_gateway(daemon)
    assert_serves(daemon)
    daemon.terminate()
    os.close(reading)
    os.close(writing)


def test_a_flood_of_one_message_is_cut_short_counted_and_hides_no_other(daemon):
    for _ in range(60):
        daemon.command("release")
    replace_gateway(daemon)
    daemon.terminate()
    lines = daemon.log().splitlines()
    written = sum("e-stop released" in line for line in lines)
    left_out = sum(int(line.split()[2]) for line in lines if "left out" in line)
    assert written <= 40 and written + left_out == 60
    assert "the gateway has ended" in daemon.log()


def test_a_stalled_latch_file_delays_neither_the_estop_nor_a_new_gateway(new_daemon, start_policy):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    policy = start_policy(daemon, "stream", "0.2", "0")
    # Opening a FIFO that nobody reads waits, as a write to a stalled disk does.
    latch = daemon.state_dir / "estop.latch"
    latch.unlink()
    os.mkfifo(latch)
    Agent(daemon).call("x-awpd.estop")
    assert "e_stop" in policy.stdout.readline()
    replace_gateway(daemon)
    assert Agent(daemon).open().refusal("stop")[0] == 3005


@pytest.mark.parametrize("process", ["rt_pid", "gateway_pid"])
def test_with_no_descriptors_left_the_arm_goes_on_and_the_estop_works(
    new_daemon, start_policy, process
):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    policy, watcher = start_policy(daemon, "stream", "0.1", "0"), Agent(daemon).open(None)
    pid, address = daemon.status()[process], urlsplit(daemon.url)
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, limits[1]))
    with socket.create_connection((address.hostname, address.port)):
        time.sleep(1.2)
        assert watcher.observe()["dq_radps"][0] == pytest.approx(0.1)
        watcher.call("x-awpd.estop")
        assert "e_stop" in policy.stdout.readline()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: "engaged" in (daemon.state_dir / "estop.latch").read_text())
    daemon.command("release")
    daemon.command("kick")
    assert_serves(daemon)
    assert daemon.status()["gateway_restarts"] == 0
    daemon.terminate()
    Commands(daemon).assert_smooth()
    assert "not closed" not in daemon.command("audit", "verify").stdout


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    # This process's mounts become its own, and so end with it.
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.namespaces
def test_a_full_disk_refuses_motion_keeps_the_estop_and_loses_no_record(small_disk, new_daemon):
    daemon = new_daemon(mock_config(top="[audit]\nmin_free_mb = 1"))
    daemon.state_dir = small_disk / "state"
    agent = Agent(daemon.start()).open(subscribe=[{"channel": "proprio", "rate_hz": 500}])
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(24 << 20))
    wait_until(lambda: "cannot write the audit log" in daemon.log())
    code, detail = agent.refusal("move_joints", {"q_rad": [0.1, 0]})
    assert code == 3002 and "min_free_mb" in detail
    daemon.command("estop")
    assert "engaged" in (daemon.state_dir / "estop.latch").read_text()
    daemon.command("release")

    (small_disk / "filler").unlink()
    wait_until(lambda: daemon.status()["audit"]["room_mb"] > 0)
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [0.1, 0]})) == ("completed", None)
    agent.close()
    daemon.terminate()
    assert ", closed" in daemon.command("audit", "verify").stdout
    (log,) = (daemon.state_dir / "audit").glob("*.jsonl")
    bodies = [json.loads(line)["body"] for line in log.read_text().splitlines()]
    logged = {body["seq"] for body in bodies if body.get("method") == "obs.frame"}
    assert {frame["seq"] for frame in agent.received} <= logged
