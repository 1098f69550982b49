//! The gateway parses whatever the network sends, so it keeps as few privileges as it can.

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};
use std::io;

/// Call this before any thread is started: capabilities belong to threads.
pub fn enter() -> io::Result<()> {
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
    Ok(())
}
