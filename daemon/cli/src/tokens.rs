//! `awpd token`: scoped tokens, kept in the state directory as their hashes.

use crate::operator::{self, Request};
use crate::say;
use anyhow::{Context, bail, ensure};
use awpd_world::{ScopedToken, sha256_hex};
use clap::Subcommand;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

const FILE: &str = "tokens.json";
const FORMAT_VERSION: u32 = 1;
const TOKENS_MAX: usize = 256;
const NAMES_MAX: usize = 32;

#[derive(Subcommand)]
pub enum Command {
    /// Make a token and print it; it cannot be shown again
    Create {
        name: String,
        /// Only this arm or gripper; may be repeated [default: all]
        #[arg(long = "embodiment", value_name = "ID")]
        embodiments: Vec<String>,
        /// Only this action type; may be repeated [default: all but `impedance`]
        #[arg(long = "action", value_name = "TYPE")]
        action_types: Vec<String>,
        /// Only this observation channel; may be repeated [default: all]
        #[arg(long = "channel", value_name = "NAME")]
        channels: Vec<String>,
        /// No action type at all
        #[arg(long, conflicts_with = "action_types")]
        observe_only: bool,
        /// Such as 90s, 30m or 8h, or `never`
        #[arg(long, value_name = "TIME", default_value = "24h")]
        expires_in: String,
    },
    /// Show each token's scope and expiry
    List,
    /// End a token; its sessions' robots stop before this returns
    Revoke { name: String },
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    tokens: Vec<ScopedToken>,
}

pub fn load(state_dir: &Path) -> anyhow::Result<Vec<ScopedToken>> {
    let path = state_dir.join(FILE);
    let stored: Stored = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => serde_json::from_slice(&bytes?).with_context(|| {
            format!("{path:?} is damaged; delete it to revoke every scoped token")
        })?,
    };
    ensure!(
        stored.version == FORMAT_VERSION,
        "{path:?} is of version {}; use a newer awpd",
        stored.version
    );
    Ok(stored.tokens)
}

/// Changes the list under a lock, and has a running daemon take it up.
fn edit(
    state_dir: &Path,
    change: impl FnOnce(&mut Vec<ScopedToken>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    // Whoever could open it could hold it, and so keep a token from being revoked.
    let lock = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(state_dir.join("tokens.lock"))?;
    // Under sudo, the daemon's own user must still be able to read these files.
    let owner = std::os::unix::fs::MetadataExt::uid(&state_dir.metadata()?);
    std::os::unix::fs::fchown(&lock, Some(owner), None)?;
    lock.lock()?;
    let mut tokens = load(state_dir)?;
    change(&mut tokens)?;
    let mut fresh = tempfile::NamedTempFile::new_in(state_dir)?;
    fresh.write_all(&serde_json::to_vec_pretty(&Stored { version: FORMAT_VERSION, tokens })?)?;
    std::os::unix::fs::fchown(fresh.as_file(), Some(owner), None)?;
    fresh.as_file().sync_all()?;
    fresh.persist(state_dir.join(FILE))?;
    File::open(state_dir)?.sync_all()?;
    if operator::is_running(state_dir) {
        operator::order(state_dir, Request::ReloadTokens)
    } else {
        Ok(())
    }
}

pub fn run(state_dir: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, embodiments, action_types, channels, observe_only, expires_in } => {
            check_names(state_dir, &name, [&embodiments, &action_types, &channels])?;
            let secret = crate::new_secret()?;
            let only = |names: Vec<String>| Some(names).filter(|names| !names.is_empty());
            let token = ScopedToken {
                name,
                sha256: sha256_hex(&secret),
                embodiments: only(embodiments),
                action_types: only(action_types).or(observe_only.then(Vec::new)),
                channels: only(channels),
                expires_unix_ms: expiry_ms(&expires_in)?,
            };
            edit(state_dir, |tokens| {
                ensure!(
                    tokens.iter().all(|other| other.name != token.name),
                    "there is a token {:?}; revoke it first",
                    token.name
                );
                ensure!(
                    tokens.len() < TOKENS_MAX,
                    "there are {TOKENS_MAX} tokens already; revoke some"
                );
                tokens.push(token);
                Ok(())
            })?;
            say(secret)
        }
        Command::List => load(state_dir)?.iter().try_for_each(|token| say(describe(token))),
        Command::Revoke { name } => {
            edit(state_dir, |tokens| {
                let place = tokens.iter().position(|token| token.name == name);
                tokens.remove(place.with_context(|| {
                    format!("there is no token {name:?}; see `awpd token list`")
                })?);
                Ok(())
            })
        }
    }
}

/// A running daemon knows which names exist.
fn check_names(state_dir: &Path, name: &str, scopes: [&Vec<String>; 3]) -> anyhow::Result<()> {
    let is_plain = |name: &str| {
        (1..=96).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte))
    };
    if let Some(odd) =
        scopes.into_iter().flatten().map(String::as_str).chain([name]).find(|name| !is_plain(name))
    {
        bail!("{odd:?} is no name; use up to 96 letters, digits and _ . : -");
    }
    ensure!(
        scopes.into_iter().flatten().count() <= NAMES_MAX,
        "a token's scope may have {NAMES_MAX} names"
    );
    if !operator::is_running(state_dir) {
        return Ok(());
    }
    let offer = operator::offer(state_dir)?;
    let ids = offer.embodiments.into_iter().map(|embodiment| embodiment.id).collect();
    for (asked, known) in scopes.into_iter().zip([ids, offer.action_types, offer.channels]) {
        if let Some(unknown) = asked.iter().find(|name| !known.contains(name)) {
            bail!("the daemon has no {unknown:?}; choose from {known:?}");
        }
    }
    Ok(())
}

pub fn duration(text: &str) -> anyhow::Result<SignedDuration> {
    let duration = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration.with_context(|| format!("{text:?} is no time; give one such as 90s, 30m or 8h"))
}

fn expiry_ms(expires_in: &str) -> anyhow::Result<Option<u64>> {
    if expires_in == "never" {
        return Ok(None);
    }
    Ok(Some(Timestamp::now().checked_add(duration(expires_in)?)?.as_millisecond() as u64))
}

fn describe(token: &ScopedToken) -> String {
    let names = |names: &Option<Vec<String>>| match names.as_deref() {
        None => "all".into(),
        Some([]) => "none".into(),
        Some(names) => names.join(","),
    };
    let expiry =
        match token.expires_unix_ms.and_then(|ms| Timestamp::from_second(ms as i64 / 1000).ok()) {
            None => "never expires".into(),
            Some(time) => {
                format!("{} {time}", if time < Timestamp::now() { "expired" } else { "expires" })
            }
        };
    let scope = format!(
        "embodiments {}; actions {}; channels {}",
        names(&token.embodiments),
        names(&token.action_types),
        names(&token.channels)
    );
    format!("{}: {scope}; {expiry}", token.name)
}
