"""Start-up, and the commands that read logs."""

import shutil
import socket
import time
from statistics import median
from typing import Any

from harness.agent import Agent

from .cycle import arms
from .rig import Row, Rows, new_daemon, start_policy, stop_policies

EPISODE_S = 12


def ready_ms(daemon: Any) -> float:
    """Until it tells systemd."""
    path = daemon.folder / "notify"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(path))
        notices.settimeout(10)
        began_s = time.perf_counter()
        daemon.launch(["env", f"NOTIFY_SOCKET={path}"])
        notices.recv(64)
        taken_s = time.perf_counter() - began_s
        daemon.terminate()
    return taken_s * 1000


def start_up() -> Rows:
    for count, old_logs in [(1, 1), (4, 1), (1, 10_000)]:
        with new_daemon(arms(count)) as daemon:
            Agent(daemon.start()).open(None).close()
            daemon.terminate()
            (log,) = daemon.audit_dir.glob("*.jsonl")
            for number in range(1, old_logs):
                shutil.copy(log, log.with_name(f"s_{number:016x}.jsonl"))
            taken_ms = median(ready_ms(daemon) for _ in range(5))
            yield {"Arms": count, "Old logs": old_logs, "Start-up, ms": taken_ms}


def logs() -> Rows:
    for seconds in (EPISODE_S, 10 * EPISODE_S):
        with new_daemon("audit.payloads = true") as daemon:
            start_policy(daemon.start())
            time.sleep(seconds)
            stop_policies(daemon)
            daemon.terminate()
            row: Row = {"Seconds at 1 kHz": seconds}
            for name, command in {
                "`verify`": ["audit", "verify"],
                "`replay`": ["replay"],
                "MCAP": ["audit", "export", "--out", daemon.folder / "out.mcap"],
                "LeRobot": ["audit", "export", "--out", daemon.folder / "dataset"],
            }.items():
                began_s = time.perf_counter()
                daemon.command(*command)
                row[f"{name}, ms"] = (time.perf_counter() - began_s) * 1000
            yield row
