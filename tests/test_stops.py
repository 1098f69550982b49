"""Whatever dies or freezes, the arm comes to rest, and nothing starts it again."""

import json
import os
import signal
import time

import numpy as np
import pytest
from harness.agent import Agent, AwpError
from harness.commands import Commands, assert_still
from harness.daemon import is_alive, mock_config, wait_until

FROM_THE_LEFT = "start = [-1.8, 0.0]"
# Tests whose subject is not the stream's watchdog must outlast a stall of the machine.
PATIENT = "stream_watchdog_ms = 2000"


def hang(policy):
    policy.stdin.write("\n")
    policy.stdin.flush()


def audit_records(daemon):
    (path,) = daemon.audit_dir.glob("*.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def test_nothing_is_commanded_before_the_first_state_and_then_the_robot_is_held(new_daemon):
    launched_ns = time.monotonic_ns()
    daemon = new_daemon(mock_config("start = [0.7, -1.2]\nfirst_state_ms = 200")).start()
    daemon.wait_for_state("idle")
    assert_still(daemon)
    commands = Commands(daemon)
    assert (commands.q == [0.7, -1.2]).all()
    assert commands.times_ns[0] - launched_ns >= 200e6


@pytest.mark.parametrize("fate", ["killed", "frozen", "hung"])
def test_a_policy_that_stops_streaming_stops_the_arm(new_daemon, start_policy, fate):
    daemon = new_daemon(mock_config(FROM_THE_LEFT)).start()
    policy = start_policy(daemon, "stream", "0.5", "0")
    {
        "killed": policy.kill,
        "frozen": lambda: policy.send_signal(signal.SIGSTOP),
        "hung": lambda: hang(policy),
    }[fate]()
    daemon.wait_for_state("idle")
    stop = daemon.arm()["last_stop"]
    assert stop["cause"] == "StreamWatchdog"
    if fate != "killed":
        policy.send_signal(signal.SIGCONT) if fate == "frozen" else hang(policy)
        assert "failed for watchdog: no valid setpoint came for 100 ms" in policy.stdout.readline()
    assert_still(daemon)

    commands = Commands(daemon)
    commands.assert_smooth()
    braking, rest = commands.only_stop(0.5)
    assert rest - braking <= 202
    # Counted in cycles from the last setpoint, so that a stall of the machine changes nothing.
    records = audit_records(daemon)
    applied = [each for each in records if each["body"].get("verdict") == "Applied"]
    first_frame = next(each for each in records if each["kind"] == "frame")["body"]
    origins = commands.times_ns - first_frame["ts_mono_ns"]
    samples = [
        each["body"]["ts_mono_ns"] for each in records if each["body"].get("method") == "obs.frame"
    ]
    origin_ns = next(
        each for each in origins if np.isin(each + np.array(samples[:20]), commands.times_ns).all()
    )
    fed = np.searchsorted(commands.times_ns, origin_ns + applied[-1]["ts_mono_ns"]) - 1
    assert braking - fed <= 102
    assert commands.times_ns[braking] - commands.times_ns[fed] >= 100e6


@pytest.mark.parametrize("fate", ["killed", "hung"])
def test_a_policy_that_falls_silent_in_a_move_stops_the_arm(new_daemon, start_policy, fate):
    daemon = new_daemon(mock_config(FROM_THE_LEFT, safety="watchdog_ms = 500")).start()
    policy = start_policy(daemon, "move", "1.9", "0")
    policy.kill() if fate == "killed" else hang(policy)
    daemon.wait_for_state("idle")
    assert daemon.arm()["last_stop"]["cause"] == "SessionWatchdog"
    if fate == "hung":
        hang(policy)
        assert "failed for connection_lost" in policy.stdout.readline()
    assert_still(daemon)
    Commands(daemon).assert_smooth()
    assert Commands(daemon).q[-1, 0] < 0


def test_a_stop_starts_from_the_command_though_the_robot_lags(new_daemon, start_policy):
    daemon = new_daemon(mock_config(f"{FROM_THE_LEFT}\nlag_ms = 20")).start()
    start_policy(daemon, "stream", "1.0", "0").kill()
    daemon.wait_for_state("idle")
    assert_still(daemon, 0.05)
    commands = Commands(daemon)
    commands.assert_smooth()
    braking, rest = commands.only_stop(commands.speed.max())
    assert abs(commands.speed.max() - 1.0) < 0.001
    assert abs(rest - braking - 300) <= 3
    assert abs(commands.q[rest, 0] - commands.q[braking - 1, 0] - 0.150) <= 0.003


@pytest.mark.parametrize("end", ["hold", "torque_off"])
def test_two_sigterms_give_one_smooth_stop_and_the_end_state(new_daemon, start_policy, end):
    config = mock_config(FROM_THE_LEFT, PATIENT).replace(
        "[[robot]]", f'[[robot]]\non_exit = "{end}"'
    )
    daemon = new_daemon(config).start()
    policy = start_policy(daemon, "stream", "0.5", "0")
    os.killpg(daemon.process.pid, signal.SIGTERM)
    time.sleep(0.05)
    daemon.terminate()
    commands = Commands(daemon)
    commands.assert_smooth()
    braking, rest = commands.only_stop(0.5)
    assert rest - braking <= 202 and rest < len(commands.q)
    name = {"hold": "Hold", "torque_off": "TorqueOff"}[end]
    assert commands.closing == [f"# closed: {name}, 0 commands not recorded"]
    assert "shutting down" in policy.stdout.readline()
    assert "not closed" not in daemon.command("audit", "verify").stdout


def test_the_robot_stays_held_when_its_client_leaves(new_daemon):
    config = mock_config().replace("[[robot]]", '[[robot]]\non_exit = "torque_off"')
    daemon = new_daemon(config).start()
    Agent(daemon).open().close()
    assert_still(daemon)
    assert Commands(daemon).closing == []


@pytest.mark.parametrize("fate", ["killed", "frozen", "thawed"])
def test_a_lost_gateway_stops_the_arm_and_sessions_work_afterwards(new_daemon, start_policy, fate):
    daemon = new_daemon(mock_config(FROM_THE_LEFT, PATIENT)).start()
    policy = start_policy(daemon, "stream", "0.5", "0")
    gateway = daemon.status()["gateway_pid"]
    if fate == "killed":  # Or the policy, which sees its socket close, might stop the arm first.
        policy.send_signal(signal.SIGSTOP)
    os.kill(gateway, signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    lost_ns = time.monotonic_ns()
    daemon.wait_for_state("idle")
    assert daemon.arm()["last_stop"]["cause"] == "GatewayLost"
    if fate == "thawed":
        os.kill(gateway, signal.SIGCONT)
        assert "the gateway died or froze" in policy.stdout.readline()
        policy.wait()
    else:
        wait_until(lambda: daemon.status()["gateway_pid"] not in (gateway, None))
    assert_still(daemon)
    commands = Commands(daemon)
    braking, _ = commands.only_stop(0.5)
    assert braking - np.searchsorted(commands.times_ns, lost_ns) <= 152

    agent = Agent(daemon).open()
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [-1.2, 0.2]})) == ("completed", None)
    agent.close()
    daemon.terminate()
    Commands(daemon).assert_smooth()
    assert daemon.command("audit", "verify").stdout.count(", closed") == 2


def test_the_gateway_tells_the_agents_when_the_real_time_process_dies(daemon):
    agent, gateway = Agent(daemon).open(), daemon.status()["gateway_pid"]
    servo = agent.submit("servo")
    daemon.kill()
    assert agent.outcome(servo) == ("failed", "world_error")
    assert "has died" in agent.event("world_shutdown")["detail"]["reason"]
    wait_until(lambda: not is_alive(gateway), what="the gateway to exit")
    assert ", closed" in daemon.command("audit", "verify").stdout
    assert daemon.command("status", check=False).returncode != 0


def test_nothing_moves_after_a_restart(new_daemon, start_policy):
    daemon = new_daemon(mock_config(FROM_THE_LEFT, PATIENT)).start()
    start_policy(daemon, "stream", "0.5", "0")
    os.kill(daemon.status()["gateway_pid"], signal.SIGSTOP)
    daemon.kill()
    assert_still(daemon.start())


def test_nothing_moves_after_a_resume(new_daemon):
    daemon = new_daemon(mock_config(FROM_THE_LEFT, safety="watchdog_ms = 500")).start()
    agent = Agent(daemon).open()
    running = agent.submit("move_joints", {"q_rad": [1.9, 0]})
    queued = agent.submit("move_joints", {"q_rad": [0, 1]}, preempt="queue")
    agent.socket.close()
    daemon.wait_for_state("idle")
    back = Agent(daemon).resume(agent)
    assert back.ready["safe_state"] is True
    assert back.outcome(running) == ("failed", "connection_lost")
    assert back.outcome(queued) == ("cancelled", "safe_state")
    back.stream_for(0.1, "dq_radps", [0.5, 0])
    assert_still(daemon)


def test_the_estop_outlasts_a_kill_and_its_release_moves_nothing(new_daemon, start_policy):
    daemon = new_daemon(mock_config(FROM_THE_LEFT, PATIENT)).start()
    policy = start_policy(daemon, "stream", "0.5", "0")
    daemon.command("estop")
    assert "failed for e_stop" in policy.stdout.readline()
    wait_until(lambda: daemon.arm()["phase"] == "idle")
    Commands(daemon).assert_smooth()
    daemon.destroy()

    assert daemon.start().status()["state"] == "estop"
    agent = Agent(daemon).open()
    agent.event("e_stop_engaged")
    with pytest.raises(AwpError) as refusal:
        agent.submit("servo")
    assert refusal.value.code == 3005
    daemon.command("release")
    agent.event("e_stop_released")
    agent.stream_for(0.1, "dq_radps", [0.5, 0])
    assert_still(daemon)
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [-1.7, 0]})) == ("completed", None)
    daemon.destroy()
    assert daemon.start().status()["state"] == "idle"


def test_the_estop_works_without_the_gateway(daemon):
    os.kill(daemon.status()["gateway_pid"], signal.SIGSTOP)
    daemon.command("estop")
    assert daemon.status()["state"] == "estop"


def test_an_observer_can_engage_the_estop_and_that_is_stored_too(daemon):
    observer = Agent(daemon).open(embodiment=None)
    observer.call("x-awpd.estop")
    observer.event("e_stop_engaged")
    wait_until(lambda: b"engaged" in (daemon.state_dir / "estop.latch").read_bytes())
    daemon.destroy()
    assert daemon.start().status()["state"] == "estop"


@pytest.mark.parametrize("damage", ["missing", "empty", "garbled"])
def test_an_unreadable_latch_means_engaged(daemon, damage):
    daemon.terminate()
    latch = daemon.state_dir / "estop.latch"
    latch.unlink() if damage == "missing" else latch.write_bytes(b"\xff" * 40 * (damage != "empty"))
    assert daemon.start().status()["state"] == "estop"
    daemon.command("release")
    daemon.terminate()
    assert daemon.start().status()["state"] == "idle"


def test_a_stall_beyond_the_drivers_tolerance_ends_in_a_named_stop(new_daemon):
    daemon = new_daemon(mock_config(f"{FROM_THE_LEFT}\nstall_tolerance_ms = 300")).start()
    agent = Agent(daemon).open()
    move = agent.submit("move_joints", {"q_rad": [1.9, 0]})
    time.sleep(0.4)
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(0.4)
    daemon.process.send_signal(signal.SIGCONT)
    assert agent.outcome(move) == ("failed", "world_error")
    assert agent.event("x-awpd.stopped")["detail"]["cause"] == "LoopStalled"
    daemon.wait_for_state("idle")
    commands = Commands(daemon)
    commands.assert_smooth()
    assert np.diff(commands.times_ns).min() >= 0.5e6, "lost cycles were made up in a burst"
    assert daemon.status()["overruns"] >= 390


@pytest.mark.parametrize(
    "robot", ["paces_loop = true", "sample_period_ms = 10\nresolution = 0.0015"]
)
def test_a_robot_with_its_own_clock_or_a_slow_bus_moves_without_a_false_alarm(new_daemon, robot):
    daemon = new_daemon(mock_config(robot)).start()
    daemon.wait_for_state("idle")
    agent = Agent(daemon).open()
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [1, -1]})) == ("completed", None)
    Commands(daemon).assert_smooth()
