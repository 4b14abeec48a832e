//! Moving a chat: the source's steps, the target's, and the courier that carries them between the
//! two. The rules that keep ONE-OWNER are in the core; this is their I/O.

pub(crate) mod arrival;
mod courier;
mod feed;
mod guard;
mod job;
pub(crate) mod landing;
mod preflight;
pub(crate) mod protocol;
pub(crate) mod source;
mod take_back;
pub(crate) mod target;

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

pub(crate) use job::{Job, diff, progress, resume_jobs, start};
pub(crate) use landing::settle_journals;
pub(crate) use take_back::take_back;
use tote_core::chat::Refusal;
use tote_core::{ChatId, TransferId};
use tote_rpc::{Code, Error, Result};

use crate::chats::Slot;
use crate::daemon::Daemon;
use crate::lock;

const MAX_TRANSFERS_PER_CONNECTION: usize = 64;
const MAX_NAMES_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Moves {
    reports: Mutex<HashMap<TransferId, job::Report>>,
    /// ONE-OWNER: a finish and a forget never overlap.
    deciding: tokio::sync::Mutex<()>,
    /// Tries of an agent's UI share a folder.
    preflight: tokio::sync::Mutex<()>,
    /// A folder has one staging area, so it takes one arrival at a time.
    staging: Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
    /// The latest aborts. A begin that one of them has overtaken must not seal, as no courier is left.
    called_off: Mutex<VecDeque<TransferId>>,
    /// Each chat's latest attempt to come here.
    arriving: Mutex<HashMap<ChatId, Weak<target::Target>>>,
}

/// This machine's ends of the transfers that one connection is carrying.
#[derive(Default)]
pub(crate) struct Ends(Mutex<HashMap<TransferId, End>>);

#[derive(Clone, Default)]
struct End {
    source: Option<Arc<source::Source>>,
    begun: Option<Arc<Slot>>,
    target: Option<Arc<target::Target>>,
}

impl Ends {
    fn update(&self, id: &TransferId, change: impl FnOnce(&mut End)) -> Result<()> {
        let mut ends = lock(&self.0);
        if ends.len() >= MAX_TRANSFERS_PER_CONNECTION && !ends.contains_key(id) {
            return Err(Code::Busy
                .error("64 moves are under way on this connection")
                .hint("wait for some to end"));
        }
        change(ends.entry(id.clone()).or_default());
        Ok(())
    }

    fn get<T>(&self, id: &TransferId, part: impl FnOnce(End) -> Option<T>) -> Result<T> {
        Ok(lock(&self.0).get(id).cloned().and_then(part).ok_or(Refusal::StaleTransfer)?)
    }

    pub(crate) async fn release(&self, id: &TransferId) {
        let Some(End { source, begun, target }) = lock(&self.0).remove(id) else { return };
        if let Some(slot) =
            begun.filter(|slot| slot.peek(|summary| summary.transfer.as_ref() == Some(id)))
        {
            // Refused once sealed: then the chat is in doubt until a courier comes with an answer.
            slot.observe(|open, now| drop(open.chat().abort(id, None, now))).await;
            slot.set_attended(false);
        }
        if let Some(target) = &target {
            target.close().await;
        }
        // A large folder's snapshots take a while to free.
        tokio::task::spawn_blocking(move || drop((source, target)));
    }

    pub(crate) async fn abandon(&self) {
        let ids: Vec<TransferId> = lock(&self.0).keys().cloned().collect();
        for id in ids {
            self.release(&id).await;
        }
    }
}

pub(crate) fn in_doubt(chat: impl Display) -> Error {
    Code::InDoubt.error(format!("the move of {chat} is in doubt: the other machine may or may not be running it")).hint(format!(
        "it settles by itself once that machine can be reached; if it is gone for good, run `tote move {chat} here --take-back`"
    ))
}

fn folder_error(error: tote_folder::Error) -> Error {
    match error {
        tote_folder::Error::Conflict(files) => {
            let problem = "some files were changed on both machines, so nothing was moved";
            let hint = if files.iter().any(|file| file.ends_with(".git/HEAD")) {
                "each has something else checked out: go back to the chat's branch, or choose with --on-conflict source or target"
            } else {
                "settle them with --on-conflict merge, source or target"
            };
            Error { files, ..Code::Conflict.error(problem).hint(hint) }
        }
        tote_folder::Error::Shifted(_) => Code::Conflict.error(error).hint("move it again"),
        tote_folder::Error::NoFilter { ref name, ref paths, .. } => {
            let hint = match name.as_str() {
                "lfs" => "install git-lfs on the machine that the chat is going to",
                "git-crypt" => {
                    "clone the repository to that folder and run `git-crypt unlock` in it, or run `git-crypt lock` before the move, or leave the files with --no-sync"
                }
                _ => {
                    "set that filter up on the machine that the chat is going to, with `git config --global`, or leave the files with --no-sync"
                }
            };
            Error { files: paths.clone(), ..Code::Refused.error(&error).hint(hint) }
        }
        tote_folder::Error::Invalid(_) => Code::Refused.error(error),
        other => Code::Failed
            .error(other)
            .hint("mend that, or move the chat without its files with --no-sync"),
    }
}

/// The first few, for a sentence.
fn some_of(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMES_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A warning for each other chat that is at work in the folder.
fn neighbours(daemon: &Daemon, chat: &ChatId, root: &Path) -> Vec<String> {
    let others = daemon.chats.matching(|summary| summary.is_listed() && summary.id != *chat);
    let busy = others
        .iter()
        .filter_map(|slot| slot.view().ok())
        .filter(|view| view.busy && Path::new(&view.cwd).starts_with(root));
    busy.map(|view| {
        format!(
            "the chat {} is still at work in {} on {}",
            view.name,
            root.display(),
            daemon.hostname
        )
    })
    .collect()
}
