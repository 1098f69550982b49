"""Lockstep and the sim profile, beyond what the official suite checks."""

import os
import signal
import time

import numpy as np
import pytest
from harness.agent import AwpError, pose
from harness.daemon import awpd as command
from harness.daemon import mock_config, sensor, wait_until
from harness.lockstep import LOW, Ticker, config
from harness.python import awpd, connect

FAR = pose(0.35, 0.3, 0.55)


@pytest.fixture
def daemon(new_daemon):
    return new_daemon(config()).start()


def episode(robot, pause_s=0.0, **reset):
    seen = [robot.reset(**reset)]
    robot.move_joints(LOW, wait=False)
    for _ in range(10):
        time.sleep(pause_s)
        seen.append(robot.tick(3))
    return np.array([[obs.cycle, obs.tick, *obs.q, *obs.commanded_q] for obs in seen])


def test_a_seed_decides_the_noise_and_the_wall_clock_decides_nothing(daemon):
    with connect(daemon, gripper=True) as robot:
        first = episode(robot, seed=1)
        robot.move_gripper(0.2)
        assert (episode(robot, 0.02, seed=1) == first).all()
        other = episode(robot, seed=2)
    assert first[-1, :2].tolist() == [600, 30]
    assert (other[:, 9:] == first[:, 9:]).all(), "a seed changes nothing else"
    assert 0 < np.abs(other[:, 2:9] - first[:, 2:9]).max() <= 0.001


def eventful_run(daemon, seed):
    random, seen = np.random.default_rng(seed), []
    with connect(daemon, gripper=True) as robot:
        obs = robot.reset(seed=1)
        snapshot = robot.snapshot()

        def blink_estop():
            for order, name in [("estop", "e_stop_engaged"), ("release", "e_stop_released")]:
                daemon.command(order)
                wait_until(lambda name=name: name in [it.name for it in robot.take_events()])

        def chunk():
            swing = np.outer(np.arange(30), random.uniform(-0.002, 0.002, 7))
            robot.follow_chunk(obs.commanded_q + swing, 0.02, obs, gripper=[random.random()] * 30)

        events = [
            chunk,
            lambda: robot.move_joints(LOW + random.uniform(-0.1, 0.1, 7), wait=False),
            lambda: daemon.command("disturb", "--joint", "shoulder_yaw", "--by", "0.01"),
            lambda: robot.restore(snapshot),
            robot.snapshot,
            robot.stop,
            blink_estop,
        ]
        for event in random.permutation(events * 3):
            for act in (events[random.integers(2)], event):
                act()
                for _ in range(random.integers(3, 6)):
                    obs = robot.tick(int(random.integers(1, 3)))
                    seen.append([obs.cycle, obs.gripper, *obs.q, *obs.dq, *obs.commanded_q])
    return seen


def test_ticks_that_were_run_ahead_are_those_that_were_not(new_daemon):
    # With a tape, none is.
    plain, taped = (new_daemon(config(audit=it)).start() for it in ("", "payloads = true"))
    assert eventful_run(plain, 5) == eventful_run(taped, 5)


def test_a_reset_goes_to_a_named_state_and_names_the_others(daemon):
    with connect(daemon) as robot:
        assert robot.reset("low").q.tolist() == LOW
        with pytest.raises(awpd.Refused, match=r'\["home", "low"\]'):
            robot.reset("high")
        with pytest.raises(awpd.InvalidArgument, match="whole number"):
            robot.reset(seed=-1)
        with pytest.raises(awpd.InvalidArgument, match="follow_chunk"):
            robot.servo()


def test_a_snapshot_in_mid_move_comes_back_exactly_and_brakes(daemon):
    with connect(daemon) as robot:
        robot.move_to_pose([0.35, 0.3, 0.55], wait=False)
        then = robot.tick(25)
        snapshot = robot.snapshot()
        robot.wait()
    with connect(daemon) as robot:
        runs = [[robot.restore(snapshot), *(robot.observe() for _ in range(30))] for _ in "ab"]
    assert (runs[0][0].tick, runs[0][0].phase) == (25, "stopping")
    assert (runs[0][0].q == then.q).all() and (runs[0][0].dq == then.dq).all()
    assert np.array_equal(*[[obs.q for obs in run] for run in runs])
    assert runs[0][-1].phase == "idle" and np.abs(runs[0][-1].q - then.q).max() > 0.01


def test_the_limiter_and_the_envelope_are_those_of_streaming(new_daemon):
    with connect(new_daemon(config("tick_ms = 1")).start()) as robot:
        with pytest.raises(awpd.Refused, match="outside the box"):
            robot.move_to_pose([0, 0, 0.95])
        basis = robot.observe()
        robot.follow_chunk([basis.commanded_q + np.eye(7)[0] * 0.3], 0.6, basis, blend=False)
        seen = [robot.observe() for _ in range(700)]
    q = np.array([obs.commanded_q for obs in seen])
    assert np.ptp(q[:, 0]) > 0.1
    for order, limit in enumerate([2, 5, 50], 1):
        assert np.abs(np.diff(q, order, axis=0)).max() * 1000**order <= limit * 1.001
    assert max(np.linalg.norm(obs.tip_v_mps) for obs in seen) <= 0.5


def test_a_chunked_policy_runs_unchanged_however_slow_it_is(daemon):
    def run(inference_s):
        seen = [robot.reset(seed=3)]

        def infer(obs):
            time.sleep(inference_s)
            seen.append(obs)
            steps = np.outer(np.arange(30), np.eye(7)[0] * 0.004)
            return obs.commanded_q + steps if len(seen) < 6 else None

        awpd.run_chunks(robot, infer, 0.02, replan_s=0.2)
        return [obs.q.tolist() for obs in seen]

    with connect(daemon) as robot:
        assert run(0) == run(0.1)
        assert robot.observe().q[0] > 0.1


def test_a_long_tick_drops_no_frame_of_a_slow_reader_and_lets_others_in(daemon):
    agent, observer = Ticker(daemon).open(), Ticker(daemon).open(None)
    pending = agent.start_tick(4000)
    assert Ticker(daemon).open(None, ()).ready["tick"] < 4000
    assert agent.answer(pending) == {"tick": 4000}
    for each in (agent, observer):
        wait_until(lambda each=each: len(each.received) == 2 * 4001)
        assert [frame["tick"] for frame in each.received[::2]] == list(range(4001))
    assert agent.received[-1]["ts_sim_ns"] == 80e9


def test_a_barrier_waits_for_every_session_and_a_reset_fails_the_waiting_call(new_daemon):
    daemon = new_daemon(config('tick_authority = "barrier"')).start()
    arm = Ticker(daemon).open(admin=["reset"])
    gripper = Ticker(daemon).open("gripper_01", ["gripper_state"])
    pending = gripper.start_tick(3)
    assert arm.tick(2) == 2 and pending not in gripper.answers
    arm.call("world.reset")
    with pytest.raises(AwpError) as refused:
        gripper.answer(pending)
    assert (refused.value.code, refused.value.data["tick"]) == (3009, 0)

    # A close takes no time, so it moves no other robot.
    gripper.submit("gripper_move", {"width_m": 0.01})
    arm.submit("move_to_pose", FAR)
    pending = gripper.start_tick(10)
    arm.tick(10)
    gripper.answer(pending)
    closing = arm.proprio()
    gripper.close()
    arm.subscribe("proprio").call("ping", origin_ns=0)
    assert arm.proprio() == closing
    assert arm.tick() == 11


def test_the_estop_needs_no_tick_and_the_arm_brakes_in_those_that_follow(daemon):
    agent = Ticker(daemon).open()
    move = agent.submit("move_to_pose", FAR)
    agent.tick(25)
    daemon.process.send_signal(signal.SIGUSR1)
    assert (
        agent.outcome(move) == ("failed", "e_stop") and agent.event("e_stop_engaged")["tick"] == 25
    )
    agent.tick()
    assert np.linalg.norm(agent.proprio()["v_mps"]) > 0.1
    agent.tick(30)
    assert np.linalg.norm(agent.proprio()["v_mps"]) < 1e-6
    assert agent.refusal("stop")[0] == 3005
    daemon.process.send_signal(signal.SIGUSR2)
    agent.event("e_stop_released")
    assert agent.finish(agent.submit("move_to_pose", FAR)) == ("completed", None)


def test_a_signal_engages_the_estop_of_hardware_and_cannot_release_it(new_daemon):
    daemon = new_daemon(mock_config("hardware = true")).start()
    os.killpg(daemon.process.pid, signal.SIGUSR1)
    daemon.wait_for_state("estop")
    os.killpg(daemon.process.pid, signal.SIGUSR2)
    wait_until(lambda: "only `awpd release`" in daemon.log())
    status = daemon.status()
    assert (status["state"], status["gateway_restarts"]) == ("estop", 0)


def test_a_new_gateway_goes_on_and_either_process_may_end_in_mid_tick(daemon):
    agent = Ticker(daemon).open()
    agent.submit("move_to_pose", FAR)
    agent.tick(25)
    os.kill(daemon.status()["gateway_pid"], signal.SIGKILL)
    wait_until(lambda: daemon.status()["gateway_restarts"] == 1)
    agent = Ticker(daemon).open()
    assert np.linalg.norm(agent.proprio()["v_mps"]) < 0.01
    assert agent.finish(agent.submit("move_to_pose", FAR)) == ("completed", None)
    agent.start_tick(10**9)
    wait_until(lambda: agent.now > 500)
    daemon.terminate()
    assert "not closed" not in daemon.command("audit", "verify").stdout

    agent = Ticker(daemon.start()).open()
    agent.start_tick(10**9)
    daemon.kill()
    agent.event("world_shutdown")


def test_only_bindings_that_drop_nothing_are_offered(daemon):
    agent = Ticker(daemon).open()
    assert [each["binding"] for each in agent.ready["stream_endpoints"]] == ["ws", "inline"]
    agent.use("ws").call("world.tick", expected_tick=0, count=3)
    wait_until(lambda: [each["via"] for each in agent.received] == ["inline"] * 2 + ["ws"] * 8)
    with pytest.raises(awpd.Error, match="inline"):
        connect(daemon, observe_only=True, binding="shm")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (mock_config(top='mode = "lockstep"'), 'line 1: lockstep needs driver = "sim"'),
        (config() + sensor(), "no [[sensor]]"),
        (config("tick_ms = 1001"), "1 to 1000"),
        (config(robot=f"initial_states.home = {LOW}"), "own key `home`"),
        (config(robot="initial_states.far = [9, 0, 0, 2, 0, 0, 0]"), "shoulder_yaw"),
        (config().replace("0.0005", "0.1"), "from 0 to 0.001"),
    ],
)
def test_a_config_that_lockstep_cannot_keep_is_refused(tmp_path, text, words):
    (tmp_path / "awpd.toml").write_text(text)
    assert words in command("check", tmp_path / "awpd.toml", check=False).stderr
