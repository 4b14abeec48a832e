//! The steps that the receiving machine serves while the chat is still the source's.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;
use tote_agents::env::Env;
use tote_agents::{Additions, Agent, Host, Place, is_annex};
use tote_core::transfer::{Custody, Unfit};
use tote_core::{ChatId, Policy, SessionId, Settings};
use tote_folder::{Cause, Holdings, Incoming, Offered, Placement, Records, Resolution, Review};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Context, Error, Result};

use super::ends::Transfers;
use super::guard::Folders;
use super::in_order::InOrder;
use super::protocol::{
    self, Checked, Chunk, Held, Offer, Outcome, Packed, Piece, Receive, Welcome,
};
use super::session_files::{self, Tally};
use super::{
    Ends, folder_error, guard, landing, names_of, neighbours, placing, preflight, readying,
    some_of, space,
};
use crate::chats::setup::{Readiness, SetupWish};
use crate::chats::{Here, Slot, Summary, notice};
use crate::{blocking, failpoint, lock, now};

const MAX_LOG_BYTES: u64 = 16 << 30;

pub(super) struct Target {
    pub slot: Arc<Slot>,
    pub request: Receive,
    pub agent: Agent,
    pub env: Env,
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub worktree_of: Option<PathBuf>,
    /// As the chat would get them if it landed now.
    pub settings: Settings,
    pub additions: Additions,
    pub staged: Mutex<Staged>,
    chunks: InOrder,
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
    /// What was applied before the cut, for a set-up.
    pub placed_early: Option<Review>,
    pub readiness: Option<Readiness>,
    /// The latest chunk ended a round.
    pub whole: bool,
    session: Tally,
    log_bytes: u64,
}

/// An offer that has passed the checks that need neither its files nor its agent running.
pub(super) struct Vetted {
    pub request: Receive,
    agent: Agent,
    env: Env,
    pub folders: Folders,
    settings: Settings,
    additions: Additions,
    pub warnings: Vec<String>,
}

pub(super) async fn receive(ends: &Ends, mut step: Receive) -> Result<Welcome> {
    let (here, transfers, id) = (&ends.here, &ends.transfers, step.offer.chat.clone());
    step.fetch.take_if(|_| ends.caller.is_link());
    let vetted = vet(here, step, None).await?;
    let warnings = vetted.warnings.clone();
    let target = Target::with_staging(here, transfers, vetted).await?;
    if target.request.setup == SetupWish::Nothing {
        here.end_setup(&target.root).await;
    }
    ends.update(&target.request.transfer_id, |end| end.target = Some(target.clone()))?;
    transfers.arriving.insert(id.clone(), &target);
    // An update of its replica may be under way, and no later one adds to the log.
    drop(transfers.replicas.lock(id).await);

    let surveyed = target.clone();
    let (held, started) = tokio::join!(blocking(move || surveyed.survey()), target.try_agent());
    started?;
    let new_folder = lock(&target.staged).folder.as_ref().is_some_and(Incoming::is_new_folder);
    Ok(Welcome { cwd: target.cwd.to_string_lossy().into(), held: held?, new_folder, warnings })
}

/// `root` is the folder's place here, if that has been settled.
pub(super) async fn vet(here: &Here, step: Receive, root: Option<PathBuf>) -> Result<Vetted> {
    let id = step.offer.chat.clone();
    let known = here.chats.get(&id).map_or_else(|| step.new_copy(), |slot| slot.summary());
    if known.custody == Custody::Owned {
        return Err(Unfit::StillHere.into());
    }
    let on_target = |error| refusal_by(step.target_name(here), error);
    let agent = here.config.get().agent(&step.offer.settings.agent).map_err(on_target)?;
    if step.fetch.is_none() {
        here.renew_env().await;
    }
    let env =
        here.agent_env(&id, &agent, step.fetch.as_ref().and_then(|fetch| fetch.env.clone())).await;
    let folders = match root {
        Some(root) => Folders::in_root(root, &step.offer)?,
        None => guard::folders(here, &step, &known, &env).await?,
    };
    let Folders { root, cwd, .. } = &folders;
    let (settings, mut warnings) =
        guard::settings(here, &step, &known, step.offer.settings.clone())?;
    agent.check_programs(settings.host, &env).map_err(Error::from).map_err(on_target)?;
    warnings.extend(neighbours(here, &id, root));
    if !step.for_standby {
        warnings.extend(here.setup_for(&step.setup, root, cwd).err());
    } else if !notice::can_reach_someone(here).await {
        let machine = step.target_name(here);
        warnings.push(format!("{machine} can reach nobody once a chat is there; `tote web --on {machine}` can notify your phone, as can a notify_command there"));
    }
    if step.takeover_limits.cost_usd.is_some() && !agent.knows_prices() {
        let name = &agent.name;
        warnings
            .push(format!("{name} may report no cost, and `standby.max_cost` then limits nothing"));
    }
    if step.fetch.is_none()
        && !step.for_standby
        && settings.policy == Policy::Ask
        && !notice::can_reach_someone(here).await
    {
        warnings.push(format!("{} has no notify_command, so a permission question will wait unseen; --policy lets it answer itself", step.target_name(here)));
    }
    let settings = Settings { cwd: cwd.to_string_lossy().into(), ..settings };
    let mut additions = here.additions(&id, &agent, &env, &settings).await.map_err(on_target)?;
    additions.warnings.extend(lacking_mcp_servers(
        &step.offer,
        &agent.mcp_servers(&env, cwd),
        &additions,
    ));
    let machine = step.target_name(here);
    warnings.extend(additions.warnings.iter().map(|warning| format!("on {machine}: {warning}")));
    let older =
        tote_agents::older(&agent.versions(&env, &[settings.host]).await, &step.offer.versions);
    if !older.is_empty() {
        let fix = if step.fetch.is_some() {
            "update it".into()
        } else {
            format!("`tote machine setup {machine}` updates it")
        };
        warnings.push(format!(
            "{machine} has {}, which may not know the model or the session; {fix}",
            older.join(" and ")
        ));
    }
    if step.fetch.is_none() {
        let lacking = tote_agents::programs::lacking(&step.offer.programs, &env).await;
        warnings.extend(lacking.map(|lacking| format!("{machine} {lacking}")));
    }
    check_account(&step, agent.account(&env)).map_err(on_target)?;

    Ok(Vetted { request: step, agent, env, folders, settings, additions, warnings })
}

/// A warning about those that the rules say nothing of: an editor's, or any on the way home.
fn lacking_mcp_servers(offer: &Offer, own: &[String], additions: &Additions) -> Option<String> {
    let is_lacking =
        |name: &&String| !own.contains(name) && !additions.known_mcp_servers.contains(name);
    let lacking: Vec<String> = offer.mcp_servers.iter().filter(is_lacking).cloned().collect();
    (!lacking.is_empty())
        .then(|| format!("the agent will lack these MCP servers: {}", lacking.join(", ")))
}

fn check_account(step: &Receive, own: Option<String>) -> Result<()> {
    let differs = step.offer.account.as_ref().zip(own).is_some_and(|(theirs, own)| *theirs != own);
    if !differs || step.anyway {
        return Ok(());
    }
    let agent = &step.offer.settings.agent;
    let problem =
        format!("{agent} is signed in to another account, which cannot go on with this session");
    Err(Code::Refused.error(problem).hint(format!(
        "run `tote agent login {agent}` there with the same account, or move with --anyway to go on from tote's log"
    )))
}

fn refusal_by(machine: &str, error: Error) -> Error {
    Error { message: format!("on {machine}: {error}"), code: Code::Refused, ..error }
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

    fn new_copy(&self) -> Summary {
        let custody = Custody::Away { owner: self.offer.source.clone() };
        let mut summary = Summary::new(self.offer.chat.clone(), custody);
        summary.local.first_offered = Some(now());
        summary
    }

    /// Begins the folder's copy, unless the files stay. It blocks.
    pub(super) fn meet(
        &self,
        here: &Here,
        folders: &Folders,
        cause: Cause,
    ) -> Result<Option<(Incoming, Holdings)>> {
        let Some(bases) = self.offer.bases.clone() else { return Ok(None) };
        let resolution = match self.on_conflict {
            OnConflict::Stop => Resolution::Stop,
            OnConflict::Merge => Resolution::Merge,
            OnConflict::Source => Resolution::Theirs,
            OnConflict::Target => Resolution::Ours,
        };
        let (offer, is_fetch) = (&self.offer, self.fetch.is_some());
        let origin = offer.origin.as_ref().filter(|_| !is_fetch).map(Packed::open).transpose()?;
        let place = format!("{}:{}", offer.source, offer.root);
        let offered = Offered { bases, lineage: offer.lineage.clone(), place, origin };
        let placement = Placement {
            is_users_own: is_fetch,
            is_replica: self.for_standby && here.is_only_a_replica(&folders.root),
            cause,
            is_agreed: self.yes,
            worktree_of: folders.worktree_of.clone(),
        };
        let machines = [offer.called.clone(), self.target_name(here).into()];
        let records = Records::new(&here.home.folders(), &folders.root);
        Incoming::meet(
            self.transfer_id.as_str(),
            records,
            &offered,
            placement,
            resolution,
            machines,
        )
        .map(Some)
        .map_err(|error| self.refusal(error))
    }

    /// With the ways out that the command behind these terms has.
    pub(super) fn refusal(&self, error: tote_folder::Error) -> Error {
        let error = folder_error(error);
        let hint = match error.code {
            Code::Conflict if self.for_standby => {
                "delete the standby's versions, give it another folder with --cwd, or settle it \
                 once with `tote move --on-conflict`"
            }
            Code::Accident if self.for_standby => {
                "if that is meant, run `tote standby` again with --yes"
            }
            Code::Accident if self.fetch.is_some() => {
                "if that is meant, run the command again with --yes, and `tote undo` can take it \
                 back; with --on-conflict target the files here stay"
            }
            _ => return error,
        };
        error.hint(hint)
    }
}

impl Target {
    /// One that only checks, and changes no folder.
    pub(super) fn new(here: &Arc<Here>, vetted: Vetted) -> Result<Target> {
        let Vetted { request, agent, env, folders, settings, additions, .. } = vetted;
        let Folders { root, cwd, worktree_of } = folders;
        Ok(Target {
            slot: here.chats.admit(here, request.new_copy())?,
            request,
            agent,
            env,
            root,
            cwd,
            worktree_of,
            settings,
            additions,
            staged: Mutex::default(),
            chunks: InOrder::new(),
            spare: Mutex::default(),
            staging: Mutex::default(),
        })
    }

    /// Waits until it is the only arrival of its chat, and the only one in its folder.
    pub(super) async fn with_staging(
        here: &Arc<Here>,
        transfers: &Transfers,
        vetted: Vetted,
    ) -> Result<Arc<Target>> {
        supersede(transfers, &vetted.request.offer.chat).await?;
        let staging = Mutex::new(Some(transfers.reserve(&vetted.folders.root).await?));
        landing::settle_journals_of(here, transfers, &vetted.folders.root).await?;
        Ok(Arc::new(Target { staging, ..Target::new(here, vetted)? }))
    }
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
        let lockfiles =
            readying::changed_lockfiles(&review).filter(|_| self.request.fetch.is_some());
        let Review {
            changed, deleted, rewound, resolved, standing, mut warnings, left_behind, ..
        } = review;
        warnings.extend(lockfiles);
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
        Outcome {
            files_changed: changed.len() as u64,
            deleted: names_of(&deleted),
            rewound,
            left_behind,
            warnings,
        }
    }

    /// What this machine has of the chat already.
    fn survey(&self) -> Result<Packed> {
        let here = &self.slot.here;
        let (root, cwd, worktree_of) =
            (self.root.clone(), self.cwd.clone(), self.worktree_of.clone());
        let (incoming, folder) =
            self.request.meet(here, &Folders { root, cwd, worktree_of }, Cause::Move)?.unzip();
        lock(&self.staged).folder = incoming;
        let session = session_files::held_in(&here.home.vault(&self.slot.id))?;
        Packed::of(&Held {
            log: self.slot.summary().tip,
            session,
            folder: folder.unwrap_or_default(),
        })
    }

    /// The user's arguments for the agent's UI, if the chat has run here before.
    pub(super) fn flags(&self) -> Vec<String> {
        self.slot.peek(|known| known.local.args.clone())
    }

    /// The mode that the agent would start in.
    pub(super) fn mode(&self) -> Option<String> {
        self.agent.mode_for(&self.settings, &self.env, &self.additions, &self.flags())
    }

    /// The launch does this too, at a cost to the pause.
    pub(super) async fn install_instructions(&self) -> Result<()> {
        self.slot
            .here
            .install_instructions(&self.slot.id, &self.agent, &self.env, &self.settings)
            .await
    }

    /// Shows that the agent runs here and is signed in, before the source's is disturbed.
    pub(super) async fn try_agent(&self) -> Result<()> {
        let mode = self.agent.check_mode(&self.env, self.mode(), &self.additions);
        let (started, mode_works) = tokio::join!(self.start_agent(), mode);
        started
            .and(mode_works.map_err(Error::from))
            .map_err(|error| refusal_by(&self.name(), error))
    }

    async fn start_agent(&self) -> Result<()> {
        let here = &self.slot.here;
        if self.settings.host == tote_core::Host::Terminal {
            return Ok(self.agent.check_ui(&self.env).await?);
        }
        let host = here.preflight(&self.slot.id, &self.agent, &self.env, &self.additions).await?;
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
        self.chunks.take_no_more();
        self.send_agent_away().await;
    }

    /// The folder has been applied, so another chat may arrive in it.
    pub(super) fn leave_staging(&self) {
        self.chunks.take_no_more();
        lock(&self.staging).take();
    }

    pub(super) fn holds_staging(&self) -> bool {
        lock(&self.staging).is_some()
    }

    pub(super) async fn accept(self: &Arc<Self>, chunk: Chunk) -> Result<()> {
        let (index, target) = (chunk.index, self.clone());
        let take = async {
            let lines = blocking(move || target.stage(&chunk)).await?;
            if lines.is_empty() { Ok(()) } else { self.slot.extend_copy(lines).await }
        };
        self.chunks.take(index, take).await
    }

    /// Returns the chunk's records.
    fn stage(&self, chunk: &Chunk) -> Result<Vec<String>> {
        let (mut staged, mut lines) = (lock(&self.staged), Vec::new());
        let vault = self.slot.here.home.vault(&self.slot.id);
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
                    staged.session.add(bytes.len())?;
                    staged.placed.take_if(|_| offset == 0 && !is_annex(&name));
                    session_files::write(&vault, &session, &name, offset, &bytes)?;
                }
                Piece::SessionEnd(None) => staged.has_session = false,
                Piece::SessionEnd(Some((session, names))) => {
                    staged.has_session = !names.is_empty();
                    let shrank =
                        vault.keep_only(&session, &names).context("the agent's session")?;
                    staged.placed.take_if(|_| shrank);
                }
                Piece::Records(more) => lines.extend(more),
                Piece::Snapshot(_) => return Err(too_much("a standby's checkpoint in a move")),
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
}

pub(super) async fn write(ends: &Ends, step: protocol::Write) -> Result<()> {
    ends.get(&step.transfer_id, |end| end.target)?.accept(step.chunk).await?;
    failpoint::reach(&ends.here.home, "staged");
    Ok(())
}

pub(super) async fn check(ends: &Ends, step: protocol::Check) -> Result<Checked> {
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
    let review = blocking(move || {
        let target = reviewing;
        let mut staged = lock(&target.staged);
        let review = staged
            .folder
            .as_ref()
            .map(Incoming::review)
            .transpose()
            .map_err(|error| target.request.refusal(error))?
            .unwrap_or_default();
        guard::files(&target.request, &review)?;

        let placed = session
            .filter(|session| staged.has_session && placing::restore(&target, session).is_ok());
        // The agent's store may have been too full to take it.
        let unplaced = if placed.is_some() { 0 } else { staged.session.bytes };
        space::ensure(&target, 0, 0, unplaced)?;
        staged.placed = placed;
        Ok(review)
    })
    .await?;
    if !step.dry_run {
        target.install_instructions().await?;
    }
    if target.request.fetch.is_some() && !step.dry_run {
        target.slot.clone().note_beginning(target.root.clone()).await;
    }
    if target.settings.host == tote_core::Host::Terminal && !target.request.anyway {
        preflight::check_ui(&target, &target.settings, &ends.transfers.preflight).await?;
    }
    let needs_setup = target.needs_setup(&review).await?;
    Ok(Checked { outcome: target.outcome(review), needs_setup })
}
