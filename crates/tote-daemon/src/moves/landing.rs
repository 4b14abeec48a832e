//! The step that decides a move. A transfer lands or is barred, once, and the ledger says which.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tote_core::chat::Arrival;
use tote_core::transfer::{Bar, Seal, Verdict, may_land};
use tote_core::{SessionId, Settings, TransferId};
use tote_folder::{Journal, Records, Review};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Context, Error, Result};

use super::protocol::{self, Finished, Outcome};
use super::target::Target;
use super::{folder_error, guard, some_of};
use crate::chats::{Extra, Spare};
use crate::daemon::Daemon;

use crate::server::Peer;
use crate::store::tables::LEDGER;
use crate::{blocking, failpoint, lock};

/// Long enough for the agent that has just landed to have the disk and the cores to itself.
const TIDY_AFTER: Duration = Duration::from_secs(3);

pub(crate) async fn finish(peer: &Peer, step: protocol::Finish) -> Result<Finished> {
    let (daemon, id) = (&peer.daemon, &step.seal.transfer_id);
    let mut target = peer.transfers.get(id, |end| end.target);
    if let (Ok(staging), Some(chunk)) = (&target, step.chunk) {
        target = staging.accept(chunk).await.and(target);
    }
    let _deciding = daemon.moves.deciding.lock().await;
    let why = match target {
        Err(error) => error,
        Ok(target) => match land(&target, &step.seal).await {
            Ok(outcome) => return Ok(Finished::Landed(outcome)),
            Err(error) => error,
        },
    };
    bar(daemon, id, Some(why)).await
}

pub(crate) async fn forget(peer: &Peer, step: protocol::Forget) -> Result<Finished> {
    let _deciding = peer.daemon.moves.deciding.lock().await;
    bar(&peer.daemon, &step.transfer_id, None).await
}

async fn verdict(daemon: &Daemon, id: &TransferId) -> Result<Option<Verdict>> {
    let id = id.clone();
    daemon.store.read(move |db| LEDGER.get(db, id)).await
}

/// Bars the transfer unless it has landed. The bar is on disk before anyone hears of it.
async fn bar(daemon: &Daemon, id: &TransferId, why: Option<Error>) -> Result<Finished> {
    if verdict(daemon, id).await? == Some(Verdict::Landed) {
        return Ok(Finished::Landed(Outcome::default()));
    }
    let barred = id.clone();
    daemon.store.write(move |db| LEDGER.put(db, barred, &Verdict::Barred)).await?;
    failpoint::reach(&daemon.home, "barred");
    Ok(Finished::Barred { bar: Bar { transfer_id: id.clone(), target: daemon.id.clone() }, why })
}

async fn land(target: &Arc<Target>, seal: &Seal) -> Result<Outcome> {
    let (slot, daemon) = (&target.slot, &target.slot.daemon);
    let _naming = daemon.naming.lock().await;
    let mut open = slot.open().await?;
    let known = slot.summary();
    let settled = verdict(daemon, &seal.transfer_id).await?;
    may_land(seal, &daemon.id, settled, &known.custody, known.tip.seq)?;
    let history = open.chat().history();
    let (settings, _) = guard::settings(daemon, &target.request, &known, history.settings.clone())?;
    // A fork that was taken back works on in the same session, which is not ours to overwrite.
    let session = history.resumable().filter(|_| !known.local.forked).cloned();

    let applying = target.clone();
    let (review, journal) = blocking(move || apply(&applying)).await?;
    failpoint::reach(&daemon.home, "applied");
    let mut result = target.outcome(review.clone());
    let landed = async {
        let cwd = settle_in(target)?;
        let (restoring, has_session) = (target.clone(), lock(&target.staged).has_session);
        let restored = blocking(move || {
            session
                .filter(|_| has_session)
                .map(|session| put_in_place(&restoring, &session))
                .transpose()
        })
        .await;
        match &restored {
            Ok(warning) => result.warnings.extend(warning.clone().flatten()),
            Err(error) => result.warnings.push(error.to_string()),
        }
        let arrival = Arrival {
            transfer: seal.transfer_id.clone(),
            machine: target.name(),
            folder: daemon.homely(&target.cwd),
            note: note(target, &cwd, &review, journal.as_ref()),
            settings: Settings { cwd, ..settings },
            session_came: matches!(restored, Ok(Some(_))),
        };
        open.set_env(target.request.fetch.as_ref().and_then(|fetch| fetch.env.clone()));
        open.set_spare(Spare {
            host: lock(&target.spare).take(),
            new_folder: review.new_folder,
            trusted: target.brings_trust(),
        });
        open.local.came_to = Some(target.cwd.clone());
        let id = seal.transfer_id.clone();
        let ledger: Extra = Box::new(move |db| LEDGER.put(db, id, &Verdict::Landed));
        let land = |chat: &mut tote_core::chat::Chat, now| {
            chat.land(arrival, now);
            Ok::<(), Error>(())
        };
        open.attempt(Some(ledger), land).await?
    };
    let landed = landed.await;
    open.set_spare(Spare::default());
    drop(open);
    if landed.is_ok() {
        failpoint::reach(&daemon.home, "landed");
    }
    if let Some(journal) = journal {
        if !review.resolved.is_empty() {
            result.warnings.push(format!(
                "the versions that lost are kept for 7 days in {}",
                journal.keep_area().display()
            ));
        }
        close_journal(daemon, journal, landed.is_ok()).await.unwrap_or_else(leave_for_later);
    }
    target.leave_staging();
    landed.map(|()| result)
}

fn apply(target: &Target) -> Result<(Review, Option<Journal>)> {
    let (home, mut staged) = (&target.slot.daemon.home, lock(&target.staged));
    if !staged.whole {
        return Err(Code::Refused.error("the seal came before the last of the chat"));
    }
    let Some(folder) = &mut staged.folder else { return Ok((Review::default(), None)) };
    target.records().include(&target.request.include).map_err(folder_error)?;
    let mut refusal = Ok(());
    let approve = |review: &Review| {
        refusal = guard::files(&target.request, review);
        refusal.as_ref().map(drop).map_err(|_| tote_folder::Error::Abandoned)
    };
    let applied = folder.apply(&home.folders(), approve, &|step| {
        failpoint::reach(home, &format!("apply-{step:?}").to_lowercase())
    });
    refusal?;
    applied.map(|(review, journal)| (review, Some(journal))).map_err(folder_error)
}

/// The chat's folder, made if need be. What has just arrived must not lead it elsewhere by a symlink.
fn settle_in(target: &Target) -> Result<String> {
    if guard::real(&target.cwd)? != target.cwd {
        return Err(Code::Refused.error(format!("{} is behind a symlink", target.cwd.display())));
    }
    std::fs::create_dir_all(&target.cwd).context(target.cwd.display())?;
    Ok(target.cwd.to_string_lossy().into())
}

/// Returns a warning if the session is there, and not all that it refers to.
fn put_in_place(target: &Target, session: &SessionId) -> Result<Option<String>> {
    let (vault, place) = (target.slot.daemon.home.vault(&target.slot.id), target.place(session));
    let was_placed = lock(&target.staged).placed.take().as_ref() == Some(session);
    if !(was_placed && vault.restore_additions(&target.agent, place)) {
        restore(target, session)?;
    }
    let problem = vault.restore_annexes(&target.agent, place).err();
    Ok(problem.map(|cause| {
        format!("the agent's plans, tasks or memory could not all be put in place: {cause}")
    }))
}

pub(super) fn restore(target: &Target, session: &SessionId) -> Result<()> {
    let (vault, place) = (target.slot.daemon.home.vault(&target.slot.id), target.place(session));
    if !vault
        .own_files(session)
        .iter()
        .all(|(name, _)| target.agent.accepts_session_file(place, name))
    {
        return Err(
            Code::Refused.error("this machine's config has no place for the agent's session files")
        );
    }
    vault.restore(&target.agent, place).context("the agent's session could not be put in place")
}

/// What only this machine can tell the agent.
fn note(target: &Target, cwd: &str, review: &Review, journal: Option<&Journal>) -> String {
    let request = &target.request;
    let mut note = String::from(if request.own_wish {
        "The move that you asked for is done: do not ask for it again. "
    } else {
        ""
    });
    let _ = write!(
        note,
        "This chat has moved to the machine {}. Your folder is now {cwd}",
        target.name()
    );
    if request.offer.settings.cwd != cwd {
        let _ =
            write!(note, " (it was {}: do not use that path any more)", request.offer.settings.cwd);
    }
    note += if journal.is_some() {
        ". Your files came along, with your edits."
    } else {
        ". Your files did not come along, so look at what is in the folder."
    };
    if !review.standing.is_empty() {
        let names = some_of(&review.standing);
        let _ = write!(note, " But these were changed here meanwhile, so look again: {names}.");
    }
    if !review.left_behind.is_empty() {
        let _ =
            write!(note, " These ignored files stayed behind: {}.", review.left_behind.join(", "));
    }
    if !review.resolved.is_empty() {
        let how = match request.on_conflict {
            OnConflict::Merge => {
                "They were merged, and may hold conflict markers for you to resolve"
            }
            OnConflict::Target => "This machine's versions were kept, not yours",
            OnConflict::Source | OnConflict::Stop => "Your versions replaced this machine's",
        };
        let _ = write!(
            note,
            " These had been changed on both machines: {}. {how}.",
            review.resolved.join(", ")
        );
    }
    note
}

/// A journal that cannot be closed stays, for the next daemon or the next arrival in its folder.
fn leave_for_later(error: Error) {
    tracing::error!("closing a folder's journal: {error}");
}

async fn close_journal(daemon: &Daemon, journal: Journal, landed: bool) -> Result<()> {
    let state = daemon.home.folders();
    let close = move || {
        if landed { journal.keep(&state).map(Some) } else { journal.undo(&state).map(|()| None) }
            .map_err(folder_error)
    };
    blocking(close).await.map(|records| records.into_iter().for_each(tidy_later))
}

pub(super) fn tidy_later(records: Records) {
    tokio::spawn(async move {
        tokio::time::sleep(TIDY_AFTER).await;
        if let Err(error) = blocking(move || records.tidy().map_err(folder_error)).await {
            tracing::warn!("tidying after a move: {error}");
        }
    });
}

/// After a crash.
pub(crate) async fn settle_journals(daemon: &Daemon) -> Result<()> {
    for journal in Journal::unfinished(&daemon.home.folders()).map_err(folder_error)? {
        settle_journal(daemon, journal).await.unwrap_or_else(leave_for_later);
    }
    Ok(())
}

/// Nothing may be built on an apply that is still to be undone.
pub(super) async fn settle_journals_of(daemon: &Daemon, root: &Path) -> Result<()> {
    // No other journal is being written meanwhile.
    let _deciding = daemon.moves.deciding.lock().await;
    let unfinished = Journal::unfinished(&daemon.home.folders()).map_err(folder_error)?;
    for journal in unfinished.into_iter().filter(|journal| journal.root() == root) {
        settle_journal(daemon, journal).await?;
    }
    Ok(())
}

/// Forward if the chat's arrival is on record, else back.
async fn settle_journal(daemon: &Daemon, journal: Journal) -> Result<()> {
    let id = journal.id().parse().context("a folder's journal")?;
    let landed = verdict(daemon, &id).await? == Some(Verdict::Landed);
    close_journal(daemon, journal, landed).await
}
