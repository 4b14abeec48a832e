//! `move`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;
use tote_core::scene::some_of;
use tote_core::transfer::Interrupt;
use tote_core::{Name, Policy, TransferId};
use tote_rpc::api::{self, ChatView, HERE, Moved, OnConflict, Phase};
use tote_rpc::{Code, Context, Error, Result};

use super::questions::SetupFlags;
use crate::connection::{Tote, patiently};
use crate::output::{say, warn};

/// Move a chat to another machine, with its folder, its queue and the agent's memory
#[derive(Args)]
#[command(
    allow_missing_positional = true,
    after_help = "Example:\n  tote move parser cloud\n  tote move parser here"
)]
pub(crate) struct Move {
    /// One, or several with commas between them
    #[arg(conflicts_with = "all")]
    chat: Option<String>,
    /// A name from `tote machine ls`, or here
    #[arg(required = true)]
    pub machine: Name,
    /// Move every busy chat; to here, also every chat that left from here
    #[arg(long, conflicts_with_all = ["cwd", "take_back"])]
    all: bool,
    /// Cut the turn at once, without waiting up to 30 s for a running tool
    #[arg(long)]
    interrupt: bool,
    /// Let the turn finish first
    #[arg(long, conflicts_with = "interrupt")]
    after_turn: bool,
    /// Carry the folder [default]
    #[arg(long)]
    sync: bool,
    /// Leave the files where they are
    #[arg(long, overrides_with = "sync")]
    no_sync: bool,
    /// The folder there [default: the one it last had, else the same path from the home]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Its policy from then on: ask, reads, edits, all or none
    #[arg(long)]
    policy: Option<Policy>,
    /// Carry these ignored files too; remembered for the folder
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// For files changed on both machines: stop, merge, source or target
    #[arg(
        long,
        value_name = "HOW",
        value_parser = super::word::<OnConflict>,
        default_value = "stop",
    )]
    on_conflict: OnConflict,
    /// Accept changes to what an agent or git runs here without asking
    #[arg(long)]
    trust: bool,
    /// Move even if the agent's own UI would stop at a dialog there
    #[arg(long)]
    anyway: bool,
    #[command(flatten)]
    setup: SetupFlags,
    /// Agree to the set-up command that was found, and mirror even what looks like an accident
    #[arg(long, short)]
    yes: bool,
    /// Make every check, and move nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Carry on from this machine's copy, because the other machine is gone for good
    #[arg(long, conflicts_with = "dry_run")]
    take_back: bool,
}

#[derive(Subcommand)]
pub(crate) enum Session {
    Move(Move),
}

impl Move {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = match self.chat.clone() {
            Some(chat) => chat,
            None if self.all => return self.move_all(tote).await,
            None => {
                return Err(Code::Usage
                    .error("a move needs a chat and a machine")
                    .hint("run `tote move CHAT MACHINE`, or `tote move --all MACHINE`"));
            }
        };
        let chat = match &super::chats(&[chat])?[..] {
            [one] => one.clone(),
            _ if self.take_back || self.cwd.is_some() => {
                return Err(Code::Usage
                    .error("--cwd and --take-back are for one chat")
                    .hint("move them one at a time"));
            }
            several => return self.move_each(tote, &super::show_each(tote, several).await?).await,
        };
        if self.take_back {
            return self.take_back(tote, chat).await;
        }
        let chat = tote.call(&api::Show { chat }).await?;
        self.ask_about(tote, &chat).await?;
        let own_wish =
            std::env::var("TOTE_CHAT").is_ok_and(|own| own == chat.id.as_str()) && !self.dry_run;
        let transfer_id = tote.call(&self.request(&chat, own_wish)?).await?;
        if own_wish {
            // The move waits for a moment with no tool running, and this command is one.
            let progress = api::MoveProgress { transfer_id: transfer_id.clone() };
            while matches!(
                tote.call(&progress).await?.phase,
                Phase::Checking | Phase::Copying | Phase::SettingUp
            ) {}
            return tote.report(
                json!({"transferId": transfer_id, "machine": self.machine}),
                |_| {
                    say(format_args!(
                        "This chat moves to {} once this command has ended.",
                        self.machine
                    ))
                },
            );
        }
        let moved = watch(tote, transfer_id).await?;
        super::pool::after_leaving(tote, &chat.machine).await;
        // With no agent up it may be held, under another name.
        let chat = match moved.resume.is_none() && !self.dry_run {
            true => tote.call(&api::Show { chat: chat.id.to_string() }).await.unwrap_or(chat),
            false => chat,
        };
        tote.report(&moved, |moved| describe(&chat, moved, self.no_sync, self.dry_run))?;
        verdict(&chat, &moved)
    }

    pub(super) async fn ask_about(&self, tote: &Tote, chat: &ChatView) -> Result<()> {
        if self.yes || self.dry_run || self.no_sync || self.machine.as_str() == HERE {
            return Ok(());
        }
        self.setup.ask(tote, chat.id.as_str(), &self.machine, &self.include).await
    }

    async fn take_back(&self, tote: &Tote, chat: String) -> Result<()> {
        if self.machine.as_str() != HERE {
            return Err(Code::Usage
                .error("--take-back brings a chat here")
                .hint("run `tote move CHAT here --take-back`"));
        }
        tote.report(tote.call(&api::TakeBack { chat, env: super::env() }).await?, |chat| {
            warn(
                "what the chat did on the other machine is not here, so work may be repeated; if \
                 that machine is still up, the chat goes on there too",
            );
            say(format_args!("{} runs here again, under the new id {}.", chat.name, chat.id));
        })
    }

    pub(super) fn request(&self, chat: &ChatView, own_wish: bool) -> Result<api::Move> {
        let cwd = match &self.cwd {
            Some(cwd) if self.machine.as_str() == HERE && !cwd.starts_with("~") => {
                Some(std::path::absolute(cwd).context("--cwd")?)
            }
            other => other.clone(),
        };
        let interrupt = match (self.interrupt, self.after_turn) {
            (true, _) => Interrupt::Now,
            (_, true) => Interrupt::AfterTurn,
            _ => Interrupt::Safe,
        };
        Ok(api::Move {
            chat: chat.id.to_string(),
            to: self.machine.clone(),
            interrupt,
            no_sync: self.no_sync,
            cwd: cwd.map(|cwd| cwd.to_string_lossy().into()),
            policy: self.policy,
            include: self.include.clone(),
            on_conflict: self.on_conflict,
            trust: self.trust,
            anyway: self.anyway,
            setup: self.setup.choice(),
            yes: self.yes,
            dry_run: self.dry_run,
            pre_copy: false,
            own_wish,
            env: super::env(),
        })
    }
}

/// MOVED-MEANS-WORKING.
pub(super) fn verdict(chat: &ChatView, moved: &Moved) -> Result<()> {
    let Some(why) = &moved.stalled else { return Ok(()) };
    let problem = format!("{} has moved, but its turn is not at work there: {why}", chat.name);
    Err(Code::Stalled
        .error(problem)
        .hint(format!("`tote attach {}` opens it; do not shut the lid on it yet", chat.name)))
}

pub(super) fn left_behind(moved: &Moved) -> Option<String> {
    match &moved.left_behind[..] {
        [] => None,
        names if names.len() > 8 => Some(format!("{} and more", names[..8].join(", "))),
        names => Some(names.join(", ")),
    }
}

pub(super) fn describe(chat: &ChatView, moved: &Moved, no_sync: bool, dry_run: bool) {
    let place = if moved.machine == HERE { HERE.into() } else { format!("on {}", moved.machine) };
    let behind = match no_sync {
        true => " Its files stayed behind.".into(),
        false => {
            left_behind(moved).map(|names| format!(" Left behind: {names}.")).unwrap_or_default()
        }
    };
    let files = super::diff::count(moved.files_changed as usize, "file");
    let bytes = HumanBytes(moved.bytes_sent);
    if dry_run {
        for (what, names) in [("delete", &moved.deleted), ("take commits off", &moved.rewound)] {
            if !names.is_empty() {
                say(format_args!("It would {what} {}.", some_of(names)));
            }
        }
        return say(format_args!(
            "{} would run {place}, in {}, with {files} changed ({bytes}).{behind} Nothing was \
             moved.",
            chat.name, moved.cwd
        ));
    }
    let goes_on = moved
        .continues
        .as_ref()
        .filter(|_| moved.stalled.is_none())
        .map(|id| format!(" Its turn goes on as {id}."))
        .unwrap_or_default();
    say(format_args!("Sent {bytes}, changed {files}, paused for {} ms.{goes_on}", moved.pause_ms));
    if let Some(losses) = moved.losses_in_words() {
        say(format_args!("Note: {losses}."));
    }
    let runs = if moved.resume.is_some() && moved.stalled.is_none() { "runs" } else { "is" };
    say(format_args!("{} {runs} {place}, in {}.{behind}", chat.name, moved.cwd));
}

pub(super) async fn carry(tote: &Tote, request: &api::Move) -> Result<Moved> {
    watch(tote, tote.call(request).await?).await
}

/// A daemon that is restarted goes on with the move.
pub(super) async fn progress_of(tote: &Tote, transfer_id: &TransferId) -> Result<api::Progress> {
    let request = api::MoveProgress { transfer_id: transfer_id.clone() };
    let daemon = tote.client().await?;
    match daemon.call(&request).await {
        Err(lost) if daemon.is_closed() => {
            super::daemon::await_successor(tote).await;
            let Some(successor) = tote.running().await? else { return Err(lost) };
            let is_unknown = |error: &Error| error.code == Code::NotFound;
            successor
                .call(&request)
                .await
                .map_err(|error| if is_unknown(&error) { lost } else { error })
        }
        outcome => outcome,
    }
}

/// Shows its progress, and each warning as soon as it is known.
pub(crate) async fn watch(tote: &Tote, transfer_id: TransferId) -> Result<Moved> {
    let bar = if tote.json { ProgressBar::hidden() } else { ProgressBar::new(0) };
    bar.enable_steady_tick(Duration::from_millis(100));
    let watching = async {
        let mut warned = 0;
        loop {
            let progress = progress_of(tote, &transfer_id).await?;
            let stalled = progress.moved.as_ref().and_then(|moved| moved.stalled.as_ref());
            let warnings =
                progress.moved.as_ref().map_or(&progress.warnings, |moved| &moved.warnings);
            for warning in warnings
                .iter()
                .skip(warned)
                .filter(|warning| !tote.json && Some(*warning) != stalled)
            {
                bar.suspend(|| warn(warning));
            }
            warned = warnings.len();
            if let Some(moved) = progress.moved {
                return Ok(moved);
            }
            let template = match progress.phase {
                Phase::Copying => {
                    "{spinner} {msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left"
                }
                _ => "{spinner} {msg}",
            };
            bar.set_message(progress.words().to_owned());
            bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
            bar.set_length(progress.bytes_total);
            bar.set_position(progress.bytes_done);
        }
    };
    let hint = "the move goes on; while it waits for the turn, another `tote move` replaces it";
    let outcome = patiently(None, hint, watching).await;
    bar.finish_and_clear();
    outcome
}
