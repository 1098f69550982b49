"""Agents in another network namespace, behind delay, loss and outages."""

import socket
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from harness.agent import BINDINGS, Agent, AwpError
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, sensor, wait_until
from harness.link import AGENT, NETWORK

REMOTE_BINDINGS = [each for each in BINDINGS if each != "shm"]
CAMERA = sensor(width=640, height=480)
WIFI = {"delay_ms": 10, "loss": 0.02}


@pytest.fixture
def robot(new_daemon, link):
    def start(safety="stream_watchdog_ms = 1000", top="", tail=""):
        return new_daemon(mock_config(safety=safety, top=top + NETWORK) + tail).start(link.robot)

    return start


@pytest.fixture
def remote(new_remote, link):
    def start(daemon, binding=None):
        return new_remote(daemon.status()["connection_string"], daemon.token, binding, link.agents)

    return start


def test_the_client_picks_the_fastest_binding_that_works_and_says_why(robot, remote, link):
    daemon = robot()
    first = remote(daemon).connected
    assert first["binding"] == "webtransport" and "on another machine" in first["reason"]
    daemon.command("kick")
    link.set(block=socket.IPPROTO_UDP)
    assert "UDP" in remote(daemon, "webtransport").connected["error"]
    second = remote(daemon)
    assert second.connected["binding"] == "ws" and "UDP" in second.connected["reason"]
    assert second.watch(0.1)["error"] is None


def test_a_client_falls_back_when_udp_is_blocked_later(robot, remote, link):
    policy = remote(robot())
    link.set(block=socket.IPPROTO_UDP)
    wait_until(lambda: policy.watch(0.05).items() >= {"binding": "ws", "error": None}.items(), 20)


@pytest.mark.parametrize("binding", REMOTE_BINDINGS)
def test_short_gaps_are_ridden_out_smoothly(robot, remote, link, binding):
    daemon = robot()
    link.set(delay_ms=10)
    policy = remote(daemon, binding)
    policy.swing(4)
    for gap in [{"loss": 1}, {"hold": True}] * 2:
        link.set(**WIFI)
        time.sleep(0.7)
        link.set(delay_ms=10, **gap)
        time.sleep(0.08)
    link.set(**WIFI)
    assert policy.report()["error"] is None
    commands = Commands(daemon)
    commands.assert_smooth()
    assert commands.q[:, 0].max() == pytest.approx(0.4, abs=0.03)
    assert daemon.arm()["last_stop"]["cause"] == "Requested"


@pytest.mark.parametrize("binding", REMOTE_BINDINGS)
def test_a_long_gap_stops_the_arm_and_the_session_goes_on_after_it(robot, remote, link, binding):
    daemon = robot("stream_watchdog_ms = 400")
    link.set(delay_ms=10)
    policy = remote(daemon, binding)
    session = daemon.status()["sessions"]
    policy.swing(30)
    time.sleep(0.6)
    link.set(loss=1)
    daemon.wait_for_state("idle")
    assert daemon.arm()["last_stop"]["cause"] == "StreamWatchdog"
    assert "in time" in policy.report()["error"]
    link.set(delay_ms=10)
    wait_until(lambda: policy.watch(0.3)["error"] is None, what="the client to come back")
    assert_still(daemon)
    policy.swing(1)
    assert policy.report().items() >= {"error": None, "binding": binding}.items()
    assert daemon.status()["sessions"] == session
    Commands(daemon).assert_smooth()


@pytest.mark.parametrize("binding", REMOTE_BINDINGS)
def test_setpoints_that_were_held_up_are_never_played_back(robot, link, binding):
    """They are let go into a new stream, which would take any setpoint that was fresh."""
    daemon = robot("stream_watchdog_ms = 500")
    with link.far_side():
        agent = Agent(daemon).open().use(binding)
    servo = agent.submit("servo")
    agent.stream_for(0.2, "dq_radps", [0, 0])
    link.set(hold=True)
    agent.send(id="again", method="action.submit", params=resubmission(agent, 0.8))
    agent.stream_for(0.25, "dq_radps", [0.8, 0])
    time.sleep(0.75)
    link.set()
    assert agent.outcome(servo) == ("failed", "watchdog")
    assert agent.outcome("late") == ("failed", "watchdog")
    assert daemon.status()["counters"]["dropped_frames"] > 5, "nothing was held up"
    assert (Commands(daemon).q == 0).all()


def resubmission(agent, later_s):
    basis_ns = agent.clock_ns() + int(later_s * 1e9)
    return {"action_id": "late", "type": "servo", "params": {}, "basis_ts_mono_ns": basis_ns}


@pytest.mark.parametrize("binding", REMOTE_BINDINGS)
def test_of_a_burst_that_is_still_fresh_only_the_newest_counts(robot, link, binding):
    daemon = robot("stream_watchdog_ms = 3000")
    with link.far_side():
        agent = Agent(daemon).open().use(binding)
    agent.submit("servo")
    agent.stream_for(0.1, "dq_radps", [0, 0])
    link.set(hold=True)
    agent.stream_for(0.4, "dq_radps", [0.8, 0], packed=True)
    agent.stream_for(0.02, "dq_radps", [0, 0], packed=True)
    link.set()
    agent.stream_for(0.6, "dq_radps", [0, 0])
    # Played back, they would have moved it by 0.3 rad.
    assert np.abs(Commands(daemon).q).max() < 0.01


def test_a_stop_that_cannot_get_through_ends_the_setpoints(robot, remote, link):
    daemon = robot("stream_watchdog_ms = 300\nwatchdog_ms = 5000")
    policy = remote(daemon)
    policy.say("interrupt 8")
    assert policy.hear() == "moving"
    link.set(block=socket.IPPROTO_TCP)
    daemon.wait_for_state("idle")
    assert daemon.arm()["last_stop"]["cause"] == "StreamWatchdog"


def test_a_client_that_gets_a_new_address_drives_on(robot, remote, link):
    daemon = robot("stream_watchdog_ms = 1000\nwatchdog_ms = 4000")
    link.set(delay_ms=10)
    policy = remote(daemon)
    policy.swing(5)
    time.sleep(0.5)
    link.ip("address", "delete", f"{AGENT}/24", "dev", "agents")
    link.ip("address", "add", "192.0.2.7/24", "dev", "agents")
    assert policy.report().items() >= {"error": None, "binding": "webtransport"}.items()
    assert daemon.status()["sessions"][0]["address"] == "192.0.2.7"


def test_a_slow_link_still_delivers_images_and_the_state_does_not_queue_behind_them(
    robot, remote, link
):
    """The link's queue holds half a second, and the camera would need three times its rate."""
    daemon = robot(tail=CAMERA).with_patterns("wrist")
    link.set(delay_ms=5, mbit_per_s=4)
    report = remote(daemon).watch(6, "wrist")
    assert report["error"] is None and report["sensor_frames"] >= 5
    assert report["median_age_ms"] < 100


def test_a_link_too_slow_for_the_state_loses_frames_rather_than_queue_them(robot, remote, link):
    policy = remote(robot())
    link.set(delay_ms=5, mbit_per_s=1)
    policy.watch(4)
    assert policy.watch(2)["median_age_ms"] < 200


def test_an_agent_that_vanishes_in_mid_move_can_be_kicked_and_leaves_nothing(new_daemon, link):
    config = mock_config(safety="stream_watchdog_ms = 200", top=NETWORK)
    daemon = new_daemon(config).start(link.robot)
    before = daemon.descriptors()
    for turn in range(20):
        with link.far_side():
            first = Agent(daemon).open().use(REMOTE_BINDINGS[turn % 3])
        velocity = [0.3 * (-1) ** turn, 0]
        first.submit("servo")
        first.stream_for(0.1, "dq_radps", velocity)
        link.set(hold=True)
        first.stream_for(0.05, "dq_radps", velocity)
        daemon.wait_for_state("idle")

        with link.near_side():
            second = Agent(daemon)
        with pytest.raises(AwpError) as refusal:
            second.open()
        told = refusal.value.data["detail"]
        assert all(part in told for part in [first.ready["session_id"], AGENT, "ms more", "kick"])
        daemon.command("kick", "arm_01")
        q, servo = daemon.arm()["q"], second.open().submit("servo")
        link.set()
        first.reader.join(10)
        assert second.outcome(servo) == ("failed", "watchdog") and daemon.arm()["q"] == q
        second.close()
        if first.stream:
            first.stream.close()
    Commands(daemon).assert_smooth()
    assert daemon.status()["sessions"] == []
    wait_until(lambda: np.all(np.less_equal(daemon.descriptors(), before)), what="descriptors")


def test_one_address_cannot_crowd_out_another_or_the_e_stop(robot, link):
    daemon = robot()
    url, (_, before) = urlsplit(daemon.url), daemon.descriptors()
    link.ip("address", "add", "192.0.2.9/24", "dev", "agents")
    with link.far_side():
        target = (url.hostname, url.port)
        hogs = [socket.create_connection(target, 5, ("192.0.2.9", 0)) for _ in range(300)]
        agent = Agent(daemon).open().use("webtransport")
    assert daemon.descriptors()[1] <= before + 32 + 2
    assert daemon.status()["counters"]["refused_connections"] >= 300 - 32
    agent.call("x-awpd.estop")
    agent.event("e_stop_engaged")
    for hog in hogs:
        hog.close()
