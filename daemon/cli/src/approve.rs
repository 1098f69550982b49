//! `awpd approve`: decide the actions that wait for a person.

use crate::say;
use anyhow::{Context, ensure};
use awpd_client::{ApprovalRequest, Approver, Decision, Options};
use std::io::IsTerminal;
use std::path::Path;

#[derive(clap::Args)]
pub struct Arguments {
    /// The request to decide [default: list them; at a terminal, ask about each]
    id: Option<String>,
    #[arg(long, requires = "id")]
    deny: bool,
    /// Also approve this session's actions with the same type and params for so long, such as 10m
    #[arg(long = "for", value_name = "TIME", requires = "id", conflicts_with = "deny")]
    lasting: Option<String>,
}

pub fn run(state_dir: &Path, Arguments { id, deny, lasting }: Arguments) -> anyhow::Result<()> {
    let mut approver =
        Approver::connect(&Options { state_dir: Some(state_dir.into()), ..Options::default() })?;
    let requests = approver.take_requests()?;
    let Some(id) = id else { return review(&mut approver, &requests) };
    let request = requests.iter().find(|request| request.approval_id == id);
    let request = request.with_context(|| {
        format!("no action waits under {id:?}; `awpd approve` lists those that do")
    })?;
    let decision = match lasting {
        Some(lasting) => Decision::ApproveFor(crate::tokens::duration(&lasting)?.unsigned_abs()),
        None if deny => Decision::Deny,
        None => Decision::Approve,
    };
    approver.decide(request, decision)?;
    say(format!("{}: {}", if deny { "denied" } else { "approved" }, describe(request)))
}

fn review(approver: &mut Approver, requests: &[ApprovalRequest]) -> anyhow::Result<()> {
    if requests.is_empty() {
        return say("no action waits for approval");
    }
    for request in requests {
        let left_s = request.expires_at_ns.saturating_sub(request.now_ns) / 1_000_000_000;
        say(format!("{}, for {left_s} s more", describe(request)))?;
        if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            say("approve it? [y/N]")?;
            let mut answer = String::new();
            ensure!(std::io::stdin().read_line(&mut answer)? > 0, "no answer was given");
            let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
            approver.decide(request, if agrees { Decision::Approve } else { Decision::Deny })?;
        }
    }
    Ok(())
}

fn describe(
    ApprovalRequest { approval_id, kind, params, requester, .. }: &ApprovalRequest,
) -> String {
    let [session, embodiment] =
        ["session", "embodiment"].map(|key| requester[key].as_str().unwrap_or_default());
    format!("{approval_id} {kind} {params} on {embodiment}, by session {session}")
}
