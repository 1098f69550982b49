"""`bindings/web`, in Chromium."""

import pytest
from harness.commands import Commands, assert_still
from harness.daemon import mock_config, sensor, wait_until

CAMERA = sensor(width=640, height=480, rate_hz=10)
PATIENT = "stream_watchdog_ms = 1500"
HELPERS = """
    const awpd = await import("/bindings/web/src/index.js");
    const connect = (options) => awpd.connect({ url, token, ...options });
    const failure = async (act) => {
        try { await act(); } catch (error) { return `${error.kind}: ${error.message}`; }
    };
    const streamUntil = async (robot, setpoint, reached) => {
        for (let seen; ; ) {
            robot.send(setpoint);
            if (reached(seen = await robot.observe())) return seen;
        }
    };
"""


@pytest.fixture
def network(page_origin):
    return f'[network]\norigins = ["{page_origin}"]\n'


@pytest.fixture
def page(new_page):
    return new_page()


def run(page, daemon, script):
    whole = f"async ([url, token]) => {{ {HELPERS} {script} }}"
    return page.evaluate(whole, [daemon.url, daemon.token])


@pytest.mark.parametrize("binding", ["webtransport", "ws"])
def test_a_page_moves_streams_grips_and_sees_a_camera(new_daemon, network, page, binding):
    config = f"{network}[safety]\n{PATIENT}\nwatchdog_ms = 1000\n{CAMERA}"
    daemon = new_daemon(config).start().with_patterns("wrist")
    script = """
        const robot = await connect({ binding: BINDING, gripper: true }), qXyzw = [0, 0, 0, 1];
        await robot.moveToPose({ pM: [0, 0, 0.55], qXyzw, maxVelocityMps: 0.1 });
        await robot.moveGripper(0.02);
        const moved = await robot.observe();
        await robot.servo();
        await streamUntil(robot, { vMps: [0, 0, -0.1] }, (seen) =>
            seen.tipPM[2] < 0.53 && seen.asked.vMps[2] === -0.1);
        await streamUntil(robot, { pM: [0.02, 0, 0.52], qXyzw }, (seen) => seen.tipPM[0] > 0.019);
        const isAsked = (seen) => seen.askedGripper === 1 && seen.asked.q[6] === moved.q[6];
        const isOpen = (seen) => seen.gripper > 0.9 && isAsked(seen);
        await streamUntil(robot, { q: moved.q, gripper: 1 }, isOpen);
        await robot.stop();
        const basis = await robot.observe();
        const q = Array.from({ length: 51 }, (_, at) => basis.q.with(6, basis.q[6] + at * 0.004));
        await robot.followChunk({ basis, q, dtMs: 20 });
        while ((await robot.observe()).q[6] < basis.q[6] + 0.199);
        const { payload } = await (await robot.subscribe("wrist_jpeg")).next();
        const { width } = await createImageBitmap(new Blob([payload]));
        await robot.close();
        const after = await failure(() => robot.observe());
        return { binding: robot.binding, moved, width, after };
    """
    seen = run(page, daemon, script.replace("BINDING", repr(binding)))
    assert seen["moved"]["tipPM"] == pytest.approx([0, 0, 0.55], abs=1e-4)
    assert seen["moved"]["gripper"] == pytest.approx(0.25, abs=1e-3) and seen["moved"]["ageS"] < 1
    assert (seen["binding"], seen["width"], seen["after"][:4]) == (binding, 640, "lost")
    assert daemon.status()["sessions"] == []


def test_a_page_falls_back_to_ws_and_makes_a_broken_stream_again(new_daemon, network, page):
    daemon = new_daemon(network).start()
    script = """
        const [Real, made] = [WebTransport, []];
        globalThis.WebTransport = function (...given) {
            made.push(new Real(...given));
            return made.at(-1);
        };
        const robot = await connect(), first = robot.binding;
        made[0].close();
        while (made.length < 2) await failure(() => robot.observe());
        await robot.observe();
        const second = robot.binding;
        delete globalThis.WebTransport;
        made[1].close();
        while (robot.binding !== "ws") await failure(() => robot.observe());
        return [first, second, robot.bindingReasons, (await robot.observe()).phase];
    """
    *bindings, (reason,), phase = run(page, daemon, script)
    assert (bindings, phase) == (["webtransport"] * 2, "idle") and "has none" in reason


def test_a_page_keeps_its_own_order_of_joints(new_daemon, network, page):
    daemon = new_daemon(network).start()
    chain = run(page, daemon, "return (await connect({ observeOnly: true })).jointNames")
    for joints, fault in [(["x"], "unknown"), (chain * 2, "repeated"), (chain[1:], "missing")]:
        assert fault in run(page, daemon, f"return failure(() => connect({{ joints: {joints} }}))")
    script = f"""
        const robot = await connect({{ joints: {chain[5:] + chain[:5]} }});
        await robot.moveJoints((await robot.observe()).q.with(0, 0.2));
        return (await robot.observe()).q;
    """
    own, wire = run(page, daemon, script), daemon.arm()["q"]
    assert own == pytest.approx(wire[5:] + wire[:5], abs=1e-4) and wire[5] == pytest.approx(
        0.2, 1e-3
    )


def test_bad_calls_say_why_and_move_nothing(new_daemon, network, page):
    daemon = new_daemon(mock_config(safety=PATIENT, top=network)).start()
    script = """
        const robot = await connect();
        const early = await failure(() => robot.send({ q: [0, 0] }));
        await robot.servo();
        return [early, ...await Promise.all([
            () => robot.send({ q: [NaN, 0] }),
            () => robot.send({ dq: [0.1] }),
            () => robot.send({ q: [0.1, 0], dq: [0.1, 0] }),
            () => robot.moveJoints([45, -30]),
            () => connect(),
            () => connect({ token: "wrong" }),
            () => connect({ token: `${token}, x` }),
            () => connect({ url: `${url}/?token=${token}` }),
            () => connect({ embodiment: "arm_09" }),
        ].map(failure))];
    """
    expected = ["servo() first", "is NaN", "give 2", "{dq,q}", "refused: ", "page at 127.0.0.1"]
    expected += ["check the token", "no token", "give wss", "arm_01"]
    for said, words in zip(run(page, daemon, script), expected, strict=True):
        assert words in said and daemon.token not in said
    assert (Commands(daemon).q == 0).all()


def test_a_stop_overtakes_a_move_that_is_not_sent_yet_and_ends_one_that_is(
    new_daemon, network, page
):
    daemon = new_daemon(mock_config(top=network)).start()
    script = """
        const robot = globalThis.robot = await connect();
        const overtaken = failure(() => robot.moveJoints([1.5, 0]));
        const [unsent] = await Promise.all([overtaken, robot.stop()]);
        const running = failure(() => robot.moveJoints([1.5, 0]));
        while ((await robot.observe()).q[0] < 0.05);
        await robot.stop();
        return [unsent, await running];
    """
    unsent, running = run(page, daemon, script)
    assert "before it was sent" in unsent and "cancelled_by_agent" in running
    assert_still(daemon)
    assert daemon.arm()["q"][0] < 1.4


def test_a_script_that_ends_stops_the_arm_and_leaving_the_page_frees_it(new_daemon, network, page):
    daemon = new_daemon(mock_config(safety="watchdog_ms = 600", top=network)).start()
    script = """
        const robot = globalThis.robot = await connect(), basis = await robot.observe();
        globalThis.events = [];
        robot.onEvent = ({ event }) => events.push(event);
        const q = Array.from({ length: 11 }, (_, at) => [at * 0.1, 0]);
        await robot.followChunk({ basis, q, dtMs: 1000 });
    """
    run(page, daemon, script)
    page.wait_for_function("events.includes('safe_state_entered')")
    assert daemon.arm()["last_stop"]["cause"] == "SessionWatchdog"
    page.reload()
    wait_until(lambda: daemon.status()["sessions"] == [], what="the session to close")


def test_the_example_jogs_the_arm_and_shows_an_e_stop(new_daemon, network, page, page_origin):
    daemon = new_daemon(f"{network}[safety]\n{PATIENT}").start()
    page.goto(f"{page_origin}/examples/jog.html")
    page.fill("[name=url]", daemon.url)
    page.fill("[name=token]", daemon.token)
    page.click("button")
    page.get_by_text("z = 0.400 m, over webtransport").wait_for()
    page.keyboard.down("ArrowUp")
    wait_until(lambda: daemon.arm()["tip_p_m"][2] > 0.41)
    daemon.command("estop")
    page.get_by_text("failed for e_stop").wait_for()
