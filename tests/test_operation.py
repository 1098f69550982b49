"""Starting the daemon: configs, privileges, and the commands around it."""

import os
import re
import time
from pathlib import Path

import pytest
from harness.agent import Agent
from harness.commands import Commands
from harness.daemon import ROOT, TWO_JOINTS, awpd, mock_config

UNPRIVILEGED = ["prlimit", "--rtprio=0", "--memlock=65536"]
if os.geteuid() == 0:
    UNPRIVILEGED += ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]

URDF_ROBOT = f'[[robot]]\nurdf = "{TWO_JOINTS}"\n'
SENSOR = '[[sensor]]\nid = "wrist"\nformat = "rgb8"\nwidth = 64\nheight = 64\n'
LIMITED = URDF_ROBOT + "[robot.all_joints]\nmax_acceleration_radps2 = 5\nmax_jerk_radps3 = 50\n"


def check(tmp_path, text):
    path = tmp_path / "awpd.toml"
    path.write_bytes(text.encode())
    return awpd("check", path, check=False)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[safety]\nwatchdog = 5", 2, "unknown field `watchdog`"),
        ("[[robot]]\n\n[robot.envelope]\nspeed = 1", 4, "unknown field `speed`"),
        ("[safety]\nwatchdog_ms = 9000", 2, "watchdog_ms"),
        ('[safety]\nwatchdog_ms = "2s"', 2, "watchdog_ms"),
        ("[sessions]\n\nreconnect_window_ms = 1000", 3, "reconnect_window_ms"),
        ("[[robot]]\n[robot.envelope]\nmax_velocity_mps = inf", 3, "max_velocity_mps"),
        ("[[robot]]\n[robot.envelope]\nmax_velocity_mps = nan", 3, "max_velocity_mps"),
        ("[[robot]]\n[robot.envelope]\naabb_m = [[1, 1, 1], [0, 0, 0]]", 3, "lowest corner"),
        ('[network]\naddress = "0.0.0.0"\ntls = false', 3, "loopback"),
        ('[network]\ncertificate = "robot.pem"', 2, "`key`"),
        ('[network]\ncertificate = "robot.pem"\nkey = "robot.key"', 2, "robot.pem"),
        ('[network]\norigins = ["https://ui.example/"]', 2, "no path"),
        ('[network]\nnames = ["robot:8710"]', 2, "no port"),
        (SENSOR.replace("rgb8", "rgb"), 3, "rgb8, bgr8"),
        (SENSOR.replace("height", "max_points"), 3, "`width` and `height`"),
        (SENSOR.replace("64", "9000"), 3, "32 MiB"),
        (SENSOR.replace("wrist", "proprio"), 2, "taken"),
        (SENSOR + SENSOR.replace("wrist", "wrist_jpeg"), 7, "taken"),
        (SENSOR + 'frame = "elbow"', 6, '"tip"'),
        (SENSOR + 'embodiment = "arm_02"', 6, '"arm_01"'),
        (SENSOR + "rate_hz = 1\nstale_after_ms = 500", 7, "1000 ms"),
        ("[tap]\nrate_hz = 0", 2, "0.1 to 1000"),
        ("version = 2", 1, "version"),
        ("[[robot]]\n[[robot]]", 2, "`prefix` of its own"),
        ("[[robot]]\nhome = [0, 0]", 2, "`home` has 2 values"),
        ('[[robot]]\nurdf = "nowhere.urdf"', 2, "nowhere.urdf"),
        (URDF_ROBOT, 1, "max_acceleration_radps2"),
        (LIMITED + "[robot.joints.j3]", 6, '["j1", "j2"]'),
        (LIMITED + "[robot.joints.j1]\nmax_rad = 2.5", 6, "`max_rad` is 2.5"),
        (LIMITED + "[robot.joints.j1]\nmax_m = 1", 6, "_rad"),
        (mock_config() + "[robot.envelope]\nmax_force_n = 20", 14, "measures force"),
        (LIMITED + '[robot.envelope]\nguard_links = ["elbow"]', 1, '"elbow"'),
        ('[safety]\nrequires_approval = ["stop"]', 2, "may name"),
        (mock_config("hardware = true", top='profile = "core"'), 1, "simulated"),
    ],
)
def test_a_bad_config_names_the_key_and_line(tmp_path, text, line, words):
    done = check(tmp_path, text)
    assert done.returncode == 1
    assert re.search(rf"line {line}\b", done.stderr) and words in done.stderr, done.stderr


def test_a_config_reads_the_same_however_it_was_saved(tmp_path):
    text = LIMITED + "[robot.joints.j2]\nmax_rad = 1.0\n[safety]\nwatchdog_ms = 900\n"
    clean = check(tmp_path, text).stdout
    assert re.search(r"j2 +rad +-2.000 +1.000 +1.000 +5.000 +50.000", clean), clean
    urdf = tmp_path / "saved.urdf"
    urdf.write_bytes(b"\xef\xbb\xbf" + TWO_JOINTS.read_bytes().replace(b"\n", b"\r\n"))
    saved = text.replace(str(TWO_JOINTS), "saved.urdf").replace("1.0", "1").replace("900", "900.0")
    assert (
        check(tmp_path, "\ufeff" + saved.replace(" = ", "\t=  ").replace("\n", " \r\n")).stdout
        == clean
    )


def test_the_documented_config_is_valid(tmp_path):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.S)
    (tmp_path / "arm.urdf").write_text(TWO_JOINTS.read_text())
    assert examples
    for example in examples:
        assert check(tmp_path, example).stderr == ""


def test_names_cannot_steer_the_terminal(tmp_path):
    done = check(tmp_path, '"\\u001b[2Jgone" = 1')
    assert done.returncode == 1 and "\x1b" not in done.stderr


def test_hardware_is_refused_without_privileges_before_any_command(new_daemon):
    daemon = new_daemon(mock_config("hardware = true")).launch(UNPRIVILEGED)
    assert daemon.process.wait(10) == 1
    for remedy in ["ulimit -r", "ulimit -l", "LimitRTPRIO", "LimitMEMLOCK", "Docker"]:
        assert remedy in daemon.log()
    assert len(Commands(daemon).q) == 0


def test_a_simulated_robot_runs_without_privileges_and_status_says_so(new_daemon, start_policy):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 2000")).start(UNPRIVILEGED)
    start_policy(daemon, "stream", "0.2", "0")
    for _ in range(20):
        Agent(daemon).open(None, ["proprio_packed"]).use("shm")
    status = daemon.status()
    assert (status["realtime"], status["state"], len(status["missing"])) == (False, "moving", 2)
    assert status["privileges"] == {"priority": False, "pinned": True, "memory_locked": False}
    assert "LimitMEMLOCK" in daemon.command("status").stdout
    daemon.terminate()


def fields(path):
    return dict(
        line.split(":\t", 1) for line in Path(path).read_text().splitlines() if ":\t" in line
    )


def test_status_tells_the_truth_about_the_threads(daemon):
    status = daemon.status()
    tasks = Path(f"/proc/{status['rt_pid']}/task").iterdir()
    (thread,) = [int(task.name) for task in tasks if fields(task / "status")["Name"] == "awpd-rt"]
    assert status["privileges"] == {
        "priority": os.sched_getscheduler(thread) == os.SCHED_FIFO,
        "pinned": os.sched_getaffinity(thread) == {status["realtime_cpu"]},
        "memory_locked": fields(f"/proc/{thread}/status")["VmLck"].split()[0] != "0",
    }
    gateway = fields(f"/proc/{status['gateway_pid']}/status")
    assert gateway["NoNewPrivs"] == "1" and int(gateway["CapEff"], 16) & ~0b10 == 0
    assert os.sched_getscheduler(status["gateway_pid"]) == os.SCHED_OTHER
    others = os.sched_getaffinity(0) - {status["realtime_cpu"]}
    assert os.sched_getaffinity(status["gateway_pid"]) == (others or {status["realtime_cpu"]})


def test_a_second_daemon_leaves_the_first_alone(daemon):
    second = daemon.command("run", "--port", "0", check=False)
    assert second.returncode == 1 and "another awpd" in second.stderr
    assert daemon.status()["rt_pid"] == daemon.process.pid
    Agent(daemon).open().close()


def test_commands_fail_when_nothing_runs(tmp_path):
    for command in ["status", "estop", "release"]:
        done = awpd(command, "--state-dir", tmp_path, check=False)
        assert done.returncode == 1 and "awpd run" in done.stderr


def test_a_long_state_path_and_the_token_survive_a_restart(new_daemon):
    daemon = new_daemon()
    daemon.state_dir /= "d" * 120
    token = daemon.start().token
    daemon.terminate()
    assert daemon.start().token == token
    Agent(daemon).open(subscribe=["proprio_packed"]).use("shm").close()


def test_the_demo_tells_its_story():
    began = time.monotonic()
    story = awpd("demo").stdout
    for part in [
        "drew a circle",
        "AWP_ENVELOPE_EXCEEDED",
        "SIGKILL",
        "braking began",
        "none broken",
    ]:
        assert part in story
    assert time.monotonic() - began < 15
