"""`bindings/lerobot`, under LeRobot's own commands."""

import json

import numpy as np
import pytest
from harness.daemon import AWPD, ROOT, mock_config, sensor
from harness.python import Watcher, connect, environment, run
from harness.rigs import Feetech

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

BIN = ROOT / ".venv-lerobot" / "bin"
FPS, EPISODE_S, GRASP_AT_S = 30, 5, 1.5
DUMP = """import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
dataset = LeRobotDataset("local/grasp", root=sys.argv[1], video_backend="pyav")
columns = dataset.hf_dataset.with_format(None)[:]
print(json.dumps(columns | {key: dataset[9][key].shape for key in dataset.meta.camera_keys}))"""


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """The environment of a LeRobot command that has the plug-in installed."""
    home = tmp_path_factory.mktemp("lerobot")
    run(BIN / "pip", "install", "--no-deps", "--target", home / "site", ROOT / "bindings/lerobot")
    found = {"HF_HOME": str(home), "HF_HUB_OFFLINE": "1", "DISPLAY": ""}
    return lambda daemon: environment(daemon, home / "site", ROOT / "tests/lerobot") | found


def test_units_keys_and_errors(new_daemon, offline):
    config = mock_config("start = [0.5, 0]") + sensor(format="bgr8")
    daemon = new_daemon(config).start().with_patterns("wrist")
    run(BIN / "python", ROOT / "tests/lerobot/checks.py", AWPD, env=offline(daemon))


class Studio:
    """Runs LeRobot's commands on a daemon's robot, with the scripted leader."""

    def __init__(self, daemon, offline):
        self.folder, self.environment = daemon.folder, offline(daemon)
        with connect(daemon) as robot:
            self.degrees = np.degrees(robot.observe().q)
            keys = [f"{name}.pos" for name in robot.joint_names]
        start = dict(zip(keys, self.degrees, strict=True))
        (self.folder / "start.json").write_text(json.dumps(start))

    def run(self, command, **options):
        options = {"robot.type": "awpd", "robot.units": "degrees", "play_sounds": "false"} | options
        options |= {"dataset.repo_id": "local/grasp", "dataset.root": self.folder / "data"}
        flags = [f"--{key}={value}" for key, value in options.items()]
        run(BIN / f"lerobot-{command}", *flags, env=self.environment, cwd=self.folder)

    def record(self, episodes):
        teleop = {"discover_packages_path": "scripted_leader", "type": "scripted", "pause_s": 20}
        teleop |= {"start_file": "start.json", "grasp_at_s": GRASP_AT_S}
        teleop |= {"pause_at_s": EPISODE_S + 0.3}
        dataset = {"num_episodes": episodes, "episode_time_s": EPISODE_S, "reset_time_s": 2}
        dataset |= {"fps": FPS, "single_task": "grasp", "push_to_hub": "false"}
        self.run(
            "record",
            **{f"teleop.{key}": value for key, value in teleop.items()},
            **{f"dataset.{key}": value for key, value in dataset.items()},
        )
        dumped = run(BIN / "python", "-c", DUMP, self.folder / "data", env=self.environment)
        return {key: np.array(column) for key, column in json.loads(dumped).items()}


@pytest.mark.parametrize("rig", [Feetech], indirect=True)
def test_an_episode_of_an_so101_is_recorded_with_its_gripper(rig, offline):
    state = Studio(rig.daemon, offline).record(1)["observation.state"]
    assert state[:, 5].max() > 95 and state[-1] == pytest.approx([20, 0, 0, 0, 0, 20], abs=0.5)
    ticks = [rig.order("ticks", place) for place in (0, 5)]
    assert ticks == pytest.approx([2048 + 20 / 360 * 4096, 2048 + 0.2 * 1400], abs=1)


def test_two_episodes_are_recorded_across_a_pause_and_one_is_replayed(new_daemon, offline):
    daemon = new_daemon(sensor(width=160, height=120)).start().with_patterns("wrist")
    studio = Studio(daemon, offline)
    data = studio.record(2)
    assert data["observation.images.wrist"].tolist() == [3, 120, 160] and set(
        data["episode_index"]
    ) == {0, 1}
    grasp = round(GRASP_AT_S * FPS)
    for episode in (0, 1):
        rows = data["episode_index"] == episode
        state, action = data["observation.state"][rows], data["action"][rows]
        # The first frame of the second episode is from before its approach.
        assert np.abs(state - action)[1:, :7].max() < 3
        assert state[-1, 0] == pytest.approx(studio.degrees[0] + 20, abs=0.1)
        assert state[grasp, 7] > 95 and state[grasp + 10, 7] < 90
        assert state[-1, 7] == pytest.approx(20, abs=1)

    with Watcher(daemon, rate_hz=200) as watcher:
        studio.run("replay", **{"dataset.episode": 1})
    phases = np.array([seen.phase for seen in watcher.seen])
    assert -0.31 < watcher.speeds()[phases == "moving"].min() < -0.25
    streamed = [seen for seen in watcher.seen if seen.phase == "servo"]
    closing = next(seen for seen in streamed if seen.asked.get("gripper", 1) < 0.5)
    assert (closing.cycle - streamed[0].cycle) / 1000 == pytest.approx(GRASP_AT_S, abs=0.25)
    assert np.degrees(closing.q[0]) == pytest.approx(state[grasp, 0], abs=1)
    assert np.degrees(watcher.seen[-1].q) == pytest.approx(state[-1, :7], abs=0.1)
    assert watcher.seen[-1].gripper == pytest.approx(0.2, abs=0.01)
