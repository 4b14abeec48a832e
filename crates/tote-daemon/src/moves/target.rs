//! The steps that the receiving machine serves while the chat is still the source's.

use std::fs::OpenOptions;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, watch};
use tote_agents::env::Env;
use tote_agents::{Agent, Host, Place, is_annex};
use tote_core::chat::Refusal;
use tote_core::transfer::{Custody, Unfit};
use tote_core::{ChatId, Policy, SessionId, Settings};
use tote_folder::{Incoming, Offered, Placement, Records, Resolution, Review};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Context, Error, Result};

use super::Ends;
use super::ends::Transfers;
use super::protocol::{self, Chunk, Held, Outcome, Packed, Piece, Receive, SessionFile, Welcome};
use super::{folder_error, guard, landing, neighbours, placing, preflight, some_of, space};
use crate::chats::Here;
use crate::chats::{Slot, Summary};
use crate::{blocking, failpoint, lock, now};

/// For another arrival in the same folder to end.
const STAGING_WAIT: Duration = Duration::from_secs(60);
/// For the chunks before this one to come and be taken.
const TURN_WAIT: Duration = Duration::from_secs(30 * 60);
const MAX_SESSION_BYTES: u64 = 4 << 30;
const MAX_LOG_BYTES: u64 = 16 << 30;
const MAX_SESSION_PIECES: u64 = 100_000;

pub(super) struct Target {
    pub slot: Arc<Slot>,
    pub request: Receive,
    pub agent: Agent,
    pub env: Env,
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub worktree_of: Option<PathBuf>,
    /// As the chat would get them if it landed now.
    settings: Settings,
    pub staged: Mutex<Staged>,
    /// The index of the chunk whose turn it is; or why no more are taken.
    turn: watch::Sender<Result<u64>>,
    /// The agent, started ahead of its session.
    pub spare: Mutex<Option<Host>>,
    staging: Mutex<Option<OwnedMutexGuard<()>>>,
}

#[derive(Default)]
pub(super) struct Staged {
    pub folder: Option<Incoming>,
    pub has_session: bool,
    /// The session that is in the agent's store already, but for what has been added since.
    pub placed: Option<SessionId>,
    /// The latest chunk ended a round.
    pub whole: bool,
    session_bytes: u64,
    session_pieces: u64,
    log_bytes: u64,
}

pub(super) async fn receive(ends: &Ends, mut step: Receive) -> Result<Welcome> {
    let (here, id) = (&ends.here, step.offer.chat.clone());
    step.fetch.take_if(|_| ends.caller.is_link());
    let unknown = || {
        let mut summary =
            Summary::new(id.clone(), Custody::Away { owner: step.offer.source.clone() });
        summary.local.first_offered = Some(now());
        summary
    };
    let known = here.chats.get(&id).map_or_else(unknown, |slot| slot.summary());
    if known.custody == Custody::Owned {
        return Err(Unfit::StillHere.into());
    }
    let name = step.target_name(here).to_owned();
    let on_target = |error: Error| Error {
        message: format!("on {name}: {error}"),
        code: Code::Refused,
        ..error
    };
    let agent = here.config.get().agent(&step.offer.settings.agent).map_err(on_target)?;
    let env =
        here.agent_env(&id, &agent, step.fetch.as_ref().and_then(|fetch| fetch.env.clone())).await;
    let guard::Folders { root, cwd, worktree_of } =
        guard::folders(here, &step, &known, &env).await?;
    let (settings, mut warnings) =
        guard::settings(here, &step, &known, step.offer.settings.clone())?;
    agent.check_programs(settings.host, &env).map_err(Error::from).map_err(on_target)?;
    warnings.extend(neighbours(here, &id, &root));
    if step.fetch.is_none()
        && settings.policy == Policy::Ask
        && here.notify_command().await.is_empty()
    {
        warnings.push(format!("{} has no notify_command, so a permission question will wait unseen; --policy lets it answer itself", step.target_name(here)));
    }
    let known_here = agent.mcp_servers(&env, &cwd);
    let lacking: Vec<&str> = step
        .offer
        .mcp_servers
        .iter()
        .filter(|name| !known_here.contains(name))
        .map(String::as_str)
        .collect();
    if !lacking.is_empty() {
        warnings.push(format!(
            "on {} the agent will lack these MCP servers: {}",
            step.target_name(here),
            lacking.join(", ")
        ));
    }

    supersede(&ends.transfers, &id).await?;
    let staging = Mutex::new(Some(reserve(&ends.transfers, &root).await?));
    landing::settle_journals_of(here, &ends.transfers, &root).await?;
    // Not `known`: the copy may have been removed during those waits.
    let slot = here.chats.admit(here, unknown())?;
    let target = Arc::new(Target {
        slot,
        request: step,
        agent,
        env,
        root,
        cwd,
        worktree_of,
        settings,
        staged: Mutex::default(),
        turn: watch::Sender::new(Ok(0)),
        spare: Mutex::default(),
        staging,
    });
    ends.update(&target.request.transfer_id, |end| end.target = Some(target.clone()))?;
    ends.transfers.arriving.insert(id, &target);
    let surveyed = target.clone();
    let (held, started, mode_works) = tokio::join!(
        blocking(move || surveyed.survey()),
        target.start_agent(),
        target.agent.check_mode(&target.env, target.settings.mode.clone())
    );
    started.and(mode_works.map_err(Error::from)).map_err(on_target)?;
    let new_folder = lock(&target.staged).folder.as_ref().is_some_and(Incoming::is_new_folder);
    Ok(Welcome { cwd: target.cwd.to_string_lossy().into(), held: held?, new_folder, warnings })
}

/// Ends an earlier attempt to bring this chat, whose connection may have died without closing.
async fn supersede(transfers: &Transfers, chat: &ChatId) -> Result<()> {
    let Some(old) = transfers.arriving.get(chat) else { return Ok(()) };
    old.close().await;
    let _deciding = transfers.deciding.lock(old.request.transfer_id.clone()).await;
    blocking(move || {
        *lock(&old.staged) = Staged::default();
        old.leave_staging();
        Ok(())
    })
    .await
}

impl Receive {
    pub(super) fn target_name<'a>(&'a self, here: &'a Here) -> &'a str {
        self.called.as_ref().map_or(&here.hostname, |name| name.as_str())
    }
}

async fn reserve(transfers: &Transfers, root: &Path) -> Result<OwnedMutexGuard<()>> {
    let busy = |_| {
        Code::Busy
            .error(format!("another chat is being moved into {}", root.display()))
            .hint("try again when that move is done")
    };
    tokio::time::timeout(STAGING_WAIT, transfers.staging.lock(root.into())).await.map_err(busy)
}

impl Target {
    pub(super) fn place<'a>(&'a self, session: &'a SessionId) -> Place<'a> {
        Place { env: &self.env, cwd: &self.cwd, session }
    }

    pub(super) fn records(&self) -> Records {
        Records::new(&self.slot.here.home.folders(), &self.root)
    }

    /// A far machine's word is not enough to make this one trust a folder.
    pub(super) fn brings_trust(&self) -> bool {
        self.request.offer.trusted && self.request.fetch.as_ref().is_none_or(|fetch| fetch.trust)
    }

    /// For people.
    pub(super) fn name(&self) -> String {
        self.request.target_name(&self.slot.here).into()
    }

    pub(super) fn outcome(&self, review: Review) -> Outcome {
        let Review { changed, resolved, standing, mut warnings, left_behind, .. } = review;
        if !resolved.is_empty() {
            warnings.push(format!("changed on both machines: {}", resolved.join(", ")));
        }
        if !resolved.is_empty() && self.request.on_conflict == OnConflict::Merge {
            warnings.push("where their lines clash, merged files now hold conflict markers".into());
        }
        if resolved.iter().any(|name| name.contains(".git/refs/")) {
            warnings.push("`git for-each-ref refs/tote` lists the commits that lost".into());
        }
        if !standing.is_empty() {
            let (machine, names) = (self.name(), some_of(&standing));
            warnings.push(format!("changed on {machine} meanwhile, and kept so: {names}"));
        }
        Outcome { files_changed: changed.len() as u64, left_behind, warnings }
    }

    /// What this machine has of the chat already.
    fn survey(&self) -> Result<Packed> {
        let (home, id) = (&self.slot.here.home, self.request.transfer_id.as_str());
        let resolution = match self.request.on_conflict {
            OnConflict::Stop => Resolution::Stop,
            OnConflict::Merge => Resolution::Merge,
            OnConflict::Source => Resolution::Theirs,
            OnConflict::Target => Resolution::Ours,
        };
        let (offer, is_fetch) = (&self.request.offer, self.request.fetch.is_some());
        let origin = offer.origin.as_ref().filter(|_| !is_fetch).map(Packed::open).transpose()?;
        let meet = |bases: Vec<String>| {
            let place = format!("{}:{}", offer.source, offer.root);
            let offered = Offered { bases, lineage: offer.lineage.clone(), place, origin };
            let placement =
                Placement { is_users_own: is_fetch, worktree_of: self.worktree_of.clone() };
            let machines = [offer.called.clone(), self.name()];
            Incoming::meet(id, self.records(), &offered, placement, resolution, machines)
        };
        let (incoming, folder) =
            offer.bases.clone().map(meet).transpose().map_err(folder_error)?.unzip();
        lock(&self.staged).folder = incoming;
        let (vault, mut session) = (home.vault(&self.slot.id), Vec::new());
        for id in vault.sessions() {
            for (name, path) in vault.files(&id) {
                let mut hasher = blake3::Hasher::new();
                std::fs::File::open(&path)
                    .and_then(|file| hasher.update_reader(file).map(drop))
                    .context(path.display())?;
                session.push(SessionFile {
                    session: id.clone(),
                    name,
                    length: hasher.count(),
                    hash: hasher.finalize(),
                    ending: None,
                });
            }
        }
        Held { log: self.slot.summary().tip, session, folder: folder.unwrap_or_default() }.pack()
    }

    /// Shows that the agent runs here and is signed in, before the source's is disturbed.
    async fn start_agent(&self) -> Result<()> {
        let here = &self.slot.here;
        if self.settings.host == tote_core::Host::Terminal {
            return Ok(self.agent.check_ui(&self.env).await?);
        }
        let host = here.preflight(&self.slot.id, &self.agent, &self.env).await?;
        *lock(&self.spare) = Some(host);
        if !self.agent.starts_early() {
            self.send_agent_away().await;
        }
        Ok(())
    }

    async fn send_agent_away(&self) {
        let spare = lock(&self.spare).take();
        if let Some(host) = spare {
            self.slot.here.dismiss(host).await;
        }
    }

    pub(super) async fn close(&self) {
        self.take_no_more();
        self.send_agent_away().await;
    }

    /// The folder has been applied, so another chat may arrive in it.
    pub(super) fn leave_staging(&self) {
        self.take_no_more();
        lock(&self.staging).take();
    }

    pub(super) fn holds_staging(&self) -> bool {
        lock(&self.staging).is_some()
    }

    fn take_no_more(&self) {
        self.turn.send_modify(|turn| *turn = turn.clone().and(Err(Refusal::StaleTransfer.into())));
    }

    pub(super) async fn accept(self: &Arc<Self>, chunk: Chunk) -> Result<()> {
        let (index, mut turn) = (chunk.index, self.turn.subscribe());
        let is_due = |turn: &Result<u64>| !turn.as_ref().is_ok_and(|turn| *turn < index);
        let _ = tokio::time::timeout(TURN_WAIT, turn.wait_for(is_due)).await;
        if turn.borrow().clone()? != index {
            return Err(Refusal::StaleTransfer.into());
        }
        let target = self.clone();
        let outcome = match blocking(move || target.stage(&chunk)).await {
            Ok(lines) if lines.is_empty() => Ok(()),
            Ok(lines) => self.slot.extend_copy(lines).await,
            Err(error) => Err(error),
        };
        self.turn
            .send_modify(|turn| *turn = outcome.clone().and(turn.clone()).map(|turn| turn + 1));
        outcome
    }

    /// Returns the chunk's records.
    fn stage(&self, chunk: &Chunk) -> Result<Vec<String>> {
        let (mut staged, mut lines) = (lock(&self.staged), Vec::new());
        let too_much = |what| Code::Refused.error(format!("the other machine sent {what}"));
        for piece in chunk.pieces.open::<Vec<Piece>>()? {
            match piece {
                Piece::Folder(part) => staged
                    .folder
                    .as_mut()
                    .ok_or_else(|| too_much("files that it had not offered"))?
                    .accept(part)
                    .map_err(folder_error)?,
                Piece::Session { session, name, offset, bytes } => {
                    staged.session_bytes += bytes.len() as u64;
                    staged.session_pieces += 1;
                    if staged.session_bytes > MAX_SESSION_BYTES
                        || staged.session_pieces > MAX_SESSION_PIECES
                    {
                        return Err(too_much("a session of over 4 GiB or 100,000 files"));
                    }
                    staged.placed.take_if(|_| offset == 0 && !is_annex(&name));
                    self.write_session(&session, &name, offset, &bytes)?;
                }
                Piece::SessionEnd(None) => staged.has_session = false,
                Piece::SessionEnd(Some((session, names))) => {
                    staged.has_session = !names.is_empty();
                    let shrank = self
                        .slot
                        .here
                        .home
                        .vault(&self.slot.id)
                        .keep_only(&session, &names)
                        .context("the agent's session")?;
                    staged.placed.take_if(|_| shrank);
                }
                Piece::Records(more) => lines.extend(more),
            }
        }
        staged.whole = chunk.last;
        staged.log_bytes += lines.iter().map(|line| line.len() as u64).sum::<u64>();
        if staged.log_bytes > MAX_LOG_BYTES {
            Err(too_much("a log of over 16 GiB"))
        } else {
            Ok(lines)
        }
    }

    fn write_session(
        &self,
        session: &SessionId,
        name: &str,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let Some(path) = self.slot.here.home.vault(&self.slot.id).path(session, name) else {
            return Err(Code::Refused.error(format!(
                "the other machine sent the session file {name:?}, which leads outside"
            )));
        };
        let write = || {
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let file = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)?;
            if offset > file.metadata()?.len() {
                return Err(std::io::Error::other("the other machine left a gap in it"));
            }
            file.write_all_at(bytes, offset)?;
            file.set_len(offset + bytes.len() as u64)?;
            file.sync_data()
        };
        write().context(path.display())
    }
}

pub(super) async fn write(ends: &Ends, step: protocol::Write) -> Result<()> {
    ends.get(&step.transfer_id, |end| end.target)?.accept(step.chunk).await?;
    failpoint::reach(&ends.here.home, "staged");
    Ok(())
}

pub(super) async fn check(ends: &Ends, step: protocol::Check) -> Result<Outcome> {
    let target = ends.get(&step.transfer_id, |end| end.target)?;
    let mut session = None;
    // Where its memory belongs may depend on a repository that is not here yet.
    let place_is_known = target.cwd == target.root || target.cwd.exists();
    if !step.dry_run
        && place_is_known
        && target.worktree_of.is_none()
        && target.agent.takes_session_early()
        && target.slot.peek(|known| known.is_away() && !known.local.forked)
    {
        session = target.slot.open().await?.chat().history().resumable().cloned();
    }
    let reviewing = target.clone();
    let outcome = blocking(move || {
        let target = reviewing;
        let mut staged = lock(&target.staged);
        let review = staged
            .folder
            .as_ref()
            .map(Incoming::review)
            .transpose()
            .map_err(folder_error)?
            .unwrap_or_default();
        guard::files(&target.request, &review)?;

        let placed = session
            .filter(|session| staged.has_session && placing::restore(&target, session).is_ok());
        // The agent's store may have been too full to take it.
        let unplaced = if placed.is_some() { 0 } else { staged.session_bytes };
        space::ensure(&target, 0, 0, unplaced)?;
        staged.placed = placed;
        Ok(target.outcome(review))
    })
    .await?;
    if target.settings.host == tote_core::Host::Terminal && !target.request.anyway {
        preflight::check_ui(&target, &target.settings, &ends.transfers.preflight).await?;
    }
    Ok(outcome)
}
