//! Who holds which bearer token, and what becomes of a session whose token ends.

use crate::catalog::{ActionKind, ActionType, Catalog, Channel, ChannelKind};
use crate::output::SessionId;
use crate::{NS_PER_MS, Outside, World};
use awpd_proto::lifecycle::Reason;
use awpd_proto::rpc::{Code, Error};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// A session whose grants have ended is closed after this long.
pub const GRACE_NS: u64 = 10_000 * NS_PER_MS;

/// Control connections, and sessions, that one scoped token may have.
pub const USES_MAX: usize = 16;

/// A token that an operator made. A list that is absent allows everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopedToken {
    pub name: String,
    /// Of the token, in hex. The token itself is not kept.
    pub sha256: String,
    pub embodiments: Option<Vec<String>>,
    pub action_types: Option<Vec<String>>,
    pub channels: Option<Vec<String>>,
    pub expires_unix_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credential {
    /// `agent.token`: everything.
    Agent,
    /// `approver.token`: it decides approvals and observes, and binds no robot.
    Approver,
    Scoped(Box<ScopedToken>),
}

pub fn sha256_hex(token: &str) -> String {
    faster_hex::hex_string(&Sha256::digest(token))
}

fn allows(names: &Option<Vec<String>>, name: &str) -> bool {
    names.as_ref().is_none_or(|names| names.iter().any(|allowed| allowed == name))
}

impl Credential {
    pub(crate) fn is_used_up<'c>(&self, in_use: impl Iterator<Item = &'c Self>) -> bool {
        matches!(self, Self::Scoped(_)) && in_use.filter(|used| *used == self).count() >= USES_MAX
    }

    pub fn sees_everything(&self) -> bool {
        !matches!(self, Self::Scoped(token) if token.embodiments.is_some() || token.channels.is_some())
    }

    pub(crate) fn allows_embodiment(&self, id: &str) -> bool {
        !matches!(self, Self::Scoped(token) if !allows(&token.embodiments, id))
    }

    /// Torque is never part of "everything": a scoped token must name it.
    pub(crate) fn allows_action(&self, kind: &ActionType) -> bool {
        let Self::Scoped(token) = self else { return true };
        allows(&token.action_types, &kind.name)
            && (kind.kind != ActionKind::Impedance || token.action_types.is_some())
    }

    /// A packed channel goes with its JSON twin, and a JPEG one with its sensor.
    pub(crate) fn allows_channel(&self, catalog: &Catalog, channel: &Channel) -> bool {
        let Self::Scoped(token) = self else { return true };
        let twin = catalog
            .channel_of(channel.robot, ChannelKind::Proprio)
            .filter(|_| channel.kind == ChannelKind::PackedProprio);
        let sensor = channel.kind.feed().map(|feed| &catalog.sensor(feed).id);
        let names = [channel].into_iter().chain(twin).map(|channel| &channel.name);
        names.chain(sensor).any(|name| allows(&token.channels, name))
    }
}

impl World {
    /// Whom a bearer token stands for, unless it is unknown, expired or revoked.
    pub fn authenticate(&self, token: &str) -> Option<Credential> {
        let (settings, digest) = (&self.catalog.settings, sha256_hex(token));
        let scoped = self
            .tokens
            .iter()
            .map(|token| (token.sha256.clone(), Credential::Scoped(token.clone().into())));
        let own = [
            (sha256_hex(&settings.tokens.agent), Credential::Agent),
            (sha256_hex(&settings.tokens.approver), Credential::Approver),
        ];
        let mut known = own.into_iter().chain(scoped);
        let (_, credential) =
            known.find(|(known, _)| known.as_bytes().ct_eq(digest.as_bytes()).into())?;
        self.time_left_ns(&credential).is_ok().then_some(credential)
    }

    /// Whether one more control connection may use this credential.
    pub fn has_room_for(&self, credential: &Credential) -> bool {
        !credential.is_used_up(self.connections.values().map(|connection| &connection.credential))
    }

    /// How much longer a credential lasts; `None` if for ever.
    pub(crate) fn time_left_ns(&self, credential: &Credential) -> Result<Option<u64>, Error> {
        let Credential::Scoped(token) = credential else { return Ok(None) };
        let unix_ns = self.unix_offset_ns + i128::from(self.wall_ns);
        let left_ns = token
            .expires_unix_ms
            .map(|ms| (i128::from(ms) * i128::from(NS_PER_MS) - unix_ns).clamp(0, 1 << 52) as u64);
        if left_ns == Some(0) || !self.tokens.contains(token) {
            return Err(Code::Forbidden.because(
                "this token has expired or been revoked; ask the operator for a new one",
            ));
        }
        Ok(left_ns)
    }

    /// Takes the operator's whole list of tokens. Sessions whose token has left it lose their grants.
    pub fn handle_tokens(&mut self, now_ns: u64, tokens: Vec<ScopedToken>) {
        self.set_time(now_ns);
        self.tokens = tokens;
        self.end_lapsed_grants();
        self.advance();
    }

    pub(crate) fn end_lapsed_grants(&mut self) {
        let lapsed = self
            .sessions
            .values()
            .filter(|session| session.lapsed_wall_ns.is_none())
            .filter_map(|session| {
                let Credential::Scoped(token) = &session.credential else { return None };
                let expired =
                    session.expires_wall_ns.is_some_and(|expires_ns| self.wall_ns >= expires_ns);
                (expired || !self.tokens.contains(token))
                    .then_some((session.id, if expired { "expired" } else { "revoked" }))
            });
        for (id, how) in lapsed.collect::<Vec<_>>() {
            self.end_grants(id, how);
        }
    }

    /// The session lives on for a moment, with nothing granted, so that its agent learns why.
    pub(crate) fn end_grants(&mut self, id: SessionId, how: &str) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.lapsed_wall_ns = Some(self.wall_ns);
        session.admin.clear();
        session.action_types.clear();
        session.subscriptions.clear();
        session.command_channels.clear();
        session.visible.clear();
        session.announce_event(
            &mut self.out,
            self.now_ns,
            "grant_expired",
            &json!({"reason": how}),
        );
        self.record(id, Outside::GrantsEnded);
        self.refuse_tick_call(
            id,
            &Code::TickNotAuthorized.because(format_args!("the token is {how}")),
        );
        for robot in self.held_by(id) {
            self.ask_stop(robot);
            self.fail_all(robot, Reason::WorldError, format!("the session's token is {how}"));
            self.want_parking(robot);
        }
        self.end_streams(id);
    }
}
