//! The `awpd` binary: the daemon, and the operator's commands.

mod approve;
mod audit;
mod certificates;
mod check;
mod config;
mod daemon;
mod demo;
mod disturb;
mod doctor;
mod evidence;
mod flights;
mod init;
mod kick;
mod logging;
mod manuals;
mod measure;
mod operator;
mod replay;
mod scenarios;
mod scratch;
mod sensor;
mod status;
mod tokens;
mod top;

use clap::{CommandFactory, Parser, Subcommand};
use operator::Request;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A daemon between a robot and the policies that drive it.
#[derive(Parser)]
#[command(name = "awpd", version)]
struct Cli {
    /// Holds the tokens, sockets, e-stop latch and logs [default: the system service's, or else ~/.local/state/awpd]
    #[arg(long, global = true, env = "AWPD_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the configured robots, or the built-in simulated arm
    Run {
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// The TCP and UDP port; 0 picks a free one [default: 8710]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
    },
    /// Start a daemon and a policy, kill the policy in mid-motion, and show what happened
    Demo,
    /// Show what the daemon is doing; fails if none runs
    Status {
        #[arg(long)]
        json: bool,
        /// Start the timing figures afresh after showing them
        #[arg(long)]
        reset_timing: bool,
    },
    /// Watch joints, sessions, loop timing and the last stop
    Top,
    /// Check that this computer is fit to run a robot, and say what to change
    Doctor(doctor::Arguments),
    /// Time a simulated arm and a policy on this computer, and plot the latencies
    Measure(measure::Arguments),
    /// List the flight recorder's MCAP files, one for each stop that no agent asked for
    Flights {
        /// Copy the newest to this new file instead
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Stop every robot, and refuse motion until `awpd release`
    Estop,
    /// Release the e-stop; nothing moves until a new action arrives
    Release,
    /// End a session; its robots stop and are free for the next
    Kick {
        /// A session's id, or that of a robot that it holds [default: the one session that holds any]
        target: Option<String>,
    },
    /// Run a sensor's process
    #[command(subcommand)]
    Sensor(sensor::Command),
    /// Validate a config and its URDFs, and show the limits in force
    Check { file: PathBuf },
    /// Print a cautious config for a URDF
    Init {
        #[arg(long, value_name = "FILE")]
        urdf: PathBuf,
        /// The link at the arm's end [default: a guess]
        #[arg(long, value_name = "LINK")]
        tip: Option<String>,
    },
    /// Push, jam or fault a simulated robot
    Disturb(disturb::Arguments),
    /// Make, list and revoke tokens of limited scope
    #[command(subcommand)]
    Token(tokens::Command),
    /// Decide the actions that wait for approval
    Approve(approve::Arguments),
    /// Measure how the limits and watchdogs react, and write the Robotics profile's report
    Evidence(evidence::Arguments),
    /// Run recorded sessions again, and name the first difference
    Replay(audit::Logs),
    /// Run scripted failures against a simulated world, and show what its agents saw
    Scenarios(scenarios::Arguments),
    /// Work with the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    #[command(hide = true)]
    Gateway,
    #[command(hide = true)]
    DemoPolicy,
    #[command(hide = true)]
    MeasurePolicy,
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals { dir: PathBuf },
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Check every session's hash chain
    Verify {
        /// The audit directory [default: `audit` in the state directory]
        dir: Option<PathBuf>,
    },
    /// Write recorded sessions as MCAP, or as a LeRobot dataset
    Export(audit::Export),
}

fn main() -> ExitCode {
    let outcome = run(Cli::parse());
    logging::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("awpd: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { state_dir, command }: Cli) -> anyhow::Result<()> {
    let state_dir = state_dir.unwrap_or_else(awpd_os::paths::default_state_dir);
    logging::start();
    match command {
        Command::Run { config, port } => {
            daemon::run(&state_dir, config::load(config.as_deref())?, port)
        }
        Command::Demo => demo::run(&state_dir),
        Command::Status { json, reset_timing } => {
            status::show(&operator::status(&state_dir, reset_timing)?, json)
        }
        Command::Top => top::run(&state_dir),
        Command::Doctor(arguments) => doctor::run(&state_dir, arguments),
        Command::Measure(arguments) => measure::run(&state_dir, arguments),
        Command::Flights { out } => flights::run(&state_dir, out.as_deref()),
        Command::Manuals { dir } => manuals::write(Cli::command(), &dir),
        Command::Estop => {
            operator::order(&state_dir, Request::Estop).and_then(|()| say("e-stop engaged"))
        }
        Command::Release => {
            operator::order(&state_dir, Request::Release).and_then(|()| say("e-stop released"))
        }
        Command::Kick { target } => {
            say(format!("session {} has ended", kick::end(&state_dir, target.as_deref())?))
        }
        Command::Sensor(command) => sensor::run(&state_dir, command),
        Command::Check { file } => check::show(&config::load(Some(&file))?),
        Command::Audit(AuditCommand::Verify { dir }) => {
            audit::verify(&dir.unwrap_or(state_dir.join(daemon::AUDIT_DIR)))
        }
        Command::Audit(AuditCommand::Export(export)) => audit::export(&state_dir, export),
        Command::Replay(logs) => replay::run(&state_dir, &logs),
        Command::Scenarios(arguments) => scenarios::run(arguments),
        Command::Init { urdf, tip } => init::print(&urdf, tip.as_deref()),
        Command::Disturb(arguments) => disturb::run(&state_dir, arguments),
        Command::Token(command) => tokens::run(&state_dir, command),
        Command::Approve(arguments) => approve::run(&state_dir, arguments),
        Command::Evidence(arguments) => evidence::run(&state_dir, arguments),
        Command::Gateway => {
            // The main process says when to exit, once the robots are at rest.
            catch_termination()?;
            // `pkill -USR1 awpd` reaches this process too.
            let _ignored = daemon::catch_estop_signals()?;
            let link = std::io::stdin().as_fd().try_clone_to_owned()?;
            awpd_gateway::run(link.into(), logging::write_in_background)
        }
        Command::DemoPolicy => demo::policy(&state_dir),
        Command::MeasurePolicy => measure::policy(&state_dir),
    }
}

/// From now on SIGTERM, SIGINT and SIGHUP only set the returned flag.
fn catch_termination() -> std::io::Result<Arc<AtomicBool>> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    let caught = Arc::default();
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&caught))?;
    }
    Ok(caught)
}

fn new_secret() -> anyhow::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)?;
    Ok(awpd_world::audit::secret(random))
}

/// Prints a line. A reader that has gone, as with `| head`, is no error.
fn say(text: impl AsRef<str>) -> anyhow::Result<()> {
    use std::io::{ErrorKind, Write};
    match writeln!(std::io::stdout(), "{}", printable(text.as_ref())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Names from a config or a URDF must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace('\r', "")
        .replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{fffd}")
}

/// A command that runs this very binary, even if its file has been replaced since.
fn own_command(subcommand: &str) -> std::process::Command {
    use std::os::unix::process::CommandExt;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0("awpd").arg(subcommand);
    command
}
