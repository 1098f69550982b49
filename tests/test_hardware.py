"""What is particular to each of the drivers for real robots."""

import re
import shutil
import time

import numpy as np
import pytest
from harness.daemon import TWO_JOINTS, mock_config, wait_until
from harness.daemon import awpd as command
from harness.python import awpd, connect
from harness.rigs import ROBOTS, External, Feetech, Franka, Mujoco, calibration, example
from test_drivers import assert_moves, assert_rests, cruise, cruise_until_it_ends, on


def check(folder, config):
    (folder / "awpd.toml").write_text(config)
    return command("check", folder / "awpd.toml", check=False)


@pytest.fixture
def files(tmp_path):
    for name in (
        "so_arm_description/urdf/so100",
        "so_arm_description/urdf/so101",
        "panda_description/urdf/panda",
    ):
        shutil.copy(ROBOTS / f"{name}.urdf", tmp_path)
    (tmp_path / "calibration.json").write_text(calibration())
    return tmp_path


@pytest.mark.parametrize("name", ["panda", "so100", "so101"])
def test_the_example_configs_are_valid(files, name):
    done = check(files, example(f"robots/{name}.toml"))
    assert done.returncode == 0, done.stderr


def test_a_calibration_reads_the_same_as_an_editor_saves_it(files):
    text = "\ufeff" + calibration().replace(", ", ",\r\n ")
    (files / "calibration.json").write_text(text)
    assert check(files, example("robots/so101.toml")).returncode == 0


def test_a_config_that_does_not_suit_its_driver_is_refused(files):
    panda, so101 = example("robots/panda.toml"), example("robots/so101.toml")
    paced = mock_config("paces_loop = true").split("[[robot]]")[1]
    for config, words in [
        (f'[[robot]]\ndriver = "franka"\nurdf = "{TWO_JOINTS}"', "add [robot.franka]"),
        ('[[robot]]\ndriver = "feetech"', "needs its robot's `urdf`"),
        (panda.replace('"franka"', '"mock"'), 'needs driver = "franka"'),
        (panda.replace("panda_hand_tcp", "panda_link6"), "seven joints"),
        (panda.replace("impedance = false", 'on_exit = "torque_off"'), "always holds"),
        (f'{panda}[[robot]]\nprefix = "b_"{paced}', "a daemon for each"),
        (so101.replace('on_exit = "hold"', "impedance = true"), "takes torque"),
        (so101.replace("calibration.json", "none.json"), "lerobot-calibrate"),
        ('[[robot]]\ndriver = "external"\n[robot.envelope]\nmax_force_n = 9', "measures force"),
        ('[[robot]]\ndriver = "external"\nexternal.deadline_ms = 1', "from 2 to 2000"),
    ]:
        assert words in check(files, config).stderr
    for changes in [{"id": 2}, {"range_min": 4000}, {"range_max": 5000}]:
        (files / "calibration.json").write_text(calibration(shoulder_pan=changes))
        assert "calibrate again" in check(files, so101).stderr


@on(External)
def test_a_plant_may_die_and_return_but_not_with_other_joints(rig):
    with pytest.raises(awpd.ConnectError, match="another process"):
        awpd.Plant("arm_01", ["j1"], state_dir=rig.daemon.state_dir)
    with connect(rig.daemon) as robot:
        servo = robot.servo()
        cruise(robot, servo, 0.3)
        rig.start_plant("j2", "j1", "jaw")
        cruise_until_it_ends(robot, servo)
        wait_until(lambda: "another order" in rig.daemon.arm()["fault"])
        rig.start_plant("j1", "j2", "jaw")
        assert assert_rests(rig, robot)[0] == 0
        assert_moves(rig, robot)


@on(Mujoco)
def test_driving_into_the_table_trips_the_force_limit_and_evidence_times_it(rig):
    with connect(rig.daemon) as robot:
        with pytest.raises(awpd.ActionEnded, match="over the limit of 40 N") as ended:
            robot.move_to_pose([0, 0, 0.1], max_velocity_mps=0.1)
        assert ended.value.reason == "envelope"
        wait_until(lambda: robot.observe().phase == "idle")
        assert robot.observe().tip_p_m[2] == pytest.approx(0.205, abs=0.01)
        robot.move_to_pose([0, 0, 0.4], max_velocity_mps=0.1)
    done = rig.daemon.command("evidence", check=False)
    print(done.stdout)
    assert re.search(r"`max_force_n` \| [^|]+ \| \d+ Hz \| [\d.]+ ms", done.stdout), done.stderr


@on(Mujoco)
def test_a_soft_arm_leans_on_the_table_with_its_springs_force(rig):
    with connect(rig.daemon, impedance=True) as robot:
        robot.move_to_pose([0.2, 0, 0.22])
        above = robot.observe().q
        robot.move_to_pose([0.2, 0, 0.26])
        # As far below as that was above: 3 cm into the table.
        inside, forces_n = 2 * above - robot.observe().q, []
        robot.move_joints(above)
        with robot.impedance() as servo:
            for stiffness in (100, 200):
                for cycle in range(2500):
                    target = above + (inside - above) * (1 if forces_n else min(cycle / 1500, 1))
                    servo.send(target, stiffness_nmprad=stiffness, damping_nmsprad=50)
                    obs = robot.observe()
                forces_n.append(obs.force_n)
        assert obs.tip_p_m[2] == pytest.approx(0.21, abs=0.002)
        assert forces_n[0] > 1 and 1.4 < forces_n[1] / forces_n[0] < 2.2


@on(Mujoco)
def test_a_jam_fails_the_move_and_its_end_brings_no_lunge(rig):
    with connect(rig.daemon) as robot:
        start = robot.observe().q
        rig.daemon.command("disturb", "--joint", "wrist_yaw", "--jam")
        with pytest.raises(awpd.ActionEnded, match=r"wrist_yaw.* from its command"):
            robot.move_joints(start + np.eye(7)[6])
        wait_until(lambda: robot.observe().phase == "idle")
        rig.clear()
        assert assert_rests(rig, robot)[6] == pytest.approx(start[6], abs=0.01)


@on(Franka)
def test_a_franka_names_its_reflexes_and_reports_force(rig):
    with connect(rig.daemon) as robot:
        servo = robot.servo()
        cruise(robot, servo, 0.3)
        rig.order("reflex")
        assert "the reflex joint_reflex" in str(cruise_until_it_ends(robot, servo))
        assert_rests(rig, robot)
        servo = robot.servo()
        rig.order("press", 35)
        assert "35.0 N at the tip is over the limit of 30" in str(
            cruise_until_it_ends(robot, servo)
        )


@on(Franka)
def test_a_franka_at_full_speed_into_its_ends_keeps_the_robots_own_limits(rig):
    rig.daemon.terminate()
    loose = {
        "max_velocity_radps = 1.0": "",
        "radps2 = 4": "radps2 = 50",
        "radps3 = 100": "radps3 = 500",
    }
    for tight, wide in loose.items():
        rig.daemon.config = rig.daemon.config.replace(tight, wide)
    rig.daemon.config = rig.daemon.config.replace("error_rad = 0.1", "error_rad = 0.5")
    rig.daemon.start(rig.wrapper)
    rig.wait_until_ready()
    with connect(rig.daemon) as robot, robot.servo() as servo:
        wrist = robot.arm.joints[6]
        assert wrist.max < 3.0196 and wrist.max_velocity < 5.26
        for end in (wrist.max, wrist.min):
            dq = np.eye(7)[6] * np.sign(end) * wrist.max_velocity * 0.99
            while abs(robot.observe().commanded_q[6] - end) > 0.001:
                servo.send(dq=dq)


@on(Franka)
def test_a_hand_that_closes_on_an_object_holds_it_through_a_stop(rig):
    with connect(rig.daemon, gripper=True) as robot:
        for opening in (0.0, 0.2):
            robot.move_gripper(opening)
            wait_until(lambda: rig.order("is_grasping"))
            moves = rig.order("hand_moves")
            robot.move_gripper(0.3)
            assert robot.take_halt() is None and rig.order("hand_moves") == moves
            robot.stop()
            robot.take_halt()
            time.sleep(0.3)
            assert rig.order("is_grasping") and robot.observe().gripper == pytest.approx(3 / 8)
            robot.move_gripper(1)
            assert robot.observe().gripper > 0.95


@on(Feetech)
def test_servos_turn_by_their_calibration_and_only_a_gripper_may_be_overloaded(rig):
    with connect(rig.daemon, gripper=True) as robot:
        assert robot.arm.joints[0].max == pytest.approx(1200 / 4096 * 2 * np.pi)
        robot.move_joints([0.5, 0, 0, 0, 0])
        rig.order("overload", 5)
        robot.move_gripper(0.5)
        assert [rig.order("ticks", place) for place in (0, 5)] == [2048 + 326, 2748]
        servo = robot.servo()
        rig.order("overload", 0)
        assert 'servo "shoulder_pan" is overloaded' in str(cruise_until_it_ends(robot, servo))


@on(Feetech)
def test_a_servo_past_its_encoders_end_is_never_sent_the_long_way_back(rig):
    rig.fault()
    rig.daemon.wait_for_state("offline")
    rig.order("roll_to", 4094)
    rig.clear()
    rig.wait_until_ready()
    with connect(rig.daemon) as robot:
        # Out of the daemon's hearing, so that no goal comes between.
        rig.fall_silent(0.1)
        rig.order("roll_to", 3)
        time.sleep(0.5)
        assert_rests(rig, robot)
        assert rig.order("ticks", 4) == 3 and "its encoder's count" in robot.take_halt()


@on(Feetech)
def test_a_servo_beyond_its_own_limits_gets_no_goal_and_an_old_speed_limit_is_lifted(rig):
    rig.daemon.terminate()
    rig.order("misconfigure", 2100)
    rig.daemon.start()
    wait_until(lambda: "its own position limits" in (rig.daemon.arm()["fault"] or ""))
    time.sleep(0.2)
    assert not rig.order("has_torque")
    rig.order("push", 0.2)
    wait_until(lambda: rig.order("has_torque"))
    assert rig.order("goal_velocity") == 0


@on(Feetech)
def test_servos_that_are_unplugged_are_picked_up_again(rig):
    rig.destroy()
    wait_until(lambda: "do not answer" in (rig.daemon.arm()["fault"] or ""))
    rig.plug_in()
    with connect(rig.daemon) as robot:
        assert_rests(rig, robot)
        assert_moves(rig, robot)


@pytest.mark.slow
def test_servos_get_no_torque_from_a_daemon_that_refuses_to_start(new_daemon):
    rig = Feetech(new_daemon)
    unprivileged = ["prlimit", "--rtprio=0", "setpriv", "--bounding-set=-sys_nice"]
    try:
        for changes, wrapper, words in [
            ({"homing_offset": 12}, (), "has the homing offset 0, and the calibration 12"),
            ({"id": 9}, (), 'servo 9 ("shoulder_pan") does not answer'),
            ({}, unprivileged, "was sent no command"),
        ]:
            (rig.folder / "calibration.json").write_text(calibration(shoulder_pan=changes))
            assert rig.daemon.launch(wrapper).process.wait(10) == 1
            assert words in rig.daemon.log() and not rig.order("has_torque")
    finally:
        rig.destroy()
