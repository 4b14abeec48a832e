//! The `tote` program. Every command is a client of the daemon's API.

mod commands;
mod connection;
mod demo;
mod follow;
mod output;
mod prompt;
mod transcript;

use std::process::ExitCode;

use clap::Parser;
use commands::Command;
use tote_rpc::{Code, Context, Result};

/// tmux for coding agents: keeps chats alive, and moves them between machines in the middle of a turn.
#[derive(Parser)]
#[command(
    name = "tote",
    version,
    after_help = "\
Example:
  tote machine add cloud me@server
  tote new parser --policy all
  tote send parser --no-wait 'Make the tests pass'
  tote move parser cloud

CHAT is a name or an id prefix, on any machine. MACHINE:NAME settles a tie, and . is the chat in this folder.
`tote demo` shows a move with nothing set up."
)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

fn main() -> ExitCode {
    let words: Vec<String> =
        std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let (json, outcome) = match commands::agent_ui::intercept(&words)
        .map_or_else(Cli::try_parse, |command| Ok(Cli { json: false, command: Some(command) }))
    {
        Ok(Cli { json, command }) => (json, run(command.unwrap_or_default(), json)),
        Err(error) if error.use_stderr() && words.iter().any(|word| word == "--json") => {
            let text = error.to_string();
            let problem =
                text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            (true, Err(Code::Usage.error(problem).hint("add --help to see the usage")))
        }
        Err(error) => error.exit(),
    };
    outcome.map_or_else(|error| output::fail(&error, json), |()| ExitCode::SUCCESS)
}

fn run(command: Command, json: bool) -> Result<()> {
    let mut builder = match command.is_the_daemon() {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(2).enable_all().build().context("starting")?;
    let outcome = runtime.block_on(async { command.run(&connection::Tote::new(json)?).await });
    // A read of standard input cannot be called off, so nothing is waited for.
    runtime.shutdown_background();
    outcome
}
