//! How a checkpoint travels. The chats of a folder share one copy of it, and take turns.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, mpsc};
use tokio::time::timeout;
use tote_agents::Gathered;
use tote_core::{MachineId, Seq, Settings, TransferId};
use tote_folder::{Includes, Outgoing, Records};

use tote_rpc::{Client, Code, Context, Result};

use super::call;
use crate::blocking;
use crate::chats::{Slot, Wish};
use crate::moves::carry::carry;
use crate::moves::ends::Transfers;
use crate::moves::feed::{Checkpoint, Session, snapshot_id};
use crate::moves::folder_copy::{FarEnd, folder_is_moving};
use crate::moves::offer::{Files, offer, travelling};
use crate::moves::protocol::{self, Chunk, Held, Receive, SessionFile};
use crate::moves::readying::programs_run;
use crate::moves::{folder_error, likely_missed, rules};

/// Another chat's checkpoint that takes longer is sending something.
const TURN_WAIT: Duration = Duration::from_millis(500);

/// What sends one folder to one standby.
#[derive(Default)]
pub(in crate::moves) struct Sender {
    /// Taken out for each checkpoint, and put back only if that succeeds.
    copy: Arc<Mutex<Option<OpenCopy>>>,
    interrupt: Notify,
}

struct OpenCopy {
    far: FarEnd,
    records: Records,
    folder: Outgoing,
    include: Includes,
    chunks_sent: u64,
}

/// One chat's share in a [`Sender`].
pub(super) struct Member {
    transfers: Arc<Transfers>,
    pub sender: Arc<Sender>,
    /// How many chunks its latest checkpoint has had so far.
    pub chunks: Arc<AtomicU64>,
    slot: Arc<Slot>,
    wish: Wish,
    root: PathBuf,
    machine: MachineId,
    joined: Option<Joined>,
    /// As they were last read.
    rules: Option<Gathered>,
}

struct Joined {
    copy: TransferId,
    settings: Settings,
    has_old_rules: bool,
    session_sent: Vec<SessionFile>,
    cwd: String,
    warnings: Vec<String>,
}

/// A checkpoint that the standby has whole.
pub(super) struct Sent {
    pub seq: Seq,
    pub settings: Settings,
    pub calls_for_checks: bool,
    pub calls_for_setup: bool,
    pub cwd: String,
    pub warnings: Vec<String>,
    /// Warnings that come only once.
    pub news: Vec<String>,
}

impl Sender {
    /// Returns once no checkpoint is reading the folder, and the next will begin afresh.
    pub(super) async fn close(&self) {
        self.interrupt.notify_waiters();
        self.copy.lock().await.take();
    }

    /// Whether the standby may lack a change to the folder. If in doubt, a checkpoint finds out.
    pub(super) async fn has_changes(&self) -> bool {
        let Ok(mut turn) = timeout(TURN_WAIT, self.copy.clone().lock_owned()).await else {
            return true;
        };
        let look = move || match &mut *turn {
            Some(copy) => copy.folder.has_changed_in_any_way().map_err(folder_error),
            None => Ok(true),
        };
        blocking(look).await.unwrap_or(true)
    }
}

impl Member {
    pub(super) fn new(
        transfers: &Arc<Transfers>,
        slot: &Arc<Slot>,
        wish: &Wish,
        root: PathBuf,
        machine: MachineId,
    ) -> Member {
        Member {
            sender: transfers.senders.of((root.clone(), machine.clone())),
            transfers: transfers.clone(),
            chunks: Arc::default(),
            slot: slot.clone(),
            wish: wish.clone(),
            root,
            machine,
            joined: None,
            rules: None,
        }
    }

    pub(super) async fn checkpoint(&mut self, standby: Client) -> Result<Sent> {
        let sender = self.sender.clone();
        self.chunks.store(0, Ordering::Relaxed);
        let interrupted = sender.interrupt.notified();
        if self.transfers.leaving_folders.get(&self.root).is_some() {
            return Err(folder_is_moving());
        }
        let sending = async { self.send(sender.copy.clone().lock_owned().await, standby).await };
        tokio::select! {
            biased;
            () = interrupted => Err(folder_is_moving()),
            sent = sending => sent,
        }
    }

    async fn send(
        &mut self,
        mut turn: OwnedMutexGuard<Option<OpenCopy>>,
        standby: Client,
    ) -> Result<Sent> {
        let has_new_rules = self.read_rules().await?;
        if has_new_rules {
            self.joined.iter_mut().for_each(|joined| joined.has_old_rules = true);
        }
        if self.joined.as_ref().is_none_or(|joined| joined.has_old_rules) {
            self.send_rules(&standby).await?;
        }
        let (here, root) = (self.slot.here.clone(), self.root.clone());
        let (_, include) = blocking(move || travelling(&here, &root, &[])).await?;
        let mut copy = match turn
            .take()
            .filter(|copy| !copy.far.client.is_closed() && copy.include == include)
        {
            Some(copy) => copy,
            None => self.open(standby).await?,
        };
        let mut open = self.slot.open().await?;
        let (seq, settings) = (open.chat().last_seq(), open.chat().history().settings.clone());
        let session = Session::of(&self.slot.here, &mut open).await?;
        drop(open);
        let earlier = self.joined.take();
        let has_new_settings = earlier
            .as_ref()
            .is_some_and(|joined| joined.has_old_rules || joined.settings != settings);
        let mut joined = match earlier {
            Some(joined) if joined.copy == copy.far.id && !has_new_settings => joined,
            Some(_) | None => self.join(&copy.far, settings.clone()).await?,
        };

        let mut checkpoint = Checkpoint {
            vault: self.slot.here.home.vault(&self.slot.id),
            session,
            session_sent: std::mem::take(&mut joined.session_sent),
            snapshot: snapshot_id("standby", self.machine.as_str()),
        };
        let (standby, transfer_id) = (copy.far.client.clone(), copy.far.id.clone());
        let (out, chunks) = mpsc::channel(4);
        // The turn is the thread's, so that it lasts until the folder has been read, come what may.
        let packing = blocking(move || {
            let round = checkpoint.send(&mut copy.folder, &mut copy.chunks_sent, &out)?;
            Ok((turn, copy, checkpoint, round))
        });
        let (written, packed) =
            tokio::join!(self.write(&standby, &transfer_id, seq, chunks), packing);
        if let (Err(refusal), Ok((_, copy, checkpoint, _))) = (&written, &packed)
            && matches!(refusal.code, Code::Conflict | Code::Accident)
        {
            copy.records.withdraw(checkpoint.snapshot.as_str()).map_err(folder_error)?;
        }
        let agent_settings_changed = written?;
        let (mut turn, copy, checkpoint, (round, folder_changed)) = packed?;

        let Checkpoint { snapshot, session_sent, .. } = checkpoint;
        blocking(move || {
            if folder_changed {
                copy.records.drop_checkpoints_before(snapshot.as_str()).map_err(folder_error)?;
                copy.records.mark_as_delivered().map_err(folder_error)?;
            }
            *turn = Some(copy);
            Ok(())
        })
        .await?;
        let joined = self.joined.insert(Joined { session_sent, ..joined });
        Ok(Sent {
            seq,
            settings,
            calls_for_checks: has_new_settings || agent_settings_changed,
            calls_for_setup: round.bears_on_setup,
            cwd: joined.cwd.clone(),
            warnings: joined
                .warnings
                .iter()
                .cloned()
                .chain(likely_missed(&round.left_behind))
                .collect(),
            news: round.warnings,
        })
    }

    /// Returns whether they have changed.
    async fn read_rules(&mut self) -> Result<bool> {
        let earlier = self.rules.take();
        let (is_current, earlier) =
            blocking(move || Ok((earlier.as_ref().is_some_and(Gathered::is_current), earlier)))
                .await?;
        if is_current {
            self.rules = earlier;
            return Ok(false);
        }
        let now = self.rules.insert(rules::gather(&self.slot, Some(self.root.clone())).await?);
        Ok(earlier.is_none_or(|earlier| earlier.rules != now.rules))
    }

    /// Before any step whose checks they are part of.
    async fn send_rules(&self, standby: &Client) -> Result<()> {
        let Some(gathered) = &self.rules else { return Ok(()) };
        rules::send(&self.slot, &gathered.rules, &self.machine, standby).await
    }

    async fn write(
        &self,
        standby: &Client,
        transfer_id: &TransferId,
        seq: Seq,
        chunks: mpsc::Receiver<Result<Chunk>>,
    ) -> Result<bool> {
        let (chunks, agent_settings_changed) = (&Mutex::new(chunks), &AtomicBool::new(false));
        let read = || async move { chunks.lock().await.recv().await.transpose() };
        let write = |chunk| async move {
            self.chunks.fetch_add(1, Ordering::Relaxed);
            let (transfer_id, chat) = (transfer_id.clone(), self.slot.id.clone());
            let owner_sleeps = self.slot.peek(|summary| summary.replication.is_going_to_sleep);
            let changed = call(
                standby,
                &protocol::WriteCheckpoint { transfer_id, chat, seq, chunk, owner_sleeps },
            )
            .await?;
            agent_settings_changed.fetch_or(changed, Ordering::Relaxed);
            Ok(())
        };
        carry(read, write).await.map(|()| agent_settings_changed.load(Ordering::Relaxed))
    }

    /// With the folder's records, and the ignored files that travel.
    async fn terms(
        &self,
        id: &TransferId,
        with_origin: bool,
    ) -> Result<(Receive, Records, Includes)> {
        let files = Files { include: Vec::new(), with_origin };
        let (offer, folder) = offer(&self.slot, &self.root, Some(files)).await?;
        let (records, include) = folder.ok_or("it does not travel").context(self.root.display())?;
        let remembered = offer.include.clone();
        let terms = Receive {
            called: Some(self.wish.machine.clone()),
            cwd: self.wish.cwd.clone(),
            policy: self.wish.policy,
            takeover_limits: self.slot.here.config.get().standby.limits(),
            anyway: self.wish.anyway || self.slot.peek(|summary| summary.local.is_a_trial),
            ..Receive::plain(id.clone(), offer, remembered)
        };
        Ok((terms, records, include))
    }

    async fn open(&self, standby: Client) -> Result<OpenCopy> {
        let far = FarEnd::new(standby);
        let (terms, records, include) = self.terms(&far.id, true).await?;
        let held = call(&far.client, &protocol::OpenFolder { terms }).await?;
        blocking(move || {
            let held = held.open::<Held>()?.folder;
            let folder = Outgoing::new(far.id.as_str(), records.clone(), &include, held);
            Ok(OpenCopy {
                folder: folder.map_err(folder_error)?,
                far,
                records,
                include,
                chunks_sent: 0,
            })
        })
        .await
    }

    async fn join(&self, far: &FarEnd, settings: Settings) -> Result<Joined> {
        let (mut terms, ..) = self.terms(&far.id, false).await?;
        terms.offer.programs = programs_run(&self.slot).await?;
        terms.setup = self.slot.here.setup_wish(&self.root).await.unwrap_or_default();
        let welcome = call(&far.client, &protocol::Join { terms }).await?;
        Ok(Joined {
            copy: far.id.clone(),
            settings,
            has_old_rules: false,
            session_sent: welcome.held.open::<Held>()?.session,
            cwd: welcome.cwd,
            warnings: welcome.warnings,
        })
    }
}
