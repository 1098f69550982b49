"""`bindings/python`: its calls, their values and their errors."""

import gc
import pickle
import sys
import threading
import time

import numpy as np
import pytest
from harness.commands import Commands, assert_still
from harness.daemon import ROOT, TWO_JOINTS, mock_config, sensor, wait_until
from harness.python import PACKAGES, awpd, connect, environment, run

PATIENT = "stream_watchdog_ms = 1500"
EXAMPLES = ROOT / "examples"
every_binding = pytest.mark.parametrize("binding", ["shm", "webtransport", "ws"])


def stream_until(robot, servo, reached, **setpoint):
    return wait_until(lambda: servo.send(**setpoint) or (reached(obs := robot.observe()) and obs))


def test_the_stubs_match_the_module():
    found = {"PYTHONPATH": str(PACKAGES), "MYPYPATH": str(PACKAGES)}
    run(sys.executable, "-m", "mypy.stubtest", "awpd", env=found, cwd=PACKAGES)


@every_binding
def test_every_kind_of_setpoint_is_followed_and_reported_as_asked(new_daemon, binding):
    daemon = new_daemon(f"[safety]\n{PATIENT}\n[[robot]]\nimpedance = true").start()
    with connect(daemon, binding=binding, gripper=True, impedance=True) as robot:
        assert robot.binding == binding and robot.binding_reason.startswith(binding)
        home = robot.observe()
        assert home.asked == {} and home.asked_q is None and 0 <= home.age_s < 1
        turned = home.q + np.eye(7)[0] * 0.1
        pose = {"p_m": home.tip_p_m + np.array([0.03, 0, 0]), "q_xyzw": home.tip_q_xyzw}
        for setpoint, reached in [
            (pose, lambda obs: obs.tip_p_m[0] > 0.029),
            ({"v_mps": [0, 0, 0.1], "w_radps": [0, 0, 0]}, lambda obs: obs.tip_v_mps[2] > 0.09),
            ({"dq": np.eye(7)[6] * 0.2}, lambda obs: obs.dq[6] > 0.19),
            ({"q": turned, "gripper": 0.5}, lambda obs: abs(obs.gripper - 0.5) < 0.01),
        ]:
            with robot.servo() as servo:
                asked = stream_until(robot, servo, reached, **setpoint).asked
            assert asked.keys() == setpoint.keys()
            assert all(np.array_equal(asked[key], setpoint[key]) for key in setpoint)
            assert robot.observe().phase == "idle"
        robot.move_joints(turned)
        with robot.impedance() as servo:
            gains = {"stiffness_nmprad": 50, "damping_nmsprad": [5] * 7}
            with pytest.raises(awpd.InvalidArgument, match="stiffness and damping"):
                servo.send(q=home.q)
            stream_until(robot, servo, lambda obs: obs.q[0] < turned[0] - 0.05, q=home.q, **gains)
    assert daemon.status()["sessions"] == []


def test_what_was_asked_commanded_and_measured_differ(new_daemon):
    config = mock_config("start = [1.7, 0]\nlag_ms = 20", PATIENT)
    with connect(new_daemon(config + '[robot.envelope]\non_violation = "clamp"').start()) as robot:
        with robot.servo() as servo:
            obs = stream_until(robot, servo, lambda obs: obs.dq[0] > 0.1, q=[2.1, 0])
        assert obs.asked_q[0] == 2.1 and 2 > obs.commanded_q[0] > obs.q[0] + 0.001
        assert obs.verdict == "limited"
        robot.move_joints([1, 0.5], wait=False)
        assert wait_until(lambda: robot.observe().asked)["q"] == pytest.approx([1, 0.5])
        robot.stop()
        basis = robot.observe()
        robot.follow_chunk([basis.q + np.array([0, 0.2])] * 50, 0.02, basis)
        assert wait_until(lambda: robot.observe().asked)["q"][1] == pytest.approx(basis.q[1] + 0.2)


def test_a_callers_joint_order_holds_in_both_directions(new_daemon, tmp_path):
    head, j1, j2, tail = TWO_JOINTS.read_text().split("<joint ")
    (urdf := tmp_path / "tip_first.urdf").write_text("<joint ".join([head, j2, j1, tail]))
    config = mock_config("start = [0.1, -0.2]", PATIENT).replace(str(TWO_JOINTS), str(urdf))
    daemon = new_daemon(config).start()
    for joints, words in [(["j1", "j3"], "unknown"), (["j1"] * 2, "repeated"), (["j2"], "missing")]:
        with pytest.raises(awpd.InvalidArgument, match=words):
            connect(daemon, joints=joints)
    (arm,) = awpd.describe(state_dir=daemon.state_dir).arms
    assert arm.joints == tuple(awpd.JointInfo(name, False, -2, 2, 1) for name in ("j1", "j2"))
    with connect(daemon, joints=["j2", "j1"]) as robot:
        assert robot.joint_names == [joint.name for joint in robot.arm.joints] == ["j2", "j1"]
        assert robot.observe().q.tolist() == [-0.2, 0.1]
        for named, words in [({"j1": 0, "j3": 0}, '"j3" is unknown'), ({"j1": 0}, '"j2" is miss')]:
            with pytest.raises(awpd.InvalidArgument, match=words):
                robot.move_joints(named)
        assert_still(daemon, 0.05)
        robot.move_joints({"j1": 0.3, "j2": 0})
        assert daemon.arm()["q"] == pytest.approx([0.3, 0], abs=1e-4)
        with robot.servo() as servo:
            obs = stream_until(robot, servo, lambda obs: obs.q[0] > 0.099, q=[0.1, 0.3])
        assert obs.asked_q.tolist() == [0.1, 0.3]
        basis = robot.observe()
        robot.follow_chunk(np.linspace([0.1, 0.3], [0.2, 0.3], 40), 0.02, basis)
        robot.wait()
        assert daemon.arm()["q"] == pytest.approx([0.3, 0.2], abs=2e-3)


def test_any_form_of_numbers_is_taken(new_daemon):
    with connect(new_daemon(mock_config(safety=PATIENT)).start()) as robot, robot.servo() as servo:
        grid = np.array([[0.25, 9], [0.125, 9]])
        forms = [grid[:, 0], np.array([0.125, 0.25])[::-1], grid[:, 0].astype(">f8")]
        for q in [*forms, grid[:, 0].astype(np.float32), (0.25, 0.125), [np.float32(0.25), 0.125]]:
            for sent in (np.zeros(2, int), q):
                wanted = list(sent)
                stream_until(
                    robot, servo, lambda obs, q=wanted: list(obs.asked.get("q", [])) == q, q=sent
                )


def test_bad_arguments_say_what_to_give_and_move_nothing(new_daemon):
    daemon = new_daemon(mock_config(safety=PATIENT)).start()
    with connect(daemon) as robot, robot.servo() as servo:
        basis, ramp = robot.observe(), np.zeros((50, 2))
        spoiled = np.where(np.arange(50)[:, None] == 37, np.nan, ramp)
        for call, words in [
            (lambda: servo.send(q=np.array([np.nan, 0.1])), "value 0 is NaN"),
            (lambda: servo.send(dq=[0.1, 1e308]), "value 1 is 1e308"),
            (lambda: servo.send(q=np.ones(3)), r"shape \[3\]; give 2 numbers"),
            (lambda: servo.send(q=np.ones((1, 2))), r"shape \[1, 2\]"),
            (lambda: servo.send(q="up"), "q is not numbers"),
            (lambda: servo.send(q=[0.1, None]), "NaN"),
            (lambda: servo.send(), "give one of"),
            (lambda: servo.send(q=[0.1, 0], dq=[0.1, 0]), "give one of"),
            (lambda: servo.send(q=[0.1, 0], gripper=1), "has no gripper"),
            (lambda: robot.move_joints([1, 0], max_velocity_radps=np.nan), "finite speed"),
            (lambda: robot.follow_chunk(spoiled, 0.02, basis), "point 37"),
            (lambda: robot.follow_chunk(ramp.T, 0.02, basis), r"give \[points, 2\]"),
            (lambda: robot.follow_chunk(ramp, -1, basis), "dt_s is -1"),
            (lambda: robot.sensor("wrist"), "no sensor"),
            (lambda: connect(daemon, binding="udp"), "choose from"),
            (lambda: connect(daemon, rate_hz=0), "above 0"),
        ]:
            with pytest.raises(awpd.InvalidArgument, match=words):
                call()
    assert not Commands(daemon).q.any()


def test_the_daemons_errors_give_the_value_the_limit_and_the_cause(new_daemon, tmp_path):
    with pytest.raises(awpd.ConnectError, match="start `awpd run`"):
        awpd.connect(state_dir=tmp_path)
    daemon = new_daemon(mock_config(safety="stream_watchdog_ms = 400")).start()
    with connect(daemon) as robot:
        with pytest.raises(awpd.Refused, match=r'"j1" at 2\.2000 rad .* limit of 2 rad') as refused:
            robot.move_joints([2.2, 0])
        copy = pickle.loads(pickle.dumps(refused.value))
        assert (copy.name, str(copy)) == ("AWP_ENVELOPE_EXCEEDED", str(refused.value))
        with pytest.raises(awpd.ActionEnded, match="degrees") as ended, robot.servo() as servo:
            stream_until(robot, servo, lambda _: False, q=[45, -30])
        assert (ended.value.state, ended.value.reason) == ("failed", "watchdog")
        assert not Commands(daemon).q.any()
        with pytest.raises(awpd.ActionEnded, match="awpd release"), robot.servo() as servo:
            daemon.command("estop")
            stream_until(robot, servo, lambda _: False, q=[0, 0])
        assert "e_stop_engaged" in [event.name for event in robot.take_events()]
        assert robot.observe().is_estop_engaged and robot.take_events() == []
        daemon.kill()
        with pytest.raises(awpd.ConnectionLost):
            wait_until(lambda: not robot.observe())
    with pytest.raises(awpd.ConnectionLost, match="closed"):
        robot.observe()


def test_a_move_keeps_to_the_joint_speed_that_it_is_given(new_daemon):
    daemon = new_daemon(mock_config()).start()
    with connect(daemon) as robot:
        with pytest.raises(awpd.Refused, match="above 0"):
            robot.move_joints([0.2, 0.1], max_velocity_radps=0)
        robot.move_joints([0.2, 0.1], max_velocity_radps=0.25)
    assert Commands(daemon).speed.max() == pytest.approx(0.25, rel=0.01)


def test_the_gripper_moves_beside_the_arm(daemon):
    with connect(daemon) as robot, pytest.raises(awpd.InvalidArgument, match="not bound"):
        robot.move_gripper(0)
    with connect(daemon, gripper=True) as robot:
        with pytest.raises(awpd.InvalidArgument, match="give 0 "):
            robot.move_gripper(50)
        robot.move_to_pose([0.2, 0, 0.4], max_velocity_mps=0.05, wait=False)
        robot.move_gripper(0.5)
        obs = robot.observe()
        assert obs.gripper == pytest.approx(0.5, abs=0.01) and obs.phase == "moving"
        with robot.servo(), pytest.raises(awpd.InvalidArgument, match="in its setpoints"):
            robot.move_gripper(1)


@every_binding
def test_arrays_that_are_held_never_change(new_daemon, binding):
    daemon = new_daemon(sensor()).start().with_patterns("wrist")
    with connect(daemon, binding=binding) as robot:
        obs, camera = robot.observe(), robot.sensor("wrist")
        assert robot.sensor("wrist") is camera
        frames = [camera.read() for _ in range(6)]
        assert [frame.seq for frame in frames] == sorted({frame.seq for frame in frames})
        assert abs(frames[0].ts_mono_ns - obs.ts_mono_ns) < 2e9
        held = [obs.q, obs.commanded_q, *(frame.data[1:] for frame in frames)]
        copies = [array.copy() for array in held]
        assert not np.array_equal(copies[2], copies[-1])
        del frames, obs
        gc.collect()
        robot.move_to_pose([0.05, 0, 0.4])
        for _ in range(10):
            camera.read()
        with pytest.raises(ValueError, match="WRITEABLE"):
            held[2].setflags(write=True)
    del robot, camera
    daemon.destroy()
    assert all(map(np.array_equal, held, copies))


def test_each_format_is_an_array_of_its_own_shape_and_type(new_daemon):
    size = {"width": 64, "height": 48}
    formats = {
        "jpeg": (size, (48, 64, 3), "uint8"),
        "mono16": (size, (48, 64), "uint16"),
        "depth32f": (size, (48, 64), "float32"),
        "xyz32": ({"max_points": 100, "frame": "tip"}, (100, 3), "float32"),
        "int16": ({"shape": [2, 5]}, (2, 5), "int16"),
    }
    config = "".join(sensor(name, name, **keys) for name, (keys, *_) in formats.items())
    daemon = new_daemon(config).start().with_patterns(*formats)
    with connect(daemon, observe_only=True) as robot:
        assert [info.format for info in robot.sensors] == list(formats)
        for info in robot.sensors:
            data = robot.sensor(info.id).read().data
            assert (data.shape, data.dtype) == (info.shape, info.dtype) == formats[info.id][1:]
        daemon.sensors[0].kill()
        with pytest.raises(awpd.SensorLost, match="jpeg"):
            wait_until(lambda: not robot.sensor("jpeg").read())


def test_an_action_waits_for_its_approver(daemon):
    def decide(approver):
        for choice in (approver.deny, approver.approve):
            (request,) = wait_until(approver.take_requests)
            assert (request.action_type, request.requester["embodiment"]) == ("park", "arm_01")
            time.sleep(0.6)
            choice(request)

    with connect(daemon) as robot, awpd.Approver(state_dir=daemon.state_dir) as approver:
        (deciding := threading.Thread(target=decide, args=[approver])).start()
        with pytest.raises(awpd.ActionEnded, match="approval_denied"):
            robot.park()
        robot.park()
        deciding.join()


@every_binding
def test_the_example_policy_runs(new_daemon, binding):
    daemon = new_daemon(f"[safety]\n{PATIENT}").start()
    source = (EXAMPLES / "policy.py").read_text().replace("connect()", f"connect({binding=})")
    assert run(sys.executable, "-c", source, env=environment(daemon)).endswith(f"over {binding}\n")


def test_the_example_picks_and_places(daemon):
    said = run(sys.executable, EXAMPLES / "pick.py", env=environment(daemon))
    assert "z = -0.2000 m is outside the box" in said
    assert daemon.arm()["tip_p_m"] == pytest.approx([0.1, 0.1, 0.3], abs=1e-3)


def test_the_example_moves_two_arms_in_step(new_daemon):
    right = mock_config()
    left = right[right.index("[[robot]]") :].replace("commands.txt", "left.txt")
    daemon = new_daemon(right + left.replace("[[robot]]", '[[robot]]\nprefix = "left_"')).start()
    run(sys.executable, EXAMPLES / "two_arms.py", env=environment(daemon))
    daemon.terminate()
    right, left = (np.loadtxt(daemon.folder / name)[:, 1] for name in ("commands.txt", "left.txt"))
    # One cycle apart, they would differ by 3e-4.
    assert right.max() > 0.199 and np.abs(right - left).max() < 5e-5
