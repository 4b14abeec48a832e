//! How a checkpoint travels. The chats of a folder share one copy of it, and take turns.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard, mpsc};
use tote_core::{MachineId, Seq, Settings, TransferId};
use tote_folder::{Outgoing, Records};
use tote_rpc::api::OnConflict;
use tote_rpc::{Client, Code, Context, Error, Result};

use super::call;
use crate::chats::{Slot, Wish};
use crate::moves::ends::Transfers;
use crate::moves::feed::{Checkpoint, Session};
use crate::moves::offer::{Files, offer};
use crate::moves::protocol::{self, Chunk, Held, Receive, SessionFile};
use crate::moves::{folder_error, likely_missed};
use crate::{blocking, random_id};

/// Chunks on their way at once. A renewal waits behind them.
const WINDOW: usize = 3;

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
    chunks_sent: u64,
}

/// Frees the standby's end of a copy when it is dropped.
struct FarEnd {
    id: TransferId,
    standby: Client,
    runtime: tokio::runtime::Handle,
}

/// One chat's share in a [`Sender`].
pub(super) struct Member {
    transfers: Arc<Transfers>,
    sender: Arc<Sender>,
    slot: Arc<Slot>,
    wish: Wish,
    root: PathBuf,
    machine: MachineId,
    joined: Option<Joined>,
}

struct Joined {
    copy: TransferId,
    settings: Settings,
    session_sent: Vec<SessionFile>,
    cwd: String,
    warnings: Vec<String>,
}

/// A checkpoint that the standby has whole.
pub(super) struct Sent {
    pub seq: Seq,
    pub settings: Settings,
    pub calls_for_checks: bool,
    pub cwd: String,
    pub warnings: Vec<String>,
}

impl Sender {
    /// Returns once no checkpoint is reading the folder, and the next will begin afresh.
    pub(super) async fn close(&self) {
        self.interrupt.notify_waiters();
        self.copy.lock().await.take();
    }
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        let (standby, transfer_id) = (self.standby.clone(), self.id.clone());
        self.runtime.spawn(async move { standby.call(&protocol::Release { transfer_id }).await });
    }
}

pub(super) fn folder_is_moving() -> Error {
    Code::Busy.error("a chat of its folder is being moved")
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
            slot: slot.clone(),
            wish: wish.clone(),
            root,
            machine,
            joined: None,
        }
    }

    pub(super) async fn checkpoint(&mut self, standby: Client) -> Result<Sent> {
        let sender = self.sender.clone();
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
        let mut copy = match turn.take().filter(|copy| !copy.far.standby.is_closed()) {
            Some(copy) => copy,
            None => self.open(standby).await?,
        };
        let mut open = self.slot.open().await?;
        let (seq, settings) = (open.chat().last_seq(), open.chat().history().settings.clone());
        let session = Session::of(&self.slot.here, &mut open).await?;
        drop(open);
        let earlier = self.joined.take();
        let has_new_settings = earlier.as_ref().is_some_and(|joined| joined.settings != settings);
        let mut joined = match earlier {
            Some(joined) if joined.copy == copy.far.id && !has_new_settings => joined,
            Some(_) | None => self.join(&copy.far, settings.clone()).await?,
        };

        let mut checkpoint = Checkpoint {
            vault: self.slot.here.home.vault(&self.slot.id),
            session,
            session_sent: std::mem::take(&mut joined.session_sent),
            snapshot: self.snapshot_id(),
        };
        let (standby, transfer_id) = (copy.far.standby.clone(), copy.far.id.clone());
        let (out, chunks) = mpsc::channel(WINDOW);
        // The turn is the thread's, so that it lasts until the folder has been read, come what may.
        let packing = blocking(move || {
            let round = checkpoint.send(&mut copy.folder, &mut copy.chunks_sent, &out)?;
            Ok((turn, copy, checkpoint, round))
        });
        let (written, packed) =
            tokio::join!(self.write(&standby, &transfer_id, seq, chunks), packing);
        let agent_settings_changed = written?;
        let (mut turn, copy, checkpoint, (round, folder_changed)) = packed?;

        let Checkpoint { snapshot, session_sent, .. } = checkpoint;
        blocking(move || {
            if folder_changed {
                copy.records.drop_checkpoints_before(snapshot.as_str()).map_err(folder_error)?;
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
            cwd: joined.cwd.clone(),
            warnings: joined
                .warnings
                .iter()
                .cloned()
                .chain(likely_missed(&round.left_behind))
                .collect(),
        })
    }

    async fn write(
        &self,
        standby: &Client,
        transfer_id: &TransferId,
        seq: Seq,
        mut chunks: mpsc::Receiver<Result<Chunk>>,
    ) -> Result<bool> {
        let write = |chunk: Result<Chunk>| async move {
            let (transfer_id, chat) = (transfer_id.clone(), self.slot.id.clone());
            call(standby, &protocol::WriteCheckpoint { transfer_id, chat, seq, chunk: chunk? })
                .await
        };
        let writes = stream::poll_fn(move |context| chunks.poll_recv(context)).map(write);
        Ok(writes.buffered(WINDOW).try_collect::<Vec<bool>>().await?.contains(&true))
    }

    /// Those for one standby are a series, of which only the latest is kept.
    fn snapshot_id(&self) -> TransferId {
        let series = blake3::hash(self.machine.as_str().as_bytes()).to_hex();
        let id = format!("standby{}-{}", &series[..8], random_id::<TransferId>());
        id.parse().expect("it has only letters, digits and a dash")
    }

    /// With the folder's records, and the ignored files that travel.
    async fn terms(
        &self,
        id: &TransferId,
        with_origin: bool,
    ) -> Result<(Receive, Records, Vec<String>)> {
        let files = Files { include: Vec::new(), with_origin };
        let (offer, folder) = offer(&self.slot, &self.root, Some(files)).await?;
        let (records, include) = folder.ok_or("it does not travel").context(self.root.display())?;
        let terms = Receive {
            transfer_id: id.clone(),
            include: offer.include.clone(),
            offer,
            called: Some(self.wish.machine.clone()),
            cwd: self.wish.cwd.clone(),
            policy: None,
            on_conflict: OnConflict::Stop,
            fetch: None,
            own_wish: false,
            anyway: false,
        };
        Ok((terms, records, include))
    }

    async fn open(&self, standby: Client) -> Result<OpenCopy> {
        let far = FarEnd { id: random_id(), standby, runtime: tokio::runtime::Handle::current() };
        let (terms, records, include) = self.terms(&far.id, true).await?;
        let held = call(&far.standby, &protocol::OpenFolder { terms }).await?;
        blocking(move || {
            let held = Held::unpack(&held)?.folder;
            let folder = Outgoing::new(far.id.as_str(), records.clone(), &include, held);
            Ok(OpenCopy { folder: folder.map_err(folder_error)?, far, records, chunks_sent: 0 })
        })
        .await
    }

    async fn join(&self, far: &FarEnd, settings: Settings) -> Result<Joined> {
        let (terms, ..) = self.terms(&far.id, false).await?;
        let welcome = call(&far.standby, &protocol::Join { terms }).await?;
        Ok(Joined {
            copy: far.id.clone(),
            settings,
            session_sent: Held::unpack(&welcome.held)?.session,
            cwd: welcome.cwd,
            warnings: welcome.warnings,
        })
    }
}
