//! Connections that keep their order but take their time, and datagrams that need not arrive.

use crate::Context;
use awpd_world::{ConnectionId, Credential, ScopedToken, SessionId};
use std::collections::{BTreeMap, VecDeque};

/// What reaches the gateway.
#[derive(Debug)]
pub enum Input {
    Connect(ConnectionId, Credential),
    /// Of a stream connection, with the session's token.
    Attach(ConnectionId, String),
    Text(ConnectionId, String),
    Datagram(ConnectionId, Vec<u8>),
    Disconnect(ConnectionId),
    AddToken(ScopedToken),
    RevokeToken,
    Kick(SessionId),
    Decide {
        approves: bool,
    },
}

/// What reaches an agent, with the time at which it was sent. `None` is the connection's end.
type Delivery = (u64, Option<String>);

#[derive(Default)]
struct Connection {
    delay_max_ms: u64,
    /// When the last that was sent to the gateway arrives.
    arrives_ms: u64,
    /// Each with the time at which it is due. It also waits for those before it.
    to_agent: VecDeque<(u64, Delivery)>,
}

#[derive(Default)]
pub struct Network {
    connections: BTreeMap<ConnectionId, Connection>,
    /// By when they arrive, and then by when they were sent.
    inputs: BTreeMap<(u64, u64), Input>,
    serial: u64,
    /// The newest one, which every agent may know.
    pub transfer_token: Option<String>,
}

impl Network {
    pub fn is_idle(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn queue(&mut self, due_ms: u64, input: Input) {
        self.serial += 1;
        self.inputs.insert((due_ms, self.serial), input);
    }

    pub fn next_input(&mut self, now_ms: u64) -> Option<Input> {
        self.inputs.first_entry().filter(|first| first.key().0 <= now_ms).map(|it| it.remove())
    }

    pub fn next_delivery(&mut self, id: ConnectionId, now_ms: u64) -> Option<Delivery> {
        let waiting = &mut self.connections.get_mut(&id)?.to_agent;
        waiting.pop_front_if(|(due_ms, _)| *due_ms <= now_ms).map(|(_, delivery)| delivery)
    }

    /// The agent stops listening, and tells nobody.
    pub fn abandon(&mut self, id: ConnectionId) {
        self.connections.remove(&id);
    }

    /// The gateway has died.
    pub fn cut_all(&mut self, now_ms: u64) {
        self.inputs.clear();
        self.connections
            .values_mut()
            .for_each(|it| it.to_agent.push_back((now_ms, (now_ms, None))));
    }
}

impl Context {
    pub fn dial(&mut self) -> ConnectionId {
        self.network.serial += 1;
        let (id, delay_max_ms) = (ConnectionId(self.network.serial), self.pick(&[0, 0, 2, 30]));
        self.network.connections.insert(id, Connection { delay_max_ms, ..Default::default() });
        id
    }

    fn arrival_ms(&mut self, id: ConnectionId) -> u64 {
        let usual_ms = self.network.connections.get(&id).map_or(0, |it| it.delay_max_ms);
        let most_ms = if usual_ms > 0 && self.one_in(300) { 800 } else { usual_ms };
        self.now_ms + self.random.u64(..=most_ms)
    }

    pub fn send_up(&mut self, id: ConnectionId, input: Input) {
        let due_ms = self.arrival_ms(id);
        let Some(connection) = self.network.connections.get_mut(&id) else { return };
        connection.arrives_ms = connection.arrives_ms.max(due_ms);
        let due_ms = connection.arrives_ms;
        self.network.queue(due_ms, input);
    }

    pub fn send_datagram(&mut self, id: ConnectionId, bytes: &[u8]) {
        for _ in 0..self.pick(&[0, 1, 1, 1, 1, 1, 1, 2]) {
            let due_ms = self.arrival_ms(id);
            self.network.queue(due_ms, Input::Datagram(id, bytes.into()));
        }
    }

    pub fn send_down(&mut self, id: ConnectionId, sent_ms: u64, text: Option<String>) {
        let due_ms = self.arrival_ms(id);
        if let Some(connection) = self.network.connections.get_mut(&id) {
            connection.to_agent.push_back((due_ms, (sent_ms, text)));
        }
    }
}
