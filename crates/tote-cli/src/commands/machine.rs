use clap::Subcommand;
use serde_json::json;
use tote_core::Name;
use tote_rpc::api::{self, MachineView, Route};
use tote_rpc::{Code, Result};

use super::setup::Choices;
use crate::connection::Tote;
use crate::output::{brief, say, table};

/// Other machines that chats can move to
#[derive(Subcommand)]
#[command(after_help = "Example:\n  tote machine add cloud me@server")]
pub(crate) enum Machine {
    /// Add a machine, and offer to set it up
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
        #[command(flatten)]
        setup: Choices,
        /// Passed on to ssh
        #[arg(last = true, conflicts_with = "command")]
        ssh_options: Vec<String>,
    },
    /// Install tote, the agents and the service on a machine over ssh, and sign the agents in
    #[command(after_help = "Example:\n  tote machine setup cloud")]
    Setup {
        #[arg(value_name = "MACHINE")]
        name: Name,
        #[command(flatten)]
        setup: Choices,
    },
    /// List the machines, and whether they answer
    #[command(after_help = "Example:\n  tote machine ls")]
    Ls,
    /// Forget a machine; its chats stay there
    #[command(after_help = "Example:\n  tote machine rm cloud")]
    Rm {
        #[arg(value_name = "MACHINE")]
        name: Name,
    },
}

impl Machine {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        match self {
            Machine::Add { name, ssh_target, command, ssh_options, setup } => {
                let route = command.map_or_else(
                    || Route::Ssh {
                        target: ssh_target.unwrap_or_default(),
                        options: anchored(ssh_options),
                    },
                    Route::Command,
                );
                let added = setup.add(tote, name, route).await?;
                tote.report(added, |added| {
                    say(format_args!(
                        "Added {0} ({1}). Next: tote move CHAT {0}",
                        added.name,
                        state(&added)
                    ))
                })
            }
            Machine::Setup { name, setup } => {
                let done =
                    setup.set_up(tote, name.clone(), route_of(tote, name.as_str()).await?).await?;
                tote.report(done, |_| {
                    say(format_args!("`tote doctor --on {name}` checks it again."))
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

/// ssh runs later, in another folder, so its config and key files get their whole paths.
fn anchored(mut options: Vec<String>) -> Vec<String> {
    for at in 1..options.len() {
        if ["-F", "-i"].contains(&options[at - 1].as_str())
            && let Ok(path) = std::path::absolute(&options[at])
            && path.exists()
        {
            options[at] = path.to_string_lossy().into();
        }
    }
    options
}

pub(crate) async fn route_of(tote: &Tote, name: &str) -> Result<Route> {
    tote.call(&api::MachineRoute { name: name.into() }).await.map_err(|error| match error.code {
        Code::NotFound => {
            error.hint(format!("`tote machine add {name} SSH_TARGET` adds it and sets it up"))
        }
        _ => error,
    })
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
