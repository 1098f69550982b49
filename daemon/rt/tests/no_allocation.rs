//! A cycle never allocates or frees, whatever it is given.

use assert_no_alloc::{AllocDisabler, assert_no_alloc, violation_count};
use awpd_control::cycle::Watchdogs;
use awpd_control::model::TorqueLimits;
use awpd_control::plan::{Target, knot_bytes, plan};
use awpd_control::{Joints, PERIOD_NS, builtin};
use awpd_drivers::mock::{self, Mock};
use awpd_drivers::sim::{self, Sim};
use awpd_os::clock::now_ns;
use awpd_os::mapping::{Access, Mapping};
use awpd_proto::frame::Header;
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Setpoint, SetpointKind};
use awpd_rt::{Attachment, Engine, Orders, Robot, Rules};
use awpd_shm_layout::arena::{Arena, MAX_RECORD_BYTES, TAG_FACT, TAG_REQUEST};
use awpd_shm_layout::attachment::{Commands, Observations};
use awpd_shm_layout::records::{
    self, Fact, FactKind, Grant, Request, RequestKind, RobotGrant, RobotState, StopCause,
};
use awpd_shm_layout::ring::{Consumer, Producer};
use awpd_shm_layout::slot::Seen;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: AllocDisabler = AllocDisabler;

/// Plays the gateway.
struct Rig {
    engine: Engine,
    arena: Arc<Mapping<Arena>>,
    requests: Producer,
    journal: Consumer,
    facts: Vec<Fact>,
    buffer: Vec<u8>,
    drains: bool,
}

impl Rig {
    fn run(&mut self, cycles: usize) {
        for _ in 0..cycles {
            self.arena.heartbeat.increment();
            let now_ns = now_ns();
            self.arena.lanes[..2].iter().for_each(|lane| lane.holder_heard_ns.store(now_ns));
            assert_no_alloc(|| self.engine.rehearse(u64::MAX));
            assert_no_alloc(|| self.engine.cycle(now_ns, now_ns, now_ns + PERIOD_NS));
            while let Some((tag, record)) =
                self.journal.pop(&self.arena.journal, &mut self.buffer).unwrap()
            {
                self.facts.extend(
                    records::split::<Fact>(record)
                        .filter(|_| tag == TAG_FACT)
                        .map(|(fact, _)| fact),
                );
            }
            if self.drains {
                self.arena.journal.release(self.journal.position());
            }
        }
    }

    fn request(&mut self, request: Request, knots: &[u8]) {
        let epoch = self.facts.iter().rfind(|fact| fact.robot == 0).map_or(0, |fact| fact.epoch);
        let request = Request { epoch, ..request };
        self.requests
            .push(&self.arena.requests, TAG_REQUEST, bytemuck::bytes_of(&request), knots)
            .unwrap();
        self.run(1);
    }

    fn state(&self) -> RobotState {
        self.arena.lanes[0].state.read_record(&mut Seen::default()).unwrap()
    }
}

#[test]
fn a_cycle_allocates_nothing() {
    let (mut arm, gripper) = (builtin::arm(), builtin::gripper());
    let [torque_nm, rate_nmps, stiffness_nmprad, damping_nmsprad] =
        [20.0, 500.0, 600.0, 80.0].map(Joints::repeat);
    arm.torque_limits =
        Some(TorqueLimits { torque_nm, rate_nmps, stiffness_nmprad, damping_nmsprad });
    let envelope = arm.envelope.as_mut().unwrap();
    envelope.keep_out.push([[-0.2, -0.2, 0.0], [0.2, 0.2, 0.1]].into());
    envelope.max_force_n = Some(50.0);
    let recording = mock::Options { record: Some("/dev/null".into()), ..mock::Options::default() };
    let robots = vec![
        Robot {
            driver: Box::new(Sim::new(&arm, &sim::Options::default())),
            model: arm.clone(),
            gripper: Some(1),
        },
        Robot {
            driver: Box::new(Mock::new(&gripper, recording).unwrap()),
            model: gripper,
            gripper: None,
        },
    ];
    let (arena, orders) =
        (Arc::new(Mapping::<Arena>::create("arena").unwrap().0), Arc::<Orders>::default());
    let watchdogs = Watchdogs { session_ns: 5000 * PERIOD_NS, stream_ns: 5000 * PERIOD_NS };
    let rules = Rules { watchdogs, records_tape: true, is_lockstep: false };
    let (engine, mut ports) = Engine::new(robots, rules, arena.clone(), orders.clone());
    let (requests, journal) = (arena.requests.producer(), arena.journal.consumer());
    let mut rig = Rig {
        engine,
        arena: arena.clone(),
        requests,
        journal,
        facts: Vec::new(),
        buffer: vec![0; MAX_RECORD_BYTES],
        drains: true,
    };

    let (commands, fd) = Mapping::<Commands>::create("commands").unwrap();
    let agent = &Mapping::<Commands>::open(fd, Access::ReadWrite).unwrap().robots[0];
    let mut grant = Grant { attachment: 5, session: 9, ..Grant::default() };
    grant.robots[0] = RobotGrant {
        observation_channel: 1,
        command_channel: 2,
        period_cycles: 1,
        shows_gripper: 1,
        first_seq: 1,
    };
    arena.grants[0].write_record(&grant);
    arena.lanes[..2].iter().for_each(|lane| lane.holder.store(9));
    let attachment =
        Attachment::new(5, 0, Mapping::<Observations>::create("observations").unwrap().0, commands);
    assert!(ports.new_attachments.push(attachment.into()).is_ok());
    rig.run(50);

    let path =
        plan(&arm, &arm.home, &Target::pose([0.3, 0.2, 0.5], [0.0, 0.0, 0.0, 1.0]).unwrap(), None)
            .unwrap();
    rig.request(
        Request { progress_limits: path.progress_limits, ..Request::default() },
        &knot_bytes(&arm, &path.knots, &[]),
    );
    rig.run(2000);

    let (kind, flags) = (RequestKind::Chunk, Request::BLEND | Request::GRIPPER);
    for _ in 0..3 {
        let chunk = Request {
            kind,
            flags,
            start_ns: now_ns(),
            duration_ns: PERIOD_NS,
            ..Request::default()
        };
        rig.request(chunk, &knot_bytes(&arm, &vec![*path.end(); 1000], &[0.5; 1000]));
        rig.run(300);
    }
    assert!(
        arena.lanes[1].state.read_record::<RobotState>(&mut Seen::default()).unwrap().q[0] < 0.05
    );

    let flags = Request::SYNC | Request::GRIPPER;
    rig.request(Request { kind: RequestKind::Servo, flags, ..Request::default() }, &[]);
    let setpoints: [(_, &[f64]); 5] = [
        (SetpointKind::Position, &path.end().as_slice()[..7]),
        (SetpointKind::Pose, &[0.32, 0.2, 0.5, 0.0, 0.0, 0.0, 1.0]),
        (SetpointKind::Velocity, &[0.1; 7]),
        (SetpointKind::Velocity, &[9.0; 7]),
        (SetpointKind::Twist, &[0.5, 0.0, 0.0, 0.0, 0.0, 0.0]),
    ];
    for (seq, (kind, values)) in (1..).zip(setpoints.iter().flat_map(|setpoint| [setpoint; 600])) {
        let header = Header { channel_id: 2, seq, ts_mono_ns: now_ns(), ..Header::default() };
        let frame = header.to_vec(
            Setpoint::new(*kind, values, Some(0.2), 7)
                .unwrap()
                .encode(&mut [0; MAX_SETPOINT_BYTES]),
        );
        [&agent.frame, &arena.lanes[0].setpoint][seq as usize % 2]
            .write(&frame[..frame.len() - usize::from(seq % 97 == 0)]);
        rig.run(1);
    }
    let tally = rig.state().stream;
    assert!(tally.applied > 1000 && tally.clamped > 600 && tally.refused > 600, "{tally:?}");

    agent.stops.increment();
    rig.run(500);
    rig.request(Request { kind: RequestKind::Impedance, ..Request::default() }, &[]);
    let values = [&rig.state().q[..7], &[100.0; 7], &[20.0; 7], &[0.5; 7]].concat();
    let compliant = Setpoint::new(SetpointKind::Impedance, &values, None, 7).unwrap();
    let header = Header { channel_id: 2, seq: 9000, ts_mono_ns: now_ns(), ..Header::default() };
    agent.frame.write(&header.to_vec(compliant.encode(&mut [0; MAX_SETPOINT_BYTES])));
    rig.run(200);
    assert_eq!(rig.state().stream.applied_seq, 9000);
    agent.stops.increment();
    rig.run(1000);
    rig.request(Request { kind: RequestKind::Reset, ..Request::default() }, &[]);
    rig.request(Request::default(), &[1, 2, 3]);
    arena.estops.increment();
    rig.run(5);
    orders.release_estop(orders.engagements());
    orders.report_gateway_exit();
    rig.drains = false;
    for seq in 0..30_000 {
        agent.read_seq.store(seq);
        rig.run(1);
    }
    arena.grants[0].write_record(&Grant::default());
    orders.shut_down();
    rig.run(5);

    assert_eq!(violation_count(), 0);
    assert!(ports.retired_attachments.pop().is_ok());

    for kind in [FactKind::Arrived, FactKind::Rested, FactKind::ResetDone, FactKind::EStopReleased]
    {
        assert!(rig.facts.iter().any(|fact| fact.kind == kind), "the run never got to {kind:?}");
    }
    use StopCause::{AgentWord, BadRequest, EStop, GatewayLost, JournalFull, Shutdown};
    for cause in [AgentWord, BadRequest, EStop, GatewayLost, JournalFull, Shutdown] {
        assert!(rig.facts.iter().any(|fact| fact.cause == cause), "the run never got to {cause:?}");
    }
    assert_no_alloc(|| drop(std::hint::black_box(Box::new(1))));
    assert!(violation_count() > 0, "the guard itself is off");
}
