"""What each way of talking to the daemon costs."""

import os
import subprocess
import time
from statistics import median
from typing import Any

import numpy as np
from harness.agent import BINDINGS, Agent
from harness.browser import chromium, serve_repository
from harness.daemon import BINARIES, ROOT
from harness.python import connect, environment
from playwright.sync_api import sync_playwright

from .rig import RUN_S, Row, Rows, new_daemon, watch


def chunks() -> Rows:
    with new_daemon() as daemon, connect(daemon.start()) as robot:
        for count in (10, 100, 1000):
            swing_rad, taken_us = 0.02 * (1 - np.cos(np.arange(count) / 50))[:, None], []
            for _ in range(30):
                time.sleep(0.06)
                basis = robot.observe()
                q, began_s = basis.commanded_q + swing_rad, time.perf_counter()
                robot.follow_chunk(q, 0.02, basis)
                taken_us.append((time.perf_counter() - began_s) * 1e6)
            yield {"Points": count, "`follow_chunk` in Python, p50": median(taken_us)}


def streamed(binding: str, channel: str) -> Row:
    with new_daemon() as daemon:
        agent = Agent(daemon.start()).open(None, [{"channel": channel, "rate_hz": 1000}])
        agent.use(binding)

        def read() -> None:
            agent.newest(channel)
            time.sleep(0.02)

        _, gateway_percent = watch(daemon, read)
        reports = (note.get("observation_latency_ns") for note in agent.notes)
        latencies_us = [report["p50"] / 1000 for report in reports if report]
        return {
            "Binding": f"`{binding}`",
            "Channel at 1 kHz": f"`{channel}`",
            "From sample to send, p50": median(latencies_us) if latencies_us else "",
            "Gateway's CPU, %": gateway_percent,
        }


def bindings() -> Rows:
    for binding in BINDINGS:
        yield from (streamed(binding, channel) for channel in ("proprio", "proprio_packed"))


def c_client(daemon: Any) -> Row:
    program, source = daemon.folder / "controller", ROOT / "examples/controller.c"
    flags = [f"-I{ROOT}/bindings/c/include", BINARIES / "libawpd_c.a", "-lm"]
    subprocess.run(["cc", "-O2", source, *flags, "-o", program], check=True)
    timing, _ = watch(daemon, lambda: run_quietly(program, daemon))
    spread = timing["sense_to_act"]
    return {
        "Client": "C, on `shm`",
        "What": "Sense to act",
        "p50": spread["p50_us"],
        "p99": spread["p99_us"],
    }


def run_quietly(program: os.PathLike[str], daemon: Any) -> None:
    subprocess.run([program], env=environment(daemon), stdout=subprocess.DEVNULL, check=True)


def clients() -> Rows:
    with serve_repository() as origin, new_daemon(f'network.origins = ["{origin}"]') as daemon:
        yield c_client(daemon.start())
        with sync_playwright() as playwright:
            page = chromium(playwright, daemon.folder).new_page()
            page.goto(f"{origin}/bench/scaling/")
            script = "async (given) => (await import('./browser.js')).echoTimesUs(given)"
            for binding in ("webtransport", "ws"):
                given = {"url": daemon.url, "token": daemon.token, "binding": binding}
                taken_us = page.evaluate(script, given | {"seconds": RUN_S})
                p50, p99 = map(float, np.percentile(taken_us, [50, 99]))
                what = "From `send` to the observation that shows it"
                yield {"Client": f"Chromium, on `{binding}`", "What": what, "p50": p50, "p99": p99}
