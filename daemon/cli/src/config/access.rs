//! The `[access]` table.

use super::Source;
use nix::unistd::Group;
use serde::Deserialize;
use toml::Spanned;

/// Who besides the daemon's own user may reach it.
#[derive(Clone, Copy)]
pub struct Access {
    pub agents_gid: Option<u32>,
    pub operators_gid: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessTable {
    agents_group: Option<Spanned<GroupKey>>,
    operators_group: Option<Spanned<GroupKey>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a group's name or number")]
enum GroupKey {
    Number(u32),
    Name(String),
}

pub fn resolve(source: &Source, table: AccessTable) -> anyhow::Result<Access> {
    let gid = |key: Spanned<GroupKey>| {
        let found = match key.get_ref() {
            // To `chown`, the highest number means no change.
            GroupKey::Number(gid) => Some(*gid).filter(|gid| *gid != u32::MAX),
            GroupKey::Name(name) => Group::from_name(name)?.map(|group| group.gid.as_raw()),
        };
        found.ok_or_else(|| {
            source.error(
                key.span(),
                "there is no such group; make it with `groupadd`, or give a number",
            )
        })
    };
    let span = table.operators_group.as_ref().map(Spanned::span).unwrap_or_default();
    let (agents_gid, operators_gid) =
        (table.agents_group.map(gid).transpose()?, table.operators_group.map(gid).transpose()?);
    if agents_gid.is_some() && agents_gid == operators_gid {
        return Err(source.error(
            span,
            "give operators a group of their own, or a policy could release the e-stop",
        ));
    }
    Ok(Access { agents_gid, operators_gid })
}
