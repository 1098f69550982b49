//! What the client does on each binding, and with sensors.

use crate::daemon::Daemon;
use crate::{FAR, PATIENT, UPRIGHT, assert_at_rest, assert_near};
use awpd_bus::{Bus, Dtype, ImageFormat, Layout, now_ns};
use awpd_client::{Binding, Error, Options, Robot, Setpoint, State, Timing};
use std::thread::sleep;
use std::time::Duration;

const BINDINGS: [Binding; 4] = [Binding::Shm, Binding::WebTransport, Binding::Ws, Binding::Inline];
const CAMERA: &str =
    "[[sensor]]\nid = 'wrist'\nformat = 'bgr8'\nwidth = 32\nheight = 16\nrate_hz = 1000";
const LAYOUT: Layout = Layout::Image { format: ImageFormat::Bgr8, width: 32, height: 16 };

fn connect(daemon: &Daemon, binding: Binding) -> Robot {
    let robot = Options { binding: Some(binding), ..daemon.options() }.connect().unwrap();
    assert_eq!(robot.binding(), binding);
    robot
}

#[test]
fn a_policy_moves_streams_and_stops_on_every_binding() {
    let daemon = Daemon::start(PATIENT);
    assert_eq!(daemon.connect().binding_reason(), "shm, as the daemon is on this machine");
    for binding in BINDINGS {
        let mut robot = connect(&daemon, binding);
        robot.move_to_pose([0.0, 0.0, 0.4], UPRIGHT).unwrap();
        robot.servo(Timing::NextCycle).unwrap();
        let mut last = robot.observe().unwrap();
        while last.tip_p_m()[2] < 0.42 {
            robot.send(Setpoint::Twist { v_mps: [0.0, 0.0, 0.05], w_radps: [0.0; 3] }).unwrap();
            let observation = robot.observe().unwrap();
            assert!(observation.cycle() > last.cycle() && observation.age < Duration::from_secs(1));
            last = observation;
        }
        assert_near(&last.tip_v_mps(), &[0.0, 0.0, 0.05]);
        robot.stop().unwrap();
        assert_at_rest(&mut robot);

        robot.start(FAR).unwrap();
        let stopper = robot.stopper();
        std::thread::spawn(move || stopper.stop());
        assert!(
            matches!(robot.wait(), Err(Error::Ended { state: State::Cancelled, .. })),
            "{binding}"
        );
    }
}

#[test]
fn an_idle_client_on_the_network_gets_few_frames_until_it_is_used_again() {
    let daemon = Daemon::start("");
    let mut robot = connect(&daemon, Binding::WebTransport);
    sleep(Duration::from_secs(7));
    let log = std::fs::read_dir(daemon.dir.path().join("audit"))
        .unwrap()
        .flatten()
        .find(|entry| entry.path().is_file());
    let log = log.unwrap().path();
    let lines = || std::fs::read_to_string(&log).unwrap().lines().count();
    let before = lines();
    sleep(Duration::from_secs(1));
    assert!(lines() - before < 100);
    let cycles: Vec<_> = (0..100).map(|_| robot.observe().unwrap().cycle()).collect();
    assert!(cycles[99] - cycles[0] < 3000);
}

#[test]
fn a_camera_gives_the_same_pixels_on_every_binding_and_a_frame_never_changes() {
    let daemon = Daemon::start(CAMERA);
    let camera = Bus::open(Some(daemon.dir.path())).unwrap().publisher("wrist", LAYOUT).unwrap();
    let colour = |number: u8| [20 * number, 100, 250];
    for binding in BINDINGS {
        let mut robot = connect(&daemon, binding);
        let (mut sensor, mut frames) = (robot.sensor("wrist", None).unwrap(), Vec::new());
        for number in 0..10 {
            let published_ns = robot.observe().unwrap().ts_mono_ns;
            frames.push(loop {
                camera.publish(now_ns(), &colour(number).repeat(32 * 16)).unwrap();
                sleep(Duration::from_millis(1));
                let is_it = |frame: &awpd_client::Frame| {
                    frame.ts_mono_ns > published_ns
                        && frame.data().unwrap()[0].abs_diff(20 * number) < 5
                };
                if let Some(frame) = sensor.poll().ok().flatten().filter(is_it) {
                    break frame;
                }
            });
        }
        for (number, frame) in (0..).zip(&frames) {
            let (pixels, wanted) = (frame.data().unwrap(), colour(number).repeat(32 * 16));
            assert_eq!((frame.is_jpeg(), pixels.len()), (binding != Binding::Shm, wanted.len()));
            assert!(pixels.iter().zip(wanted).all(|(seen, wanted)| seen.abs_diff(wanted) < 5));
        }
        drop(sensor);
        assert!(
            matches!(robot.sensor("wrist", None), Err(Error::Invalid(why)) if why.contains("open already"))
        );
        drop(frames);
        robot.sensor("wrist", None).unwrap();
    }
}

#[test]
fn a_lost_sensor_is_an_error_with_its_reason_until_it_is_back() {
    let daemon = Daemon::start(&format!(
        "{CAMERA}\n[[sensor]]\nid = 'touch'\nformat = 'uint8'\nshape = [3]"
    ));
    let (bus, mut robot) = (Bus::open(Some(daemon.dir.path())).unwrap(), daemon.connect());
    assert!(
        matches!(robot.sensor("knee", None), Err(Error::Invalid(why)) if why.contains(r#"["wrist", "touch"]"#))
    );
    let mut sensor = robot.sensor("touch", None).unwrap();
    assert!(
        matches!(sensor.wait(), Err(Error::SensorLost { why, .. }) if why.contains("no frame"))
    );
    let touch =
        bus.publisher("touch", Layout::Tensor { dtype: Dtype::Uint8, shape: vec![3] }).unwrap();
    assert!(touch.publish(now_ns(), &[1, 2]).unwrap_err().to_string().contains("uint8 3"));
    let frame = (0..1000).find_map(|_| {
        touch.publish(now_ns(), &[1, 2, 3]).unwrap();
        sleep(Duration::from_millis(5));
        sensor.wait().ok()
    });
    assert_eq!(*frame.unwrap().data().unwrap(), [1, 2, 3]);
}

#[test]
fn the_tap_shows_what_a_session_sees() {
    let daemon = Daemon::start("[tap]");
    let tap = Bus::open(Some(daemon.dir.path())).unwrap().tap("arm_01").unwrap();
    let tapped = (0..1000).find_map(|_| {
        sleep(Duration::from_millis(5));
        tap.receive().unwrap()
    });
    let (sampled_ns, state) = tapped.unwrap();
    assert!(sampled_ns < now_ns() && state.gripper.is_some());
    assert_eq!(&state.q[..state.joints], daemon.connect().observe().unwrap().q());
}
