//! The gateway parses whatever the network sends, so it keeps as few privileges as it can.

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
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
    confine(audit_dir)?;
    forbid_unix_connections()
}

/// The operator's socket releases the e-stop, and Landlock does not cover it. iceoryx2 needs only
/// datagrams.
fn forbid_unix_connections() -> anyhow::Result<()> {
    const TYPE_MASK: u64 = 0xf;
    /// On x86-64 each call has a second number, with this bit.
    const X32: i64 = 0x4000_0000;
    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let is_unix_stream = SeccompRule::new(vec![
        argument(0, SeccompCmpOp::Eq, libc::AF_UNIX)?,
        argument(1, SeccompCmpOp::MaskedEq(TYPE_MASK), libc::SOCK_STREAM)?,
    ])?;
    // An io_uring makes sockets without that call.
    let calls = [(libc::SYS_socket, vec![is_unix_stream]), (libc::SYS_io_uring_setup, Vec::new())];
    let rules =
        calls.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let (refusal, arch) = (SeccompAction::Errno(libc::EACCES as u32), std::env::consts::ARCH);
    let filter =
        SeccompFilter::new(rules.collect(), SeccompAction::Allow, refusal, arch.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// It shares its user with the drivers, so only this keeps it from a robot's serial or TCP port,
/// and from signalling the real-time process. A kernel without Landlock enforces none of it.
fn confine(audit_dir: &Path) -> Result<(), RulesetError> {
    const USED: ABI = ABI::V4;
    let files =
        AccessFs::from_all(USED) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::Execute);
    Ruleset::default()
        .handle_access(AccessFs::from_all(USED))?
        .handle_access(AccessNet::from_all(USED))?
        .scope(Scope::Signal)?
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
