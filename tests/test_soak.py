"""A policy at 1 kHz, a camera, and clients that come and go, for `AWPD_SOAK_S` seconds."""

import itertools
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import zstandard
from harness.agent import BINDINGS, Agent
from harness.daemon import AWPD, resident_mib, sensor, wait_until
from harness.python import environment

SECONDS = int(os.environ.get("AWPD_SOAK_S", 120))
# Allocators keep some of what they have once needed.
GROWTH_MAX_MIB = 4
CONFIG = "[safety]\nwatchdog_ms = 5000\nstream_watchdog_ms = 5000\n"
CONFIG += sensor(width=640, height=480)
# A shared machine may hold a core up for long enough to stop the arm. The test counts those stops.
POLICY = """
import math, time, awpd
with awpd.connect() as robot:
    camera, start = robot.sensor("wrist"), robot.observe()
    while True:
        try:
            with robot.servo() as servo:
                print("moving", flush=True)
                while True:
                    swing = math.sin((robot.observe().cycle - start.cycle) / 500)
                    servo.send(q=start.q + 0.1 * swing)
                    camera.poll()
        except awpd.ActionEnded:
            time.sleep(0.5)
"""


def page_faults(pid):
    stats = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat"))
    fields = next(stat for stat in stats if "(awpd-rt)" in stat).rsplit(") ", 1)[1].split()
    return int(fields[7]) + int(fields[9])


def locked_pages_may_have_moved():
    """A count that grows while the kernel moves pages, if locked ones can be among them."""
    if Path("/proc/sys/vm/compact_unevictable_allowed").read_text().strip() == "0":
        return 0
    return int(re.search(r"pgmigrate_success (\d+)", Path("/proc/vmstat").read_text())[1])


def archived_mb_per_hour(daemon, session):
    """Of two channels at 1 kHz."""
    segments = list((daemon.audit_dir / "archive" / session).glob("*.zst"))[:10]
    assert segments, "soak for at least a minute, so that a segment is compressed"
    frames = 0
    for path in segments:
        with zstandard.open(path) as segment:
            frames += segment.read().count(b'"kind":"frame"')
    return sum(path.stat().st_size for path in segments) * 7.2 / frames


def visit(daemon, binding, leaves_politely):
    image = "wrist" if binding == "shm" else "wrist_jpeg"
    agent = Agent(daemon).open(None, ["proprio", image]).use(binding)
    agent.frame("proprio")
    agent.frame(image)
    if leaves_politely:
        return agent.close()
    agent.socket.close()
    if agent.stream:
        agent.stream.close()
    daemon.command("kick", agent.ready["session_id"])


def lines_of(daemon, session):
    for path in sorted((daemon.audit_dir / "archive" / session).glob("*.jsonl*")):
        with (zstandard.open if path.suffix == ".zst" else open)(path, "rt") as segment:
            yield from segment
    with (daemon.audit_dir / f"{session}.jsonl").open() as live:
        yield from live


@pytest.mark.slow
@pytest.mark.timeout(300 + 2 * SECONDS)
def test_nothing_grows_the_loop_takes_no_page_fault_and_no_record_is_lost(new_daemon):
    daemon = new_daemon(CONFIG).start().with_patterns("wrist")
    options = {"env": environment(daemon), "stdout": subprocess.PIPE}
    daemon.sensors.append(policy := subprocess.Popen([sys.executable, "-c", POLICY], **options))
    assert policy.stdout.readline() == b"moving\n"
    status, descriptors = daemon.status(), daemon.descriptors()
    pids, (session,) = [status["rt_pid"], status["gateway_pid"]], status["sessions"]
    faults, sizes_mib, began_s = page_faults(pids[0]), [], time.monotonic()
    moved = locked_pages_may_have_moved()
    for binding, leaves_politely in itertools.cycle(itertools.product(BINDINGS, [True, False])):
        visit(daemon, binding, leaves_politely)
        time.sleep(0.5)
        sizes_mib.append([resident_mib(pid) for pid in pids])
        if time.monotonic() - began_s > SECONDS:
            break
    faults, moved = page_faults(pids[0]) - faults, locked_pages_may_have_moved() - moved
    assert policy.poll() is None and daemon.status()["gateway_restarts"] == 0
    wait_until(lambda: all(np.less_equal(daemon.descriptors(), descriptors)), 30, "descriptors")
    stops = re.findall(r"arm_01 was stopped: ([^;]+)", daemon.log())
    print(f"stops: {stops}")
    assert len(stops) <= 1 + SECONDS // 1200
    daemon.terminate()

    _, early, _, late = (np.median(part, axis=0) for part in np.array_split(sizes_mib, 4))
    verified = subprocess.run([AWPD, "audit", "verify", daemon.audit_dir], capture_output=True)
    assert verified.returncode == 0 and b"not closed" not in verified.stdout
    last_seqs, frame = {}, re.compile(r'"method":"obs.frame".*"channel_id":(\d+),.*"seq":(\d+)')
    for found in filter(None, map(frame.search, lines_of(daemon, session["id"]))):
        assert int(found[2]) == last_seqs.get(found[1], 0) + 1
        last_seqs[found[1]] = int(found[2])
    print(f"{len(sizes_mib)} visits; MiB {early} then {late}; {faults} faults; frames {last_seqs}")
    assert (late - early < GROWTH_MAX_MIB).all()
    print(f"{(disk_mb := archived_mb_per_hour(daemon, session['id'])):.0f} MB an hour")
    assert disk_mb < 600
    assert max(last_seqs.values()) > 500 * SECONDS
    if faults and (moved or not status["realtime"]):
        why = "page faults were not judged: run as root, with vm.compact_unevictable_allowed = 0"
        warnings.warn(why, stacklevel=1)
    else:
        assert faults == 0
