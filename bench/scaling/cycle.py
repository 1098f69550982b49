"""The real-time thread's work and lateness, with a Python policy at 1 kHz on each arm."""

import contextlib
import json
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from harness.agent import BINDINGS, Agent, websocket
from harness.python import connect

from .rig import Row, Rows, new_daemon, rest, start_policy, watch

JOINT = """<link name="l{0}"/><joint name="j{0}" type="revolute">
<parent link="l{1}"/><child link="l{0}"/><origin xyz="0.01 0 {2}"/><axis xyz="{3}"/>
<limit lower="-2" upper="2" velocity="2" effort="10"/></joint>"""
CHAIN = """[[robot]]
urdf = "chain.urdf"
all_joints = { max_acceleration_radps2 = 10, max_jerk_radps3 = 200 }
envelope = { aabb_m = [[-1, -1, 0], [1, 1, 1]] }
"""


def figures(daemon: Any, load: Callable[[], object] = rest) -> Row:
    timing, gateway_percent = watch(daemon, load)
    return {
        "Work, p50": timing["work"]["p50_us"],
        "Work, p99": timing["work"]["p99_us"],
        "Lateness, p50": timing["lateness"]["p50_us"],
        "Lateness, p99": timing["lateness"]["p99_us"],
        "Gateway's CPU, %": gateway_percent,
    }


def arms(count: int) -> str:
    further = (f'[[robot]]\nid = "arm_0{n}"\nprefix = "a{n}_"\n' for n in range(2, count + 1))
    return "[[robot]]\n" + "".join(further)


def robots() -> Rows:
    for count in (1, 2, 4):
        with new_daemon(arms(count)) as daemon:
            daemon.start()
            for number in range(1, count + 1):
                start_policy(daemon, f"arm_0{number}")
            yield {"Arms, each with a gripper": count, **figures(daemon)}


def joints() -> Rows:
    for count in (2, 4, 8, 16):
        axes = ["0 0 1", "0 1 0"]
        parts = (JOINT.format(n, n - 1, 0.8 / count, axes[n % 2]) for n in range(1, count + 1))
        with new_daemon(CHAIN) as daemon:
            urdf = f'<robot name="chain"><link name="l0"/>{"".join(parts)}</robot>'
            (daemon.folder / "chain.urdf").write_text(urdf)
            start_policy(daemon.start())
            yield {"Joints": count, **figures(daemon)}


def observed(binding: str, rate_hz: int, count: int) -> Row:
    with new_daemon() as daemon, contextlib.ExitStack() as stack:
        start_policy(daemon.start())
        options = {"observe_only": True, "binding": binding, "rate_hz": rate_hz}
        watchers = [stack.enter_context(connect(daemon, **options)) for _ in range(count)]

        def read() -> None:
            for watcher in watchers:
                watcher.poll()
            time.sleep(0.02)

        return {"Observers": f"{count} on `{binding}`, {rate_hz} Hz", **figures(daemon, read)}


def observers() -> Rows:
    for binding, rate_hz in [("shm", 1000), ("ws", 100)]:
        yield from (observed(binding, rate_hz, count) for count in (1, 8, 32))


def come_and_go(daemon: Any) -> Row:
    def visit() -> None:
        for binding in BINDINGS:
            Agent(daemon).open(None).use(binding).close()

    return figures(daemon, visit)


def flooded(daemon: Any) -> Row:
    # A notification gets no answer, so nothing but the daemon holds the sender up.
    text = json.dumps({"jsonrpc": "2.0", "method": "obs.report", "params": {}}).encode()
    burst = (bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text) * 100
    flooders = [websocket(daemon.url, daemon.token) for _ in range(64)]

    def flood() -> None:
        for flooder in flooders:
            flooder.socket.sendall(burst)

    return figures(daemon, flood)


def beside_a_busy_core(daemon: Any) -> Row:
    """What any load does to this machine, to compare the others with."""
    return figures(daemon, lambda: sum(range(10_000)))


def gateway() -> Rows:
    loads: dict[str, Callable[[Any], Row]] = {
        "idle": figures,
        "idle, beside a busy process": beside_a_busy_core,
        "opening and closing sessions": come_and_go,
        "flooded on 64 connections": flooded,
    }
    runs: dict[str, list[Row]] = {name: [] for name in loads}
    for name, load in 3 * list(loads.items()):
        with new_daemon("safety.stream_watchdog_ms = 2000") as daemon:
            start_policy(daemon.start())
            runs[name].append(load(daemon))
    for name, rows in runs.items():
        medians = {key: median(float(row[key]) for row in rows) for key in rows[0]}
        yield {"The gateway is": name, **medians}
