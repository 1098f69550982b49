"""A real `awpd run`, in a state directory of its own."""

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("AWPD_TEST_BINARIES", ROOT / "target" / "debug"))
AWPD = BINARIES / "awpd"
TWO_JOINTS = ROOT / "tests" / "robots" / "two_joints.urdf"
# Every daemon of every test runs under this, so no input may make it grow without bound.
MEMORY_CAP = ["prlimit", f"--data={256 << 20}"]


def wait_until(found, timeout_s=10.0, what="the condition"):
    deadline = time.monotonic() + timeout_s
    while not (value := found()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def is_readable(file, timeout_s):
    """`select` would fail once a long run has over 1024 descriptors."""
    watch = select.poll()
    watch.register(file, select.POLLIN)
    return bool(watch.poll(None if timeout_s is None else timeout_s * 1000))


def awpd(*args, check=True, wrapper=()):
    command = [*wrapper, AWPD, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert not check or done.returncode == 0, done.stderr
    return done


def mock_config(mock="", safety="stream_watchdog_ms = 100", top=""):
    """Two joints of ±2 rad, 1 rad/s, 5 rad/s² and 50 rad/s³, on a robot that records commands."""
    return f"""{top}
[safety]
{safety}
[[robot]]
driver = "mock"
urdf = "{TWO_JOINTS}"
[robot.all_joints]
max_acceleration_radps2 = 5
max_jerk_radps3 = 50
[robot.mock]
record = "commands.txt"
{mock}
"""


def sensor(id="wrist", format="rgb8", **keys):
    keys = keys or {"width": 64, "height": 48}
    lines = [f"{key} = {value!r}" for key, value in {"id": id, "format": format, **keys}.items()]
    return "\n".join(["[[sensor]]", *lines, ""])


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 2**20


class Daemon:
    def __init__(self, folder, config=None):
        self.folder = folder
        self.state_dir = folder / "state"
        self.audit_dir = self.state_dir / "audit"
        self.log_path = folder / "daemon.log"
        self.config = config
        self.ca_file = self.state_dir / "authority.crt"
        self.process, self.sensors = None, []

    def launch(self, wrapper=(), stderr=None):
        command = [*MEMORY_CAP, *wrapper, AWPD, "run", "--port", "0", "--state-dir", self.state_dir]
        if self.config is not None:
            (self.folder / "awpd.toml").write_text(self.config)
            command += ["--config", self.folder / "awpd.toml"]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(command, stderr=stderr or log, start_new_session=True)
        return self

    def start(self, wrapper=(), stderr=None):
        self.launch(wrapper, stderr)

        def ready():
            assert self.process.poll() is None, self.log()
            return self.command("status", check=False).returncode == 0

        wait_until(ready, what="the daemon to start")
        self.url = self.status()["url"]
        self.token = (self.state_dir / "agent.token").read_text()
        return self

    def command(self, *args, check=True):
        return awpd(*args, "--state-dir", self.state_dir, check=check)

    def start_sensor(self, *args, **options):
        command = [AWPD, "sensor", *args, "--state-dir", self.state_dir]
        self.sensors.append(subprocess.Popen(command, **options))
        return self.sensors[-1]

    def with_patterns(self, *ids):
        for id in ids:
            self.start_sensor("test-pattern", id)
            wait_until(lambda id=id: self.sensor_fault(id) is None, what=f"sensor {id}")
        return self

    def sensor_fault(self, id):
        return next(each for each in self.status()["sensors"] if each["id"] == id)["fault"]

    def descriptors(self):
        status = self.status()
        return [len(os.listdir(f"/proc/{status[key]}/fd")) for key in ("rt_pid", "gateway_pid")]

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def arm(self):
        return self.status()["robots"][0]

    def wait_for_state(self, state):
        wait_until(lambda: self.status()["state"] == state, what=f"state {state}")

    def log(self):
        return self.log_path.read_text()

    def terminate(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log()

    def kill(self):
        """Kills the real-time process alone, as a crash would."""
        self.process.kill()
        self.process.wait()

    def destroy(self):
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            for sensor in self.sensors:
                sensor.kill()
                sensor.communicate()
            # Killed processes leave their part of the bus for the next start to clear.
            name = hashlib.sha256(bytes(self.state_dir.resolve())).hexdigest()[:12]
            for path in Path("/dev/shm").glob(f"awpd-{name}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.process = None
            assert "panicked" not in self.log(), self.log()
