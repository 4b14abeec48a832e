//! A chat that is on its way here, from its checks until it lands.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tote_agents::env::Env;
use tote_agents::{Additions, Agent, Host, Place};
use tote_core::chat::Refusal;
use tote_core::scene::some_of;
use tote_core::{SessionId, Settings};
use tote_folder::{Cause, Incoming, Records, Review};
use tote_replica::{Destination, Held, Receiver, session_held_in};
use tote_rpc::{Error, Result};

use super::guard::Folders;
use super::vet::{Vetted, refusal_by};
use crate::chats::setup::Readiness;
use crate::chats::{Here, Slot};
use crate::protocol::{Outcome, Terms};
use crate::replicas::claims::Claim;
use crate::replicas::words::{changed_lockfiles, names_of, replica_error};
use crate::{blocking, failpoint, lock};

pub(crate) struct Target {
    pub slot: Arc<Slot>,
    pub terms: Terms,
    pub agent: Agent,
    pub env: Env,
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub worktree_of: Option<PathBuf>,
    /// As the chat would get them if it landed now.
    pub settings: Settings,
    pub additions: Additions,
    /// None for a replica, whose folder and session are here already.
    pub receiver: Option<Receiver>,
    pub prepared: Mutex<Prepared>,
    /// The agent, started ahead of its session.
    pub spare: Mutex<Option<Host>>,
    /// None if it only checks, and once the folder has been applied.
    claim: Mutex<Option<Claim>>,
}

/// What has been done ahead of the landing.
#[derive(Default)]
pub(crate) struct Prepared {
    pub has_session: bool,
    /// The session that is in the agent's store already, but for what has been added since.
    pub placed: Option<SessionId>,
    /// What was applied before the cut, for a set-up.
    pub placed_early: Option<Review>,
    pub readiness: Option<Readiness>,
}

impl Target {
    /// One that only checks, and changes no folder.
    pub(crate) fn new(here: &Arc<Here>, vetted: Vetted) -> Result<Target> {
        let Vetted { terms, agent, env, folders, settings, additions, .. } = vetted;
        let Folders { root, cwd, worktree_of } = folders;
        let mut copy = terms.new_copy();
        copy.local.staged_for = Some(root.clone());
        Ok(Target {
            slot: here.chats.admit(here, copy)?,
            terms,
            agent,
            env,
            root,
            cwd,
            worktree_of,
            settings,
            additions,
            receiver: None,
            prepared: Mutex::default(),
            spare: Mutex::default(),
            claim: Mutex::default(),
        })
    }

    /// One that may land.
    pub(crate) fn claiming(self, claim: Claim, receiver: Option<Receiver>) -> Arc<Target> {
        Arc::new(Target { receiver, claim: Mutex::new(Some(claim)), ..self })
    }

    pub(crate) fn on_displaced<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        make_way: impl FnOnce(Arc<Target>) -> F + Send + 'static,
    ) {
        if let Some(claim) = &*lock(&self.claim) {
            claim.on_displaced(self, make_way);
        }
    }

    pub(crate) fn receiver(&self) -> Result<&Receiver> {
        Ok(self.receiver.as_ref().ok_or(Refusal::StaleTransfer)?)
    }

    pub(crate) fn place<'a>(&'a self, session: &'a SessionId) -> Place<'a> {
        Place { env: &self.env, cwd: &self.cwd, session }
    }

    pub(crate) fn records(&self) -> Records {
        self.slot.here.records(&self.root)
    }

    /// For a replica, whose session came with its checkpoints. It blocks.
    pub(crate) fn look_for_session(&self, session: Option<&SessionId>) {
        let vault = self.slot.here.home.vault(&self.slot.id);
        lock(&self.prepared).has_session =
            !vault.is_torn() && session.is_some_and(|session| !vault.own_files(session).is_empty());
    }

    /// A far machine's word is not enough to make this one trust a folder.
    pub(crate) fn brings_trust(&self) -> bool {
        self.terms.offer.trusted && self.terms.fetch.as_ref().is_none_or(|fetch| fetch.trust)
    }

    /// For people.
    pub(crate) fn name(&self) -> String {
        self.terms.target_name(&self.slot.here).into()
    }

    pub(crate) fn outcome(&self, review: Review) -> Outcome {
        let lockfiles = changed_lockfiles(&review).filter(|_| self.terms.fetch.is_some());
        let conflicts = review.conflicts_in_words();
        let Review { changed, deleted, rewound, standing, mut warnings, left_behind, .. } = review;
        warnings.extend(lockfiles);
        warnings.extend(conflicts);
        if !standing.is_empty() {
            let machine = self.name();
            let names = some_of(&standing);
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

    /// Tells the source what this machine has of the chat. Returns whether the folder is new here.
    pub(crate) async fn survey(self: &Arc<Self>) -> Result<bool> {
        let target = self.clone();
        let (held, is_new) = blocking(move || {
            let here = &target.slot.here;
            let receiver = target.receiver()?;
            let folders = Folders {
                root: target.root.clone(),
                cwd: target.cwd.clone(),
                worktree_of: target.worktree_of.clone(),
            };
            let folder = target.terms.meet(here, &folders, Cause::Move, None, receiver)?;
            let session =
                session_held_in(&here.home.vault(&target.slot.id)).map_err(replica_error)?;
            let is_new = receiver.staged().folder.as_ref().is_some_and(Incoming::is_new_folder);
            Ok((Held { folder, session }, is_new))
        })
        .await?;
        self.receiver()?.announce(held).await.map_err(replica_error)?;
        Ok(is_new)
    }

    /// The user's arguments for the agent's UI, if the chat has run here before.
    pub(crate) fn flags(&self) -> Vec<String> {
        self.slot.peek(|known| known.local.args.clone())
    }

    /// The mode that the agent would start in.
    pub(crate) fn mode(&self) -> Option<String> {
        self.agent.mode_for(&self.settings, &self.env, &self.additions, &self.flags())
    }

    /// The launch does this too, at a cost to the pause.
    pub(crate) async fn install_instructions(&self) -> Result<()> {
        self.slot
            .here
            .install_instructions(&self.slot.id, &self.agent, &self.env, &self.settings)
            .await
    }

    /// Shows that the agent runs here and is signed in, before the source's is disturbed.
    pub(crate) async fn try_agent(&self) -> Result<()> {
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

    pub(crate) async fn close(&self) {
        self.stop_receiving();
        self.send_agent_away().await;
    }

    fn stop_receiving(&self) {
        if let Some(receiver) = &self.receiver {
            receiver.stop();
        }
    }

    /// The folder has been applied or never will be, so another chat may arrive in it.
    pub(crate) fn leave_folder(&self) {
        self.stop_receiving();
        lock(&self.claim).take();
    }

    pub(crate) fn has_its_folder(&self) -> bool {
        lock(&self.claim).is_some()
    }

    pub(crate) async fn take_round(&self) -> Result<()> {
        let destination = Destination::Arrival(self.slot.here.home.vault(&self.slot.id));
        loop {
            let taken = self.receiver()?.take_chunk(destination.clone()).await;
            let taken = taken.map_err(replica_error)?;
            {
                let mut prepared = lock(&self.prepared);
                prepared.has_session = taken.has_session.unwrap_or(prepared.has_session);
                prepared.placed.take_if(|_| taken.has_rewritten_session);
            }
            if !taken.records.is_empty() {
                self.slot.extend_copy(taken.records).await?;
            }
            failpoint::reach(&self.slot.here.home, "staged");
            if taken.is_last {
                return Ok(());
            }
        }
    }
}
