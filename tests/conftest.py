import subprocess

import pytest
from harness.daemon import BINARIES, Daemon


@pytest.fixture
def new_daemon(tmp_path):
    """Makes daemons, not yet started, and kills what is left of them afterwards."""
    made = []

    def make(config=None):
        folder = tmp_path / str(len(made))
        folder.mkdir()
        made.append(Daemon(folder, config))
        return made[-1]

    yield make
    for daemon in made:
        daemon.destroy()


@pytest.fixture
def daemon(new_daemon):
    """Plain `awpd run`."""
    return new_daemon().start()


@pytest.fixture
def start_policy():
    """Starts `tests/policy`, and returns once it has the arm moving."""
    started = []

    def start(daemon, *args):
        command = [BINARIES / "awpd-test-policy", daemon.state_dir, *args]
        policy = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        started.append(policy)
        assert policy.stdout.readline() == "moving\n"
        return policy

    yield start
    for policy in started:
        policy.kill()
        policy.communicate()
