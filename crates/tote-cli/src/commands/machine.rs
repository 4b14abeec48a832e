use clap::Subcommand;
use serde_json::json;
use tote_core::Name;
use tote_rpc::Result;
use tote_rpc::api::{self, MachineView, Route};

use crate::connection::Tote;
use crate::output::{brief, say, table};

/// Other machines that chats can move to
#[derive(Subcommand)]
pub(crate) enum Machine {
    /// Add a machine that has tote installed
    #[command(
        after_help = "Example:\n  tote machine add cloud me@server\n  tote machine add box me@box -- -p 2222\n  tote machine add pod --command 'kubectl exec -i POD -- tote link'"
    )]
    Add {
        name: Name,
        /// Whatever `ssh` takes: a host, user@host, or a name from its config
        #[arg(required_unless_present = "command")]
        ssh_target: Option<String>,
        /// Any shell command that runs `tote link` there
        #[arg(long, conflicts_with = "ssh_target")]
        command: Option<String>,
        /// Passed on to ssh
        #[arg(last = true, conflicts_with = "command")]
        ssh_options: Vec<String>,
    },
    /// List the machines, and whether they answer
    #[command(after_help = "Example:\n  tote machine ls")]
    Ls,
    /// Forget a machine; its chats stay there
    #[command(after_help = "Example:\n  tote machine rm cloud")]
    Rm { name: Name },
}

impl Machine {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        match self {
            Machine::Add { name, ssh_target, command, ssh_options } => {
                let route = command.map_or_else(
                    || Route::Ssh { target: ssh_target.unwrap_or_default(), options: ssh_options },
                    Route::Command,
                );
                let added = tote.call(&api::MachineAdd { name, route, env: super::env() }).await?;
                tote.report(added, |added| {
                    say(format_args!(
                        "Added {0} ({1}). Next: tote move CHAT {0}",
                        added.name,
                        state(&added)
                    ))
                })
            }
            Machine::Ls => tote.report(tote.call(&api::MachineList {}).await?, |machines| {
                match machines.is_empty() {
                    true => {
                        say("No machines yet. Add one with `tote machine add NAME SSH_TARGET`.")
                    }
                    false => table(
                        ["NAME", "ROUTE", "STATE"],
                        machines.iter().map(|machine| {
                            [machine.name.to_string(), route(machine), state(machine)]
                        }),
                    ),
                }
            }),
            Machine::Rm { name } => {
                tote.call(&api::MachineRemove { name: name.clone() }).await?;
                tote.report(json!({"removed": name}), |_| {
                    say(format_args!("Removed {name}. Any chats on it stay there."))
                })
            }
        }
    }
}

fn route(machine: &MachineView) -> String {
    match &machine.route {
        Route::Ssh { target, .. } => format!("ssh {target}"),
        Route::Command(line) => brief(line, 50),
    }
}

fn state(machine: &MachineView) -> String {
    let answers = machine
        .identity
        .as_ref()
        .map(|identity| format!("{}, tote {}", identity.hostname, identity.version));
    answers.unwrap_or_else(|| brief(machine.problem.as_deref().unwrap_or_default(), 100))
}
