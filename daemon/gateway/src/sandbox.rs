//! The gateway parses whatever the network sends, so it keeps as few privileges as it can.

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};
use std::path::Path;

/// What the C library and iceoryx2 read.
const READABLE: [&str; 6] = ["/etc", "/lib", "/lib64", "/proc", "/sys", "/usr"];
const BUS_DIR: &str = "/dev/shm";

/// Call this before any thread is started: capabilities belong to threads.
pub fn enter(audit_dir: &Path) -> anyhow::Result<()> {
    rustix::thread::set_name(c"awpd-gateway")?;
    set_no_new_privs(true)?;
    setrlimit(Resource::Rtprio, Rlimit { current: Some(0), maximum: Some(0) })?;
    // Root may have been given a state directory that another user owns.
    let kept = capabilities(None)?.effective & CapabilitySet::DAC_OVERRIDE;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // A frozen gateway must wake to find its parent dead, or it would hold the port for ever.
    set_parent_process_death_signal(Some(Signal::CONT))?;
    Ok(confine(audit_dir)?)
}

/// It shares its user with the drivers, so only this keeps it from a robot's serial or TCP port.
/// A kernel without Landlock enforces none of it.
fn confine(audit_dir: &Path) -> Result<(), RulesetError> {
    const USED: ABI = ABI::V4;
    let files =
        AccessFs::from_all(USED) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::Execute);
    Ruleset::default()
        .handle_access(AccessFs::from_all(USED))?
        .handle_access(AccessNet::from_all(USED))?
        .create()?
        .add_rules(path_beneath_rules(READABLE, AccessFs::from_read(USED)))?
        .add_rules(path_beneath_rules([audit_dir, BUS_DIR.as_ref()], files))?
        .restrict_self()
        .map(drop)
}

pub fn can_be_confined() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))
        .is_ok()
}
