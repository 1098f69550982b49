//! Sets up an agent's shared memory, and hands it to the real-time thread only once it is sealed.

use awpd_os::lock;
use awpd_os::mapping::{Mapping, seal};
use awpd_os::socket;
use awpd_proto::attach::{FromAgent, FromDaemon};
use awpd_rt::{Attachment, Privileges, Scheduling};
use awpd_shm_layout::attachment::{Commands, Observations};
use awpd_world::ShmTicket;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Attacher {
    queue: Mutex<rtrb::Producer<Box<Attachment>>>,
    lock_pages: bool,
    realtime_cpu: Option<usize>,
}

impl Attacher {
    pub fn new(
        queue: rtrb::Producer<Box<Attachment>>,
        privileges: Privileges,
        scheduling: Scheduling,
    ) -> Arc<Self> {
        let realtime_cpu = privileges.pinned.then_some(scheduling.cpu);
        Arc::new(Self {
            queue: Mutex::new(queue),
            lock_pages: privileges.memory_locked,
            realtime_cpu,
        })
    }

    /// Takes the agent's socket and the gateway's three regions.
    ///
    /// Each handshake has a thread, so that a slow agent delays no other. The gateway shuts the
    /// socket of an attachment that is replaced, so there is one such thread a session at most.
    pub fn start(
        self: &Arc<Self>,
        ticket: ShmTicket,
        [agent, gateways @ ..]: [OwnedFd; 4],
    ) -> io::Result<()> {
        let (attacher, agent) = (self.clone(), UnixStream::from(agent));
        let thread = std::thread::Builder::new().name("awpd-attach".into()).spawn(move || {
            if let Err(error) = attacher.attach(ticket, &agent, &gateways) {
                let _ =
                    socket::send(&agent, &FromDaemon::Refused { reason: error.to_string() }, &[]);
                let _ = agent.shutdown(std::net::Shutdown::Both);
            }
        });
        thread.map(drop)
    }

    fn attach(
        &self,
        ticket: ShmTicket,
        agent: &UnixStream,
        [gateway_observations, gateway_commands, frames]: &[OwnedFd; 3],
    ) -> io::Result<()> {
        agent.set_read_timeout(Some(TIMEOUT))?;
        agent.set_write_timeout(Some(TIMEOUT))?;
        let (observations, observations_fd) = Mapping::<Observations>::create("awpd-observations")?;
        seal(&observations_fd)?;
        let (commands, commands_fd) = Mapping::<Commands>::create("awpd-commands")?;
        let regions = FromDaemon::Regions {
            clock_origin_ns: ticket.clock_origin_ns,
            realtime_cpu: self.realtime_cpu,
        };
        socket::send(
            agent,
            &regions,
            &[&observations_fd, &commands_fd, gateway_observations, gateway_commands, frames]
                .map(AsFd::as_fd),
        )?;
        // The seal forbids new writable mappings, so the agent must have made its own first.
        let (FromAgent::Mapped, _) = socket::receive(agent)? else {
            return Err(io::Error::other("send `mapped` next"));
        };
        seal(&commands_fd).and(seal(gateway_commands))?;
        commands.touch();
        if self.lock_pages {
            observations.lock().and(commands.lock())?;
        }
        let attachment =
            Box::new(Attachment::new(ticket.attachment, ticket.place, observations, commands));
        lock(&self.queue)
            .push(attachment)
            .map_err(|_| io::Error::other("too many attachments at once; try again"))?;
        socket::send(agent, &FromDaemon::Ready, &[])
    }
}
