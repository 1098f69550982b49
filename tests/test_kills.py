"""Each process is killed or frozen at seeded moments. `AWPD_KILLS` says how often."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import time

import numpy as np
import pytest
from harness.agent import Agent
from harness.commands import ROUNDING, Commands, assert_smooth
from harness.daemon import BINARIES, is_alive, mock_config, wait_until

KILLS = int(os.environ.get("AWPD_KILLS", 20))
SEED = int(os.environ.get("AWPD_KILLS_SEED", 1))
SPEED = 0.3
# The stream's watchdog or the gateway's, and then the stop from SPEED; in cycles.
NOTICE_CYCLES, BRAKING_CYCLES = 200, 270
CONFIG = mock_config(
    safety="stream_watchdog_ms = 150", top="[audit]\nsegment_mb = 1\npayloads = true"
)
FATES = [(victim, signal.SIGKILL) for victim in ("policy", "gateway", "daemon", "both")]
FATES += [(victim, signal.SIGSTOP) for victim in ("policy", "gateway", "daemon")]


def commands_so_far(daemon):
    """Once the record has caught up with this moment."""
    now_ns = time.monotonic_ns()

    def found():
        commands = Commands(daemon)
        return commands if commands.times_ns[-1:] > now_ns else None

    return wait_until(found, what="commands")


def assert_stops_and_stays(daemon, struck_ns):
    """Counts cycles and not time, so a machine that stalls changes nothing."""
    allowed = NOTICE_CYCLES + BRAKING_CYCLES

    def after():
        commands = Commands(daemon)
        later = commands.q[commands.times_ns > struck_ns]
        return [later] if len(later) > allowed + 30 else None

    (q,) = wait_until(after, what="commands")
    assert np.ptp(q[allowed:], axis=0).max() == 0, "the robot moves on"


def assert_only_as_asked(daemon, since_ns, direction):
    commands = Commands(daemon)
    q = commands.q[commands.times_ns > since_ns]
    steps = np.diff(q, axis=0) * [direction * 1000, 1000]
    assert (steps[:, 1] == 0).all() and (steps > -ROUNDING).all() and (steps <= SPEED * 1.01).all()
    assert_smooth(q)


def one_round(daemon, draw, restarts_s):
    (victim, how), direction = draw.choice(FATES), -np.sign(daemon.arm()["q"][0]) or 1
    status, began_ns = daemon.status(), time.monotonic_ns()
    command = [
        BINARIES / "awpd-test-policy",
        daemon.state_dir,
        "stream",
        str(SPEED * direction),
        "0",
    ]
    quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as policy:
        gateway, rt = status["gateway_pid"], status["rt_pid"]
        pids = {"policy": [policy.pid], "gateway": [gateway], "daemon": [rt], "both": [gateway, rt]}
        # Half of the blows fall while it connects and attaches.
        time.sleep(draw.uniform(0, draw.choice([0.015, 0.5])))
        for pid in pids[victim]:
            os.kill(pid, how)
        if how == signal.SIGSTOP and victim == "daemon":
            time.sleep(draw.choice([0.01, 0.6]))
            os.kill(rt, signal.SIGCONT)
            time.sleep(0.05)
        # A policy that lives on may ask for more, and rightly get it.
        if victim != "policy" and not (victim == "gateway" and how == signal.SIGSTOP):
            policy.kill()
        struck_ns = time.monotonic_ns()
        if how == signal.SIGKILL and rt in pids[victim]:
            daemon.process.wait()
            assert_only_as_asked(daemon, began_ns, direction)
            (daemon.folder / "commands.txt").unlink()
            started_s = time.monotonic()
            daemon.start()
            restarts_s.append(time.monotonic() - started_s)
            assert np.ptp(commands_so_far(daemon).q, axis=0).max() == 0, "an old command runs"
            wait_until(lambda: not is_alive(gateway), what="the old gateway's end")
        else:
            assert_stops_and_stays(daemon, struck_ns)
            assert_only_as_asked(daemon, began_ns, direction)
        policy.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(gateway, signal.SIGCONT)
    wait_until(lambda: daemon.status()["gateway_pid"], what="a gateway")
    free_the_arm(daemon)
    return victim, how.name


def free_the_arm(daemon):
    def is_free():
        # Once this is answered, the gateway has heard of every earlier connection.
        Agent(daemon).socket.close()
        sessions = daemon.status()["sessions"]
        for session in sessions:
            daemon.command("kick", session["id"], check=False)
        return not sessions

    wait_until(is_free, what="the sessions' end")


@pytest.mark.timeout(120 + 5 * KILLS)
def test_kills_and_freezes_move_nothing_break_no_log_and_leave_nothing_behind(new_daemon):
    daemon, draw = new_daemon(CONFIG).start(), random.Random(SEED)
    descriptors, fates, restarts_s = daemon.descriptors(), collections.Counter(), []
    for _ in range(KILLS):
        fates[one_round(daemon, draw, restarts_s)] += 1
    print(dict(fates), f"the slowest restart took {max(restarts_s, default=0):.2f} s")
    # A restart that waits for something is slow every time, and a stall of the machine only once.
    assert not restarts_s or np.median(restarts_s) < 1
    wait_until(lambda: all(np.less_equal(daemon.descriptors(), descriptors)), what="descriptors")
    wait_until(lambda: "not closed" not in daemon.command("audit", "verify").stdout)
    daemon.terminate()
    left = [path for path in daemon.state_dir.rglob("*") if path.is_file()]
    assert not [path for path in left if path.suffix == ".new" or path.name[0] == "."]
