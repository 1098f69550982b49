"""The daemon as a system service: systemd's side of it, its groups, and its sandbox."""

import ctypes
import errno
import os
import re
import signal
import socket
import subprocess
import warnings
from pathlib import Path

import pytest
from harness.daemon import AWPD, ROOT, mock_config, wait_until
from harness.users import HAS_OTHER_IDS, as_user, open_folder

UNIT = dict(re.findall(r"^(\w+)=(.*)$", (ROOT / "systemd/awpd.service").read_text(), re.M))
DAEMON, AGENTS, OPERATORS, PERSON = 54310, 54311, 54312, 54313
PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_DETACH = 0x4206, 0x4207, 17
WATCHDOG_S = 0.4
LIMITS = ["prlimit", f"--rtprio={UNIT['LimitRTPRIO']}"]
LIMITS += [f"--memlock={UNIT['LimitMEMLOCK'].replace('infinity', 'unlimited')}"]
MAY_RAISE_LIMITS = not subprocess.run([*LIMITS, "true"], capture_output=True).returncode


class Service:
    """Starts the daemon as its unit would."""

    def __init__(self, daemon):
        self.daemon, self.notices = daemon, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind(str(daemon.folder / "notify"))
        (daemon.folder / "notify").chmod(0o666)
        daemon.state_dir.mkdir(int(UNIT["StateDirectoryMode"], 8))
        daemon.log_path.touch()
        log = daemon.log_path.stat()
        wrapper = ["env", f"NOTIFY_SOCKET={daemon.folder}/notify"]
        wrapper += [
            f"JOURNAL_STREAM={log.st_dev}:{log.st_ino}",
            f"WATCHDOG_USEC={WATCHDOG_S * 1e6:.0f}",
        ]
        if HAS_OTHER_IDS:
            os.chown(daemon.state_dir, DAEMON, DAEMON)
            wrapper += LIMITS if MAY_RAISE_LIMITS else []
            wrapper += as_user(DAEMON, AGENTS, OPERATORS)
            if not MAY_RAISE_LIMITS:
                warnings.warn(
                    "limits cannot be raised here, so capabilities stand in", stacklevel=1
                )
                wrapper += [f"--{kind}-caps=+sys_nice,+ipc_lock" for kind in ("inh", "ambient")]
            access = f"[access]\nagents_group = {AGENTS}\noperators_group = {OPERATORS}"
            daemon.config = f"{access}\n[safety]\nstream_watchdog_ms = 100"
        else:
            warnings.warn("there is no other uid here, so access was not tested", stacklevel=1)
        daemon.launch(
            [*wrapper, "sh", "-c", f'umask {UNIT["UMask"]}; WATCHDOG_PID=$$ exec "$@"', "-"]
        )

    def heard(self, seconds):
        self.notices.settimeout(seconds)
        try:
            return self.notices.recv(256).decode().strip()
        except TimeoutError:
            return None


@pytest.fixture
def service(new_daemon):
    with open_folder() as folder:
        daemon = new_daemon(folder=folder)
        try:
            made = Service(daemon)
            assert made.heard(10) == "READY=1", daemon.log()
            yield made
        finally:
            daemon.destroy()


def test_systemd_hears_of_readiness_of_each_cycling_moment_and_of_the_end(service):
    daemon, status = service.daemon, service.daemon.status()
    assert status["state"] == "idle" and status["gateway_pid"]
    tasks = Path(f"/proc/{status['rt_pid']}/task")
    if HAS_OTHER_IDS:
        assert status["realtime"], status["missing"]
        assert f"Uid:\t{DAEMON}\t" in (tasks.parent / "status").read_text()
    assert [service.heard(5) for _ in range(3)] == ["WATCHDOG=1"] * 3

    (loop,) = (
        int(task.name) for task in tasks.iterdir() if "awpd-rt" in (task / "comm").read_text()
    )
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, loop, None, None) == ptrace(PTRACE_INTERRUPT, loop, None, None) == 0
    try:
        wait_until(lambda: service.heard(2 * WATCHDOG_S) is None, 5, "the feeding to end")
        assert daemon.status()["rt_pid"]
    finally:
        ptrace(PTRACE_DETACH, loop, None, None)
    assert service.heard(5) == "WATCHDOG=1"

    os.kill(status["gateway_pid"], signal.SIGKILL)
    wait_until(lambda: daemon.status()["gateway_pid"] not in (status["gateway_pid"], None))
    daemon.terminate()
    wait_until(lambda: service.heard(1) == "STOPPING=1")
    assert re.fullmatch(r"(<[346]>[^\n\x1b]+\n)+", daemon.log())
    wait_until(lambda: "<6>serving" in daemon.log() and "<3>the gateway has ended" in daemon.log())


def test_agents_may_drive_and_only_operators_may_release_approve_and_read(service):
    state_dir = service.daemon.state_dir

    def works(group, *command):
        wrapper = as_user(PERSON, group) if HAS_OTHER_IDS else []
        return not subprocess.run([*wrapper, *command], capture_output=True).returncode

    drive = [AWPD.with_name("awpd-test-policy"), state_dir, "stream", "9", *["0"] * 6]
    assert works(AGENTS, *drive)
    wait_until(lambda: list(state_dir.glob("flights/*.mcap")))
    commands = [["estop"], ["release"], ["approve"], ["audit", "verify"], ["flights"]]
    commands = [[AWPD, *command, "--state-dir", state_dir] for command in commands]
    commands += [["cat", path] for path in state_dir.glob("flights/*.mcap")]
    for command in commands:
        assert works(OPERATORS, *command), command
        assert works(AGENTS, *command) != HAS_OTHER_IDS, command
    assert works(OPERATORS, *drive) != HAS_OTHER_IDS


def test_the_gateway_can_reach_no_device_port_or_operator(new_daemon, shim):
    _, device = os.openpty()
    with socket.create_server(("127.0.0.1", 0)) as robot:
        probe = [f"PROBE_PATH={os.ttyname(device)}", f"PROBE_PORT={robot.getsockname()[1]}"]
        daemon = new_daemon(mock_config())
        probe += ["PROBE_SOCKET=state/operator.sock", f"LD_PRELOAD={shim('probe')}"]
        daemon.start(["env", "--chdir", daemon.folder, *probe])
        status = daemon.status()

        def errors(pid):
            os.kill(pid, signal.SIGUSR2)
            found = wait_until(lambda: re.search(rf"probe {pid}: (.+)\n", daemon.log()))
            return list(map(int, found.group(1).split()))

        assert errors(status["rt_pid"]) == [0, 0, 0, 0]
        LANDLOCK_CREATE_RULESET, VERSION = 444, 1
        abi = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, VERSION)
        if abi < 6:
            warnings.warn(f"Landlock is at version {abi}, so the gateway is not held", stacklevel=1)
        expected = [errno.EACCES * (abi >= needed) for needed in (1, 4)]
        expected += [errno.EACCES, errno.EPERM * (abi >= 6)]
        assert errors(status["gateway_pid"]) == expected
