"""AWP's official suite and demo agent, against the real daemon."""

import json
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness.daemon import AWPD

TOOLS = Path(sys.executable).parent

# The suite is silent while it validates a manifest, which can take it over a second.
# So the watchdog keeps its default of 2 s, and a pong, which it reads late, gets as long.
SHORT_TIMERS = """
profile = "core"
[safety]
max_duration_ms = 10000
approval_timeout_ms = 2000
[sessions]
heartbeat_interval_ms = 2000
reconnect_window_ms = 5000
"""
SHARED_GRIPPER = "[[robot]]\ngripper.shared_control = true"
STREAMING = "Core World (streaming): AWP-conformant"


def move(*p_m):
    pose = {"frame": "base", "p_m": p_m, "q": [0, 0, 0, 1]}
    return {"type": "move_to_pose", "params": {"pose": pose}}


def own_fixture(daemon):
    operator = shlex.join([str(AWPD), "--state-dir", str(daemon.state_dir)])
    moves = [move(0.42, 0.38, 0.65), move(-0.42, 0.32, 0.15), move(0.05, -0.45, 0.55)]
    for each in moves:  # A move must outlast the watchdog.
        each["params"]["max_velocity_mps"] = 0.22
    return {
        "embodiment": "arm_01",
        "subscribe": ["proprio", "arm_state", "awp.tf", "proprio_packed"],
        "moves": moves,
        "extended_min_ms": 1200,
        "long_params": {"max_velocity_mps": 0.01},
        "instant": {"type": "stop", "params": {}},
        "outside_envelope": move(0.0, 0.0, 0.95),
        "operator": {"estop_engage": f"{operator} estop", "estop_release": f"{operator} release"},
        "servo": {
            "action": {"type": "servo", "params": {}},
            "setpoint": {"v_mps": [0.0, 0.0, -0.02]},
            "violation": {"v_mps": [0.0, 3.0, 0.0]},
        },
    }


def features_fixture():
    """The reference world's. Its e-stop goes by signal."""
    (source,) = (TOOLS.parent / "suite").glob("*.tar.gz")
    with tarfile.open(source) as files:
        (name,) = (each for each in files.getnames() if each.endswith("/awp-sim-features.json"))
        return json.load(files.extractfile(name))


def run_suite(daemon, fixture, claimed, *options, untested=()):
    approver_token = (daemon.state_dir / "approver.token").read_text()
    fixture |= {"approver_token": approver_token, "audit_dir": str(daemon.audit_dir)}
    path, out = daemon.folder / "fixture.json", daemon.folder / "report"
    path.write_text(json.dumps(fixture))
    command = [TOOLS / "awp-conformance", "world", daemon.url, "--fixture", path, "--out", out]
    found = os.environ | {"AWP_SIM_PID": str(daemon.process.pid)}
    done = subprocess.run(
        [*command, *options, "--token", daemon.token], capture_output=True, text=True, env=found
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
def test_streaming_has_nothing_failed_or_untested(new_daemon):
    # The fixture's moves must outlast the watchdog.
    config = f"{SHORT_TIMERS}{SHARED_GRIPPER}\nenvelope.max_velocity_mps = 0.25"
    run_suite(new_daemon(config).start(), features_fixture(), STREAMING)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_robotics_profile_leaves_only_what_the_suite_has_no_test_for(new_daemon):
    daemon = new_daemon(SHORT_TIMERS + "[[robot]]\nenvelope.max_force_n = 40").start()
    untested = ["AWP-ROB-001", "AWP-ROB-005", "AWP-ROB-006", "AWP-ROB-007"]
    claimed, profile = "Core World + robotics", ["--profile", "robotics"]
    run_suite(daemon, own_fixture(daemon), claimed, *profile, untested=untested)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "authority", ["any_session", pytest.param("barrier", marks=pytest.mark.slow)]
)
def test_lockstep_with_the_sim_profile_has_nothing_failed_or_untested(new_daemon, authority):
    lockstep = f'[lockstep]\ntick_authority = "{authority}"\n'
    if authority == "barrier":
        lockstep += "[audit]\npayloads = true\nsegment_mb = 1000\n"
    daemon = new_daemon(f'mode = "lockstep"{SHORT_TIMERS}{lockstep}{SHARED_GRIPPER}').start()
    run_suite(
        daemon,
        features_fixture(),
        "Core World + sim (lockstep): AWP-conformant",
        "--profile",
        "sim",
    )
    if authority == "barrier":
        assert daemon.command("replay").stdout.count("reproduced") > 40


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_core_world_with_the_default_timers(new_daemon):
    daemon = new_daemon('profile = "core"\n[safety]\napproval_timeout_ms = 5000').start()
    run_suite(daemon, own_fixture(daemon), STREAMING)


def test_the_official_demo_completes_against_the_defaults(daemon):
    command = [TOOLS / "awp-demo", "--url", daemon.url, "--token", daemon.token]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(": completed") == 4, done.stdout
    assert "cancelled move: cancelled" in done.stdout
    assert "outside the envelope: AWP_ENVELOPE_EXCEEDED" in done.stdout
