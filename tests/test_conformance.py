"""AWP's official suite and demo agent, against the real daemon."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness.daemon import AWPD

TOOLS = Path(sys.executable).parent

SHORT_TIMERS = """
profile = "core"
[safety]
watchdog_ms = 800
max_duration_ms = 10000
approval_timeout_ms = 2000
[sessions]
heartbeat_interval_ms = 500
reconnect_window_ms = 4000
"""


def move(*p_m):
    pose = {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}
    return {"type": "move_to_pose", "params": {"pose": pose}}


def run_suite(
    daemon, slow_moves, profile=(), untested=(), claimed="Core World (streaming): AWP-conformant"
):
    operator = shlex.join([str(AWPD), "--state-dir", str(daemon.state_dir)])
    moves = [move(0.42, 0.38, 0.65), move(-0.42, 0.32, 0.15), move(0.05, -0.45, 0.55)]
    if slow_moves:  # A move must outlast the watchdog.
        for each in moves:
            each["params"]["max_velocity_mps"] = 0.22
    fixture = {
        "embodiment": "arm_01",
        "subscribe": ["proprio", "arm_state", "awp.tf", "proprio_packed"],
        "moves": moves,
        "extended_min_ms": 1200,
        "long_params": {"max_velocity_mps": 0.01},
        "instant": {"type": "stop", "params": {}},
        "outside_envelope": move(0.0, 0.0, 0.95),
        "operator": {"estop_engage": f"{operator} estop", "estop_release": f"{operator} release"},
        "approver_token": (daemon.state_dir / "approver.token").read_text(),
        "audit_dir": str(daemon.audit_dir),
        "servo": {
            "action": {"type": "servo", "params": {}},
            "setpoint": {"v_mps": [0.0, 0.0, -0.02]},
            "violation": {"v_mps": [0.0, 3.0, 0.0]},
        },
    }
    path, out = daemon.folder / "fixture.json", daemon.folder / "report"
    path.write_text(json.dumps(fixture))
    command = [TOOLS / "awp-conformance", "world", daemon.url, "--fixture", path, "--out", out]
    done = subprocess.run(
        [*command, *profile, "--token", daemon.token], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    claim = json.loads((out / "report.json").read_text())["claim"]
    assert (claim["failed"], claim["untested"]) == ([], list(untested)), done.stdout
    assert "warn" not in claim["counts"], done.stdout
    assert claim["wording"].startswith(claimed)
    assert daemon.status()["gateway_restarts"] == 0
    daemon.terminate()
    assert "not closed" not in daemon.command("audit", "verify").stdout


@pytest.mark.timeout(600)
def test_robotics_leaves_only_what_the_suite_has_no_test_for(new_daemon):
    run_suite(
        new_daemon(SHORT_TIMERS + "[[robot]]\n[robot.envelope]\nmax_force_n = 40").start(),
        slow_moves=False,
        profile=["--profile", "robotics"],
        untested=["AWP-ROB-001", "AWP-ROB-005", "AWP-ROB-006", "AWP-ROB-007"],
        claimed="Core World + robotics",
    )


@pytest.mark.timeout(600)
def test_core_world_has_nothing_failed_and_nothing_untested(new_daemon):
    run_suite(new_daemon(SHORT_TIMERS).start(), slow_moves=False)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_core_world_with_the_default_timers(new_daemon):
    run_suite(
        new_daemon('profile = "core"\n[safety]\napproval_timeout_ms = 5000').start(),
        slow_moves=True,
    )


def test_the_official_demo_completes_against_the_defaults(daemon):
    command = [TOOLS / "awp-demo", "--url", daemon.url, "--token", daemon.token]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(": completed") == 4, done.stdout
    assert "cancelled move: cancelled" in done.stdout
    assert "outside the envelope: AWP_ENVELOPE_EXCEEDED" in done.stdout
