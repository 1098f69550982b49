//! `awpd run`: the real-time process. Its main thread starts everything, then looks after it.

mod attachments;
mod latch;
mod metrics;
mod operator_server;
mod overview;
mod privileges;
mod recorder;
mod robots;
mod signals;
mod state_dir;
mod supervisor;
mod timings;
mod watchdog;

pub use privileges::missing as missing_privileges;
pub use signals::catch as catch_estop_signals;
pub use state_dir::{AUDIT_DIR, create_once};
pub use timings::Timings;

use crate::certificates::Certificates;
use crate::config::Config;
use crate::operator::Offer;
use crate::status::BusAddress;
use anyhow::{Context, bail};
use attachments::Attacher;
use awpd_gateway::link::{Network, Setup};
use awpd_os::lock;
use awpd_os::mapping::Mapping;
use awpd_os::paths;
use awpd_rt::{Engine, Orders, Ports, Prepared};
use awpd_shm_layout::arena::Arena;
use awpd_world::OwnTokens;
use latch::Latch;
use overview::Overview;
use state_dir::StateDir;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use supervisor::{GatewayDesk, Supervisor};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(10);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(state_dir: &Path, mut config: Config, port: Option<u16>) -> anyhow::Result<()> {
    let terminating = crate::catch_termination()?;
    let estop_signals = signals::catch()?;
    let state =
        StateDir::claim(state_dir).with_context(|| format!("state directory {state_dir:?}"))?;
    let scheduling = config.scheduling();
    let is_real_time = config.world.lockstep.is_none();
    if is_real_time {
        awpd_os::cpu::keep_off(scheduling.cpu)?;
    }
    crate::logging::write_in_background()?;
    let orders = Arc::<Orders>::default();
    let latch = Latch::open(&state, orders.clone())?;
    let (tcp, udp) =
        listen(SocketAddr::new(config.network.address, port.unwrap_or(config.network.port)))?;
    let mut certificates = Certificates::open(&config.network, &state.path)?;
    let awpd_bus::Address { root_path, prefix } = awpd_bus::Address::of(&state.path)?;
    let address = tcp.local_addr()?;
    let (arena, arena_fd) = Mapping::<Arena>::create("awpd-arena")?;
    let arena = Arc::new(arena);

    let robots = robots::connect(&mut config, &state.path)?;
    let healths = robots.iter().map(|robot| robot.driver.health()).collect();
    let (
        engine,
        Ports { new_attachments, disturbances, mut retired_attachments, mut timings, traces },
    ) = Engine::new(robots, awpd_offline::rules(&config.world), arena.clone(), orders.clone());
    let prepared = Prepared::new(engine, scheduling)?;
    let privileges = prepared.privileges;
    if is_real_time {
        privileges::check(&config.world.embodiments, privileges, scheduling)?;
    }
    // Without it, waking from a deep sleep state adds tens of microseconds.
    let _wake_latency = awpd_os::cpu::hold_wake_latency();

    let setup = gateway_setup(&config, &state, address);
    let [control, shm] = state.open_to_agents(config.access)?;
    let operators = state.open_to_operators(config.access.operators_gid)?;
    let (recorder, stops) = recorder::start(
        traces,
        config.world.embodiments.clone(),
        state.path.join(crate::flights::DIR),
    )?;
    let attacher = Attacher::new(new_attachments, privileges, scheduling);
    let overview = Arc::new(Overview {
        network: setup.network.clone(),
        network_config: config.network.clone(),
        bus: BusAddress { root_path, prefix },
        state_dir: state.path.clone(),
        offer: offer(&setup.world),
        disturbances: Mutex::new(disturbances),
        healths,
        stops,
        privileges,
        scheduling,
        arena: arena.clone(),
        orders: orders.clone(),
        latch,
        timings: Mutex::default(),
        gateway: Arc::default(),
    });
    lock(&overview.gateway.tokens).list = crate::tokens::load(&state.path)?;
    *lock(&overview.gateway.certificate) = certificates.current()?;
    keep_certificate_current(certificates, overview.gateway.clone())?;
    keep_latch_stored(overview.clone())?;
    signals::obey(estop_signals, overview.clone())?;
    let fds = [arena_fd, tcp.into(), udp.into(), control.into(), shm.into()];
    let mut supervisor =
        Supervisor::new(setup, fds, arena, orders.clone(), attacher, overview.gateway.clone());

    // From here on the robots are live, so every way out goes through the controlled stop below.
    let real_time = prepared.start();
    let served = (|| {
        supervisor.start()?;
        operator_server::start(operators, overview.clone())?;
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            tracing::warn!("cannot tell systemd: {error}; NOTIFY_SOCKET must be a socket's path");
        }
        tracing::info!(
            "serving {}; the token is in {:?}",
            overview.connection_string(),
            state.path.join(paths::AGENT_TOKEN)
        );
        let mut watchdog = watchdog::Watchdog::new();
        while !terminating.load(Ordering::Relaxed) {
            std::thread::sleep(UPKEEP_INTERVAL);
            watchdog.feed(&orders);
            supervisor.check(|| overview.for_gateway());
            lock(&overview.timings).collect(&mut timings);
            while retired_attachments.pop().is_ok() {}
        }
        anyhow::Ok(())
    })();
    orders.shut_down();
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
    let engine = real_time.join().ok().context("the real-time thread panicked")?;
    let closed: Vec<_> = engine
        .into_drivers()
        .zip(&config.connections)
        .map(|(driver, connection)| driver.close(connection.on_exit))
        .collect();
    overview.latch.persist();
    let flushed = supervisor.finish();
    let _ = recorder.join();
    // Opening the bus frees the gateway's part of it.
    if (!config.world.sensors.is_empty() || config.tap_rate_hz.is_some())
        && let Err(error) = awpd_bus::Bus::open(Some(&state.path))
    {
        tracing::warn!("{error}");
    }
    closed.into_iter().collect::<io::Result<()>>().context("cannot close a driver")?;
    served.and(flushed)
}

/// On a thread of its own, as a stalled disk must not hold up the gateway's supervision.
fn keep_latch_stored(overview: Arc<Overview>) -> io::Result<()> {
    let thread = std::thread::Builder::new().name("awpd-latch".into()).spawn(move || {
        loop {
            std::thread::sleep(UPKEEP_INTERVAL);
            overview.latch.persist();
        }
    });
    thread.map(drop)
}

fn keep_certificate_current(
    mut certificates: Certificates,
    desk: Arc<GatewayDesk>,
) -> io::Result<()> {
    let mut complaint = String::new();
    let thread = std::thread::Builder::new().name("awpd-tls".into()).spawn(move || {
        loop {
            std::thread::sleep(CERTIFICATE_INTERVAL);
            match certificates.current() {
                Ok(current) => {
                    complaint.clear();
                    if std::mem::replace(&mut *lock(&desk.certificate), current.clone()) != current
                    {
                        tracing::info!("a new certificate is in use");
                    }
                }
                Err(error) if complaint != format!("{error:#}") => {
                    complaint = format!("{error:#}");
                    tracing::warn!("the certificate stays as it was: {complaint}");
                }
                Err(_) => {}
            }
        }
    });
    thread.map(drop)
}

/// The same port for both, so that one number in a firewall or a URL is enough.
fn listen(address: SocketAddr) -> anyhow::Result<(TcpListener, UdpSocket)> {
    let bind = || {
        let tcp = TcpListener::bind(address)?;
        let udp = UdpSocket::bind(tcp.local_addr()?)?;
        io::Result::Ok((tcp, udp))
    };
    // The gateway of a daemon that was just killed holds the port for a moment.
    for _ in 0..50 {
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                std::thread::sleep(UPKEEP_INTERVAL)
            }
            bound => return bound.with_context(|| format!("cannot listen on {address}")),
        }
    }
    bail!("{address} is in use; stop what listens there, or choose another --port")
}

fn offer(world: &awpd_world::Settings) -> Offer {
    let ([action_types, channels], embodiments) = (world.names(), world.embodiments.clone());
    Offer {
        embodiments,
        is_lockstep: world.lockstep.is_some(),
        sensors: world.sensors.clone(),
        action_types,
        channels,
        watchdog_ms: world.watchdog_ms,
        stream_watchdog_ms: world.stream_watchdog_ms,
    }
}

fn gateway_setup(config: &Config, state: &StateDir, address: SocketAddr) -> Setup {
    Setup {
        world: awpd_world::Settings {
            tokens: OwnTokens {
                agent: state.agent_token.clone(),
                approver: state.approver_token.clone(),
            },
            shm_socket: state
                .path
                .join(paths::AGENTS_DIR)
                .join(paths::SHM_SOCKET)
                .display()
                .to_string(),
            ..config.world.clone()
        },
        audit: awpd_gateway::audit::Settings {
            dir: state.path.join(AUDIT_DIR),
            min_free_bytes: config.audit_min_free_bytes,
            segment_bytes: config.audit_segment_bytes,
            keep_bytes: config.audit_keep_bytes,
        },
        tokens: Default::default(),
        certificate: Default::default(),
        network: Network {
            address,
            tls: config.network.tls,
            origins: config.network.origins.clone(),
        },
        state_dir: state.path.clone(),
        tap_rate_hz: config.tap_rate_hz,
    }
}
