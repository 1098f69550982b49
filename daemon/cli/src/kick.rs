//! `awpd kick`: ends a session, and frees its robots.

use crate::operator::{self, Request};
use anyhow::bail;
use awpd_world::SessionSummary;
use std::path::Path;

/// `target` is a session's id or an embodiment's. With none, it is the one session that holds a robot.
pub fn end(state_dir: &Path, target: Option<&str>) -> anyhow::Result<SessionSummary> {
    let sessions = operator::status(state_dir, false)?.sessions;
    let mut named = sessions.iter().filter(|session| match target {
        Some(target) => session.id == target || session.embodiments.iter().any(|id| id == target),
        None => !session.embodiments.is_empty(),
    });
    match (named.next(), named.next(), target) {
        (Some(session), None, _) => {
            operator::order(state_dir, Request::Kick(session.id.clone()))?;
            Ok(session.clone())
        }
        (Some(_), Some(_), _) => {
            bail!("several sessions hold robots; name one that `awpd status` shows")
        }
        (None, _, Some(target)) => bail!("no session is or holds {target:?}; see `awpd status`"),
        (None, _, None) => bail!("no session holds a robot"),
    }
}
