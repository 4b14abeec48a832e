//! `sync`.

use std::collections::HashSet;
use std::time::Duration;

use clap::Args;
use tote_core::scene::some_of;
use tote_rpc::api::{self, HERE, OnConflict, Request, Synced};
use tote_rpc::{Calls, Code, Error, Result};

use super::diff::count;
use crate::connection::{Patient, Tote, patiently};
use crate::output::{Stream, Style, brief, say, warn};

const RETRY_AFTER: Duration = Duration::from_millis(200);
const RETRY_OUTAGE_AFTER: Duration = Duration::from_secs(1);

/// Exchange edits with a far chat's folder, both ways; the chat stays where it is
#[derive(Args)]
#[command(after_help = "Example:\n  tote sync parser --include .env\n  tote sync parser --watch")]
pub(crate) struct Sync {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// Go on doing so as files change, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    /// Carry these ignored files too; remembered for the folder
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// For files changed on both machines: stop, merge, source (the chat's win) or target (yours
    /// win)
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
    /// Mirror even what looks like an accident; with --watch, only what has happened so far
    #[arg(long, short)]
    yes: bool,
}

impl Sync {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let Sync { chat, watch, include, on_conflict, trust, yes } = self;
        let chat = tote.call(&api::Show { chat }).await?.id.to_string();
        let request = api::SyncFolder { chat, include, on_conflict, trust, yes, wait: false };
        match watch {
            true => {
                patiently(
                    None,
                    "the two folders are no longer kept in step",
                    keep_in_step(tote, request),
                )
                .await
            }
            false => patiently(None, "`tote sync` again finishes it", once(tote, &request)).await,
        }
    }
}

async fn once(tote: &Tote, request: &api::SyncFolder) -> Result<()> {
    tote.report(when_not_busy(tote, request).await?, |synced| describe(&synced))
}

/// Asks until no tool runs in the folder, and says why it waits.
pub(super) async fn when_not_busy<R: Request>(tote: &Tote, request: &R) -> Result<R::Reply> {
    let mut told = None;
    loop {
        match tote.call(request).await {
            Err(error) if error.code == Code::Busy => tell_once(tote, &mut told, error),
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn keep_in_step(tote: &Tote, mut request: api::SyncFolder) -> Result<()> {
    let mut told = None;
    loop {
        match Patient(tote).call(&request).await {
            Ok(synced) if request.wait && !has_news(&synced) => {}
            Ok(synced) => {
                told = None;
                request.yes = false;
                tote.report(synced, |synced| describe(&synced))?;
            }
            Err(error) if error.code == Code::Busy && request.wait => {
                tokio::time::sleep(RETRY_AFTER).await
            }
            // The next change may settle a conflict, and the link may come back.
            Err(error) if !matches!(error.code, Code::NotFound | Code::Usage | Code::Config) => {
                tell_once(tote, &mut told, error);
                tokio::time::sleep(RETRY_OUTAGE_AFTER).await;
            }
            Err(error) => return Err(error),
        }
        request.wait = true;
    }
}

fn tell_once(tote: &Tote, told: &mut Option<Error>, error: Error) {
    if told.as_ref() == Some(&error) {
        return;
    }
    match (tote.json, error.code) {
        (true, Code::Busy) => {}
        (true, _) => drop(crate::output::fail(&error, true)),
        (false, Code::Busy) => Stream::Err.line(Style::Dim, format_args!("Waiting: {error}.")),
        (false, _) => warn(error.in_one_line()),
    }
    *told = Some(error);
}

fn has_news(synced: &Synced) -> bool {
    [&synced.received, &synced.sent, &synced.rewound, &synced.warnings]
        .iter()
        .any(|list| !list.is_empty())
}

fn describe(synced: &Synced) {
    let Synced { machine, received, sent, deleted, rewound, warnings } = synced;
    warnings.iter().for_each(warn);
    let deleted: HashSet<&String> = deleted.iter().collect();
    let split = |names: &[String]| -> (Vec<String>, Vec<String>) {
        names.iter().cloned().partition(|name| !deleted.contains(name))
    };
    let (came, deleted_here) = split(received);
    let (went, deleted_there) = split(sent);
    let has_lost = !deleted_here.is_empty() || !rewound.is_empty();
    let lines = [
        (came, format!("from {machine}")),
        (deleted_here, "deleted here".into()),
        (went, format!("to {machine}")),
        (deleted_there, format!("deleted on {machine}")),
    ];
    for (names, what) in lines {
        if !names.is_empty() {
            say(format_args!(
                "{} {what}: {}",
                count(names.len(), "file"),
                brief(&names.join(", "), 200)
            ));
        }
    }
    if !rewound.is_empty() {
        say(format_args!("Commits were taken off {} here.", some_of(rewound)));
    }
    if has_lost {
        say("`tote undo` takes this sync back.");
    }
    if machine == HERE {
        say("The chat is here, so its folder is this one.");
    } else if received.is_empty() && sent.is_empty() {
        say(format_args!("The files here and on {machine} are the same."));
    }
}
