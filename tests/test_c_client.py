"""`bindings/c`, as it is installed."""

import os
import signal
import subprocess

import pytest
from harness.commands import Commands, assert_still
from harness.daemon import BINARIES, ROOT, mock_config, wait_until

EXAMPLE = ROOT / "examples" / "controller.c"
PATIENT = "stream_watchdog_ms = 1500"


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    run(ROOT / "bindings" / "c" / "install", path := tmp_path_factory.mktemp("prefix"), BINARIES)
    return path


def sanitised(prefix, source):
    found = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "awpd", **found).split()
    flags += ["-lm", f"-Wl,-rpath,{prefix}/lib", "-fsanitize=address,undefined"]
    strict = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-fno-sanitize-recover=all"]
    run("cc", *strict, source, *flags, "-o", program := prefix / source.stem)
    return program


@pytest.mark.parametrize("binding", ["shm", "webtransport", "ws"])
def test_every_call_works_and_the_loop_allocates_nothing(new_daemon, prefix, binding):
    daemon = new_daemon(f"[safety]\n{PATIENT}\n[[robot]]\nimpedance = true").start()
    checks = sanitised(prefix, ROOT / "tests" / "c" / "checks.c")
    run(checks, binding, AWPD_STATE_DIR=str(daemon.state_dir))
    assert daemon.status()["sessions"] == []


def test_ctrl_c_stops_the_example(new_daemon, prefix):
    program = sanitised(prefix, EXAMPLE)
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    options = {"env": {"AWPD_STATE_DIR": daemon.state_dir}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, **options) as example:
        wait_until(lambda: daemon.arm()["q"][0] > 0.005)
        example.send_signal(signal.SIGINT)
        said = example.stderr.read()
    assert "cancelled_by_agent" in said and "Sanitizer" not in said
    assert_still(daemon)


@pytest.mark.parametrize("target", ["awpd::awpd", "awpd::static"])
def test_cmake_builds_the_example_as_cpp_and_it_drives_the_arm(
    new_daemon, prefix, tmp_path, target
):
    (tmp_path / "controller.cpp").write_text(EXAMPLE.read_text())
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(example CXX)\nfind_package(awpd REQUIRED)\n"
        f"add_executable(controller controller.cpp)\ntarget_link_libraries(controller {target})\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    said = run(tmp_path / "build" / "controller", AWPD_STATE_DIR=str(daemon.state_dir))
    commands = Commands(daemon)
    commands.assert_smooth()
    assert said == "driving j1 over shm\n" and commands.q.max() == pytest.approx(0.1, abs=0.01)
