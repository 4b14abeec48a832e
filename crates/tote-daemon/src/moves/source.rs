//! The steps that the machine which has the chat serves.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tote_agents::{Checkout, env};
use tote_core::TransferId;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::{Custody, Unfit};
use tote_folder::{Outgoing, Records};
use tote_rpc::api::FileChange;
use tote_rpc::{Code, Context, Error, Result};

use super::feed::{Feed, Session};
use super::protocol::{self, Aborted, Begun, Chunk, Held, Load, Offer, Sealing};
use super::{folder_error, in_doubt, neighbours, some_of};
use crate::chats::Slot;
use crate::daemon::Daemon;
use crate::requests::route::find_here;
use crate::server::Peer;
use crate::store::tables;
use crate::{blocking, failpoint, lock, now, random_id};

/// After a longer wait for the pause the courier's lid may be shut, and a seal would leave the chat
/// in doubt where silence gives it back.
const STILL_THERE: Duration = Duration::from_secs(2);
const ABORTS_KEPT: usize = 1024;

pub(super) struct Source {
    slot: Arc<Slot>,
    root: PathBuf,
    /// None if the files stay.
    folder: Option<(Records, Vec<String>)>,
    feed: Arc<Mutex<Option<Feed>>>,
    round: tokio::sync::Mutex<Option<Round>>,
}

struct Round {
    number: u32,
    /// It began after the pause did, so nothing can be missing from it.
    paused: bool,
    over: bool,
    chunks: mpsc::Receiver<Result<Chunk>>,
}

pub(crate) async fn prepare(peer: &Peer, step: protocol::Prepare) -> Result<Offer> {
    let (daemon, slot) = (&peer.daemon, find_here(peer, &step.chat)?);
    let mut open = slot.open().await?;
    let (settings, env) = (open.chat().history().settings.clone(), open.session_env().await?);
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
    let came_to = open
        .local
        .came_to
        .clone()
        .filter(|folder| step.sync && *folder != Path::new(&settings.cwd));
    drop(open);
    let (cwd, home) = (PathBuf::from(&settings.cwd), daemon.user_home());
    let root = if step.sync { root_of(&cwd, &home).await? } else { cwd.clone() };
    let folder = step.sync.then(|| travelling(daemon, &root, &step.include)).transpose()?;
    let agent = daemon.config.get().agent(&settings.agent)?;
    let from_editor = slot
        .surroundings()
        .await
        .mcp_servers
        .into_iter()
        .filter_map(|server| server["name"].as_str().map(String::from));
    let remembered = folder.as_ref().map(|(records, _)| records.include(&[]));
    let mut warnings = neighbours(daemon, &slot.id, &root);
    let earlier_root = match came_to {
        Some(folder) => Some(root_of(&folder, &home).await?).filter(|earlier| *earlier != root),
        None => None,
    };
    if let Some(earlier) = earlier_root.clone() {
        warnings.extend(changes_left_in(daemon, earlier, &root).await);
    }
    let offer = Offer {
        arrived_in: earlier_root.map(|earlier| daemon.homely(&earlier)),
        trusted: agent.trusts(&env, &cwd),
        mcp_servers: agent.mcp_servers(&env, &cwd).into_iter().chain(from_editor).collect(),
        chat: slot.id.clone(),
        source: daemon.id.clone(),
        called: daemon.hostname.clone(),
        settings,
        root: daemon.homely(&outside_stores(&root, &home)),
        within: cwd.strip_prefix(&root).unwrap_or(Path::new("")).to_string_lossy().into(),
        bases: folder.as_ref().map(|(records, _)| records.base_ids()),
        include: remembered.transpose().map_err(folder_error)?.unwrap_or_default(),
        warnings,
    };
    let source = Source { slot, root, folder, feed: Arc::default(), round: Default::default() };
    peer.transfers.update(&step.transfer_id, |end| end.source = Some(Arc::new(source)))?;
    Ok(offer)
}

/// A warning about the checkout that the agent has left, which does not travel.
async fn changes_left_in(daemon: &Daemon, root: PathBuf, travels: &Path) -> Option<String> {
    let (records, include) = travelling(daemon, &root, &[]).ok()?;
    let base = records.base_ids().into_iter().next()?;
    let changes =
        blocking(move || Outgoing::changes_since(&records, &base, &include).map_err(folder_error));
    let paths = changes.await.ok()?.into_iter().map(|(path, _)| path);
    let files: Vec<String> = paths
        .filter(|path| !path.contains(".git/") && !root.join(path).starts_with(travels))
        .collect();
    (!files.is_empty()).then(|| {
        format!(
            "only the agent's worktree travels; these changes stay in {} on {}: {}",
            root.display(),
            daemon.hostname,
            some_of(&files)
        )
    })
}

/// Codex keeps its worktrees in its own store, where no machine takes a folder. Elsewhere such a
/// worktree goes beside its repository.
fn outside_stores(root: &Path, home: &Path) -> PathBuf {
    let Ok(inside) = root.strip_prefix(home) else { return root.into() };
    let linked = Checkout::around(root)
        .filter(|checkout| checkout.is_linked() && inside.to_string_lossy().starts_with('.'));
    let tag = &blake3::hash(inside.as_os_str().as_encoded_bytes()).to_hex()[..6];
    linked.map_or(root.into(), |checkout| format!("{}-{tag}", checkout.main.display()).into())
}

pub(super) async fn root_of(cwd: &Path, home: &Path) -> Result<PathBuf> {
    let (cwd, home) = (cwd.to_owned(), home.to_owned());
    blocking(move || Ok(tote_folder::root_of(&cwd, &home))).await
}

/// The folder's records, and the ignored files that travel all the same.
fn travelling(daemon: &Daemon, root: &Path, include: &[String]) -> Result<(Records, Vec<String>)> {
    let refuse = |why| {
        Err(Code::Refused
            .error(format!("{} cannot be carried: {why}", root.display()))
            .hint("move the chat without its files with --no-sync"))
    };
    if daemon.user_home().starts_with(root) {
        return refuse("it is a home folder, or holds one");
    } else if daemon.home.state.canonicalize().is_ok_and(|state| state.starts_with(root)) {
        return refuse("it holds tote's own state");
    } else if !root.is_dir() {
        return refuse("it is gone");
    }
    let records = Records::new(&daemon.home.folders(), root);
    let include = [
        records.include(include).map_err(folder_error)?,
        daemon.config.get().folder.include.clone(),
    ]
    .concat();
    Ok((records, include))
}

pub(crate) async fn plan(peer: &Peer, step: protocol::Plan) -> Result<Load> {
    let source = peer.transfers.get(&step.transfer_id, |end| end.source)?;
    let daemon = peer.daemon.clone();
    blocking(move || {
        let (held, chat) = (Held::unpack(&step.held)?, source.slot.id.clone());
        let with_annexes = held.takes_annexes();
        if !daemon.store.read_blocking(|db| tables::starts_with(db, &chat, held.log))? {
            return Err(Error::from(Unfit::BrokenLog)
                .hint("remove the old copy on the target, by running `tote rm here:CHAT` there"));
        }
        let outgoing = |(records, include): &(Records, Vec<String>)| {
            Outgoing::new(step.transfer_id.as_str(), records.clone(), include, held.folder)
        };
        let mut folder = source.folder.as_ref().map(outgoing).transpose().map_err(folder_error)?;
        let round = folder
            .as_mut()
            .map(Outgoing::measure)
            .transpose()
            .map_err(folder_error)?
            .unwrap_or_default();
        let (store, vault) = (daemon.store.clone(), daemon.home.vault(&chat));
        *lock(&source.feed) = Some(Feed {
            chat,
            store,
            vault,
            folder,
            folder_only: step.folder_only,
            with_annexes,
            log_sent: held.log.seq,
            session_sent: held.session,
            chunks_sent: 0,
        });
        let tote_folder::Round { files, bytes, left_behind, warnings, has_filters } = round;
        Ok(Load { files, bytes, left_behind, warnings, has_filters })
    })
    .await
}

pub(crate) async fn read(peer: &Peer, step: protocol::Read) -> Result<Option<Chunk>> {
    let source = peer.transfers.get(&step.transfer_id, |end| end.source)?;
    Ok(source.next(&step.transfer_id, step.round).await?.0)
}

impl Source {
    /// Also says whether the target can now have everything.
    async fn next(&self, id: &TransferId, number: u32) -> Result<(Option<Chunk>, bool)> {
        let mut current = self.round.lock().await;
        let round = match &mut *current {
            Some(round) if round.number == number => round,
            Some(round) if !round.over => {
                return Err(Code::Refused.error("the last round is not over"));
            }
            other => other.insert(self.start_round(id, number).await?),
        };
        let chunk = match round.over {
            true => None,
            false => Some(round.chunks.recv().await.ok_or(Refusal::StaleTransfer)??),
        };
        round.over = chunk.as_ref().is_none_or(|chunk| chunk.last);
        Ok((chunk, round.over && round.paused))
    }

    async fn start_round(&self, id: &TransferId, number: u32) -> Result<Round> {
        let mut open = self.slot.open().await?;
        let env = open.session_env().await?;
        let paused = open.chat().paused(now()).is_some_and(|paused| paused.transfer_id == *id);
        let history = open.chat().history();
        let agent = self.slot.daemon.config.get().agent(&history.settings.agent)?;
        let session = history.resumable().map(|id| Session {
            id: id.clone(),
            agent,
            env,
            cwd: history.settings.cwd.clone().into(),
        });
        let ((out, chunks), feed) = (mpsc::channel(4), self.feed.clone());
        tokio::task::spawn_blocking(move || {
            if let Some(Err(error)) =
                lock(&feed).as_mut().map(|feed| feed.round(session.as_ref(), paused, &out))
            {
                let _ = out.blocking_send(Err(error));
            }
        });
        Ok(Round { number, paused, over: false, chunks })
    }
}

pub(crate) async fn begin(peer: &Peer, step: protocol::Begin) -> Result<Begun> {
    let asked = Instant::now();
    let (slot, id) = (find_here(peer, &step.chat)?, step.transfer_id.unwrap_or_else(random_id));
    peer.transfers.update(&id, |end| end.begun = Some(slot.clone()))?;
    let begun = slot
        .open()
        .await?
        .attempt(None, |chat, now| chat.begin(id.clone(), step.interrupt, now))
        .await?;
    if let Err(refusal) = begun {
        lock(&peer.transfers.0).retain(|known, end| *known != id || end.source.is_some());
        let error = Error::from(refusal.clone());
        return Err(if refusal == Refusal::TurnRunning {
            error.hint(r#"say how to cut it, with `interrupt`: true or "safe""#)
        } else {
            error
        });
    }
    slot.set_attended(true);
    failpoint::reach(&peer.daemon.home, "begun");
    let outcome = |chat: &Chat| {
        if chat.transfer() == Some(&id) { chat.paused(now()).map(Some) } else { Some(None) }
    };
    let paused = tokio::select! {
        paused = slot.until_chat(outcome) => paused?,
        () = peer.gone() => None,
    };
    failpoint::reach(&peer.daemon.home, "paused");
    let mut paused = paused
        .ok_or_else(|| Code::Refused.error("the move was called off before the chat had paused"))?;
    let (mut sealing, since) = (None, Instant::now());
    if let Some(step) = step.then.filter(|_| asked.elapsed() < STILL_THERE) {
        sealing = Some(seal(peer, step).await?);
    }
    paused.paused_ms += since.elapsed().as_millis() as u64;
    Ok(Begun { paused, sealing })
}

pub(crate) async fn hold(peer: &Peer, step: protocol::Hold) -> Result<()> {
    let slot = peer.transfers.get(&step.transfer_id, |end| end.begun)?;
    slot.observe(|open, now| open.chat().keep_paused(&step.transfer_id, now)).await;
    Ok(())
}

pub(crate) async fn seal(peer: &Peer, step: protocol::SealUp) -> Result<Sealing> {
    let id = step.transfer_id;
    let source = peer.transfers.get(&id, |end| end.source)?;
    let (chunk, complete) = source.next(&id, step.round).await?;
    if !complete {
        return Ok(Sealing { seal: None, chunk });
    }
    let mut open = source.slot.open().await?;
    if lock(&peer.daemon.moves.called_off).contains(&id) {
        return Err(Refusal::StaleTransfer.into());
    }
    open.local.root = Some(source.root.clone());
    open.local.left_by = source.folder.as_ref().map(|_| id.clone());
    if let Some((records, _)) = source.folder.clone() {
        let id = id.clone();
        blocking(move || records.confirm(id.as_str()).map_err(folder_error)).await?;
    }
    failpoint::reach(&peer.daemon.home, "before-seal");
    let seal = open.attempt(None, |chat, _| chat.seal(&id, &step.target)).await??;
    failpoint::reach(&peer.daemon.home, "sealed");
    Ok(Sealing { seal: Some(seal), chunk })
}

fn leaving_by(daemon: &Daemon, id: &TransferId) -> Option<Arc<Slot>> {
    daemon.chats.matching(|summary| summary.transfer.as_ref() == Some(id)).pop()
}

pub(crate) async fn commit(peer: &Peer, step: protocol::Commit) -> Result<()> {
    let Some(slot) = leaving_by(&peer.daemon, &step.transfer_id) else { return Ok(()) };
    failpoint::reach(&peer.daemon.home, "before-commit");
    let mut open = slot.open().await?;
    let commit = |chat: &mut Chat, _| {
        chat.commit(&step.transfer_id);
        Ok::<(), Refusal>(())
    };
    open.attempt(None, commit).await??;
    failpoint::reach(&peer.daemon.home, "committed");
    if let Some(root) = &open.local.root {
        super::landing::tidy_later(Records::new(&peer.daemon.home.folders(), root));
    }
    Ok(())
}

pub(crate) async fn abort(peer: &Peer, step: protocol::Abort) -> Result<Aborted> {
    {
        let mut called_off = lock(&peer.daemon.moves.called_off);
        called_off.truncate(ABORTS_KEPT);
        called_off.push_front(step.transfer_id.clone());
    }
    if let Some(slot) = leaving_by(&peer.daemon, &step.transfer_id) {
        slot.open()
            .await?
            .attempt(None, |chat, now| chat.abort(&step.transfer_id, step.bar.as_ref(), now))
            .await??;
    }
    Ok(Aborted { transfer_id: step.transfer_id })
}

pub(crate) async fn missed(peer: &Peer, step: protocol::Missed) -> Result<Vec<String>> {
    let source = peer.transfers.get(&step.transfer_id, |end| end.source)?;
    blocking(move || {
        lock(&source.feed)
            .as_mut()
            .and_then(|feed| feed.folder.as_mut())
            .map_or(Ok(Vec::new()), Outgoing::missed)
            .map_err(folder_error)
    })
    .await
}

pub(crate) async fn changes(peer: &Peer, request: protocol::Changes) -> Result<Vec<FileChange>> {
    let cwd = find_here(peer, request.chat.as_str())?.view()?.cwd;
    let root = root_of(Path::new(&cwd), &peer.daemon.user_home()).await?;
    std::fs::read_dir(&root).context(root.display())?;
    let (records, include) = travelling(&peer.daemon, &root, &[])?;
    let changes = blocking(move || {
        Outgoing::changes_since(&records, request.since.as_str(), &include)
            .context("comparing the folder")
    })
    .await?;
    Ok(changes
        .into_iter()
        .map(|(path, change)| FileChange { path, change: change.into() })
        .collect())
}

impl Daemon {
    /// With `~` for the home folder.
    pub(super) fn homely(&self, path: &Path) -> String {
        path.strip_prefix(self.user_home())
            .map_or(path.into(), |rest| Path::new("~").join(rest))
            .to_string_lossy()
            .into()
    }

    pub(super) fn user_home(&self) -> PathBuf {
        let home = env::home(&env::Env::new());
        home.canonicalize().unwrap_or(home)
    }
}
