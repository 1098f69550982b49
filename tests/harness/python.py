"""`bindings/python` on the workspace's own build of it, which spares the tests a second one."""

import contextlib
import os
import subprocess
import sys
import threading

import numpy as np

from harness.daemon import BINARIES, ROOT

PACKAGES = BINARIES / "python"


def _stage():
    package = PACKAGES / "awpd"
    package.mkdir(parents=True, exist_ok=True)
    sources = {path.name: path for path in (ROOT / "bindings/python/awpd").glob("*.py*")}
    for name, source in {**sources, "_native.abi3.so": BINARIES / "libawpd_python.so"}.items():
        with contextlib.suppress(FileExistsError):
            (package / name).symlink_to(source)
    sys.path.insert(0, str(PACKAGES))


_stage()
import awpd  # noqa: E402


def connect(daemon, **options):
    """Leaves this process on every core, as the daemons that it starts need."""
    return awpd.connect(state_dir=daemon.state_dir, tune_thread=False, **options)


def environment(daemon, *paths):
    found = {"PYTHONPATH": os.pathsep.join(map(str, [PACKAGES, *paths]))}
    return os.environ | found | {"AWPD_STATE_DIR": str(daemon.state_dir)}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Watcher:
    """Keeps an observer's observations while its `with` block runs."""

    def __init__(self, daemon, **options):
        self.robot, self.seen = connect(daemon, observe_only=True, **options), []
        self.thread = threading.Thread(target=self._watch)

    def _watch(self):
        with contextlib.suppress(awpd.ConnectionLost):
            while True:
                self.seen.append(self.robot.observe())

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.robot.close()
        self.thread.join()

    def speeds(self, joint=0):
        """The commanded speed up to each observation."""
        cycles, q = np.array([(seen.cycle, seen.commanded_q[joint]) for seen in self.seen]).T
        return np.concatenate([[0], np.diff(q) / np.diff(cycles) * 1000])
