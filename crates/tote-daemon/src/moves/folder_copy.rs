//! A copy of a folder that is applied in place, a checkpoint at a time: for a standby, and for `sync`.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedMutexGuard};
use tote_agents::Vault;
use tote_core::chat::Refusal;
use tote_core::{MachineId, TransferId};
use tote_folder::{Cause, Incoming, Records, Review};
use tote_rpc::{Client, Code, Context, Error, Result};

use super::guard::Folders;
use super::in_order::InOrder;
use super::protocol::{self, Chunk, Held, Packed, Piece, Receive};
use super::session_files::{self, Tally};
use super::{Ends, folder_error, guard, landing};
use crate::blocking;
use crate::chats::Here;

/// While the owner's folder stays the same, looking for damage rests this many times as long as it takes.
const REST_FACTOR: u32 = 100;
const MAX_REST: Duration = Duration::from_secs(15);

/// It lasts as long as its connection, or until a move needs the folder.
pub(super) struct FolderCopy {
    pub root: PathBuf,
    source: MachineId,
    chunks: InOrder,
    /// None once the copy is closed.
    staged: Arc<Mutex<Option<Staged>>>,
}

struct Staged {
    here: Arc<Here>,
    request: Receive,
    folder: Incoming,
    /// The id that the source has given to what it has sent of the folder.
    snapshot: Option<TransferId>,
    session: Spool,
    next_look: Instant,
    _staging: OwnedMutexGuard<()>,
}

/// A whole checkpoint. The copy cannot be closed while this lasts.
pub(super) struct Applied {
    /// None if the folder has not changed.
    pub review: Option<Review>,
    _staged: OwnedMutexGuard<Option<Staged>>,
}

/// A session's pieces, which wait for the rest of their checkpoint: a link that fails must not
/// leave a session torn, or ahead of its folder.
struct Spool {
    file: File,
    lengths: Vec<usize>,
    tally: Tally,
}

/// Frees what another machine holds under an id, when it is dropped.
pub(super) struct FarEnd {
    pub id: TransferId,
    pub client: Client,
    runtime: tokio::runtime::Handle,
}

impl FarEnd {
    pub(super) fn new(client: Client) -> FarEnd {
        FarEnd { id: crate::random_id(), client, runtime: tokio::runtime::Handle::current() }
    }
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        let (client, transfer_id) = (self.client.clone(), self.id.clone());
        self.runtime.spawn(async move { client.call(&protocol::Release { transfer_id }).await });
    }
}

pub(super) fn folder_is_moving() -> Error {
    Code::Busy.error("a chat of its folder is being moved or synced").hint("try again in a moment")
}

impl FolderCopy {
    /// Also returns what this machine has of the folder, as a [`Held`].
    pub(super) async fn open(
        ends: &Ends,
        request: Receive,
        folders: Folders,
    ) -> Result<(Arc<FolderCopy>, Packed)> {
        let (here, transfers, root) = (ends.here.clone(), &ends.transfers, folders.root.clone());
        let source = request.offer.source.clone();
        // Its connection may have died without closing.
        if let Some(old) = transfers.folder_copies.get(&root).filter(|old| old.source == source) {
            old.close().await;
        }
        let staging =
            transfers.staging.of(root.clone()).try_lock_owned().map_err(|_| folder_is_moving())?;
        let copy = Arc::new(FolderCopy {
            root: root.clone(),
            source,
            chunks: InOrder::new(),
            staged: Arc::default(),
        });
        let mut staged = copy.staged.clone().lock_owned().await;
        transfers.folder_copies.insert(root.clone(), &copy);
        if transfers.leaving_folders.get(&root).is_some() {
            return Err(folder_is_moving());
        }
        landing::settle_journals_of(&here, transfers, &root).await?;
        blocking(move || {
            Records::new(&here.home.folders(), &root)
                .include(&request.include)
                .map_err(folder_error)?;
            let cause = if request.for_standby { Cause::Checkpoint } else { Cause::Sync };
            let (folder, held) =
                request.meet(&here, &folders, cause)?.ok_or(Refusal::StaleTransfer)?;
            let session = Spool::new(&here)?;
            *staged = Some(Staged {
                here,
                request,
                folder,
                snapshot: None,
                session,
                next_look: Instant::now(),
                _staging: staging,
            });
            Ok((
                copy,
                Packed::of(&Held { log: Default::default(), session: Vec::new(), folder: held })?,
            ))
        })
        .await
    }

    /// A checkpoint's last chunk applies it, once `may_apply` agrees. A session goes into `vault`.
    pub(super) async fn write(
        &self,
        chunk: Chunk,
        vault: Option<Vault>,
        may_apply: impl Future<Output = Result<()>>,
    ) -> Result<Option<Applied>> {
        let (index, is_last) = (chunk.index, chunk.last);
        let take = async {
            let mut staged = self.staged.clone().lock_owned().await;
            staged = blocking(move || {
                staged.as_mut().ok_or(Refusal::StaleTransfer)?.accept(&chunk).map(|()| staged)
            })
            .await?;
            if !is_last {
                return Ok(None);
            }
            may_apply.await?;
            blocking(move || {
                let review = staged.as_mut().ok_or(Refusal::StaleTransfer)?.apply(vault)?;
                Ok(Some(Applied { review, _staged: staged }))
            })
            .await
        };
        self.chunks.take(index, take).await
    }

    /// Waits for a checkpoint that is being applied.
    pub(super) async fn close(&self) {
        self.chunks.take_no_more();
        let mut staged = self.staged.clone().lock_owned().await;
        let _ = tokio::task::spawn_blocking(move || drop(staged.take())).await;
    }
}

impl Staged {
    fn accept(&mut self, chunk: &Chunk) -> Result<()> {
        for piece in chunk.pieces.open::<Vec<Piece>>()? {
            match piece {
                Piece::Folder(part) => {
                    self.folder.accept(part).map_err(|error| self.request.refusal(error))?
                }
                Piece::Snapshot(id) => self.snapshot = Some(id),
                Piece::Session { .. } | Piece::SessionEnd(_) => self.session.add(&piece)?,
                Piece::Records(_) => return Err(Code::Refused.error("a checkpoint holds no log")),
            }
        }
        Ok(())
    }

    fn apply(&mut self, vault: Option<Vault>) -> Result<Option<Review>> {
        self.look_for_damage()?;
        let review = self.snapshot.take().map(|id| self.apply_folder(&id)).transpose()?;
        if let Some(vault) = vault {
            vault.change(|| self.session.empty_into(&vault)).context("the agent's session")??;
        }
        Ok(review)
    }

    /// After a failure the owner opens the copy again, which mends it.
    fn look_for_damage(&mut self) -> Result<()> {
        let began = Instant::now();
        // A new snapshot would hide whatever was changed before it.
        if self.snapshot.is_none() && began < self.next_look {
            return Ok(());
        }
        if !self.folder.is_intact().map_err(folder_error)? {
            return Err(Code::Busy.error("its copy of the folder has been changed"));
        }
        self.next_look = began + MAX_REST.min(began.elapsed() * REST_FACTOR);
        Ok(())
    }

    fn apply_folder(&mut self, snapshot: &TransferId) -> Result<Review> {
        let mut refusal = Ok(());
        let approve = |review: &Review| {
            refusal = match self.request.for_standby {
                true => Ok(()),
                false => guard::branch_in_a_sync(&self.request, review)
                    .and(guard::files(&self.request, review)),
            };
            refusal.as_ref().map(drop).map_err(|_| tote_folder::Error::Abandoned)
        };
        let applied = self.folder.checkpoint(&self.here.home.folders(), snapshot.as_str(), approve);
        refusal.and(applied.map_err(|error| self.request.refusal(error)))
    }
}

impl Spool {
    fn new(here: &Here) -> Result<Spool> {
        let file = tempfile::tempfile_in(&here.home.state).context(here.home.state.display())?;
        Ok(Spool { file, lengths: Vec::new(), tally: Tally::default() })
    }

    fn add(&mut self, piece: &Piece) -> Result<()> {
        let bytes = postcard::to_stdvec(piece).context("the agent's session")?;
        self.tally.add(bytes.len())?;
        self.lengths.push(bytes.len());
        self.file.write_all(&bytes).context("the agent's session")
    }

    fn empty_into(&mut self, vault: &Vault) -> Result<()> {
        self.file.rewind().context("the agent's session")?;
        for length in std::mem::take(&mut self.lengths) {
            let mut bytes = vec![0; length];
            self.file.read_exact(&mut bytes).context("the agent's session")?;
            match postcard::from_bytes(&bytes).context("the agent's session")? {
                Piece::Session { session, name, offset, bytes } => {
                    session_files::write(vault, &session, &name, offset, &bytes)?
                }
                Piece::SessionEnd(Some((session, names))) => {
                    vault.keep_only(&session, &names).context("the agent's session")?;
                }
                _ => {}
            }
        }
        self.tally = Tally::default();
        self.file.rewind().and_then(|()| self.file.set_len(0)).context("the agent's session")
    }
}
