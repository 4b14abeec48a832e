use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};
use tote_core::Name;
use tote_rpc::api::{self, Kubernetes, MachineView, Pool, PoolKind, PoolView, Route};
use tote_rpc::{Code, Result};

use super::pool::PoolFlags;
use super::setup::Choices;
use crate::connection::Tote;
use crate::output::{brief, say, table, warn};

/// Other machines that chats can move to
#[derive(Subcommand)]
#[command(after_help = "Example:\n  tote machine add cloud me@server")]
pub(crate) enum Machine {
    Add(Box<Add>),
    /// Install or upgrade tote, the agents and the service on a machine, and sign the agents in
    #[command(after_help = "Example:\n  tote machine setup cloud")]
    Setup {
        #[arg(value_name = "MACHINE")]
        name: Name,
        #[command(flatten)]
        setup: Choices,
    },
    /// List the machines and pools, and whether they answer
    #[command(after_help = "Example:\n  tote machine ls")]
    Ls,
    /// Forget a machine, whose chats stay there; or delete a pool's empty containers and pods
    #[command(after_help = "Example:\n  tote machine rm cloud")]
    Rm {
        #[arg(value_name = "MACHINE")]
        name: Name,
        /// Delete a container or pod with all that it holds, even if it cannot be reached
        #[arg(long)]
        force: bool,
    },
}

/// Add a machine, and offer to set it up; or add a pool of containers or pods
#[derive(Args)]
#[command(group = ArgGroup::new("way").required(true), after_help = "Example:
  tote machine add cloud me@server
  tote machine add box me@box -- -p 2222
  tote machine add boxes --container tote -- --env-file /home/me/agent-keys
  tote machine add pods --kubernetes IMAGE --namespace agents --template pod.yaml
  tote machine add pod --command 'kubectl exec -i POD -- tote link'")]
pub(crate) struct Add {
    name: Name,
    /// Whatever `ssh` takes: a host, user@host, or a name from its config
    #[arg(group = "way")]
    ssh_target: Option<String>,
    /// Any shell command that runs `tote link` there
    #[arg(long, group = "way")]
    command: Option<String>,
    /// Passed on to ssh, or to `docker run`
    #[arg(last = true, conflicts_with_all = ["command", "kubernetes"])]
    options: Vec<String>,
    #[command(flatten)]
    setup: Choices,
    #[command(flatten)]
    pool: PoolFlags,
}

impl Machine {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        match self {
            Machine::Add(add) => add.run(tote).await,
            Machine::Setup { name, setup } => set_up(tote, name, setup).await,
            Machine::Ls => list(tote).await,
            Machine::Rm { name, force } => remove(tote, name, force).await,
        }
    }
}

impl Add {
    async fn run(self, tote: &Tote) -> Result<()> {
        let Add { name, ssh_target, command, options, setup, pool } = self;
        let options = anchored(options);
        if let Some(pool) = pool.pool(name.clone(), &options, setup.prebuilt()?)? {
            let added = tote.call(&api::PoolAdd { pool, env: super::env() }).await?;
            if let PoolKind::Kubernetes(Kubernetes { storage: None, .. }) = added.pool.kind {
                warn(
                    "with --storage none, a pod that is evicted or deleted takes its chats and \
                     files with it",
                );
            }
            return tote.report(pool_as_machine(&added), |_| {
                say(format_args!(
                    "Added the pool {name}. `tote doctor --on {name}` tries it. Next: tote move \
                     CHAT {name}"
                ))
            });
        }
        let route = command.map_or_else(
            || Route::Ssh { target: ssh_target.unwrap_or_default(), options },
            Route::Command,
        );
        tote.report(setup.add(tote, name, route).await?, |added| {
            say(format_args!(
                "Added {0} ({1}). Next, in a project: tote standby . {0}",
                added.name,
                state(&added)
            ))
        })
    }
}

async fn set_up(tote: &Tote, name: Name, setup: Choices) -> Result<()> {
    let is_it = |view: &PoolView| view.pool.name == name || view.members.contains(&name);
    if let Some(PoolView { pool, .. }) = pools(tote).await?.into_iter().find(is_it) {
        if let prebuilt @ Some(_) = setup.prebuilt()? {
            tote.call(&api::PoolAdd { pool: Pool { prebuilt, ..pool }, env: super::env() }).await?;
        }
        let upgraded = tote.call(&api::PoolUpgrade { name, env: super::env() }).await?;
        return tote.report(json!({"upgraded": upgraded}), |_| {
            say(format_args!("Upgraded {}.", super::diff::count(upgraded.len(), "machine")))
        });
    }
    let done = setup.set_up(tote, name.clone(), route_of(tote, name.as_str()).await?).await?;
    tote.report(done, |done| {
        say(format_args!(
            "{name} is set up ({}). `tote doctor --on {name}` checks it.",
            state(&done)
        ))
    })
}

pub(super) async fn pools(tote: &Tote) -> Result<Vec<PoolView>> {
    tote.call(&api::PoolList {}).await
}

async fn list(tote: &Tote) -> Result<()> {
    let machines = tote.call(&api::MachineList {}).await?;
    let pools = pools(tote).await?;
    let all: Vec<Value> = machines
        .iter()
        .map(|machine| json!(machine))
        .chain(pools.iter().map(pool_as_machine))
        .collect();
    tote.report(all, |all| {
        if all.is_empty() {
            return say("No machines yet. Add one with `tote machine add NAME SSH_TARGET`.");
        }
        let pool_row = |PoolView { pool, members }: &PoolView| {
            let (engine, noun) = match pool.kind {
                PoolKind::Container { .. } => ("container", "container"),
                PoolKind::Kubernetes(_) => ("kubernetes", "pod"),
            };
            let size = super::diff::count(members.len(), noun);
            [pool.name.to_string(), brief(&format!("{engine} {}", pool.image), 50), size]
        };
        let row =
            |machine: &MachineView| [machine.name.to_string(), route(machine), state(machine)];
        table(
            ["NAME", "ROUTE", "STATE"],
            pools.iter().map(pool_row).chain(machines.iter().map(row)),
        );
    })
}

/// With the fields that every machine has.
fn pool_as_machine(PoolView { pool, members }: &PoolView) -> Value {
    json!({
        "name": pool.name,
        "route": {"pool": pool},
        "identity": null,
        "problem": null,
        "members": members,
    })
}

async fn remove(tote: &Tote, name: Name, force: bool) -> Result<()> {
    let is_pooled = pools(tote)
        .await?
        .iter()
        .any(|view| view.pool.name == name || view.members.contains(&name));
    let retire = api::MachineRetire { name: name.clone(), force, env: super::env() };
    let retired = tote.call(&retire).await?;
    let stranded = retired.stranded;
    let not_deleted = retired.not_deleted;
    tote.report(json!({"removed": name, "stranded": stranded, "notDeleted": not_deleted}), |_| {
        for instance in &not_deleted {
            warn(format_args!("what has the label tote/name={instance} could not be deleted"));
        }
        let chats = if is_pooled { "" } else { " Any chats on it stay there." };
        say(format_args!("Removed {name}.{chats}"));
        for chat in &stranded {
            say(format_args!(
                "If it is gone for good, `tote move {chat} here --take-back` goes on from this \
                 machine's copy."
            ));
        }
    })
}

/// ssh and the engines run later, in another folder, so the files that they read get their whole
/// paths.
fn anchored(mut options: Vec<String>) -> Vec<String> {
    for at in 1..options.len() {
        if ["-F", "-i", "--env-file"].contains(&options[at - 1].as_str())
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
    match (&machine.pool, &machine.route) {
        (Some(pool), _) => format!("in the pool {pool}"),
        (None, Route::Ssh { target, .. }) => format!("ssh {target}"),
        (None, Route::Command(line)) => brief(line, 50),
    }
}

fn state(machine: &MachineView) -> String {
    match (&machine.kept_because, &machine.identity) {
        (Some(why), _) => brief(&format!("has no chat, but {why}"), 150),
        (None, Some(identity)) => format!("{}, {}", identity.hostname, identity.build_words()),
        (None, None) => brief(machine.problem.as_deref().unwrap_or_default(), 100),
    }
}
