"""`awpd audit export`, read back by other people's readers."""

import base64
import collections
import io
import json
import os
import signal
import time

import numpy as np
import pytest
from harness import lockstep
from harness.daemon import ROOT, sensor
from harness.python import connect, run
from mcap.reader import make_reader
from PIL import Image

DUMP = """import json, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
ahead = {"action": [0, 1 / int(sys.argv[2])]}
dataset = LeRobotDataset("local/export", root=sys.argv[1], delta_timestamps=ahead)
def plain(key, value):
    value = value[:, 0, 4] if key in dataset.meta.camera_keys else value
    return value if isinstance(value, str) else value.tolist()
rows = [{key: plain(key, value) for key, value in row.items()} for row in dataset]
stats = {key: {n: it.tolist() for n, it in of.items()} for key, of in dataset.meta.stats.items()}
print(json.dumps([rows, stats, dataset.features["action"]["names"]]))"""


@pytest.fixture
def recorded(new_daemon):
    """A daemon that has recorded a stream with two sensors, and what the policy saw."""
    sensors = sensor() + sensor("touch", "float32", shape=[2, 3])
    config = f"[safety]\nstream_watchdog_ms = 1000\n[audit]\npayloads = true\n{sensors}"
    daemon = new_daemon(config).start().with_patterns("wrist", "touch")
    with connect(daemon, gripper=True, task="wave <b>") as robot:
        pixels = robot.sensor("wrist").read().data.copy()
        robot.sensor("touch").read()
        servo, start, seen = robot.servo(), robot.observe().commanded_q, []
        for step in range(1200):
            seen.append(robot.observe())
            servo.send(start + np.eye(7)[0] * 1e-4 * step, gripper=1 - step / 3000)
            if step == 600:
                robot.set_task("rest")
        time.sleep(0.05)
    daemon.terminate()
    return daemon, seen, pixels


def lerobot(daemon, fps, *options):
    out = daemon.folder / f"dataset{len(options)}"
    daemon.command("audit", "export", "--out", out, *options)
    offline = os.environ | {"HF_HOME": str(daemon.folder / "hf"), "HF_HUB_OFFLINE": "1"}
    return json.loads(run(ROOT / ".venv-lerobot/bin/python", "-c", DUMP, out, fps, env=offline))


def test_the_mcap_has_what_the_policy_saw_and_sent(recorded):
    daemon, seen, pixels = recorded
    out, topics = daemon.folder / "run.mcap", collections.defaultdict(list)
    daemon.command("audit", "export", "--out", out)
    with out.open("rb") as file:
        for _, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            is_json = channel.message_encoding == "json"
            body = json.loads(message.data) if is_json else message.data
            topics[channel.topic].append((message.log_time, body))
    frames = {body["cycle"]: (time_ns, body) for time_ns, body in topics["/proprio_packed"]}
    motion = dict(topics["/motion/arm_01"])
    assert len({frames[obs.cycle][0] - obs.ts_mono_ns for obs in seen}) == 1
    for obs in seen:
        time_ns, body = frames[obs.cycle]
        assert body["q"] == obs.q.tolist() == motion[time_ns]["q"]
        assert body["gripper"] == obs.gripper
    asked = topics["/servo_arm_packed"][-1][1]
    assert asked["kind"] == "position" and asked["values"][0] == pytest.approx(0.1199)
    assert asked["values"] in [body.get("asked_q") for body in motion.values()]
    image = np.array(Image.open(io.BytesIO(base64.b64decode(topics["/wrist"][0][1]["data"]))))
    assert np.abs(image[2, 4::8].astype(int) - pixels[2, 4::8]).max() < 40
    assert topics["/touch"][0][1].startswith(b"float32\0")
    assert "task.update" in [body["message"].get("method") for _, body in topics["/control"]]

    before = out.read_bytes()
    assert "exists" in daemon.command("audit", "export", "--out", out, check=False).stderr
    assert out.read_bytes() == before


def test_a_broken_chain_leaves_no_export(recorded):
    daemon, *_ = recorded
    summary = daemon.command("audit", "export", "--out", daemon.folder / "whole").stdout
    assert "2 episodes" in summary and "at 30 fps" in summary
    (log,) = daemon.audit_dir.glob("*.jsonl")
    log.write_bytes(log.read_bytes().replace(b"rest", b"test"))
    names = set(daemon.folder.iterdir())
    said = daemon.command("audit", "export", "--out", daemon.folder / "broken", check=False).stderr
    assert "prev_hash does not match" in said and set(daemon.folder.iterdir()) == names


def test_a_long_stall_ends_an_episode_and_is_not_filled_with_frames(new_daemon):
    daemon = new_daemon("[audit]\npayloads = true").start()
    with connect(daemon):
        for how, then_s in [(signal.SIGCONT, 0.5), (signal.SIGSTOP, 1.5), (signal.SIGCONT, 0.5)]:
            daemon.process.send_signal(how)
            time.sleep(then_s)
    daemon.terminate()
    assert "2 episodes" in daemon.command("audit", "export", "--out", daemon.folder / "set").stdout


@pytest.mark.slow
def test_lerobot_loads_a_streams_episodes_with_their_tasks_and_images(recorded):
    daemon, seen, pixels = recorded
    rows, stats, names = lerobot(daemon, 30)
    assert names[0] == "shoulder_yaw.pos" and names[7:] == ["gripper.pos"]
    episodes = list(dict.fromkeys((row["episode_index"], row["task"]) for row in rows))
    assert episodes == [(0, "wave <b>"), (1, "rest")]
    states = {tuple(np.float32([*obs.q, 100 * obs.gripper]).tolist()) for obs in seen}
    streaming = [row for row in rows if 0.001 < row["observation.state"][0] < 0.1]
    # The policy may have missed a cycle now and then.
    assert np.mean([tuple(row["observation.state"]) in states for row in streaming]) > 0.7
    assert rows[5]["observation.images.wrist"] == pytest.approx(pixels[0, 4] / 255, abs=0.1)
    actions = np.array([row["action"][0] for row in rows])
    assert stats["action"]["mean"] == pytest.approx(actions.mean(axis=0), abs=1e-6)
    assert stats["action"]["std"] == pytest.approx(actions.std(axis=0), abs=1e-6)
    assert np.shape(stats["observation.images.wrist"]["mean"]) == (3, 1, 1)

    asked = np.array([row["action"][0] for row in lerobot(daemon, 30, "--asked")[0]])
    assert np.median(asked[:, 0] - actions[:, 0]) > 1e-4


@pytest.mark.slow
def test_lerobot_loads_an_episode_for_each_reset_with_a_frame_for_each_tick(new_daemon):
    daemon = new_daemon(lockstep.config(audit="payloads = true")).start()
    with connect(daemon, task="reach") as robot:
        episodes = []
        for seed in range(3):
            episodes.append([robot.reset(seed=seed)])
            robot.move_joints(lockstep.LOW, wait=False)
            episodes[-1] += [robot.tick() for _ in range(20 + seed)]
    daemon.terminate()
    rows, *_ = lerobot(daemon, 50)
    for index, seen in enumerate(episodes):
        own = [row for row in rows if row["episode_index"] == index]
        assert [row["frame_index"] for row in own] == list(range(len(seen) - 1))
        states, actions = ([row[key] for row in own] for key in ("observation.state", "action"))
        assert states[0] == pytest.approx(seen[0].q, abs=0.0006)
        assert np.array_equal(states[1:], np.float32([obs.q for obs in seen[1:-1]]))
        assert np.array_equal(
            np.array(actions)[:, 0], np.float32([obs.commanded_q for obs in seen[1:]])
        )
