//! The listening sockets, and their certificate.

use crate::handshake::Gate;
use crate::hub::SharedHub;
use crate::link::{Certificate, Network};
use crate::places::{Place, Places};
use crate::{TICK, attach, websocket, webtransport};
use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;
use wtransport::quinn::{self, Endpoint, Incoming};

/// Frames in the kernel's or TLS's buffers cannot be replaced by newer ones, so those are kept small.
const UNSENT_BYTES: usize = 16 * 1024;

pub struct Listeners {
    hub: SharedHub,
    gate: Rc<Gate>,
    pub places: Rc<Places>,
    tcp: TcpListener,
    /// `None` for plain text, which the config allows on loopback only.
    tls: RefCell<Option<TlsAcceptor>>,
    quic: Endpoint,
    control: UnixListener,
    shm: UnixListener,
    link: Rc<UnixStream>,
}

fn remote_address(peer: SocketAddr, own: Option<IpAddr>) -> Option<IpAddr> {
    Some(peer.ip().to_canonical())
        .filter(|address| !address.is_loopback() && Some(peer.ip()) != own)
}

impl Listeners {
    pub fn new(
        hub: SharedHub,
        network: Network,
        fds: [OwnedFd; 4],
        link: Rc<UnixStream>,
    ) -> io::Result<Self> {
        fds.iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
        let [tcp, udp, control, shm] = fds;
        Ok(Self {
            hub,
            gate: Rc::new(Gate { network }),
            places: Rc::default(),
            tcp: TcpListener::from_std(tcp.into())?,
            tls: RefCell::default(),
            quic: Endpoint::new(
                Default::default(),
                None,
                udp.into(),
                Arc::new(quinn::TokioRuntime),
            )?,
            control: UnixListener::from_std(control.into())?,
            shm: UnixListener::from_std(shm.into())?,
            link,
        })
    }

    /// New connections get this certificate. Those that are open go on.
    pub fn set_certificate(
        &self,
        Certificate { identity, fingerprints }: Certificate,
    ) -> anyhow::Result<()> {
        let config = identity.server_config()?;
        self.quic.set_server_config(Some(webtransport::server_config(config.clone())?));
        self.tls.replace(self.gate.network.tls.then(|| Arc::new(config).into()));
        self.hub
            .borrow_mut()
            .with_world(|world, now_ns| world.handle_certificate(now_ns, fingerprints));
        Ok(())
    }

    pub async fn accept(&self) {
        loop {
            let (hub, gate, link) = (self.hub.clone(), self.gate.clone(), self.link.clone());
            let accepted = tokio::select! {
                stream = self.tcp.accept() => stream.map(|(stream, peer)| self.take_tcp(stream, peer)),
                Some(incoming) = self.quic.accept() => {
                    self.take_quic(incoming);
                    Ok(())
                }
                stream = self.control.accept() => stream.map(|(stream, _)| {
                    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, 2 * UNSENT_BYTES);
                    self.start(None, |place| websocket::serve(hub, gate, place, async { Ok(stream) }))
                }),
                stream = self.shm.accept() => stream.map(|(stream, _)| {
                    self.start(None, |place| attach::serve(hub, link, place, stream))
                }),
            };
            match accepted {
                Ok(()) => tokio::task::yield_now().await,
                // Out of descriptors, most likely; accepting again at once would spin.
                Err(_) => {
                    self.hub.borrow_mut().report.refused_connections += 1;
                    tokio::time::sleep(TICK).await;
                }
            }
        }
    }

    /// Serves a connection, if there is a place for it. `serve` gives `None` if it refused it.
    fn start<F: Future<Output = Option<()>> + 'static>(
        &self,
        remote_address: Option<IpAddr>,
        serve: impl FnOnce(Place) -> F,
    ) {
        let (hub, serving) = (self.hub.clone(), self.places.take(remote_address).map(serve));
        spawn_local(async move {
            if async { serving?.await }.await.is_none() {
                hub.borrow_mut().report.refused_connections += 1;
            }
        });
    }

    fn take_tcp(&self, stream: TcpStream, peer: SocketAddr) {
        // These fail only if the peer has gone already.
        let _ = stream.set_nodelay(true);
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES as u32);
        let address = remote_address(peer, stream.local_addr().ok().map(|own| own.ip()));
        let (hub, gate) = (self.hub.clone(), self.gate.clone());
        match self.tls.borrow().as_ref() {
            None => self
                .start(address, |place| websocket::serve(hub, gate, place, async { Ok(stream) })),
            Some(tls) => self.start(address, |place| {
                let secured =
                    tls.accept_with(stream, |tls| tls.set_buffer_limit(Some(UNSENT_BYTES)));
                websocket::serve(hub, gate, place, secured)
            }),
        }
    }

    fn take_quic(&self, incoming: Incoming) {
        // A UDP source address can be forged, so it gets no place until it has answered.
        if !incoming.remote_address_validated() {
            return drop(incoming.retry());
        }
        let (hub, gate) = (self.hub.clone(), self.gate.clone());
        let address = remote_address(incoming.remote_address(), incoming.local_ip());
        self.start(address, |place| webtransport::serve(hub, gate, place, incoming));
    }
}
