"""Wall clocks that jump, and clients whose clocks are wrong."""

import pytest
from harness.agent import Agent
from harness.commands import Commands
from harness.daemon import mock_config

AN_HOUR_AHEAD = ["unshare", "--time", "--monotonic", "3600"]


def test_a_step_of_the_wall_clock_changes_neither_motion_nor_watchdogs(new_daemon, shim):
    daemon = new_daemon(mock_config("start = [-1, 0]", "stream_watchdog_ms = 600"))
    offset = daemon.folder / "offset"
    offset.write_text("0")
    daemon.start(["env", f"LD_PRELOAD={shim('clocks')}", f"WALL_OFFSET_FILE={offset}"])
    agent = Agent(daemon).open().use("webtransport")
    servo = agent.submit("servo")
    for step_s in [0, -5, 3600]:
        offset.write_text(str(step_s))
        agent.stream_for(0.6, "dq_radps", [0.3, 0])
    assert Agent(daemon).open(None).ready["clock_anchor"][:13] > agent.ready["clock_anchor"][:13]
    offset.write_text("-5")
    agent.setpoint("dq_radps", [0.3, 0], ahead_s=10)
    end = agent.wait_for(servo)
    assert (end["reason"], end["stream"]["x-awpd.refused_count"]) == ("watchdog", 1)
    assert "in the future" in end["detail"] and 0.5e9 < end["ts_mono_ns"] - 1.8e9 < 2e9
    commands = Commands(daemon)
    commands.assert_smooth()
    braking, _ = commands.only_stop(0.3)
    assert (abs(commands.speed[braking - 1500 : braking] - 0.3) < 1e-5).all()


@pytest.mark.namespaces
@pytest.mark.parametrize(
    ("ppm", "seconds"),
    [
        # As much drift as ten minutes at 200 ppm bring.
        (20_000, 6),
        pytest.param(
            200, 600, marks=[pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(700)]
        ),
    ],
)
def test_a_client_with_a_clock_ahead_and_fast_drives_on(new_daemon, new_remote, shim, ppm, seconds):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 1000")).start()
    variables = {"LD_PRELOAD": shim("clocks"), "MONOTONIC_PPM": ppm}
    policy = new_remote(daemon.url, daemon.token, "webtransport", AN_HOUR_AHEAD, **variables)
    policy.swing(seconds)
    report = policy.report()
    assert (report["error"], report["refused_for_time"]) == (None, 0)
    assert policy.watch(1)["median_age_ms"] < 20
    Commands(daemon).assert_smooth()
