use clap::Subcommand;
use tote_rpc::Result;
use tote_rpc::api::{self, AgentView};

use crate::connection::Tote;
use crate::output::table;

/// The agents that tote can run
#[derive(Subcommand)]
pub(crate) enum Agent {
    /// List the agents, and how each can run here
    #[command(after_help = "Example:\n  tote agent ls")]
    Ls,
}

impl Agent {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let row = |agent: AgentView| {
            let hosts: Vec<String> = agent.hosts.iter().map(ToString::to_string).collect();
            let notes: Vec<String> = (!agent.verified)
                .then(|| "unverified".into())
                .into_iter()
                .chain(agent.install)
                .collect();
            [
                agent.name.to_string(),
                if hosts.is_empty() { "-".into() } else { hosts.join(", ") },
                notes.join("; "),
            ]
        };
        tote.report(tote.call(&api::Agents { env: super::env() }).await?, |agents| {
            table(["AGENT", "HOSTS", ""], agents.into_iter().map(row))
        })
    }
}
