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
use tote_folder::{Incoming, Placement, Records, Resolution, Review};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Context, Error, Result};

use super::protocol::{self, Chunk, Held, Outcome, Packed, Piece, Receive, SessionFile, Welcome};
use super::{folder_error, guard, landing, neighbours, preflight, some_of};
use crate::chats::{Slot, Summary};
use crate::daemon::Daemon;
use crate::server::Peer;
use crate::{blocking, failpoint, lock};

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
    /// The index of the chunk whose turn it is; `None` once one has failed.
    turn: watch::Sender<Option<u64>>,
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

pub(crate) async fn receive(peer: &Peer, mut step: Receive) -> Result<Welcome> {
    let (daemon, id) = (&peer.daemon, step.offer.chat.clone());
    step.fetch.take_if(|_| peer.is_link());
    let unknown = || Summary::new(id.clone(), Custody::Away { owner: step.offer.source.clone() });
    let known = daemon.chats.get(&id).map_or_else(unknown, |slot| slot.summary());
    if known.custody == Custody::Owned {
        return Err(Unfit::StillHere.into());
    }
    let name = step.target_name(daemon).to_owned();
    let here = |error: Error| Error {
        message: format!("on {name}: {error}"),
        code: Code::Refused,
        ..error
    };
    let agent = daemon.config.get().agent(&step.offer.settings.agent).map_err(here)?;
    let env = daemon
        .agent_env(&id, &agent, step.fetch.as_ref().and_then(|fetch| fetch.env.clone()))
        .await;
    let guard::Folders { root, cwd, worktree_of } =
        guard::folders(daemon, &step, &known, &env).await?;
    let (settings, mut warnings) =
        guard::settings(daemon, &step, &known, step.offer.settings.clone())?;
    crate::requests::check_program(&agent, settings.host, &env).map_err(here)?;
    warnings.extend(neighbours(daemon, &id, &root));
    if step.fetch.is_none()
        && settings.policy == Policy::Ask
        && daemon.notify_command().await.is_empty()
    {
        warnings.push(format!("{} has no notify_command, so a permission question will wait unseen; --policy lets it answer itself", step.target_name(daemon)));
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
            step.target_name(daemon),
            lacking.join(", ")
        ));
    }

    supersede(daemon, &id).await?;
    let staging = Mutex::new(Some(reserve(daemon, &root).await?));
    landing::settle_journals_of(daemon, &root).await?;
    let slot = daemon.chats.admit(daemon, known)?;
    let (staged, spare, turn) = (Mutex::default(), Mutex::default(), watch::Sender::new(Some(0)));
    let target = Arc::new(Target {
        slot,
        request: step,
        agent,
        env,
        root,
        cwd,
        worktree_of,
        settings,
        staged,
        turn,
        spare,
        staging,
    });
    peer.transfers.update(&target.request.transfer_id, |end| end.target = Some(target.clone()))?;
    lock(&daemon.moves.arriving).insert(id, Arc::downgrade(&target));
    let surveyed = target.clone();
    let (held, started, mode_works) = tokio::join!(
        blocking(move || surveyed.survey()),
        target.start_agent(),
        target.agent.check_mode(&target.env, target.settings.mode.clone())
    );
    started.and(mode_works.map_err(Error::from)).map_err(here)?;
    let new_folder = lock(&target.staged).folder.as_ref().is_some_and(Incoming::is_new_folder);
    Ok(Welcome { cwd: target.cwd.to_string_lossy().into(), held: held?, new_folder, warnings })
}

/// Ends an earlier attempt to bring this chat, whose connection may have died without closing.
async fn supersede(daemon: &Daemon, chat: &ChatId) -> Result<()> {
    let Some(old) = lock(&daemon.moves.arriving).remove(chat).and_then(|old| old.upgrade()) else {
        return Ok(());
    };
    old.close().await;
    let _deciding = daemon.moves.deciding.lock().await;
    blocking(move || {
        *lock(&old.staged) = Staged::default();
        old.leave_staging();
        Ok(())
    })
    .await
}

impl Receive {
    pub(super) fn target_name<'a>(&'a self, daemon: &'a Daemon) -> &'a str {
        self.called.as_ref().map_or(&daemon.hostname, |name| name.as_str())
    }
}

async fn reserve(daemon: &Daemon, root: &Path) -> Result<OwnedMutexGuard<()>> {
    let area = {
        let mut areas = lock(&daemon.moves.staging);
        areas.retain(|_, area| area.strong_count() > 0);
        let area = areas.get(root).and_then(|area| area.upgrade()).unwrap_or_default();
        areas.insert(root.to_owned(), Arc::downgrade(&area));
        area
    };
    let busy = |_| {
        Code::Busy
            .error(format!("another chat is being moved into {}", root.display()))
            .hint("try again when that move is done")
    };
    tokio::time::timeout(STAGING_WAIT, area.lock_owned()).await.map_err(busy)
}

impl Target {
    pub(super) fn place<'a>(&'a self, session: &'a SessionId) -> Place<'a> {
        Place { env: &self.env, cwd: &self.cwd, session }
    }

    pub(super) fn records(&self) -> Records {
        Records::new(&self.slot.daemon.home.folders(), &self.root)
    }

    /// A far machine's word is not enough to make this one trust a folder.
    pub(super) fn brings_trust(&self) -> bool {
        self.request.offer.trusted && self.request.fetch.as_ref().is_none_or(|fetch| fetch.trust)
    }

    /// For people.
    pub(super) fn name(&self) -> String {
        self.request.target_name(&self.slot.daemon).into()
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
        let (home, id) = (&self.slot.daemon.home, self.request.transfer_id.as_str());
        let resolution = match self.request.on_conflict {
            OnConflict::Stop => Resolution::Stop,
            OnConflict::Merge => Resolution::Merge,
            OnConflict::Source => Resolution::Theirs,
            OnConflict::Target => Resolution::Ours,
        };
        let incoming = |bases: &Vec<String>| {
            let machines = [self.request.offer.called.clone(), self.name()];
            Incoming::new(id, self.records(), bases, resolution, machines)
        };
        let (incoming, folder) = self
            .request
            .offer
            .bases
            .as_ref()
            .map(incoming)
            .transpose()
            .map_err(folder_error)?
            .unzip();
        let placement = Placement {
            is_users_own: self.request.fetch.is_some(),
            worktree_of: self.worktree_of.clone(),
        };
        lock(&self.staged).folder = incoming.map(|incoming| incoming.placed(placement));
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
        let daemon = &self.slot.daemon;
        if self.settings.host == tote_core::Host::Terminal {
            return Ok(self.agent.check_ui(&self.env).await?);
        }
        let host = daemon.audition(&self.slot.id, &self.agent, &self.env).await?;
        *lock(&self.spare) = Some(host);
        if !self.agent.starts_early() {
            self.send_agent_away().await;
        }
        Ok(())
    }

    async fn send_agent_away(&self) {
        let spare = lock(&self.spare).take();
        if let Some(host) = spare {
            self.slot.daemon.dismiss(host).await;
        }
    }

    pub(super) async fn close(&self) {
        self.turn.send_replace(None);
        self.send_agent_away().await;
    }

    /// The folder has been applied, so another chat may arrive in it.
    pub(super) fn leave_staging(&self) {
        self.turn.send_replace(None);
        lock(&self.staging).take();
    }

    pub(super) async fn accept(self: &Arc<Self>, chunk: Chunk) -> Result<()> {
        let (index, mut turn) = (chunk.index, self.turn.subscribe());
        let waiting = async {
            turn.wait_for(|turn| turn.is_none_or(|turn| turn >= index))
                .await
                .is_ok_and(|turn| *turn == Some(index))
        };
        if tokio::time::timeout(TURN_WAIT, waiting).await != Ok(true) {
            return Err(Refusal::StaleTransfer.into());
        }
        let target = self.clone();
        let mut outcome = Ok(());
        match blocking(move || target.stage(&chunk)).await {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => outcome = self.slot.extend_copy(lines).await,
            Err(error) => outcome = Err(error),
        }
        self.turn.send_modify(|turn| *turn = turn.filter(|_| outcome.is_ok()).map(|turn| turn + 1));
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
                        .daemon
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
        let Some(path) = self.slot.daemon.home.vault(&self.slot.id).path(session, name) else {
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

pub(crate) async fn write(peer: &Peer, step: protocol::Write) -> Result<()> {
    peer.transfers.get(&step.transfer_id, |end| end.target)?.accept(step.chunk).await?;
    failpoint::reach(&peer.daemon.home, "staged");
    Ok(())
}

pub(crate) async fn check(peer: &Peer, step: protocol::Check) -> Result<Outcome> {
    let target = peer.transfers.get(&step.transfer_id, |end| end.target)?;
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

        staged.placed = session
            .filter(|session| staged.has_session && landing::restore(&target, session).is_ok());
        Ok(target.outcome(review))
    })
    .await?;
    if target.settings.host == tote_core::Host::Terminal && !target.request.anyway {
        preflight::check_ui(&target, &target.settings).await?;
    }
    Ok(outcome)
}
