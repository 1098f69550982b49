"""Sensors as processes of their own, the sources that come with awpd, and the tap."""

import contextlib
import io
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import iceoryx2
import pytest
from harness import bus
from harness.agent import BINDINGS, Agent, AwpError, websocket
from harness.daemon import mock_config, resident_mib, sensor, wait_until
from PIL import Image

HD = sensor(width=1280, height=720)


def observer(daemon, *channels, binding="shm", **options):
    return Agent(daemon, **options).open(None, subscribe=[]).use(binding).subscribe(*channels)


def test_each_format_is_declared_and_delivered_as_its_modality(new_daemon):
    config = [
        sensor("side", "bgr8"),
        sensor("mjpeg", "jpeg"),
        sensor("infrared", "mono16"),
        sensor("depth", "depth32f"),
        sensor("cloud", "xyz32", max_points=100, frame="tip"),
        sensor("touch", "float32", shape=[2, 6], rate_hz=500),
    ]
    ids = ["side", "mjpeg", "infrared", "depth", "cloud", "touch"]
    daemon = new_daemon("".join(config)).start().with_patterns(*ids)
    names = ["side", "side_jpeg", "mjpeg_jpeg", "infrared", "depth", "cloud", "touch"]
    local, remote = observer(daemon, *names), observer(daemon, *names, binding="webtransport")
    declared = {each["id"]: each for each in local.manifest["observation_channels"]}
    assert list(declared)[-7:] == names
    modalities = ["image/raw", "image/jpeg", "image/jpeg", "image/raw", "image/raw"]
    assert [declared[name]["modality"] for name in names[:5]] == modalities
    assert declared["depth"]["schema"].items() >= {"format": "depth32f", "stride": 256}.items()
    assert declared["cloud"]["schema"]["frame"] == "tip"
    for agent in (local, remote):
        payloads = {name: agent.frame(name)["payload"] for name in names}
        assert payloads["side"][3 * 44 :][:3] == bytes([0, 0, 255])
        for name in ["side_jpeg", "mjpeg_jpeg"]:
            red = Image.open(io.BytesIO(payloads[name])).getpixel((44, 8))
            assert red == pytest.approx((255, 0, 0), abs=30)
        assert [len(payloads[name]) for name in names[3:6]] == [64 * 48 * 2, 64 * 48 * 4, 1200]
        assert payloads["touch"] == struct.pack("<8s3Q48x", b"float32", 2, 2, 6)


def test_a_sensor_that_dies_raises_an_event_and_is_picked_up_again(new_daemon):
    daemon = new_daemon(sensor()).start()
    agent = observer(daemon, "wrist")
    assert "no frame" in agent.event("x-awpd.sensor_lost")["detail"]["reason"]
    for fate in [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        heard = len(agent.notes)
        daemon.with_patterns("wrist")
        agent.event("x-awpd.sensor_restored", heard)
        agent.frame("wrist")
        heard = len(agent.notes)
        daemon.sensors[-1].send_signal(fate)
        assert agent.event("x-awpd.sensor_lost", heard)["detail"]["sensor"] == "wrist"
        assert daemon.sensor_fault("wrist")
    late = observer(daemon, "wrist")
    late.event("x-awpd.sensor_lost")
    assert late.newest("wrist") is None, "a frame from before the loss was served"


def test_a_sensor_outlives_the_gateway_and_the_daemon_and_nothing_piles_up(new_daemon):
    daemon = new_daemon(sensor()).start().with_patterns("wrist")
    refusal = daemon.command("sensor", "test-pattern", "wrist", check=False)
    assert "another process publishes" in refusal.stderr
    assert '["wrist"]' in daemon.command("sensor", "test-pattern", "knee", check=False).stderr

    def files():
        observer(daemon, "wrist").frame("wrist")
        observer(daemon, "wrist_jpeg").frame("wrist_jpeg")
        return len(list(Path("/dev/shm").glob(daemon.status()["bus"]["prefix"] + "*")))

    before = files()
    for _ in range(3):
        old = daemon.status()["gateway_pid"]
        os.kill(old, signal.SIGKILL)
        wait_until(lambda old=old: daemon.status()["gateway_pid"] not in (old, None))
        files()
    daemon.terminate()
    daemon.start()
    wait_until(lambda: files() <= before, what="stale segments to go")
    name = Path(daemon.status()["bus"]["root_path"]).name
    daemon.sensors[0].kill()
    daemon.sensors[0].wait()
    daemon.terminate()
    assert {path.suffix for path in Path("/dev/shm").glob(f"{name}*")} == {"", ".global_mgmt"}


def test_a_publisher_in_another_language_works_and_its_mistakes_are_named(new_daemon):
    daemon = new_daemon(sensor("cloud", "xyz32", max_points=4, frame="base")).start()
    agent = observer(daemon, "cloud")
    agent.event("x-awpd.sensor_lost")
    publisher, points = bus.Publisher(daemon, "cloud"), struct.pack("<6f", *range(6))
    for words, arguments in [
        ('"xyz32 4"', ("xyz32 5", points)),
        ("25 bytes", ("xyz32 4", points + b"\0")),
        ("CLOCK_MONOTONIC", ("xyz32 4", points, time.time_ns())),
    ]:
        publisher.publish(*arguments)
        wait_until(lambda words=words: words in daemon.sensor_fault("cloud"), what=words)
    assert agent.newest("cloud") is None
    publisher.publish("xyz32 4", points, captured_ns := time.monotonic_ns() - 20_000_000)
    frame = wait_until(lambda: agent.newest("cloud"))
    assert frame["payload"] == points
    assert frame["ts_mono_ns"] == captured_ns - agent.attachment.regions["clock_origin_ns"]


def test_a_held_frame_stays_as_it_is_while_newer_ones_come(new_daemon):
    daemon = new_daemon(sensor()).start().with_patterns("wrist")
    agent = observer(daemon, "wrist")
    place = wait_until(lambda: agent.attachment.hold(0))
    held, doorbell = agent.attachment.frames[place], slice(196672, 196676)
    (rung,) = struct.unpack("<I", agent.attachment.json_observations[doorbell])
    wait_until(lambda: agent.attachment.json_observations[doorbell][0] > rung + 8)
    assert agent.attachment.frames[place] == held
    agent.attachment.json_commands[66176:66184] = b"\xff" * 8
    assert observer(daemon, "wrist").frame("wrist"), "one agent's holds stopped another's frames"


def test_a_sensor_is_for_those_whose_token_and_embodiment_have_it(new_daemon):
    own = sensor("palm", width=64, height=48, embodiment="gripper_01")
    daemon = new_daemon(sensor() + own).start()
    token = daemon.command("token", "create", "t", "--channel", "proprio").stdout.strip()
    for agent, channel in [(Agent(daemon, token=token), "wrist_jpeg"), (Agent(daemon), "palm")]:
        with pytest.raises(AwpError) as error:
            agent.open(subscribe=[channel])
        assert error.value.code == 4001


def test_observers_cannot_take_a_policys_cameras(new_daemon):
    daemon = new_daemon(sensor()).start().with_patterns("wrist")
    watchers = [observer(daemon, "wrist") for _ in range(8)]
    with pytest.raises(AwpError, match="8 observers"):
        observer(daemon, "wrist_jpeg")
    Agent(daemon).open(subscribe=["wrist"]).frame("wrist")
    watchers[0].close()
    observer(daemon, "wrist_jpeg")


def test_a_session_gets_so_many_bytes_a_second_over_the_network(new_daemon):
    daemon = new_daemon(HD).start().with_patterns("wrist")
    agent = observer(daemon, "wrist", binding="ws")
    first = agent.frame("wrist")
    time.sleep(1.5)
    last = agent.frame("wrist")
    seconds = (last["ts_mono_ns"] - first["ts_mono_ns"]) / 1e9
    assert (last["seq"] - first["seq"] - 2) * len(last["payload"]) / seconds < 25e6


@contextlib.contextmanager
def stalled(daemon, binding):
    """An observer of both of a camera's channels that reads nothing more."""
    agent = Agent(daemon).open(None, subscribe=[])
    if binding == "ws":
        token = agent.ready["session_token"]
        agent.stream = websocket(agent.endpoint("ws")["url"], token, max_queue=1)
    else:
        agent.use(binding)
    agent.subscribe("wrist", "wrist_jpeg", "proprio")
    with contextlib.ExitStack() as stack:
        if binding == "inline":
            stack.enter_context(agent.socket.protocol_mutex)
        elif binding == "webtransport":
            # It still acknowledges packets and takes datagrams, but gives no stream more credit.
            agent.stream.quic._write_stream_limits = lambda **_: None
            agent.stream.quic._write_connection_limits = lambda **_: None
        yield agent


@pytest.mark.parametrize("binding", BINDINGS)
def test_a_subscriber_that_stops_reading_a_720p_camera_costs_nobody_anything(new_daemon, binding):
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 1000") + HD).start()
    gateway = daemon.with_patterns("wrist").status()["gateway_pid"]
    driver = Agent(daemon).open().use("ws")
    with stalled(daemon, binding) as slow:
        time.sleep(2)
        before_mib, servo = resident_mib(gateway), driver.submit("servo")
        first = driver.frame("proprio")
        driver.stream_for(3, "dq_radps", [0.2, 0])
        last = driver.frame("proprio")
        # A queue would have grown by 250 MiB.
        assert resident_mib(gateway) < before_mib + 12
        assert last["seq"] - first["seq"] > 200, "its state frames were held up"
        daemon.command("estop")
        assert driver.outcome(servo) == ("failed", "e_stop")
        if binding != "inline":
            slow.event("e_stop_engaged")
        if binding in ("shm", "webtransport"):
            slow.frame("proprio")
    if binding in ("ws", "webtransport"):
        slow.use("ws")
    # Each frame that is made takes a number. Of the 150 that were captured, few can have been.
    assert slow.frame("wrist_jpeg")["seq"] < (90 if binding == "shm" else 25)


def red_capture(fourcc):
    if fourcc == "MJPG":
        Image.new("RGB", (64, 48), (255, 0, 0)).save(jpeg := io.BytesIO(), "jpeg", quality=95)
        return jpeg.getvalue()
    pixel = {"YUYV": bytes([81, 90, 81, 240]) * 32, "RGB3": bytes([255, 0, 0]) * 64}[fourcc]
    return (pixel + b"padding!") * 48


@pytest.mark.parametrize(
    ("fourcc", "format", "red"),
    [
        ("YUYV", "rgb8", (255, 0, 0)),
        ("YUYV", "bgr8", (0, 0, 255)),
        ("RGB3", "rgb8", (255, 0, 0)),
        ("MJPG", "bgr8", (0, 0, 255)),
        ("MJPG", "jpeg", None),
    ],
)
def test_the_v4l2_source_converts_and_waits_for_a_camera_that_is_unplugged(
    new_daemon, shim, fourcc, format, red
):
    daemon = new_daemon(sensor(format=format) + sensor("big", width=640, height=480)).start()
    device, capture = daemon.folder / "video0", red_capture(fourcc)
    variables = {"LD_PRELOAD": shim("camera"), "CAMERA_FOURCC": fourcc}
    # A stamp from the future counts as now.
    variables["CAMERA_AGE_MS"] = str(age_ms := 100 if red else -100)
    options = {"env": variables | {"CAMERA_BYTES": str(len(capture))}, "stderr": subprocess.PIPE}

    def plug_in():
        (daemon.folder / "new").write_bytes(capture.ljust(65536) * 2)
        (daemon.folder / "new").rename(device)

    plug_in()
    refused = daemon.start_sensor("v4l2", "big", "--device", device, **options)
    assert refused.wait() == 1 and f"{fourcc} 64x48 at 30 Hz".encode() in refused.stderr.read()
    daemon.start_sensor("v4l2", "wrist", "--device", device, **options)
    channel = "wrist" if red else "wrist_jpeg"
    agent = observer(daemon, channel)
    frame = agent.frame(channel)
    payload, now_ns = frame["payload"], agent.call("ping", origin_ns=0)["receive_ns"]
    assert now_ns - frame["ts_mono_ns"] > max(age_ms, 0) * 1e6
    assert list(payload) == pytest.approx(list(red) * 64 * 48, abs=2) if red else payload == capture
    heard = len(agent.notes)
    device.unlink()
    agent.event("x-awpd.sensor_lost", heard)
    plug_in()
    agent.frame(channel)


def test_the_tap_is_off_unless_configured_and_then_shows_the_state(new_daemon, daemon):
    with pytest.raises(iceoryx2.PublishSubscribeOpenError):
        bus.Tap(daemon, "arm_01")
    tapped = new_daemon("[tap]\nrate_hz = 1000").start()

    def opened():
        with contextlib.suppress(iceoryx2.PublishSubscribeOpenError):
            return bus.Tap(tapped, "arm_01")

    tap = wait_until(opened)
    samples = [wait_until(tap.receive) for _ in range(50)]
    times_ns, cycles = zip(*(struct.unpack_from("<QQ", sample) for sample in samples), strict=True)
    assert sorted(set(cycles)) == list(cycles) and 0 < time.monotonic_ns() - times_ns[-1] < 5e9
    assert list(struct.unpack_from("<7d", samples[-1], 128)) == tapped.arm()["q"]
    with pytest.raises(iceoryx2.PublisherCreateError):
        tap.service.publisher_builder().create()
