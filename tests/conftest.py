import signal
import subprocess

import pytest
from harness.browser import chromium, serve_repository
from harness.daemon import BINARIES, ROOT, Daemon
from harness.link import Link, Remote
from playwright.sync_api import sync_playwright

# A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "link" in item.fixturenames:
            item.add_marker(pytest.mark.namespaces)


@pytest.fixture
def new_daemon(tmp_path):
    """Makes daemons, not yet started, and kills what is left of them afterwards."""
    made = []

    def make(config=None, folder=None):
        folder = folder or tmp_path / str(len(made))
        folder.mkdir(exist_ok=True)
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


@pytest.fixture
def link():
    made = Link()
    yield made
    made.destroy()


@pytest.fixture
def new_remote():
    made = []

    def make(*args, **options):
        made.append(Remote(*args, **options))
        return made[-1]

    yield make
    for remote in made:
        remote.destroy()


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    """Builds one of `tests/shims`, for LD_PRELOAD."""

    def build(name):
        built, source = tmp_path_factory.mktemp("shim") / f"{name}.so", ROOT / "tests" / "shims"
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror"]
        subprocess.run(["cc", *flags, "-o", built, source / f"{name}.c", "-ldl"], check=True)
        return built

    return build


@pytest.fixture
def page_origin():
    with serve_repository() as origin:
        yield origin


@pytest.fixture
def new_page(page_origin, tmp_path):
    """Starts Chromium on an empty page, with `tmp_path` as its home."""
    with sync_playwright() as playwright:

        def start():
            page = chromium(playwright, tmp_path).new_page()
            page.goto(f"{page_origin}/tests/browser/")
            return page

        yield start


@pytest.fixture
def rig(request, new_daemon):
    """One of `harness.rigs`, named by an indirect parameter."""
    made = request.param(new_daemon)
    try:
        yield made.start()
        made.check()
    finally:
        made.destroy()
