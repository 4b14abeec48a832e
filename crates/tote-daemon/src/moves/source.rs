//! The steps that the machine which has the chat serves.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tote_core::TransferId;
use tote_core::chat::Refusal;
use tote_core::folder_use::FolderUse;
use tote_core::transfer::{self, Custody, Pause, Reading, Unfit};
use tote_replica::{ChatFeed, Folder, LogFeed, Measure, RoundKind, Sender, Tracker};
use tote_rpc::{Code, Error, Result};

use crate::chats::{Here, Local, Slot, in_doubt};
use crate::protocol::{self, Aborted, Begun, Load, Offer, Sealing, Sizes};
use crate::replicas::carried::Carried;
use crate::replicas::covers::{Uncovered, drop_replica};
use crate::replicas::locks::Live;
use crate::replicas::offer::{Files, offer, session_of};
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::replicas::words::{folder_error, replica_error};
use crate::route::{Caller, find_here};
use crate::store::tables;
use crate::{blocking, failpoint, lock, now, random_id};

/// The transfers that are prepared on any connection. An abort may come on another.
pub(super) type Leaving = Live<TransferId, Source>;

/// The chats that one courier is taking from here.
pub(super) struct Sources {
    caller: Arc<Caller>,
    replicas: Arc<Replicas>,
    leaving: Arc<Leaving>,
    prepared: Carried<Source>,
    /// A begin needs no prepare, if it is only to pause a chat.
    begun: Carried<Slot>,
}

pub(super) struct Source {
    slot: Arc<Slot>,
    root: PathBuf,
    /// None if the files stay.
    folder: Option<Folder>,
    tracker: Tracker,
    rules: Mutex<transfer::Source>,
    sending: tokio::sync::Mutex<Sending>,
    /// None in a dry run, which leaves the chat its cover.
    uncovered: Option<Uncovered>,
}

struct Sending {
    sender: Sender,
    /// None until the plan, and if only the folder is sent.
    chat: Option<ChatFeed>,
}

#[derive(PartialEq)]
enum Amount {
    OneChunk,
    TheRest,
}

impl Source {
    async fn send(&self, id: &TransferId, round: u32, amount: Amount) -> Result<()> {
        self.slot.observe(|open, now| open.chat().keep_paused(id, now)).await;
        let Sending { sender, chat } = &mut *self.sending.lock().await;
        let mut open = self.slot.open().await?;
        if chat.is_some() && !open.chat().may_be_copied() {
            return Err(Refusal::Covered.into());
        }
        let reading = lock(&self.rules).read(round, open.chat(), now());
        match reading {
            Reading::Start { in_pause } => {
                let kind = if in_pause { RoundKind::Last } else { RoundKind::Ahead };
                sender.start(kind, chat.clone(), session_of(&self.slot.here, &mut open).await?);
            }
            Reading::Continue => {}
            Reading::Over => return Ok(()),
            Reading::OutOfTurn => return Err(Code::Refused.error("the last round is not over")),
        }
        drop(open);
        let sent = match amount {
            Amount::OneChunk => sender.send_chunk(drop).await,
            Amount::TheRest => sender.send_rest(drop).await.map(Some),
        };
        if sent.map_err(replica_error)?.is_some() {
            lock(&self.rules).end_round();
        }
        Ok(())
    }
}

impl Sources {
    pub(super) fn new(
        caller: &Arc<Caller>,
        replicas: &Arc<Replicas>,
        leaving: &Arc<Leaving>,
    ) -> Sources {
        Sources {
            caller: caller.clone(),
            replicas: replicas.clone(),
            leaving: leaving.clone(),
            prepared: Carried::default(),
            begun: Carried::default(),
        }
    }

    pub(super) async fn prepare(&self, step: protocol::Prepare) -> Result<Offer> {
        let here = &self.caller.here;
        let id = step.transfer_id;
        let stream = self.caller.streams.claim(step.stream).await?;
        here.config.refresh()?;
        let slot = find_here(here, &step.chat)?;
        let cwd = check_that_it_may_leave(&slot, step.dry_run).await?;
        let root = if step.sync { here.root_of(&cwd).await? } else { cwd };
        let claim = self.replicas.folders.claim(&root, FolderUse::Leaving).await?;
        let uncovered = if step.dry_run { None } else { Some(Uncovered::of(&slot).await?) };
        if slot.peek(|summary| !summary.local.has_travelled()) {
            slot.change_local(Local::note_as_offered).await?;
        }
        let files = step.sync.then(|| Files {
            include: step.include,
            with_origin: !step.dry_run && !self.caller.is_link(),
        });
        let (offer, folder) = offer(&slot, &root, files).await?;
        let tracker = match folder {
            Some(_) => self.replicas.scans_ahead.tracker_for(&root),
            None => Tracker::default(),
        };
        let sending = Sending { sender: Sender::new(stream, tracker.clone(), claim), chat: None };
        let source = Arc::new(Source {
            slot,
            root,
            folder: folder.map(|folder| Folder { draft: id.clone(), ..folder }),
            tracker,
            rules: Mutex::new(transfer::Source::new(id.clone())),
            sending: sending.into(),
            uncovered,
        });
        self.prepared.insert(&id, &source)?;
        self.leaving.insert(id, &source);
        Ok(offer)
    }

    pub(super) async fn plan(&self, step: protocol::Plan) -> Result<Load> {
        let here = &self.caller.here;
        let source = self.prepared.get(&step.transfer_id)?;
        let chat = source.slot.id.clone();
        let log = step.log;
        let lacking = move |db: &_| {
            let is_a_start = tables::starts_with(db, &chat, log)?;
            is_a_start.then(|| tables::bytes_after(db, &chat, log.seq)).transpose()
        };
        let log_bytes = here.store.read(lacking).await?.ok_or_else(|| {
            Error::from(Unfit::BrokenLog)
                .hint("remove the old copy on the target, by running `tote rm here:CHAT` there")
        })?;
        let session = session_of(here, &mut source.slot.open().await?).await?;
        let session_bytes = blocking(move || Ok(session.map_or(0, |it| it.bytes()))).await?;

        let mut sending = source.sending.lock().await;
        let held = sending.sender.meet(source.folder.clone()).await.map_err(replica_error)?;
        let Measure { folder, history_bytes } =
            sending.sender.measure().await.map_err(replica_error)?;
        let store = here.store.clone();
        let chat = source.slot.id.clone();
        let read =
            move |after, bytes| store.read_blocking(|db| tables::page(db, &chat, after, bytes));
        let log = LogFeed { sent: log.seq, read: Box::new(read) };
        let feed = ChatFeed::new(here.home.vault(&source.slot.id), held, Some(log));
        let sizes = Sizes {
            folder: folder.bytes + history_bytes,
            session: session_bytes.saturating_sub(feed.session_bytes_held()),
            log: log_bytes,
        };
        sending.chat = (!step.folder_only).then_some(feed);
        let tote_folder::Round { files, bytes, left_behind, has_filters, .. } = folder;
        Ok(Load { files, bytes, left_behind, has_filters, sizes })
    }

    pub(super) async fn read(&self, step: protocol::Read) -> Result<()> {
        let source = self.prepared.get(&step.transfer_id)?;
        source.send(&step.transfer_id, step.round, Amount::TheRest).await
    }

    pub(super) async fn snapshot(&self, step: protocol::Snapshot) -> Result<()> {
        let source = self.prepared.get(&step.transfer_id)?;
        let sender = &mut source.sending.lock().await.sender;
        sender.put_on_record(step.snapshot).await.map_err(replica_error)
    }

    pub(super) async fn begin(&self, step: protocol::Begin) -> Result<Begun> {
        let asked = now();
        let slot = find_here(&self.caller.here, &step.chat)?;
        let id = step.transfer_id.unwrap_or_else(random_id);
        self.begun.insert(&id, &slot)?;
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
            self.begun.remove(&id);
            let error = Error::from(refusal.clone());
            return Err(if refusal == Refusal::TurnRunning {
                error.hint(r#"say how to cut it, with `interrupt`: true or "safe""#)
            } else {
                error
            });
        }
        slot.set_attended(true);
        failpoint::reach(&self.caller.here.home, "begun");
        let pause = tokio::select! {
            pause = slot.until_chat(|chat| Pause::of(chat, &id, asked, now())) => pause?,
            () = self.caller.gone() => Pause::CalledOff,
        };
        failpoint::reach(&self.caller.here.home, "paused");
        let source = self.prepared.get(&id);
        let may_seal =
            || source.as_ref().is_ok_and(|source| lock(&source.rules).claim_for_early_seal());
        match (pause, step.then) {
            (Pause::Prompt(mut paused), Some(step)) if may_seal() => {
                let since = now();
                let sealing = Some(self.seal(step).await?);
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

    pub(super) async fn keep_up(&self, step: protocol::KeepUp) -> Result<bool> {
        let source = self.prepared.get(&step.transfer_id)?;
        Ok(lock(&source.rules).claim_for_courier())
    }

    pub(super) async fn hold(&self, step: protocol::Hold) -> Result<()> {
        let slot = self.begun.get(&step.transfer_id)?;
        slot.observe(|open, now| open.chat().keep_paused(&step.transfer_id, now)).await;
        Ok(())
    }

    pub(super) async fn seal(&self, step: protocol::SealUp) -> Result<Sealing> {
        let id = step.transfer_id;
        let source = self.prepared.get(&id)?;
        source.send(&id, step.round, Amount::OneChunk).await?;
        if !lock(&source.rules).has_sent_all() {
            return Ok(Sealing { seal: None });
        }
        let mut open = source.slot.open().await?;
        open.local.root = Some(source.root.clone());
        open.local.comes_home = false;
        open.local.left_by = source.folder.as_ref().map(|_| id.clone());
        if let Some(Folder { records, .. }) = source.folder.clone() {
            let id = id.clone();
            blocking(move || records.confirm(id.as_str()).map_err(folder_error)).await?;
        }
        failpoint::reach(&self.caller.here.home, "before-seal");
        let seal =
            open.attempt(None, |chat, _| lock(&source.rules).seal(chat, &step.target)).await??;
        failpoint::reach(&self.caller.here.home, "sealed");
        Ok(Sealing { seal: Some(seal) })
    }

    pub(super) async fn commit(&self, step: protocol::Commit) -> Result<()> {
        let Some(slot) = leaving_by(&self.caller.here, &step.transfer_id) else { return Ok(()) };
        failpoint::reach(&self.caller.here.home, "before-commit");
        let mut open = slot.open().await?;
        open.apply(None, |chat, _| chat.commit(&step.transfer_id)).await?;
        failpoint::reach(&self.caller.here.home, "committed");
        if let Some(root) = open.local.root.as_ref().filter(|_| open.local.left_by.is_some()) {
            let records = self.caller.here.records(root);
            upkeep::tidy_later(records.clone());
            // At worst, a warning is given twice.
            let _ = blocking(move || records.mark_as_delivered().map_err(folder_error)).await;
        }
        if let Custody::Away { owner } = open.chat().custody().clone() {
            let links = self.caller.links.clone();
            tokio::spawn(async move { drop_replica(&links, &slot, Some(&owner)).await });
        }
        Ok(())
    }

    pub(super) async fn abort(&self, step: protocol::Abort) -> Result<Aborted> {
        if let Some(source) = self.leaving.get(&step.transfer_id) {
            lock(&source.rules).call_off();
        }
        if let Some(slot) = leaving_by(&self.caller.here, &step.transfer_id) {
            slot.open()
                .await?
                .attempt(None, |chat, now| chat.abort(&step.transfer_id, step.bar.as_ref(), now))
                .await??;
        }
        Ok(Aborted { transfer_id: step.transfer_id })
    }

    pub(super) async fn missed(&self, step: protocol::Missed) -> Result<Vec<String>> {
        self.prepared.get(&step.transfer_id)?.tracker.missed().await.map_err(replica_error)
    }

    pub(super) fn ids(&self) -> Vec<TransferId> {
        [self.prepared.ids(), self.begun.ids()].concat()
    }

    pub(super) async fn release(&self, id: &TransferId) {
        let source = self.prepared.remove(id);
        let begun = self.begun.remove(id);
        if let Some(slot) = begun.filter(|slot| slot.peek(|it| it.transfer.as_ref() == Some(id))) {
            // Refused once sealed: then the chat is in doubt until a courier comes with an answer.
            slot.observe(|open, now| drop(open.chat().abort(id, None, now))).await;
            slot.set_attended(false);
        }
        // A step that is still under way may yet copy the log, and then it is the last to let go.
        if let Some(mut source) = source.and_then(Arc::into_inner) {
            // Whoever hears that the move has failed may ask for a standby at once.
            drop(source.uncovered.take());
            // A large folder's snapshots take a while to free.
            tokio::task::spawn_blocking(move || drop(source));
        }
    }
}

/// Returns the chat's folder.
async fn check_that_it_may_leave(slot: &Arc<Slot>, is_a_dry_run: bool) -> Result<PathBuf> {
    let mut open = slot.open().await?;
    let settings = open.chat().history().settings.clone();
    match open.chat().custody().clone() {
        Custody::Away { .. } => Err(Refusal::NotHere.into()),
        Custody::Sealed { .. } if !slot.summary().attended => Err(in_doubt(settings.name)),
        _ if open.chat().transfer().is_some() => Err(Refusal::Moving.into()),
        _ if open.local.temporary && !is_a_dry_run => Err(Code::Usage
            .error("a chat of `tote run` cannot be moved")
            .hint("use `tote new` and `tote send`")),
        _ => Ok(settings.cwd.into()),
    }
}

fn leaving_by(here: &Here, id: &TransferId) -> Option<Arc<Slot>> {
    here.chats.matching(|summary| summary.transfer.as_ref() == Some(id)).pop()
}
