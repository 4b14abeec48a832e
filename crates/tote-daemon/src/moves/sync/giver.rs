//! The sending side of a sync, on either machine. It lasts from one exchange to the next, so that it
//! sees its folder change and hashes no file twice.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, mpsc};
use tote_core::chat::Refusal;
use tote_core::{ChatId, TransferId};
use tote_folder::{Holdings, Includes, Outgoing, Records};
use tote_rpc::Result;

use crate::chats::Here;
use crate::moves::ends::Transfers;
use crate::moves::feed::{Checkpoint, snapshot_id};
use crate::moves::offer::{Past, travelling};
use crate::moves::protocol::{Chunk, Held, Packed, Taken};
use crate::moves::standby::{Paused, pause_folder};
use crate::moves::{Ends, folder_error, upkeep};
use crate::{blocking, random_id};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Where a look is a whole scan, it rests this many times as long as that took.
const REST_FACTOR: u32 = 3;

pub(in crate::moves) struct Giver {
    pub root: PathBuf,
    chat: ChatId,
    here: Arc<Here>,
    transfers: Arc<Transfers>,
    state: Arc<Mutex<State>>,
    chunks: Mutex<Option<mpsc::Receiver<Result<Chunk>>>>,
}

#[derive(Default)]
struct State {
    /// With the ignored files that it sends.
    folder: Option<(Outgoing, Includes)>,
    sending: Option<Sending>,
}

struct Sending {
    records: Records,
    include: Includes,
    snapshot: TransferId,
    _standby_paused: Paused,
}

impl Giver {
    pub(super) fn new(ends: &Ends, chat: &ChatId, root: &Path) -> Arc<Giver> {
        Arc::new(Giver {
            root: root.into(),
            chat: chat.clone(),
            here: ends.here.clone(),
            transfers: ends.transfers.clone(),
            state: Arc::default(),
            chunks: Mutex::default(),
        })
    }

    /// [`Giver::changed`] counts from now.
    pub(super) async fn note_as_seen(&self, include: Vec<String>) -> Result<()> {
        let (mut state, here, root) =
            (self.state.clone().lock_owned().await, self.here.clone(), self.root.clone());
        let note = move || {
            let (records, include) = travelling(&here, &root, &include)?;
            let mut folder = match state.folder.take().filter(|(_, known)| *known == include) {
                Some((folder, _)) => folder,
                None => Outgoing::new(
                    random_id::<TransferId>().as_str(),
                    records,
                    &include,
                    Holdings::default(),
                )
                .map_err(folder_error)?,
            };
            folder.skip_round().map_err(folder_error)?;
            state.folder = Some((folder, include));
            Ok(())
        };
        if self.root.exists() { blocking(note).await } else { Ok(()) }
    }

    /// Returns once the folder differs from what was last sent or seen.
    pub(super) async fn changed(&self) -> Result<()> {
        loop {
            let (mut state, began) = (self.state.clone().lock_owned().await, Instant::now());
            let look = move || match &mut state.folder {
                Some((folder, _)) => folder.has_changed().map_err(folder_error),
                None => Ok(false),
            };
            if blocking(look).await? {
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY.max(began.elapsed() * REST_FACTOR)).await;
        }
    }

    /// The folder's snapshots hold still from here until [`Giver::finish`].
    pub(super) async fn begin(&self, include: Vec<String>) -> Result<Past> {
        self.chunks.lock().await.take();
        let paused = pause_folder(&self.transfers, &self.root).await;
        let mut state = self.state.clone().lock_owned().await;
        let (here, root, snapshot) =
            (self.here.clone(), self.root.clone(), snapshot_id("sync", self.chat.as_str()));
        blocking(move || {
            let (records, include) = travelling(&here, &root, &include)?;
            let past = Past::of(&records, &include, false)?;
            state.sending = Some(Sending { records, include, snapshot, _standby_paused: paused });
            Ok(past)
        })
        .await
    }

    pub(super) async fn start(&self, held: Packed) -> Result<()> {
        let (out, chunks) = mpsc::channel(4);
        *self.chunks.lock().await = Some(chunks);
        let (mut state, vault) =
            (self.state.clone().lock_owned().await, self.here.home.vault(&self.chat));
        let mut send = move |out: &mpsc::Sender<Result<Chunk>>| {
            let State { folder, sending } = &mut *state;
            let Sending { records, include, snapshot, .. } =
                sending.as_ref().ok_or(Refusal::StaleTransfer)?;
            let held = held.open::<Held>()?.folder;
            let outgoing = match folder.take().filter(|(_, known)| known == include) {
                Some((earlier, _)) => earlier.restart(held),
                None => Outgoing::new(
                    random_id::<TransferId>().as_str(),
                    records.clone(),
                    include,
                    held,
                ),
            };
            let mut outgoing = outgoing.map_err(folder_error)?;
            let mut checkpoint = Checkpoint {
                vault: vault.clone(),
                session: None,
                session_sent: Vec::new(),
                snapshot: snapshot.clone(),
            };
            checkpoint.send(&mut outgoing, &mut 0, out)?;
            *folder = Some((outgoing, include.clone()));
            Ok(())
        };
        tokio::task::spawn_blocking(move || {
            if let Err(error) = send(&out) {
                let _ = out.blocking_send(Err(error));
            }
        });
        Ok(())
    }

    pub(super) async fn next(&self) -> Result<Option<Chunk>> {
        self.chunks.lock().await.as_mut().ok_or(Refusal::StaleTransfer)?.recv().await.transpose()
    }

    pub(super) async fn finish(&self, taken: Taken) -> Result<()> {
        self.chunks.lock().await.take();
        let Some(sending) = self.state.lock().await.sending.take() else { return Ok(()) };
        blocking(move || {
            let Sending { records, snapshot, .. } = &sending;
            match taken {
                Taken::Yes => {
                    upkeep::tidy_later(records.clone());
                    records.mark_as_delivered().map_err(folder_error)?;
                    records.drop_checkpoints_before(snapshot.as_str()).map_err(folder_error)
                }
                Taken::No => records.withdraw(snapshot.as_str()).map_err(folder_error),
                Taken::Unknown => Ok(()),
            }
        })
        .await
    }
}
