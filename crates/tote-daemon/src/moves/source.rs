//! The steps that the machine which has the chat serves.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use tote_core::TransferId;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::{self, Custody, Pause, Reading, Unfit};
use tote_folder::{Includes, Outgoing, Records};
use tote_rpc::api::FileChange;
use tote_rpc::{Code, Context, Error, Result};

use super::Ends;
use super::feed::{Feed, Session};
use super::offer::{Files, offer, root_of, travelling};
use super::protocol::{self, Aborted, Begun, Chunk, Held, Load, Offer, Sealing, Sizes};
use super::{folder_error, standby, upkeep};
use crate::chats::Here;
use crate::chats::{Slot, in_doubt};
use crate::route::find_here;
use crate::store::tables;
use crate::{blocking, failpoint, lock, now, random_id};

pub(super) struct Source {
    slot: Arc<Slot>,
    root: PathBuf,
    /// None if the files stay.
    folder: Option<(Records, Includes)>,
    feed: Arc<Mutex<Option<Feed>>>,
    rules: Mutex<transfer::Source>,
    /// The rest of the current round, or why there is none.
    chunks: tokio::sync::Mutex<Result<mpsc::Receiver<Result<Chunk>>>>,
    _standby_paused: standby::Paused,
}

pub(super) async fn prepare(ends: &Ends, step: protocol::Prepare) -> Result<Offer> {
    let (here, slot) = (&ends.here, find_here(&ends.here, &step.chat)?);
    let mut open = slot.open().await?;
    let settings = open.chat().history().settings.clone();
    match open.chat().custody().clone() {
        Custody::Away { .. } => return Err(Refusal::NotHere.into()),
        Custody::Sealed { .. } if !slot.summary().attended => return Err(in_doubt(settings.name)),
        _ if open.chat().transfer().is_some() => return Err(Refusal::Moving.into()),
        _ if open.local.temporary && !step.dry_run => {
            return Err(Code::Usage
                .error("a chat of `tote run` cannot be moved")
                .hint("use `tote new` and `tote send`"));
        }
        _ => {}
    }
    drop(open);
    let cwd = PathBuf::from(&settings.cwd);
    let root = if step.sync { root_of(&cwd, &here.user_home()).await? } else { cwd };
    let paused = standby::pause(&ends.transfers, &slot, &root, step.dry_run).await?;
    let files = step.sync.then(|| Files {
        include: step.include,
        with_origin: !step.dry_run && !ends.caller.is_link(),
    });
    let (offer, folder) = offer(&slot, &root, files).await?;
    let source = Arc::new(Source {
        _standby_paused: paused,
        slot,
        root,
        folder,
        feed: Arc::default(),
        rules: Mutex::new(transfer::Source::new(step.transfer_id.clone())),
        chunks: tokio::sync::Mutex::new(Err(Refusal::StaleTransfer.into())),
    });
    ends.transfers.leaving.insert(step.transfer_id.clone(), &source);
    ends.update(&step.transfer_id, |carried| carried.source = Some(source))?;
    Ok(offer)
}

pub(super) async fn plan(ends: &Ends, step: protocol::Plan) -> Result<Load> {
    let source = ends.get(&step.transfer_id, |end| end.source)?;
    let (here, session) =
        (ends.here.clone(), Session::of(&ends.here, &mut source.slot.open().await?).await?);
    blocking(move || {
        let (held, chat) = (step.held.open::<Held>()?, source.slot.id.clone());
        if !here.store.read_blocking(|db| tables::starts_with(db, &chat, held.log))? {
            return Err(Error::from(Unfit::BrokenLog)
                .hint("remove the old copy on the target, by running `tote rm here:CHAT` there"));
        }
        let outgoing = |(records, include): &(Records, Includes)| {
            Outgoing::new(step.transfer_id.as_str(), records.clone(), include, held.folder)
        };
        let mut folder = source.folder.as_ref().map(outgoing).transpose().map_err(folder_error)?;
        let round = folder
            .as_mut()
            .map(Outgoing::measure)
            .transpose()
            .map_err(folder_error)?
            .unwrap_or_default();
        let (store, vault) = (here.store.clone(), here.home.vault(&chat));
        let history =
            folder.as_ref().map(Outgoing::history_bytes).transpose().map_err(folder_error)?;
        let session_held: u64 = held.session.iter().map(|file| file.length).sum();
        let sizes = Sizes {
            folder: round.bytes + history.unwrap_or(0),
            session: session.map_or(0, |session| session.bytes()).saturating_sub(session_held),
            log: store.read_blocking(|db| tables::bytes_after(db, &chat, held.log.seq))?,
        };
        *lock(&source.feed) = Some(Feed {
            chat,
            store,
            vault,
            folder,
            folder_only: step.folder_only,
            log_sent: held.log.seq,
            session_sent: held.session,
            chunks_sent: 0,
        });
        let tote_folder::Round { files, bytes, left_behind, has_filters, .. } = round;
        Ok(Load { files, bytes, left_behind, has_filters, sizes })
    })
    .await
}

pub(super) async fn read(ends: &Ends, step: protocol::Read) -> Result<Option<Chunk>> {
    let source = ends.get(&step.transfer_id, |end| end.source)?;
    source.next(&step.transfer_id, step.round).await
}

impl Source {
    async fn next(&self, id: &TransferId, round: u32) -> Result<Option<Chunk>> {
        // A read is as good a sign of the courier as a hold, which may be stuck behind the chunks.
        self.slot.observe(|open, now| open.chat().keep_paused(id, now)).await;
        let mut chunks = self.chunks.lock().await;
        let mut open = self.slot.open().await?;
        let reading = lock(&self.rules).read(round, open.chat(), now());
        match reading {
            Reading::Start { in_pause } => {
                *chunks = Session::of(&self.slot.here, &mut open)
                    .await
                    .map(|session| self.start_round(session, in_pause));
            }
            Reading::Continue => {}
            Reading::Over => return Ok(None),
            Reading::OutOfTurn => return Err(Code::Refused.error("the last round is not over")),
        }
        drop(open);
        let next = chunks.as_mut().map_err(|error| error.clone())?.recv().await;
        let chunk = next.unwrap_or_else(|| Err(Refusal::StaleTransfer.into()));
        match &chunk {
            Ok(chunk) if chunk.last => lock(&self.rules).end_round(),
            Ok(_) => {}
            Err(error) => *chunks = Err(error.clone()),
        }
        chunk.map(Some)
    }

    fn start_round(
        &self,
        session: Option<Session>,
        in_pause: bool,
    ) -> mpsc::Receiver<Result<Chunk>> {
        let ((out, chunks), feed) = (mpsc::channel(4), self.feed.clone());
        tokio::task::spawn_blocking(move || {
            if let Some(feed) = lock(&feed).as_mut()
                && let Err(error) = feed.round(session.as_ref(), in_pause, &out)
            {
                let _ = out.blocking_send(Err(error));
            }
        });
        chunks
    }
}

pub(super) async fn snapshot(ends: &Ends, step: protocol::Snapshot) -> Result<()> {
    let source = ends.get(&step.transfer_id, |end| end.source)?;
    blocking(move || {
        let mut feed = lock(&source.feed);
        let folder = feed.as_mut().and_then(|feed| feed.folder.as_mut());
        let folder = folder.ok_or(Refusal::StaleTransfer)?;
        folder.checkpoint(step.snapshot.as_str()).map(drop).map_err(folder_error)
    })
    .await
}

pub(super) async fn begin(ends: &Ends, step: protocol::Begin) -> Result<Begun> {
    let asked = now();
    let (slot, id) =
        (find_here(&ends.here, &step.chat)?, step.transfer_id.unwrap_or_else(random_id));
    ends.update(&id, |end| end.begun = Some(slot.clone()))?;
    // During a turn it would be out of date by the time of the pause.
    let draft = match slot.view()?.busy {
        true => None,
        false => slot.draft().await.map(|draft| draft.text),
    };
    let begun = slot
        .open()
        .await?
        .attempt(None, |chat, now| chat.begin(id.clone(), step.interrupt, now))
        .await?;
    if let Err(refusal) = begun {
        ends.drop_unprepared(&id);
        let error = Error::from(refusal.clone());
        return Err(if refusal == Refusal::TurnRunning {
            error.hint(r#"say how to cut it, with `interrupt`: true or "safe""#)
        } else {
            error
        });
    }
    slot.set_attended(true);
    failpoint::reach(&ends.here.home, "begun");
    let pause = tokio::select! {
        pause = slot.until_chat(|chat| Pause::of(chat, &id, asked, now())) => pause?,
        () = ends.caller.gone() => Pause::CalledOff,
    };
    failpoint::reach(&ends.here.home, "paused");
    let source = ends.get(&id, |carried| carried.source);
    let may_seal =
        || source.as_ref().is_ok_and(|source| lock(&source.rules).claim_for_early_seal());
    match (pause, step.then) {
        (Pause::Prompt(mut paused), Some(step)) if may_seal() => {
            let since = now();
            let sealing = Some(seal(ends, step).await?);
            paused.paused_ms += now().since(since).as_millis() as u64;
            Ok(Begun { paused, sealing, draft })
        }
        (Pause::Prompt(paused) | Pause::Late(paused), _) => {
            Ok(Begun { paused, sealing: None, draft })
        }
        (Pause::CalledOff, _) => {
            Err(Code::Refused.error("the move was called off before the chat had paused"))
        }
    }
}

pub(super) async fn keep_up(ends: &Ends, step: protocol::KeepUp) -> Result<bool> {
    let source = ends.get(&step.transfer_id, |carried| carried.source)?;
    Ok(lock(&source.rules).claim_for_courier())
}

pub(super) async fn hold(ends: &Ends, step: protocol::Hold) -> Result<()> {
    let slot = ends.get(&step.transfer_id, |end| end.begun)?;
    slot.observe(|open, now| open.chat().keep_paused(&step.transfer_id, now)).await;
    Ok(())
}

pub(super) async fn seal(ends: &Ends, step: protocol::SealUp) -> Result<Sealing> {
    let id = step.transfer_id;
    let source = ends.get(&id, |end| end.source)?;
    let chunk = source.next(&id, step.round).await?;
    if !lock(&source.rules).has_sent_all() {
        return Ok(Sealing { seal: None, chunk });
    }
    let mut open = source.slot.open().await?;

    open.local.root = Some(source.root.clone());
    open.local.comes_home = false;
    open.local.left_by = source.folder.as_ref().map(|_| id.clone());
    if let Some((records, _)) = source.folder.clone() {
        let id = id.clone();
        blocking(move || records.confirm(id.as_str()).map_err(folder_error)).await?;
    }
    failpoint::reach(&ends.here.home, "before-seal");
    let seal = open.attempt(None, |chat, _| lock(&source.rules).seal(chat, &step.target)).await??;
    failpoint::reach(&ends.here.home, "sealed");
    Ok(Sealing { seal: Some(seal), chunk })
}

fn leaving_by(here: &Here, id: &TransferId) -> Option<Arc<Slot>> {
    here.chats.matching(|summary| summary.transfer.as_ref() == Some(id)).pop()
}

pub(super) async fn commit(ends: &Ends, step: protocol::Commit) -> Result<()> {
    let Some(slot) = leaving_by(&ends.here, &step.transfer_id) else { return Ok(()) };
    failpoint::reach(&ends.here.home, "before-commit");
    let mut open = slot.open().await?;
    let commit = |chat: &mut Chat, _| {
        chat.commit(&step.transfer_id);
        Ok::<(), Refusal>(())
    };
    open.attempt(None, commit).await??;
    failpoint::reach(&ends.here.home, "committed");
    if let Some(root) = open.local.root.as_ref().filter(|_| open.local.left_by.is_some()) {
        let records = Records::new(&ends.here.home.folders(), root);
        upkeep::tidy_later(records.clone());
        // At worst, a warning is given twice.
        let _ = blocking(move || records.mark_as_delivered().map_err(folder_error)).await;
    }
    if let Custody::Away { owner } = open.chat().custody().clone() {
        let links = ends.caller.links.clone();
        tokio::spawn(async move { standby::drop_replica(&links, &slot, Some(&owner)).await });
    }
    Ok(())
}

pub(super) async fn abort(ends: &Ends, step: protocol::Abort) -> Result<Aborted> {
    if let Some(source) = ends.transfers.leaving.get(&step.transfer_id) {
        lock(&source.rules).call_off();
    }
    if let Some(slot) = leaving_by(&ends.here, &step.transfer_id) {
        slot.open()
            .await?
            .attempt(None, |chat, now| chat.abort(&step.transfer_id, step.bar.as_ref(), now))
            .await??;
    }
    Ok(Aborted { transfer_id: step.transfer_id })
}

pub(super) async fn missed(ends: &Ends, step: protocol::Missed) -> Result<Vec<String>> {
    let source = ends.get(&step.transfer_id, |end| end.source)?;
    blocking(move || {
        lock(&source.feed)
            .as_mut()
            .and_then(|feed| feed.folder.as_mut())
            .map_or(Ok(Vec::new()), Outgoing::missed)
            .map_err(folder_error)
    })
    .await
}

pub(super) async fn changes(ends: &Ends, request: protocol::Changes) -> Result<Vec<FileChange>> {
    let cwd = find_here(&ends.here, request.chat.as_str())?.view()?.cwd;
    let root = root_of(Path::new(&cwd), &ends.here.user_home()).await?;
    let here = ends.here.clone();
    let changes = blocking(move || {
        std::fs::read_dir(&root).context(root.display())?;
        let (records, include) = travelling(&here, &root, &[])?;
        Outgoing::changes_since(&records, request.since.as_str(), &include)
            .context("comparing the folder")
    })
    .await?;
    Ok(changes
        .into_iter()
        .map(|(path, change)| FileChange {
            path,
            change: change.into(),
            added: None,
            removed: None,
        })
        .collect())
}
