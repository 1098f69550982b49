//! Control messages, one a line, to a world whose robots obey every stop at once.

#![no_main]

use awpd_control::NS_PER_MS;
use awpd_gateway::audit::{Source, redacted};
use awpd_offline::Recording;
use awpd_shm_layout::records::{Fact, FactKind, Phase, RobotState, StopCause};
use awpd_world::{ConnectionId, Credential, Order, Output, Peer, Settings, World};
use std::sync::LazyLock;

const AGENT: ConnectionId = ConnectionId(1);
const APPROVER: ConnectionId = ConnectionId(2);

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let path = std::env::var_os("AWPD_FUZZ_BUNDLE").expect("a bundle gives the settings");
    let settings = Recording::open(Source::File(path.into())).unwrap().unwrap().bundle.settings;
    Settings { records_payloads: false, ..settings }
});

fn carry_out(world: &mut World, now_ns: u64) {
    while let Some(output) = world.poll_output() {
        match output {
            Output::Text(_, text) => drop(redacted(serde_json::from_str(&text).unwrap(), &[])),
            Output::Order(robot, Order::StopWord(stops_seen)) => {
                let (kind, cause, robot) = (FactKind::Rested, StopCause::None, robot as u32);
                let (estop, epoch, action, finding) = Default::default();
                let fact = Fact { kind, cause, robot, estop, epoch, stops_seen, action, finding };
                world.handle_fact(now_ns, &fact);
            }
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut now_ns = 1000 * NS_PER_MS;
    let mut count = 0_u8;
    let entropy = Box::new(move |bytes: &mut [u8]| {
        count = count % 255 + 1;
        bytes.fill(count);
    });
    let mut world = World::new(SETTINGS.clone(), &[0; 2], entropy, now_ns, now_ns);
    world.handle_connect(now_ns, AGENT, Credential::Agent, Peer::default());
    world.handle_connect(now_ns, APPROVER, Credential::Approver, Peer::default());
    carry_out(&mut world, now_ns);
    for line in text.lines() {
        now_ns += 50 * NS_PER_MS;
        for (robot, it) in SETTINGS.embodiments.iter().enumerate() {
            let (q, phase) = (it.model.home.into(), Phase::Idle);
            let state = RobotState { q, commanded_q: q, rest_q: q, phase, ..Default::default() };
            world.handle_state(now_ns, robot, &RobotState { sampled_ns: now_ns, ..state });
        }
        world.handle_timers(now_ns, now_ns.into());
        let (from, line) = line.strip_prefix('!').map_or((AGENT, line), |line| (APPROVER, line));
        world.handle_text(now_ns, from, line);
        world.send_frames(now_ns);
        carry_out(&mut world, now_ns);
    }
});
