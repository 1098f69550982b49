"""What the world does to a robot: pushes, loads, jams and faults. And the safe states."""

import time

import pytest
from harness.agent import Agent, pose
from harness.commands import Commands, assert_still
from harness.daemon import TWO_JOINTS, mock_config, wait_until

PATIENT = "stream_watchdog_ms = 2000"
FAR = {"q_rad": [1.9, 0]}


@pytest.mark.parametrize("estop", ["the robot's", "awpd's", "awpd's, across a restart"])
def test_an_arm_that_is_pushed_under_an_estop_stays_there(new_daemon, estop):
    daemon = new_daemon(mock_config("start = [-1, 0]", PATIENT)).start()
    agent = Agent(daemon).open()
    servo = agent.submit("servo")
    agent.stream_for(0.3, "dq_radps", [0.3, 0])
    own = estop == "the robot's"
    daemon.command(*(["disturb", "--fault", "0"] if own else ["estop"]))
    agent.stream_for(0.4, "dq_radps", [0.3, 0])
    assert agent.outcome(servo)[0] == "failed"
    if "restart" in estop:
        daemon.terminate()
        agent = Agent(daemon.start()).open()
    daemon.command("disturb", "--joint", "j1", f"--by={0.1 - daemon.arm()['q'][0]}")
    agent.stream_for(0.1, "dq_radps", [0.3, 0])
    daemon.command(*(["disturb", "--clear"] if own else ["release"]))
    agent.stream_for(0.7, "dq_radps", [0.3, 0])
    assert_still(daemon)
    assert [Commands(daemon).q[-1, 0], daemon.arm()["q"][0]] == pytest.approx([0.1] * 2, abs=1e-3)
    assert agent.outcome(agent.submit("move_joints", {"q_rad": [0.2, 0]})) == ("completed", None)


def test_the_robots_own_reason_reaches_the_agent_and_it_recovers_a_hundred_times(new_daemon):
    daemon = new_daemon(
        mock_config("fault = 2") + "[robot.envelope]\nmax_action_rate_hz = 1000"
    ).start()
    agent = Agent(daemon).open()
    assert "refuse to enable" in agent.refusal("move_joints", FAR)[1]
    for _ in range(100):
        daemon.command("disturb", "--clear")
        wait_until(lambda: daemon.arm()["phase"] == "idle")
        agent.observe()
        move = agent.submit("move_joints", FAR)
        agent.wait_for(move, {"executing"})
        daemon.command("disturb", "--fault", "1")
        end = agent.wait_for(move)
        assert end["state"] == "failed" and "a motor is too hot" in end["detail"]
    assert daemon.status()["gateway_restarts"] == 0


def test_a_jam_fails_on_tracking_error_and_nothing_lunges_when_it_frees(new_daemon):
    daemon = new_daemon(mock_config()).start()
    agent = Agent(daemon).open()
    daemon.command("disturb", "--joint", "j1", "--jam")
    end = agent.wait_for(agent.submit("move_joints", FAR))
    assert end["state"] == "failed" and "j1" in end["detail"]
    assert daemon.arm()["last_stop"]["cause"] == "TrackingError"
    daemon.wait_for_state("idle")
    daemon.command("disturb", "--clear")
    assert_still(daemon)
    assert [Commands(daemon).q[-1, 0], daemon.arm()["q"][0]] == pytest.approx([0, 0], abs=1e-6)


def test_a_gripper_that_closes_on_an_object_is_no_fault(daemon):
    agent = Agent(daemon).open("gripper_01", ["gripper_state"])
    daemon.command("disturb", "--robot", "gripper_01", "--joint", "width", "--jam")
    assert agent.outcome(agent.submit("gripper_move", {"width_m": 0})) == ("completed", None)
    assert agent.observe("gripper_state")["width_m"] == pytest.approx(0.08)


@pytest.mark.parametrize(
    ("disturbance", "cause"),
    [(["--force", "45"], "Force"), (["--joint", "wrist_yaw", "--by", "0.3"], "TrackingError")],
)
def test_a_breach_stops_only_the_arm_that_it_happens_to(new_daemon, disturbance, cause):
    config = '[[robot]]\n[robot.envelope]\nmax_force_n = 40\n[[robot]]\nprefix = "left_"'
    daemon = new_daemon(config).start()
    right, left = Agent(daemon).open(), Agent(daemon).open("left_arm_01", [])
    envelopes = [agent.ready["granted"]["envelopes"][0] for agent in (right, left)]
    assert [each.get("max_force_n") for each in envelopes] == [40, None]
    target = {"frame": "left_base", "p_m": [0.3, 0.3, 0.4], "q": [0, 0, 0, 1]}
    moves = (
        right.submit("move_to_pose", pose(0.3, 0.3, 0.4)),
        left.submit("left_move_to_pose", {"pose": target}),
    )
    daemon.command("disturb", "--robot", "arm_01", *disturbance)
    assert right.outcome(moves[0]) == ("failed", "envelope")
    assert right.event("envelope_violation") and daemon.arm()["last_stop"]["cause"] == cause
    assert left.outcome(moves[1]) == ("completed", None)


@pytest.mark.parametrize("ending", ["stream watchdog", "e-stop", "closed session"])
def test_a_compliant_arm_under_load_is_held_when_its_stream_ends(new_daemon, ending):
    daemon = new_daemon(f"""[safety]\nstream_watchdog_ms = 700
        [[robot]]\nurdf = "{TWO_JOINTS}"\nimpedance = true\n[robot.sim]\nload_nm = [1, 0]
        [robot.all_joints]\nmax_acceleration_radps2 = 5\nmax_jerk_radps3 = 50""").start()
    agent = Agent(daemon).open(action_types=["impedance"])
    agent.submit("impedance")
    spring = {"q_rad": [0, 0], "stiffness_nmprad": [20, 20], "damping_nmsprad": [6, 6]}
    agent.hold(lambda: agent.observe()["q_rad"][0] < -0.04, **spring)
    agent.hold(lambda: abs(agent.observe()["dq_radps"][0]) < 1e-3, **spring)
    {"e-stop": lambda: daemon.command("estop"), "closed session": agent.close}.get(ending, list)()
    until = time.monotonic() + 2
    while time.monotonic() < until:
        assert daemon.arm()["q"][0] == pytest.approx(-1 / 20, abs=0.003)
    held = daemon.arm()
    time.sleep(0.3)
    assert held["phase"] == "idle" and daemon.arm()["q"] == pytest.approx(held["q"], abs=1e-9)


def abandon(new_daemon, safe_state):
    """Returns once the watchdog has stopped a move whose agent fell silent."""
    daemon = new_daemon(f'[safety]\nwatchdog_ms = 600\nsafe_state = "{safe_state}"').start()
    agent = Agent(daemon).open()
    assert agent.manifest["safety_policy"]["safe_state"]["behavior"] == safe_state
    agent.submit("move_to_pose", pose(0.45, 0.45, 0.7) | {"max_velocity_mps": 0.2})
    agent.pings = False
    agent.event("safe_state_entered")
    return daemon


@pytest.mark.parametrize("safe_state", ["hold", "safe_stop"])
def test_an_abandoned_arm_stays_where_it_stopped(new_daemon, safe_state):
    daemon = abandon(new_daemon, safe_state)
    daemon.wait_for_state("idle")
    stopped = daemon.arm()["tip_p_m"]
    time.sleep(0.7)
    assert stopped[2] > 0.41 and daemon.arm()["tip_p_m"] == pytest.approx(stopped, abs=1e-4)


def test_an_abandoned_arm_parks_if_that_is_its_safe_state(new_daemon):
    daemon = abandon(new_daemon, "park")
    wait_until(lambda: daemon.arm()["tip_p_m"] == pytest.approx([0, 0, 0.25], abs=1e-4))


def test_an_estop_ends_parking_and_its_release_does_not_resume_it(new_daemon):
    daemon = abandon(new_daemon, "park")
    daemon.command("estop")
    time.sleep(0.6)
    daemon.command("release")
    stopped = daemon.arm()["tip_p_m"]
    time.sleep(1)
    assert stopped[2] > 0.3 and daemon.arm()["tip_p_m"] == pytest.approx(stopped, abs=1e-4)


def test_an_arm_that_no_action_has_moved_does_not_park(new_daemon):
    daemon = new_daemon('[safety]\nwatchdog_ms = 300\nsafe_state = "park"').start()
    Agent(daemon, pings=False).open()
    time.sleep(1.2)
    assert daemon.arm()["tip_p_m"] == pytest.approx([0, 0, 0.4])
