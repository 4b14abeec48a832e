//! What both ends of a copy say to the user.

use std::path::Path;

use tote_agents::Agent;
use tote_core::ChatId;
use tote_core::chat::Refusal;
use tote_core::scene::some_of;
use tote_folder::Review;
use tote_folder::needs::is_lockfile;
use tote_rpc::{Code, Error};

use crate::chats::Here;

/// In a list that goes into an answer.
const MAX_NAMES: usize = 10_000;
const ANOTHER_FOLDER: &str =
    "choose another folder with --cwd, --no-sync for no files, or --on-conflict merge to blend";

pub(crate) fn replica_error(error: tote_replica::Error) -> Error {
    use tote_replica::Error::*;
    match error {
        Folder(error) => folder_error(error),
        Link(error) => error.into(),
        Caller(error) => error,
        Closed => Refusal::StaleTransfer.into(),
        Altered => Code::Busy.error(error),
        Unacceptable(_) => Code::Refused.error(error),
        File { .. } | Task(_) => Code::Failed.error(error),
    }
}

pub(crate) fn folder_error(error: tote_folder::Error) -> Error {
    match error {
        tote_folder::Error::Conflict(files) => {
            let problem = "some files were changed on both machines, so nothing was copied";
            let hint = if files.iter().any(|file| file.ends_with(".git/HEAD")) {
                "each has something else checked out: go back to the chat's branch, or choose with \
                 --on-conflict source or target"
            } else if files == [".git"] {
                "the repository has been deleted on one, with files: --on-conflict source or \
                 target says whose folder holds"
            } else {
                "settle them with --on-conflict merge, source or target"
            };
            Error { files, ..Code::Conflict.error(problem).hint(hint) }
        }
        tote_folder::Error::Shifted(_) => Code::Conflict.error(error).hint("try again"),
        tote_folder::Error::NoFilter { ref name, ref paths, .. } => {
            let hint = match name.as_str() {
                "lfs" => "install git-lfs on the machine that the chat is going to",
                "git-crypt" => {
                    "clone the repository to that folder and run `git-crypt unlock` in it, or run \
                     `git-crypt lock` before the move, or leave the files with --no-sync"
                }
                _ => {
                    "set that filter up on the machine that the chat is going to, with `git config \
                     --global`, or leave the files with --no-sync"
                }
            };
            Error { files: paths.clone(), ..Code::Refused.error(&error).hint(hint) }
        }
        tote_folder::Error::AnothersCopy(_) => Code::Conflict.error(error).hint(ANOTHER_FOLDER),
        tote_folder::Error::Strangers { ref files, .. } => {
            Error { files: files.clone(), ..Code::Conflict.error(&error).hint(ANOTHER_FOLDER) }
        }
        tote_folder::Error::Locked(_) => Code::Failed
            .error(error)
            .hint("if no git command runs there, delete that file, and try again"),
        tote_folder::Error::NoSpace { .. } => {
            Code::Failed.error(error).hint("free some space there, and try again")
        }
        tote_folder::Error::Accident { kind, files } => {
            let problem = format!("{kind}, which looks like an accident, so nothing was changed");
            let hint = "if that is meant, run the command again with --yes";
            Error { files, ..Code::Accident.error(problem).hint(hint) }
        }
        tote_folder::Error::NoRoomToKeep { .. } => {
            Code::Failed.error(error).hint("free some space there, and try again")
        }
        tote_folder::Error::DatabaseInUse(_) => {
            Code::Failed.error(error).hint("stop that program, or have git ignore the database")
        }
        tote_folder::Error::Invalid(_) => Code::Refused.error(error),
        other => Code::Failed
            .error(other)
            .hint("mend that, or move the chat without its files with --no-sync"),
    }
}

pub(crate) fn names_of(all: &[impl ToString]) -> Vec<String> {
    all.iter().take(MAX_NAMES).map(ToString::to_string).collect()
}

/// A warning for each other chat that is at work in the folder.
pub(crate) fn neighbours(here: &Here, chat: &ChatId, root: &Path, machine: &str) -> Vec<String> {
    let others = here.chats.matching(|summary| summary.is_listed() && summary.id != *chat);
    let busy = others
        .iter()
        .filter_map(|slot| slot.view().ok())
        .filter(|view| view.busy && Path::new(&view.cwd).starts_with(root));
    busy.map(|view| {
        format!("the chat {} is still at work in {} on {machine}", view.name, root.display(),)
    })
    .collect()
}

/// A warning about the ignored files that an agent is likely to miss.
pub(crate) fn likely_missed(left_behind: &[String]) -> Option<String> {
    let matters = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        // What an agent's settings allow and forbid travels as its rules.
        name.starts_with(".env")
            || (name.contains(".local.") && !Agent::runs_unasked(path))
            || Agent::project_settings().any(|own| own == path.trim_end_matches('/'))
    };
    let names: Vec<&str> = left_behind.iter().map(String::as_str).filter(matters).collect();
    (!names.is_empty()).then(|| {
        format!("the agent will lack {}; `--include GLOB` carries such files", names.join(", "))
    })
}

/// A warning for the user's own folder, where nothing is run unasked.
pub(crate) fn changed_lockfiles(review: &Review) -> Option<String> {
    let changed = review.changed.iter().filter(|path| is_lockfile(path.as_path()));
    let names: Vec<String> = changed.map(ToString::to_string).collect();
    (!names.is_empty() && !review.new_folder).then(|| {
        format!("the dependencies here may have to be installed again, for {}", some_of(&names))
    })
}
