//! The machine that is being set up.

use std::process::Stdio;

use tote_core::Name;
use tote_provision::Shell;
use tote_rpc::{Code, Context, Error, Result};

use crate::connection::Tote;
use crate::output::{Stream, Style, warn};

pub(super) struct Far<'a> {
    pub tote: &'a Tote,
    pub name: Name,
    pub shell: Shell,
    /// The same, with a terminal.
    pub interactive: Shell,
}

impl<'a> Far<'a> {
    pub(super) fn new(tote: &'a Tote, name: Name, target: &str, options: &[String]) -> Far<'a> {
        let ssh = |terminal: &'static str| {
            let target = target.to_owned();
            let options = options.to_vec();
            Shell::new(move |script| tote_daemon::ssh(&target, &options, &[terminal], script))
        };
        Far { tote, name, shell: ssh("-T"), interactive: ssh("-t") }
    }

    pub(super) fn step(&self, doing: &str) {
        if !self.tote.json {
            Stream::Err.line(Style::Dim, format_args!("{doing} on {}", self.name));
        }
    }

    pub(super) fn located(&self, error: Error) -> Error {
        Error { message: format!("on {}: {error}", self.name), ..error }
    }

    pub(super) async fn run(&self, script: &str, input: Stdio) -> Result<String> {
        let (said, complaints) =
            self.shell.run(script, input).await.map_err(|error| self.located(error))?;
        complaints.lines().filter_map(|line| line.strip_prefix("warning: ")).for_each(warn);
        Ok(said)
    }

    /// For work that takes minutes: the user sees its output, and Ctrl-C is its limit.
    pub(super) fn run_in_view(&self, script: &str, input: Stdio) -> Result<()> {
        let mut command = self.shell.command(script);
        let status = command.stdin(input).stdout(std::io::stderr()).status().context("ssh")?;
        match status.success() {
            true => Ok(()),
            false => Err(self.located(Code::Failed.error("that failed, as its output above says"))),
        }
    }
}
