//! The kernel's settings, and this user's privileges.

use super::{Finding, Grade};
use awpd_rt::Scheduling;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The daemon's two processes hold about half of this.
const LOCKED_MIN_BYTES: u64 = 128 << 20;

fn setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// For a list such as `1,3-5`.
fn lists_cpu(list: &str, cpu: usize) -> bool {
    list.split(',').any(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first
            .parse()
            .ok()
            .zip(last.parse().ok())
            .is_some_and(|(first, last): (usize, usize)| (first..=last).contains(&cpu))
    })
}

/// What a daemon that this user started would lack, each with its remedy.
pub fn missing_privileges(scheduling: Scheduling) -> Vec<String> {
    let mut privileges = std::thread::spawn(move || scheduling.apply()).join().unwrap_or_default();
    privileges.memory_locked = getrlimit(Resource::Memlock)
        .current
        .is_none_or(|bytes| bytes >= LOCKED_MIN_BYTES)
        || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    crate::daemon::missing_privileges(privileges, scheduling)
}

pub fn check(cpu: usize, missing: &[String], is_running: bool) -> Vec<Finding> {
    let system = rustix::system::uname();
    let is_realtime = system.version().to_string_lossy().contains("PREEMPT_RT");
    let kernel = format!(
        "Linux {} with{} PREEMPT_RT",
        system.release().to_string_lossy(),
        if is_realtime { "" } else { "out" }
    );
    let mut findings = vec![Finding::new("kernel", kernel).unless(
        is_realtime,
        Grade::Warning,
        "boot a real-time kernel, such as Debian's linux-image-rt-amd64; a Franka needs one",
    )];
    findings.extend(missing.iter().map(|missing| {
        let (what, fix) = missing.split_once(": ").unwrap_or((missing, ""));
        Finding::new("privileges", what).unless(false, Grade::Problem, fix)
    }));
    if missing.is_empty() {
        let whose = if is_running { "the daemon" } else { "this user" };
        findings.push(Finding::new(
            "privileges",
            format!("{whose} has real-time priority, locked memory and pinning"),
        ));
    }
    let is_isolated =
        setting("/sys/devices/system/cpu/isolated").is_some_and(|list| lists_cpu(&list, cpu));
    findings.push(Finding::new("isolation", format!("CPU {cpu} is {}", if is_isolated { "isolated" } else { "shared" })).unless(
        is_isolated,
        Grade::Warning,
        format!("add `isolcpus={cpu} nohz_full={cpu} rcu_nocbs={cpu}` to the kernel's command line, and set realtime.cpu = {cpu}"),
    ));
    let governor = setting(&format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"));
    findings.push(
        Finding::new(
            "governor",
            governor.as_deref().unwrap_or("none; the clock is not this kernel's to set"),
        )
        .unless(
            governor.is_none_or(|governor| governor == "performance"),
            Grade::Warning,
            format!("run `cpupower --cpu {cpu} frequency-set --governor performance` at each boot"),
        ),
    );
    let moves_pages =
        setting("/proc/sys/vm/compact_unevictable_allowed").is_some_and(|it| it != "0");
    let seen = if moves_pages { "may move locked pages" } else { "leaves locked pages in place" };
    findings.push(Finding::new("memory", format!("the kernel {seen}")).unless(
        !moves_pages,
        Grade::Warning,
        "set `vm.compact_unevictable_allowed = 0` in /etc/sysctl.d, as the package does",
    ));
    if !is_running {
        let held = awpd_os::cpu::hold_wake_latency();
        let seen = held.as_ref().map_or_else(
            |error| format!("/dev/cpu_dma_latency: {error}"),
            |_| "can be kept shallow".into(),
        );
        let fix = "let the daemon's user write to it, as the package's udev rule does";
        findings.push(Finding::new("sleep states", seen).unless(held.is_ok(), Grade::Warning, fix));
    }
    let has_landlock = awpd_gateway::can_be_confined();
    findings.push(
        Finding::new(
            "sandbox",
            if has_landlock {
                "Landlock keeps the gateway from devices"
            } else {
                "there is no Landlock"
            },
        )
        .unless(
            has_landlock,
            Grade::Warning,
            "use Linux 5.13 or later, with `landlock` in the kernel's `lsm=`",
        ),
    );
    findings
}

#[test]
fn a_list_of_cpus_is_read_as_the_kernel_writes_it() {
    let listed = |list| (0..8).filter(|cpu| lists_cpu(list, *cpu)).collect::<Vec<_>>();
    assert_eq!((listed(""), listed("1,3-5,17")), (vec![], vec![1, 3, 4, 5]));
}
