"""A policy under another uid, in namespaces of its own, that shares only the agents' directory."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from harness.daemon import BINARIES, ROOT
from harness.python import PACKAGES
from harness.users import HAS_OTHER_IDS, as_user

pytestmark = pytest.mark.namespaces

UID, GID = (54321, 54322) if HAS_OTHER_IDS else (os.getuid(), os.getgid())
SHARED = f"[safety]\nstream_watchdog_ms = 1500\n[access]\nagents_group = {GID}"
TIMED_CONNECT = """import awpd, time
began = time.monotonic()
try: awpd.connect()
except awpd.ConnectError as error: print(time.monotonic() - began, error)"""


def contained(mounts, *arguments, groups=(GID,)):
    command = ["bwrap", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent"]
    command += ["--proc", "/proc", "--dev", "/dev", "--cap-add", "ALL"]
    image = ["/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, BINARIES]
    image += [ROOT / "bindings/python", ROOT / "examples"]
    for inside, path in {**dict(zip(image, image, strict=True)), **mounts}.items():
        command += ["--dir", Path(inside).parent, "--ro-bind-try", path, inside]
    if HAS_OTHER_IDS:
        command += as_user(UID, *groups)
    else:
        warnings.warn("there is no other uid here, so access was not tested", stacklevel=1)
    found = {"PYTHONPATH": str(PACKAGES), "PATH": "/usr/bin", "HOME": "/"}
    done = subprocess.run(
        [*command, sys.executable, *arguments], env=found, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def documented_mount(daemon):
    return {"/var/lib/awpd/agents": daemon.state_dir / "agents"}


def test_the_example_runs_over_shared_memory(new_daemon):
    daemon = new_daemon(SHARED).start()
    start = daemon.arm()["q"][0]
    assert contained(documented_mount(daemon), ROOT / "examples/policy.py").endswith("over shm\n")
    assert daemon.arm()["q"][0] == pytest.approx(start + 0.1, abs=0.01)


def test_without_access_connecting_fails_at_once_and_says_why(new_daemon):
    def failure(mounts, **options):
        seconds, words = contained(mounts, "-c", TIMED_CONNECT, **options).split(" ", 1)
        assert float(seconds) < 1
        return words

    daemon = new_daemon(SHARED).start()
    assert "No such file" in failure({})
    if HAS_OTHER_IDS:
        words = failure(documented_mount(daemon), groups=())
        assert "Permission denied" in words and "[access]" in words
        daemon.terminate()
        daemon.config = ""
        assert "Permission denied" in failure(documented_mount(daemon.start()))
    daemon.terminate()
    daemon.config = SHARED
    daemon.start().terminate()
    assert "start `awpd run`" in failure(documented_mount(daemon))


def test_the_agents_group_reaches_nothing_else_in_the_state_directory(new_daemon):
    daemon = new_daemon(SHARED + "\n[network]\ntls = true").start()
    daemon.command("token", "create", "other")
    contained(documented_mount(daemon), "-c", "import awpd; awpd.connect().observe()")
    names = [str(path.relative_to(daemon.state_dir)) for path in daemon.state_dir.rglob("*")]
    assert {"approver.token", "operator.sock", "audit", "identity.key"} < set(names)
    script = f"""import os
for name in sorted({names}):
    if any(os.access("/state/" + name, mode) for mode in (os.R_OK, os.W_OK)): print(name)"""
    reached = contained({"/state": daemon.state_dir}, "-c", script).split()
    own = ["agents", "agents/agent.token", "agents/control.sock", "agents/shm.sock"]
    assert reached == (own if HAS_OTHER_IDS else sorted(names))


def test_the_mount_outlasts_a_restart_with_a_new_token(new_daemon):
    daemon = new_daemon(SHARED).start()
    before = (daemon.state_dir / "agents").stat().st_ino
    daemon.terminate()
    (daemon.state_dir / "agent.token").unlink()
    daemon.start()
    assert (daemon.state_dir / "agents").stat().st_ino == before
    contained(documented_mount(daemon), "-c", "import awpd; awpd.connect().observe()")
