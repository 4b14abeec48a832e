//! The standby's side of checkpoints: its copy of a folder, and the replicas of that folder's chats.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tote_agents::Vault;
use tote_core::chat::Refusal;
use tote_core::{ChatId, Host, MachineId, Settings, TransferId};
use tote_folder::{Holdings, Incoming, Records, Review};
use tote_rpc::{Code, Context, Error, Result};

use super::sender::folder_is_moving;
use crate::blocking;
use crate::chats::{Here, Replica, Slot};
use crate::moves::in_order::InOrder;
use crate::moves::protocol::{self, Chunk, Held, Packed, Piece, Receive, Welcome};
use crate::moves::session_files::{self, Tally};
use crate::moves::target::{Target, Vetted, vet};
use crate::moves::{Ends, folder_error, guard, landing, neighbours, preflight};

/// A folder that an owner keeps up to date, for as long as its connection lasts.
pub(in crate::moves) struct FolderCopy {
    root: PathBuf,
    owner: MachineId,
    chunks: InOrder,
    /// Locked until a checkpoint is whole. None once the copy is closed.
    staged: Arc<Mutex<Option<Staged>>>,
}

struct Staged {
    folder: Incoming,
    /// The id that the owner has given to what it has sent of the folder.
    snapshot: Option<TransferId>,
    session: Spool,
    _staging: OwnedMutexGuard<()>,
}

/// A session's pieces, which wait for the rest of their checkpoint: a link that fails must not
/// leave a session torn, or ahead of its folder.
struct Spool {
    file: File,
    lengths: Vec<usize>,
    tally: Tally,
}

impl FolderCopy {
    /// Waits for a checkpoint that is being applied.
    pub(in crate::moves) async fn close(&self) {
        self.chunks.take_no_more();
        let mut staged = self.staged.clone().lock_owned().await;
        let _ = tokio::task::spawn_blocking(move || drop(staged.take())).await;
    }
}

/// An owner has no say in the ways of a move that only this machine's own courier has.
fn from_an_owner(terms: Receive) -> Receive {
    Receive { fetch: None, ..terms }
}

pub(in crate::moves) async fn open_folder(
    ends: &Ends,
    step: protocol::OpenFolder,
) -> Result<Packed> {
    let (here, transfers) = (ends.here.clone(), &ends.transfers);
    let Vetted { request, folders, .. } = vet(&here, from_an_owner(step.terms), None).await?;
    let (root, id) = (folders.root.clone(), request.transfer_id.clone());
    refuse_if_in_use(&here, &request.offer.chat, &folders.root)?;
    // Its connection may have died without closing.
    if let Some(old) =
        transfers.folder_copies.get(&root).filter(|old| old.owner == request.offer.source)
    {
        old.close().await;
    }
    let staging =
        transfers.staging.of(root.clone()).try_lock_owned().map_err(|_| folder_is_moving())?;
    let copy = Arc::new(FolderCopy {
        root: root.clone(),
        owner: request.offer.source.clone(),
        chunks: InOrder::new(),
        staged: Arc::default(),
    });
    let mut staged = copy.staged.clone().lock_owned().await;
    transfers.folder_copies.insert(root.clone(), &copy);
    if transfers.leaving_folders.get(&root).is_some() {
        return Err(folder_is_moving());
    }
    ends.update(&id, |carried| carried.folder_copy = Some(copy))?;
    landing::settle_journals_of(&here, transfers, &root).await?;
    blocking(move || {
        Records::new(&here.home.folders(), &root)
            .include(&request.include)
            .map_err(folder_error)?;
        let (folder, held) = request.meet(&here, &folders)?.ok_or(Refusal::StaleTransfer)?;
        let session = Spool::new(&here)?;
        *staged = Some(Staged { folder, snapshot: None, session, _staging: staging });
        Held { log: Default::default(), session: Vec::new(), folder: held }.pack()
    })
    .await
}

/// Files must not change under an agent that is at work.
fn refuse_if_in_use(here: &Here, chat: &ChatId, root: &std::path::Path) -> Result<()> {
    match neighbours(here, chat, root).pop() {
        Some(neighbour) => {
            Err(Code::Refused.error(neighbour).hint("bring that chat here, or move this one there"))
        }
        None => Ok(()),
    }
}

pub(in crate::moves) async fn join(ends: &Ends, step: protocol::Join) -> Result<Welcome> {
    let here = &ends.here;
    let copy = ends.get(&step.terms.transfer_id, |carried| carried.folder_copy)?;
    let mut terms = from_an_owner(step.terms);
    (terms.offer.bases, terms.offer.lineage) = (Some(Vec::new()), Vec::new());
    let _replica = ends.transfers.replicas.lock(terms.offer.chat.clone()).await;
    let vetted = vet(here, terms, Some(copy.root.clone())).await?;
    let warnings = vetted.warnings.clone();
    let Target { slot, request, root, cwd, settings, .. } = Target::new(here, vetted)?;
    let cwd: String = cwd.to_string_lossy().into();
    let (terms, earlier) =
        (serde_json::to_value(&request).context("a replica")?, slot.summary().local.replica);
    let (cover, earlier) = (
        earlier.as_ref().and_then(|old| old.cover.clone()),
        earlier.filter(|old| old.root == root),
    );
    let replica = Replica {
        owner: request.offer.called,
        settings: Settings { cwd: cwd.clone(), ..settings },
        terms,
        root,
        checkpoint: earlier.as_ref().and_then(|earlier| earlier.checkpoint),
        left_behind: earlier.map(|earlier| earlier.left_behind).unwrap_or_default(),
        cover,
    };
    slot.change_local(|local| local.replica = Some(replica)).await?;
    let vault = here.home.vault(&slot.id);
    let session = blocking(move || session_files::held_in(&vault)).await?;
    let held = Held { log: slot.summary().tip, session, folder: Holdings::default() }.pack()?;
    Ok(Welcome { cwd, held, new_folder: false, warnings })
}

pub(super) fn find(here: &Here, chat: &ChatId) -> Result<(Arc<Slot>, Replica)> {
    let slot = here.chats.get(chat);
    let replica = slot.as_ref().and_then(|slot| {
        slot.peek(|summary| summary.local.replica.clone().filter(|_| summary.is_away()))
    });
    slot.zip(replica).ok_or_else(|| Code::Refused.error("the standby no longer has its replica"))
}

/// The checks of a move, made again on what the owner last said.
pub(super) async fn vet_again(
    here: &Here,
    slot: &Slot,
    replica: &Replica,
    may_rename: bool,
) -> Result<Vetted> {
    let mut terms: Receive = serde_json::from_value(replica.terms.clone()).context("a replica")?;
    let name = &mut terms.offer.settings.name;
    if may_rename && here.chats.name_is_taken(name, Some(&slot.id)) {
        *name = here.chats.free_name(name);
    }
    vet(here, terms, Some(replica.root.clone())).await
}

pub(in crate::moves) async fn check(ends: &Ends, step: protocol::CheckReplica) -> Result<()> {
    let (slot, replica) = find(&ends.here, &step.chat)?;
    let target = Target::new(&ends.here, vet_again(&ends.here, &slot, &replica, false).await?)?;
    let started = target.try_agent().await;
    target.close().await;
    started?;
    if target.settings.host == Host::Terminal {
        preflight::check_ui(&target, &target.settings, &ends.transfers.preflight).await?;
    }
    Ok(())
}

pub(in crate::moves) async fn write(ends: &Ends, step: protocol::WriteCheckpoint) -> Result<bool> {
    let protocol::WriteCheckpoint { transfer_id, chat, seq, chunk } = step;
    let copy = ends.get(&transfer_id, |carried| carried.folder_copy)?;
    let index = chunk.index;
    let take = async {
        let mut staged = copy.staged.clone().lock_owned().await;
        let (slot, replica) = find(&ends.here, &chat)?;
        if replica.root != copy.root {
            return Err(Refusal::StaleTransfer.into());
        }
        refuse_if_in_use(&ends.here, &chat, &copy.root)?;
        let (here, is_last) = (ends.here.clone(), chunk.last);
        let (_staged, review) = blocking(move || {
            let open = staged.as_mut().ok_or(Refusal::StaleTransfer)?;
            open.accept(&chunk)?;
            let review = if is_last { open.apply(&here, &chat)? } else { None };
            Ok((staged, review))
        })
        .await?;
        if is_last {
            slot.change_local(|local| {
                let Some(replica) = &mut local.replica else { return };
                replica.checkpoint = Some(seq);
                if let Some(review) = &review {
                    replica.left_behind = review.left_behind.clone();
                }
            })
            .await?;
        }
        let mut changed = review.iter().flat_map(|review| &review.changed);
        Ok(changed.any(|path| guard::runs_unasked(&path.to_string().to_lowercase())))
    };
    copy.chunks.take(index, take).await
}

impl Staged {
    fn accept(&mut self, chunk: &Chunk) -> Result<()> {
        for piece in chunk.pieces.open::<Vec<Piece>>()? {
            match piece {
                Piece::Folder(part) => self.folder.accept(part).map_err(standby_error)?,
                Piece::Snapshot(id) => self.snapshot = Some(id),
                Piece::Session { .. } | Piece::SessionEnd(_) => self.session.add(&piece)?,
                Piece::Records(_) => return Err(Code::Refused.error("a checkpoint holds no log")),
            }
        }
        Ok(())
    }

    /// None if the folder has not changed.
    fn apply(&mut self, here: &Here, chat: &ChatId) -> Result<Option<Review>> {
        let apply = |id: TransferId| self.folder.checkpoint(&here.home.folders(), id.as_str());
        let review = self.snapshot.take().map(apply).transpose().map_err(standby_error)?;
        self.session.empty_into(&here.home.vault(chat))?;
        Ok(review)
    }
}

/// A move's flags are no help here.
fn standby_error(error: tote_folder::Error) -> Error {
    let is_conflict = matches!(error, tote_folder::Error::Conflict(_));
    let error = folder_error(error);
    let hint = "give the standby another folder with --cwd, or settle it once with `tote move --on-conflict`";
    match error.code {
        _ if is_conflict => {
            Error { message: "some files were changed on both machines".into(), ..error }.hint(hint)
        }
        Code::Conflict => error.hint(hint),
        _ => error,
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
