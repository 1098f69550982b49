"""`bindings/python`, installed as users install it."""

import os
import re
import sys

import pytest
from harness.daemon import BINARIES, ROOT
from harness.python import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_environment_runs_a_policy_on_each_binding(new_daemon, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # Both builds share their dependencies' objects.
    options = {"cwd": tmp_path, "env": os.environ | {"CARGO_TARGET_DIR": str(BINARIES.parent)}}
    package = f"git+file://{ROOT}#subdirectory=bindings/python"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT / "bindings/python", **options)
        (package,) = tmp_path.glob("awpd-*-abi3-*.whl")
    run(python, "-m", "pip", "install", package, **options)
    installed = run(python, "-m", "pip", "freeze").splitlines()
    assert [re.split("[ =]", line)[0] for line in installed] == ["awpd", "numpy"]
    assert {"py.typed", "_native.pyi"} < {path.name for path in tmp_path.glob("venv/**/awpd/*")}

    daemon = new_daemon("[safety]\nstream_watchdog_ms = 1500").start()

    def share_seen(binding):
        source = (ROOT / "examples/policy.py").read_text()
        source = source.replace("connect()", f"connect({binding=})")
        said = run(python, "-c", source, cwd=tmp_path, env={"AWPD_STATE_DIR": daemon.state_dir})
        print(said)
        seen, cycles = re.fullmatch(
            rf"answered (\d+) of (\d+) cycles over {binding}\n", said
        ).groups()
        return int(seen) / int(cycles)

    assert share_seen("webtransport") > 0 and share_seen("ws") > 0
    # A busy machine may spoil a run.
    assert any(share_seen("shm") >= 0.95 for _ in range(3))
