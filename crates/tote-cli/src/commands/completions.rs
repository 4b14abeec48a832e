//! Shell completions and the man pages, both made from the commands' own definitions.

use std::path::PathBuf;

use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use serde_json::json;
use tote_rpc::api::{self, HERE, Request};
use tote_rpc::{Context, Result};

use crate::Cli;
use crate::connection::Tote;
use crate::output::Stream;

const VARIABLE: &str = "TOTE_COMPLETE";

/// Print the script that completes commands, chats and machines
#[derive(Args)]
#[command(after_help = "Example:\n  echo 'source <(tote completions bash)' >> ~/.bashrc")]
pub(crate) struct Completions {
    #[arg(value_parser = ["bash", "zsh", "fish", "elvish"], ignore_case = true)]
    shell: String,
}

/// Write the man pages into a folder
#[derive(Args)]
#[command(after_help = "Example:\n  tote man ~/.local/share/man/man1")]
pub(crate) struct Man {
    dir: PathBuf,
}

impl Completions {
    pub(super) fn run(self, tote: &Tote) -> Result<()> {
        let shells = Shells::builtins();
        let shell =
            shells.completer(&self.shell.to_lowercase()).expect("clap has checked the name");
        let mut script = Vec::new();
        shell
            .write_registration(VARIABLE, "tote", "tote", "tote", &mut script)
            .context("the script")?;
        let script = String::from_utf8_lossy(&script);
        tote.report(json!({"script": script}), |_| Stream::Out.raw(&script))
    }
}

impl Man {
    pub(super) fn run(self, tote: &Tote) -> Result<()> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.dir))
            .context(self.dir.display())?;
        tote.report(json!({"dir": self.dir.to_string_lossy()}), drop)
    }
}

/// Exits if the shell is asking for completions.
pub(crate) fn answer_the_shell() {
    CompleteEnv::with_factory(|| with_names(Cli::command())).var(VARIABLE).complete();
}

fn with_names(command: Command) -> Command {
    // After `move --all`, the first word is the machine.
    let names_no_chat = std::env::args_os().any(|word| word == "--all");
    let offer = |arg: Arg| {
        let names: fn() -> Vec<String> =
            match arg.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
                Some("CHAT") if !names_no_chat => {
                    || ask(api::List {}).into_iter().map(|chat| chat.name.to_string()).collect()
                }
                Some("CHAT" | "MACHINE") => || {
                    ask(api::MachineNames {})
                        .into_iter()
                        .map(|machine| machine.to_string())
                        .chain([HERE.into()])
                        .collect()
                },
                _ => return arg,
            };
        arg.add(ArgValueCandidates::new(move || {
            names().into_iter().map(CompletionCandidate::new).collect()
        }))
    };
    command.mut_args(offer).mut_subcommands(with_names)
}

fn ask<T, R: Request<Reply = Vec<T>>>(request: R) -> Vec<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let answer = runtime
        .ok()
        .zip(Tote::new(true).ok())
        .and_then(|(runtime, tote)| runtime.block_on(tote.call(&request)).ok());
    answer.unwrap_or_default()
}
