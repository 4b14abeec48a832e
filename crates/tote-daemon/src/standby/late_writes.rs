//! What an agent that has been taken over may have written here after its last checkpoint.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tote_core::scene::some_of;
use tote_core::{Event, Seq, TransferId};
use tote_folder::{LastRun, LateWrites};
use tote_rpc::Result;

use super::owner::Standbys;
use crate::chats::{Slot, Summary};
use crate::protocol::Takeover;
use crate::replicas::words::folder_error;
use crate::store::tables;
use crate::{blocking, now};

const PREPARE_EVERY: Duration = Duration::from_secs(2);
/// In a large folder it rests this many times as long as it takes.
const REST_FACTOR: u32 = 30;

/// A merge needs each file as a checkpoint had it, and the next save would be the end of that.
pub(super) async fn prepare_for_merges(standbys: &Standbys, slot: &Arc<Slot>) -> Infallible {
    let checkpoint = |summary: &Summary| summary.replication.progress.checkpoint();
    let mut prepared = None;
    loop {
        slot.until(|summary| checkpoint(summary) != prepared && summary.covered.is_some()).await;
        if slot.peek(|summary| summary.removed) {
            return std::future::pending().await;
        }
        standbys.until_awake().await;
        prepared = slot.peek(checkpoint);
        let began = now();
        let chat = slot.clone();
        let prepare = move || {
            let records = chat.here.records(&chat.root()?);
            records.prepare_for_merges().map_err(folder_error)
        };
        if let Err(error) = blocking(prepare).await {
            tracing::warn!("chat {}: {error}", slot.id);
        }
        let rest = PREPARE_EVERY.max(now().since(began) * REST_FACTOR);
        let _ = tokio::time::timeout(rest, slot.until(Summary::is_frozen)).await;
    }
}

/// None if it can have written nothing. The agent must not have been ended yet.
pub(super) async fn last_run(slot: &Arc<Slot>, takeover: &Takeover) -> Result<Option<LastRun>> {
    let Summary { local, replication, covered, .. } = slot.summary();
    let was_handed_over = replication.is_going_to_sleep && covered.is_some_and(|it| it.given_up);
    // What a fork has written since is the person's own chat's work.
    let Some(at) = takeover.at.filter(|_| !local.forked && !was_handed_over) else {
        return Ok(None);
    };
    let commands = commands_since(slot, replication.progress.checkpoint()).await?;
    if commands.is_empty() {
        return Ok(None);
    }
    // After a sleep the agent runs for an instant, and the standby may have answered within it.
    let _ = slot.await_frozen().await;
    let taken_over_at = SystemTime::from(at);
    let until = slot.frozen_at().unwrap_or(taken_over_at);
    // A machine that froze it in time was awake.
    Ok(Some(LastRun { until, was_alone: until >= taken_over_at, commands }))
}

/// The jobs, and the tool calls that had not ended by `checkpoint`. If that is not known, those of
/// the last turn.
async fn commands_since(slot: &Arc<Slot>, checkpoint: Option<Seq>) -> Result<Vec<String>> {
    let id = slot.id.clone();
    let mut calls = HashMap::new();
    for record in slot.here.store.read(move |db| tables::outline(db, &id)).await? {
        let is_saved = checkpoint.is_some_and(|checkpoint| record.seq <= checkpoint);
        match record.event {
            Event::TurnStarted { .. } if is_saved || checkpoint.is_none() => calls.clear(),
            Event::ToolBegan { id, title } => drop(calls.insert(id, title)),
            Event::ToolEnded { id } if is_saved => drop(calls.remove(&id)),
            _ => {}
        }
    }
    let jobs = slot.view()?.jobs.into_iter().map(|job| job.title);
    Ok(calls.into_values().chain(jobs).collect())
}

/// The agent must not be in conflict with itself. Returns what the person should know.
pub(super) async fn note(
    slot: &Slot,
    root: PathBuf,
    snapshot: TransferId,
    run: LastRun,
) -> Result<Vec<String>> {
    let here = slot.here.clone();
    let LateWrites { taken_back, staying } = blocking(move || {
        let records = here.records(&root);
        let includes = here.includes(&records)?;
        records.note_late_writes(snapshot.as_str(), &run, &includes).map_err(folder_error)
    })
    .await?;
    let remarks = [
        ("Its last writes here give way, and `tote undo --list` has them", taken_back),
        ("These changed here as it left, and stay unless they clash with its work", staying),
    ];
    let remarks = remarks.into_iter().filter(|(_, files)| !files.is_empty());
    Ok(remarks.map(|(words, files)| format!("{words}: {}.", some_of(&files))).collect())
}
