//! `undo`.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use clap::Args;
use tote_core::Moment;
use tote_core::scene::some_of;
use tote_rpc::Result;
use tote_rpc::api::{self, Restorable, Undone};

use super::diff::count;
use super::sync::when_not_busy;
use crate::connection::{Tote, patiently};
use crate::output::{say, warn, with_tilde};

/// Put this machine's folder back as it was before the last move or sync: files, index and branches
#[derive(Args)]
#[command(after_help = "Example:\n  tote undo\n  tote undo --list\n  tote undo --file \
                        notes.md\n\nRun it again to go further back. What tote replaces is kept \
                        for 7 days.")]
pub(crate) struct Undo {
    /// A chat, or a folder's whole path [default: this folder]
    #[arg(value_parser = super::chat)]
    chat: Option<String>,
    /// Name what can be restored, and change nothing
    #[arg(long, conflicts_with_all = ["redo", "file"])]
    list: bool,
    /// Take back the last undo
    #[arg(long, conflicts_with = "file")]
    redo: bool,
    /// Restore only this file or folder
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

impl Undo {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = self.chat.map_or_else(super::this_folder, Ok)?;
        if self.list {
            return tote.report(tote.call(&api::ListRestorable { chat }).await?, |all| list(&all));
        }
        let file = self.file.as_deref().map(from_this_folder).transpose()?;
        let request = api::Undo { chat, redo: self.redo, file };
        let hint = "`tote undo --list` shows whether it was done";
        let undone = patiently(None, hint, when_not_busy(tote, &request)).await?;
        tote.report(undone, |undone| describe(&undone))
    }
}

/// The file may be gone, so the system cannot be asked for its real path.
fn from_this_folder(path: &Path) -> Result<String> {
    let mut whole = PathBuf::from(super::this_folder()?);
    for part in path.components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            Component::CurDir => {}
            other => whole.push(other),
        }
    }
    Ok(whole.to_string_lossy().into())
}

fn ago(at: Moment) -> String {
    let seconds = Moment::from(std::time::SystemTime::now()).since(at).as_secs();
    let unit = [3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    format!("{} ago", humantime::format_duration(Duration::from_secs(seconds / unit * unit)))
}

fn say_each(indent: &str, lists: &[(&str, &Vec<String>)]) {
    for (what, names) in lists.iter().filter(|(_, names)| !names.is_empty()) {
        say(format_args!("{indent}{what}: {}", some_of(names)));
    }
}

fn describe(undone: &Undone) {
    let Undone { folder, at, cause, restored, removed, branches, changed_since, missing } = undone;
    say(format_args!("Took back the {} of {} in {folder}.", cause.words(), ago(*at)));
    say_each("  ", &[("restored", restored), ("removed", removed), ("branches", branches)]);
    if !changed_since.is_empty() {
        warn(format_args!("your later changes to these went too: {}", some_of(changed_since)));
    }
    if !missing.is_empty() {
        warn(format_args!("only git had these, and it no longer does: {}", some_of(missing)));
    }
    let is_a_redo = *cause == api::ChangeCause::Undo;
    say(if is_a_redo { "`tote undo` reverses this." } else { "`tote undo --redo` reverses this." });
}

fn list(all: &[Restorable]) {
    if all.is_empty() {
        return say("tote has changed nothing in this folder in the last 7 days.");
    }
    for change in all {
        let Restorable { deleted, replaced, added, branches, .. } = change;
        let when = ago(change.at);
        let Some(cause) = change.cause else {
            say(format_args!("{when}: files to copy by hand, in {}", with_tilde(&change.kept_in)));
            continue;
        };
        let files = count(change.files as usize, "file");
        let state = if change.undone { " (taken back)" } else { "" };
        say(format_args!("{when}: {}, {files}{state}", cause.words()));
        say_each(
            "  ",
            &[
                ("deleted", deleted),
                ("replaced", replaced),
                ("added", added),
                ("branches", branches),
            ],
        );
    }
}
