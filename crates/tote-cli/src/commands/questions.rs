//! What `move`, `standby` and `new` ask, once, before a folder goes somewhere new.

use std::time::Duration;

use clap::Args;
use indicatif::ProgressBar;
use tote_core::Name;
use tote_rpc::Result;
use tote_rpc::api::{self, FoundSetup, HERE, SetupChoice, SetupState};

use super::attach::has_terminal;
use crate::connection::Tote;
use crate::output::{Stream, Style, agree, brief};

const LOOK_EVERY: Duration = Duration::from_millis(300);

#[derive(Args, Clone, Default)]
pub(super) struct SetupFlags {
    /// The command that makes the folder ready there; remembered [default: what the folder
    /// declares, or its lockfiles imply]
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// Run no such command; remembered
    #[arg(long, conflicts_with = "setup")]
    no_setup: bool,
}

impl SetupFlags {
    /// An empty command goes back to the one that is found.
    pub(super) fn choice(&self) -> Option<SetupChoice> {
        match self.setup.as_deref().map(str::trim) {
            _ if self.no_setup => Some(SetupChoice::Nothing),
            Some("") => Some(SetupChoice::Found),
            command => command.map(|command| SetupChoice::Command(command.into())),
        }
    }

    /// With nobody to ask, nothing is agreed to.
    pub(super) async fn ask(
        &self,
        tote: &Tote,
        chat: &str,
        machine: &Name,
        include: &[String],
    ) -> Result<()> {
        if tote.json || !has_terminal() {
            return Ok(());
        }
        let chat = chat.into();
        let include = include.to_vec();
        let api::Questions { folder, setup, files } =
            tote.call(&api::ListQuestions { chat, machine: machine.clone(), include }).await?;
        let place = if machine.as_str() == HERE {
            "in the new worktree".into()
        } else {
            format!("on {machine}")
        };
        let mut answers = api::Answers { folder, setup: None, send: Vec::new(), keep: Vec::new() };
        if let Some(FoundSetup { command, source }) = setup.filter(|_| self.choice().is_none()) {
            Stream::Err.line(Style::Normal, format_args!("From {source}:\n  {command}"));
            let is_agreed =
                agree(format_args!("Run that {place}, so that the agent can run the tests?"), true);
            answers.setup =
                is_agreed.map(|yes| if yes { SetupChoice::Found } else { SetupChoice::Nothing });
        }
        if !files.is_empty() {
            let names = files.join("\n  ");
            Stream::Err.line(
                Style::Normal,
                format_args!("git ignores these, and the project may need them:\n  {names}"),
            );
            match agree(format_args!("They may hold secrets. Send them to {machine}?"), false) {
                Some(true) => answers.send = files,
                Some(false) => answers.keep = files,
                None => {}
            }
        }
        let is_empty =
            answers.setup.is_none() && answers.send.is_empty() && answers.keep.is_empty();
        if is_empty { Ok(()) } else { tote.call(&answers).await }
    }
}

/// Shows `doing` until `work` ends, and the set-up of `chat` while that runs.
pub(super) async fn with_spinner<T>(
    tote: &Tote,
    doing: &str,
    chat: &str,
    work: impl Future<Output = T>,
) -> T {
    if tote.json || !Stream::Err.is_terminal() {
        return work.await;
    }
    let spinner = ProgressBar::new_spinner();
    let showing = async {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            spinner.enable_steady_tick(Duration::from_millis(100));
            let view = tote.call(&api::Show { chat: format!("{HERE}:{chat}") }).await;
            let setup = view.ok().and_then(|view| view.setup);
            spinner.set_message(match setup.filter(|setup| setup.state == SetupState::Running) {
                Some(setup) => format!("Setting up with `{}`", brief(&setup.command, 60)),
                None => doing.into(),
            });
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = showing => never,
    };
    spinner.finish_and_clear();
    outcome
}
