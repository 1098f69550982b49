"""A daemon under load, and its figures."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.daemon import Daemon
from harness.python import environment

Row = dict[str, str | int | float]
Rows = Iterator[Row]

RUN_S = 6
# Each joint swings, so that the limiter has all of them to prove.
POLICY = """
import math, sys, awpd
with awpd.connect(arm=sys.argv[1]) as robot, robot.servo(sync=False) as servo:
    start = robot.observe()
    print("moving", flush=True)
    while True:
        servo.send(q=start.q + 0.04 * (1 - math.cos((robot.observe().cycle - start.cycle) / 500)))
"""


@contextlib.contextmanager
def new_daemon(config: str = "") -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), config)
        try:
            yield daemon
        finally:
            stop_policies(daemon)
            daemon.destroy()


def start_policy(daemon: Any, arm: str = "arm_01") -> None:
    command = [sys.executable, "-c", POLICY, arm]
    policy = subprocess.Popen(command, env=environment(daemon), stdout=subprocess.PIPE)
    daemon.sensors.append(policy)
    if not (policy.stdout and policy.stdout.readline()):
        raise RuntimeError("the policy did not start")


def stop_policies(daemon: Any) -> None:
    for policy in daemon.sensors:
        policy.kill()


def cpu_s(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def rest() -> None:
    time.sleep(0.1)


def watch(daemon: Any, load: Callable[[], object] = rest) -> tuple[dict[str, Any], float]:
    """Repeats `load` for a while. Gives the loop's timing, and the gateway's CPU in %."""
    gateway = json.loads(daemon.command("status", "--json", "--reset-timing").stdout)["gateway_pid"]
    began_s, used_s = time.monotonic(), cpu_s(gateway)
    while time.monotonic() < began_s + RUN_S:
        load()
    percent = 100 * (cpu_s(gateway) - used_s) / (time.monotonic() - began_s)
    if any(process.poll() is not None for process in daemon.sensors):
        raise RuntimeError("a process of the measurement ended early")
    return daemon.status()["timing"], percent
