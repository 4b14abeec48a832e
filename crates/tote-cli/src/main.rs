//! The `tote` program. Every command is a client of the daemon's API.

mod build_info;
mod commands;
mod connection;
mod demo;
mod editor;
mod follow;
mod help;
mod output;
mod prompt;
mod reply;
mod streams;
mod terminal;
mod transcript;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use commands::Command;
use tote_rpc::{Code, Context, Result};

/// tmux for coding agents: keeps chats alive, and moves them between machines in the middle of a
/// turn.
#[derive(Parser)]
#[command(
    name = "tote",
    version = build_info::this_build().to_string(),
    after_help = "\
Example:
  tote machine add cloud me@server
  tote standby . cloud
  tote claude

Plain `tote` shows every chat. CHAT is a name or an id prefix (4 or more characters), on \
any machine. MACHINE:NAME settles a tie, and . is the chat in this folder.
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
    // Ahead of all else, because there is a holder for every live chat and it should stay small.
    if std::env::args_os().skip(1).eq(["hold"]) {
        return tote_agents::hold().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().skip(1).eq([tote_agents::env::LOGIN_SHELL_COMMAND]) {
        tote_agents::env::become_login_shell();
        return ExitCode::FAILURE;
    }
    if let [command, order] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..]
        && command == "freeze"
    {
        return tote_agents::freeze(order.as_ref())
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    commands::completions::answer_the_shell();
    let words: Vec<String> =
        std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let (json, outcome) = match commands::agent_ui::intercept(&words)
        .map_or_else(parse, |command| Ok(Cli { json: false, command: Some(command) }))
    {
        Ok(Cli { json, command }) => (json, run(command, json)),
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

fn parse() -> clap::error::Result<Cli> {
    Cli::from_arg_matches(&help::grouped(Cli::command()).try_get_matches()?)
}

fn run(command: Option<Command>, json: bool) -> Result<()> {
    let mut builder = match command.as_ref().is_some_and(Command::is_the_daemon) {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(2).enable_all().build().context("starting")?;
    let tote = connection::Tote::new(json)?;
    let outcome = match command {
        Some(command) => runtime.block_on(command.run(&tote)),
        None => runtime.block_on(commands::home(&tote)),
    };
    // A read of standard input cannot be called off, so nothing is waited for.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    fn lacking_examples(command: &clap::Command) -> Vec<String> {
        let lacks =
            !command.get_after_help().is_some_and(|help| help.to_string().contains("Example:\n  "));
        let below =
            command.get_subcommands().filter(|sub| !sub.is_hide_set()).flat_map(lacking_examples);
        lacks.then(|| command.get_name().to_owned()).into_iter().chain(below).collect()
    }

    #[test]
    fn every_help_has_an_example() {
        assert_eq!(lacking_examples(&super::Cli::command()), [""; 0]);
    }
}
