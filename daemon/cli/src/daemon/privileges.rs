//! What the system has not granted the loop, and what follows from that.

use anyhow::bail;
use awpd_rt::{Privileges, Scheduling};
use awpd_world::Embodiment;

/// Each missing privilege, with the remedy for a shell, systemd and Docker.
pub fn missing(privileges: Privileges, Scheduling { priority, cpu }: Scheduling) -> Vec<String> {
    let remedies = [
        (privileges.priority, format!(
            "real-time priority is missing: in a shell, allow `ulimit -r {priority}` (rtprio in /etc/security/limits.conf); \
             under systemd, set LimitRTPRIO={priority}; in Docker, add --ulimit rtprio={priority} --cap-add SYS_NICE"
        )),
        (privileges.memory_locked,
            "locked memory is missing: in a shell, allow `ulimit -l unlimited` (memlock in /etc/security/limits.conf); \
             under systemd, set LimitMEMLOCK=infinity; in Docker, add --ulimit memlock=-1".into()),
        (privileges.pinned, format!(
            "pinning to CPU {cpu} is missing: set realtime.cpu to a core that `taskset` allows in a shell, \
             AllowedCPUs= under systemd, or --cpuset-cpus in Docker"
        )),
    ];
    remedies.into_iter().filter(|(granted, _)| !granted).map(|(_, remedy)| remedy).collect()
}

/// Refuses hardware without them, and otherwise warns.
pub fn check(
    robots: &[Embodiment],
    privileges: Privileges,
    scheduling: Scheduling,
) -> anyhow::Result<()> {
    let missing = missing(privileges, scheduling);
    if let Some(robot) = robots.iter().find(|robot| !robot.simulated && !missing.is_empty()) {
        bail!(
            "{} is hardware, and was sent no command, because\n- {}",
            robot.id,
            missing.join("\n- ")
        );
    }
    if robots.iter().any(|robot| !robot.simulated) && !awpd_gateway::can_be_confined() {
        tracing::warn!(
            "this kernel has no Landlock, so nothing keeps the gateway from the robots' devices"
        );
    }
    missing.iter().for_each(|missing| tracing::warn!("{missing}"));
    Ok(())
}
