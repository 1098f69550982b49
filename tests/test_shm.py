"""The `shm` binding, as a stranger's client meets it."""

import ctypes
import hashlib
import mmap
import os
import random
import time
from pathlib import Path

import pytest
from harness import shm
from harness.agent import Agent
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, wait_until

PACKED = {"channel": "proprio_packed", "rate_hz": 1000}
RESYNC = 0x08
PUNCH_HOLE = 0x03


def attach(daemon, embodiment="arm_01"):
    return Agent(daemon).open(embodiment, subscribe=["proprio", PACKED]).use("shm")


def test_frames_are_awp_frames_and_each_is_in_the_audit_log(daemon):
    agent = attach(daemon)
    first = wait_until(agent.attachment.read_observation)
    time.sleep(0.02)
    later = wait_until(agent.attachment.read_observation)
    assert first["flags"] & RESYNC and not later["flags"] & RESYNC
    assert first["channel_id"] == agent.channels["proprio_packed"]
    assert later["seq"] - first["seq"] == later["cycle"] - first["cycle"]
    assert later["ts_mono_ns"] + agent.attachment.regions["clock_origin_ns"] <= time.monotonic_ns()
    assert (
        later["p_m"] == pytest.approx([0, 0, 0.4]) and list(later["q"]) == agent.observe()["q_rad"]
    )
    agent.close()
    assert agent.attachment.link.recv(1) == b""
    time.sleep(0.05)
    last = agent.attachment.read_observation()
    daemon.terminate()
    assert agent.attachment.read_observation() == last, "the writes went on after the close"
    log = (daemon.audit_dir / f"{agent.ready['session_id']}.jsonl").read_text()
    assert all(
        hashlib.sha256(frame["payload"]).hexdigest() in log for frame in (first, later, last)
    )


def test_an_agent_that_stops_reading_gets_fewer_frames_until_it_reads_again(daemon):
    attachment = attach(daemon).attachment
    before = wait_until(attachment.read_observation)
    time.sleep(1.5)
    idle = wait_until(attachment.read_observation)
    assert idle["seq"] - before["seq"] < 300 < idle["cycle"] - before["cycle"]
    time.sleep(0.15)
    assert wait_until(attachment.read_observation)["seq"] > idle["seq"] + 20


def test_seq_keeps_rising_from_one_attachment_to_the_next(daemon):
    agent = attach(daemon)
    time.sleep(0.1)
    old = agent.attachment
    agent.use("shm")
    assert old.link.recv(1) == b""
    assert wait_until(agent.attachment.read_observation)["seq"] > old.read_observation()["seq"]


def test_the_stop_word_cancels_everything(new_daemon):
    daemon = new_daemon(mock_config("start = [-1.8, 0]")).start()
    agent = attach(daemon)
    running = agent.submit("move_joints", {"q_rad": [1.8, 0]})
    queued = agent.submit("move_joints", {"q_rad": [0, 1]}, preempt="queue")
    agent.attachment.stop()
    assert agent.outcome(running) == agent.outcome(queued) == ("cancelled", "cancelled_by_agent")
    assert_still(daemon)


def test_the_regions_are_sealed(daemon):
    attachment = attach(daemon).attachment
    libc = ctypes.CDLL(None, use_errno=True)
    for fd in attachment.fds:
        for change in [
            lambda fd=fd: os.ftruncate(fd, 0),
            lambda fd=fd: os.ftruncate(fd, 1 << 20),
            lambda fd=fd: os.pwrite(fd, b"x", 0),
            lambda fd=fd: mmap.mmap(fd, 4096),
        ]:
            with pytest.raises(PermissionError):
                change()
        assert libc.fallocate(fd, PUNCH_HOLE, ctypes.c_long(0), ctypes.c_long(4096)) == -1
    with pytest.raises(PermissionError):
        attachment.commands.madvise(mmap.MADV_REMOVE)


def test_a_scribbled_region_harms_only_its_own_stream(new_daemon):
    daemon = new_daemon(mock_config()).start()
    agent, observer, noise = attach(daemon), attach(daemon, None), random.Random(7)
    for first_byte in [192, 0]:  # The slot alone, and then the stop word too.
        servo = agent.submit("servo")
        for _ in range(200):
            agent.attachment.commands[first_byte:] = noise.randbytes(8768 - first_byte)
            agent.attachment.words[200 // 8] %= 300
            time.sleep(0.001)
        assert agent.outcome(servo)[0] in ("failed", "cancelled")
    assert (Commands(daemon).q == 0).all()
    assert wait_until(observer.attachment.read_observation)["q"] == (0, 0)
    agent.close()
    daemon.terminate()
    daemon.command("audit", "verify")


@pytest.mark.parametrize("wrong", [{"session_token": "awpd_none"}, {"version": 2}, {"type": "x"}])
def test_a_wrong_handshake_is_refused_with_a_reason(daemon, wrong):
    agent = Agent(daemon).open()
    link = shm.connect(agent.ready["stream_endpoints"][0]["x-awpd.socket"])
    shm.send(
        link,
        **{"type": "attach", "version": 1, "session_token": agent.ready["session_token"]} | wrong,
    )
    answer, fds = shm.receive(link)
    assert (answer["type"], fds) == ("refused", []) and answer["reason"]


def test_attachments_leave_nothing_behind(daemon):
    status = daemon.status()

    def held():
        maps = Path(f"/proc/{status['rt_pid']}/maps").read_text().count("memfd:awpd-")
        return [maps] + [
            len(os.listdir(f"/proc/{status[key]}/fd")) for key in ("rt_pid", "gateway_pid")
        ]

    time.sleep(0.1)
    before = held()
    for _ in range(60):
        attach(daemon, None).close()
    wait_until(lambda: held() == before, what="every mapping and descriptor to go")
