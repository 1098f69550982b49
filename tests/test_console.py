"""The web console, in Chromium."""

import os
import signal

import pytest
from harness.agent import Agent, AwpError, pose
from harness.daemon import sensor, wait_until
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
CONFIG = "[[robot]]\n[robot.envelope]\nkeep_out_m = [[[0.2, -0.45, 0.0], [0.45, -0.15, 0.2]]]\n"
INKED = "it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean)"

expect.set_options(timeout=15_000)


def approver_token(daemon):
    return (daemon.state_dir / "approver.token").read_text()


@pytest.fixture
def open_console(new_page):
    page, errors, urls = new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))

    def sign_in(daemon, token):
        page.goto(home := daemon.status()["console_url"])
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open the console").click()
        assert all(url.startswith(home) and token not in url for url in urls)
        return page

    yield sign_in
    assert not errors


def test_an_operator_sees_the_arm_approves_and_presses_the_estop(new_daemon, open_console):
    daemon = new_daemon(CONFIG + sensor(width=320, height=180)).start().with_patterns("wrist")
    page = open_console(daemon, approver_token(daemon))
    expect(page.locator("#state")).to_have_text("idle")
    expect(page.locator("#link")).to_contain_text("over webtransport")
    expect(page.locator("figcaption")).to_have_text("wrist")
    for canvas in ("#scene", "#plot", "figure canvas"):
        wait_until(lambda canvas=canvas: page.locator(canvas).evaluate(INKED))

    task = {"content": [{"type": "text", "text": f"stack {MARKUP}"}]}
    agent = Agent(daemon, name=MARKUP).open(task=task)
    agent.wait_for(agent.submit("move_to_pose", pose(0.1, 0.2, 0.4)))
    expect(page.locator("#joints")).to_contain_text(f"{daemon.arm()['q'][0]:.3f} rad")
    for button, outcome in [("Deny", "approval_denied"), ("Approve", "stale_intent")]:
        park = agent.submit("park")
        expect(page.locator("#approvals")).to_contain_text(f"{MARKUP} asks for park")
        page.get_by_role("button", name=button).click()
        assert agent.outcome(park) == ("rejected", outcome)
        expect(page.locator("#approvals")).to_have_text("None waits.")
    # The approval came after the basis had aged, and stands for one more try.
    assert agent.outcome(agent.submit("park")) == ("completed", None)
    expect(page.locator("#sessions")).to_contain_text(f"Task: stack {MARKUP}")
    assert page.locator("img, #planted").count() == 0

    move = agent.submit("move_to_pose", pose(0.1, 0.4, 0.7) | {"max_velocity_mps": 0.03})
    page.get_by_role("button", name="E-STOP").click()
    assert agent.outcome(move) == ("failed", "e_stop")
    expect(page.locator("#state")).to_contain_text("e-stop engaged")
    expect(page.locator("#last-stop")).to_contain_text("arm_01: the e-stop is engaged")


def test_stale_data_says_so_and_the_console_comes_back_by_itself(daemon, open_console):
    page = open_console(daemon, daemon.token)
    expect(page.locator("#approvals")).to_contain_text("takes approver.token")
    expect(page.locator("#alarm")).to_be_hidden()
    gateway = daemon.status()["gateway_pid"]
    os.kill(gateway, signal.SIGSTOP)
    expect(page.locator("#alarm")).to_contain_text("s old")
    expect(page.locator("#state")).to_have_text("stale")
    os.kill(gateway, signal.SIGKILL)
    expect(page.locator("#state")).to_have_text("idle")
    expect(page.get_by_role("button", name="E-STOP")).to_be_enabled()


def test_a_wrong_token_sees_nothing_and_the_approvers_binds_no_robot(daemon, open_console):
    page = open_console(daemon, "x" * 43)
    expect(page.get_by_role("alert").first).to_contain_text("nor a token")
    expect(page.locator("#console")).to_be_hidden()
    with pytest.raises(AwpError) as refusal:
        Agent(daemon, token=approver_token(daemon)).open()
    assert refusal.value.code == 4001
