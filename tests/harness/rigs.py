"""Each driver, with a daemon and whatever stands in for its robot."""

import ast
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from harness.daemon import ROOT, TWO_JOINTS, mock_config, wait_until
from harness.python import environment

ROBOTS = Path(sysconfig.get_path("purelib")) / "cmeel.prefix/share/example-robot-data/robots"
SIMULATORS = ROOT / "tests/simulators"
SAFETY = "[safety]\nstream_watchdog_ms = 500\n"
# These machines stall for longer than the default deadlines.
DEADLINE_MS = 300
FINGER = """<link name="finger"/><joint name="jaw" type="prismatic"><parent link="tip"/>
<child link="finger"/><limit lower="0" upper="0.04" velocity="0.1" effort="9"/></joint></robot>"""
SO_JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]


def example(name):
    return (ROOT / "examples" / name).read_text()


def calibration(**changes):
    entry = {"drive_mode": 0, "homing_offset": 0, "range_min": 848, "range_max": 3248}
    entries = {name: entry | {"id": id} for id, name in enumerate(SO_JOINTS, 1)}
    entries["wrist_roll"] |= {"range_min": 0, "range_max": 4095}
    entries["gripper"] |= {"range_min": 2048, "range_max": 3448}
    return json.dumps({name: entry | changes.get(name, {}) for name, entry in entries.items()})


class Rig:
    fault_words = "its own e-stop is pressed"
    # How far the first joint may measure from where it was sent.
    tolerance = 1e-3
    # How long it may swing on after its command has come to rest.
    ringing_s = 0
    has_gripper = can_be_pushed = False
    wrapper, simulator = (), None

    def __init__(self, new_daemon):
        self.daemon = new_daemon()
        self.folder = self.daemon.folder

    def start(self):
        self.daemon.start(self.wrapper)
        self.wait_until_ready()
        return self

    def wait_until_ready(self):
        def is_ready():
            assert not (self.simulator and self.simulator.poll()), self.log()
            return self.daemon.status()["state"] == "idle"

        wait_until(is_ready, 20, "the robot")

    def log(self):
        return (self.folder / "simulator.log").read_text()

    def run(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (self.folder / "simulator.log").open("a") as log:
            options = {"cwd": self.folder, "env": environment(self.daemon), "stderr": log}
            self.simulator = subprocess.Popen(command, **pipes, **options)

    def order(self, *words):
        print(*words, file=self.simulator.stdin, flush=True)
        answer = next((line for line in self.simulator.stdout if line.startswith("answer ")), None)
        assert answer, self.log()
        return ast.literal_eval(answer.removeprefix("answer "))

    def fault(self):
        self.order("fault")

    def clear(self):
        self.order("clear")

    def push(self, by):
        self.order("push", by)

    def fall_silent(self, seconds):
        self.order("fall_silent", seconds)

    def check(self):
        pass

    def destroy(self):
        if self.simulator:
            self.simulator.kill()
            self.simulator.communicate()


class Disturbed(Rig):
    """One that `awpd disturb` reaches."""

    can_be_pushed, joint = True, "shoulder_yaw"

    def fault(self):
        self.daemon.command("disturb", "--fault", "0")

    def clear(self):
        self.daemon.command("disturb", "--clear")

    def push(self, by):
        self.daemon.command("disturb", "--joint", self.joint, f"--by={by}")


class Sim(Disturbed):
    has_gripper = True

    def start(self):
        self.daemon.config = SAFETY + "[[robot]]\nimpedance = true"
        return super().start()


class Mock(Disturbed):
    joint = "j1"

    def start(self):
        self.daemon.config = mock_config(safety=SAFETY.removeprefix("[safety]"))
        return super().start()


class External(Rig):
    has_gripper = can_be_pushed = True
    fault_words = "the cable is out"
    config = f"""{SAFETY}[[robot]]
driver = "external"
urdf = "arm.urdf"
tip = "tip"
on_exit = "torque_off"
gripper = {{ joint = "jaw" }}
[robot.all_joints]
max_acceleration_radps2 = 5
max_jerk_radps3 = 50
max_acceleration_mps2 = 1
max_jerk_mps3 = 40
[robot.external]
simulated = true
deadline_ms = {DEADLINE_MS}
faults = ["{fault_words}"]
"""

    def start(self):
        (self.folder / "arm.urdf").write_text(TWO_JOINTS.read_text().replace("</robot>", FINGER))
        self.daemon.config = self.config
        self.daemon.start()
        self.start_plant("j1", "j2", "jaw")
        self.wait_until_ready()
        return self

    def start_plant(self, *joints):
        self.destroy()
        self.run(sys.executable, SIMULATORS / "echo.py", *joints)


class Mujoco(Disturbed):
    def start(self):
        self.daemon.config = SAFETY + example("mujoco/awpd.toml")
        self.daemon.start()
        self.run(ROOT / ".venv-plants/bin/python", ROOT / "examples/mujoco/plant.py")
        self.wait_until_ready()
        return self

    def fall_silent(self, seconds):
        self.simulator.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.simulator.send_signal(signal.SIGCONT)


class Feetech(Rig):
    has_gripper = can_be_pushed = True
    fault_words, tolerance = 'servo "shoulder_pan" is too hot', 0.002

    def __init__(self, new_daemon):
        super().__init__(new_daemon)
        shutil.copy(ROBOTS / "so_arm_description/urdf/so101.urdf", self.folder)
        (self.folder / "calibration.json").write_text(calibration())
        port = f'port = "bus"\ndeadline_ms = {DEADLINE_MS}'
        config = example("robots/so101.toml").replace('port = "/dev/ttyACM0"', port)
        self.daemon.config = SAFETY + config
        self.plug_in()

    def plug_in(self):
        (self.folder / "bus").unlink(missing_ok=True)
        self.run(ROOT / ".venv-plants/bin/python", SIMULATORS / "servos.py", "bus")
        self.order("clear")

    def check(self):
        assert self.order("eeprom_writes") == 0


class Franka(Rig):
    """The simulator's UDP sockets listen on every address, so it gets a network of its own."""

    has_gripper = True
    fault_words, tolerance, ringing_s = "its user stop is pressed", 0.003, 0.2

    def start(self):
        alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        self.run(*alone, ROOT / ".venv-franka/bin/python", SIMULATORS / "fr3.py")
        wait_until(lambda: self.order("is_listening"), 30)
        time.sleep(0.5)
        self.wrapper = ["nsenter", f"--net=/proc/{self.simulator.pid}/ns/net"]
        config = example("robots/fr3.toml").replace("172.16.0.2", "127.0.0.1")
        self.daemon.config = SAFETY + config.replace("impedance = false", "impedance = true")
        return super().start()

    def fall_silent(self, seconds):
        """Here it is the commands that are missed."""
        os.kill(self.daemon.process.pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(self.daemon.process.pid, signal.SIGCONT)

    def check(self):
        assert self.order("violations") == ""
