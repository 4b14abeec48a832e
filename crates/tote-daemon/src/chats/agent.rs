//! The task between a chat and its agent's host: effects go one way, facts the other.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Agent, Host, Launch, Marker, Place, Tree};
use tote_core::chat::{Cause, Effect, Fact, Failure};
use tote_core::transcript::Primer;
use tote_core::{ChatId, SessionId, Settings};
use tote_rpc::api::Tmux;
use tote_rpc::{Context, Result};

use super::{Open, Slot};
use crate::blocking;
use crate::daemon::Daemon;
use crate::store::tables::{self, LAUNCHES};

const FACTS_PER_COMMIT: usize = 1024;
const ON_ARRIVAL_WAIT: Duration = Duration::from_secs(30 * 60);

/// NO-STRAYS: on record from before an agent starts until all of it is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Launched {
    pub marker: String,
    pub chat: ChatId,
}

/// What a move's target has made ready for the chat's first agent here.
#[derive(Default)]
pub(crate) struct Spare {
    /// Started while the chat was still being copied.
    pub host: Option<Host>,
    /// `receive.on_arrival` has yet to run.
    pub new_folder: bool,
    /// The agent trusted the folder where it came from.
    pub trusted: bool,
}

pub(super) struct Running {
    /// Bounded by the chat, which has one prompt and its steers outstanding.
    orders: mpsc::UnboundedSender<Effect>,
    pub pid: Option<u32>,
    pub tmux: Option<Tmux>,
}

impl Running {
    pub(super) fn order(&self, effect: Effect) {
        let _ = self.orders.send(effect);
    }
}

impl Daemon {
    /// What an agent of this chat runs with: `client`'s environment, or else ours.
    pub(crate) async fn agent_env(&self, chat: &ChatId, agent: &Agent, client: Option<Env>) -> Env {
        let mut env = match client {
            Some(env) => env,
            None => self.env().await.clone(),
        };
        env.insert("TOTE_CHAT".into(), chat.to_string());
        env.insert("TOTE_HOME".into(), self.home.state.to_string_lossy().into());
        agent.env(env)
    }

    pub(crate) async fn record_launch(&self, chat: &ChatId) -> Result<Marker> {
        let marker = Marker::random();
        let launched = Launched { marker: marker.0.clone(), chat: chat.clone() };
        self.store.write(move |db| LAUNCHES.put(db, &launched.marker, &launched)).await?;
        Ok(marker)
    }

    /// Should this fail, the next daemon looks for the launch and finds nothing.
    pub(crate) async fn forget_launch(&self, marker: Marker) {
        let _ = self.store.write(move |db| LAUNCHES.delete(db, marker.0)).await;
    }

    /// Brings our copy of the session up to date.
    pub(crate) async fn save_session(
        &self,
        chat: &ChatId,
        settings: &Settings,
        session: &SessionId,
        env: Env,
    ) -> Result<()> {
        let (agent, vault) = (self.config.get().agent(&settings.agent)?, self.home.vault(chat));
        let (cwd, session) = (PathBuf::from(&settings.cwd), session.clone());
        blocking(move || {
            vault
                .save(&agent, Place { env: &env, cwd: &cwd, session: &session })
                .context("reading the agent's session")
        })
        .await
    }
}

impl Open {
    pub(crate) fn set_spare(&mut self, spare: Spare) {
        self.state.spare = Some(spare);
    }

    /// The environment that says where the chat's session is kept.
    pub(crate) async fn session_env(&mut self) -> Result<Env> {
        if let Some(env) = self.state.agent_env.clone() {
            return Ok(env);
        }
        let agent =
            self.slot.daemon.config.get().agent(&self.chat().history().settings.agent.clone())?;
        Ok(self.slot.daemon.agent_env(&self.slot.id, &agent, self.client_env()).await)
    }

    pub(super) fn start_agent(&mut self, resume: Option<SessionId>) {
        let (orders, effects) = mpsc::unbounded_channel();
        self.state.running = Some(Running { orders, pid: None, tmux: None });
        let life = Life {
            slot: self.slot.clone(),
            settings: self.chat().history().settings.clone(),
            effects,
        };
        tokio::spawn(life.live(
            resume,
            self.client_env(),
            self.state.spare.take().unwrap_or_default(),
        ));
    }
}

/// One agent, from its launch until it is gone.
struct Life {
    slot: Arc<Slot>,
    settings: Settings,
    effects: mpsc::UnboundedReceiver<Effect>,
}

impl Life {
    async fn live(mut self, resume: Option<SessionId>, client: Option<Env>, spare: Spare) {
        let (last, marker) = match self.launch(resume, client, spare).await {
            Ok(mut host) => (self.relay(&mut host).await, Some(host.marker)),
            Err(error) => {
                let failure =
                    Failure { hint: error.hint, ..Failure::new(Cause::Refused, error.message) };
                (Fact::Gone { failure: Some(failure), ended_processes: Vec::new() }, None)
            }
        };
        if let Err(error) = self.keep_session().await {
            tracing::warn!("chat {}: {error}", self.slot.id);
        }
        let gone = |open: &mut Open, now| {
            open.state.running = None;
            open.chat().on_fact(last, now);
        };
        self.slot.observe(gone).await;
        if let Some(marker) = marker {
            self.slot.daemon.forget_launch(marker).await;
        }
    }

    async fn launch(
        &mut self,
        resume: Option<SessionId>,
        client: Option<Env>,
        spare: Spare,
    ) -> Result<Host> {
        let (daemon, id) = (self.slot.daemon.clone(), self.slot.id.clone());
        let agent = daemon.config.get().agent(&self.settings.agent)?;
        let env = daemon.agent_env(&id, &agent, client).await;
        let cwd = PathBuf::from(&self.settings.cwd);
        std::fs::read_dir(&cwd).context(format_args!("the chat's folder {}", cwd.display()))?;
        if spare.new_folder
            && let Err(error) = self.on_arrival(&cwd, &env).await
        {
            self.tell(vec![Fact::Warning(error.message)]).await;
        }
        if let Some(session) = resume.clone() {
            let (vault, agent, env, cwd) =
                (daemon.home.vault(&id), agent.clone(), env.clone(), cwd.clone());
            let prepare = move || {
                vault
                    .prepare_resume(&agent, Place { env: &env, cwd: &cwd, session: &session })
                    .context("putting the session back")
            };
            if let Err(error) = blocking(prepare).await {
                self.tell(vec![Fact::Warning(error.message)]).await;
            }
        }
        let host = match spare.host {
            Some(host) => host,
            None => Host::acp(Launch {
                agent,
                env: env.clone(),
                cwd: cwd.clone(),
                marker: daemon.record_launch(&id).await?,
            })?,
        };
        host.open(tote_agents::Open {
            cwd,
            resume,
            model: self.settings.model.clone(),
            mode: self.settings.mode.clone(),
        });
        let pid = host.pid;
        let launched = |open: &mut Open, _| {
            open.state.agent_env = Some(env);
            open.state.running.iter_mut().for_each(|running| running.pid = pid);
        };
        self.slot.observe(launched).await;
        Ok(host)
    }

    async fn on_arrival(&self, cwd: &Path, env: &Env) -> Result<()> {
        let (daemon, config) = (&self.slot.daemon, self.slot.daemon.config.get());
        let Some((program, args)) = config.receive.on_arrival.split_first() else { return Ok(()) };
        let marker = daemon.record_launch(&self.slot.id).await?;
        let mut command = tokio::process::Command::new(program);
        command
            .args(args)
            .env_clear()
            .envs(marker.on(env.clone()))
            .current_dir(cwd)
            .stdin(Stdio::null());
        let status = tokio::time::timeout(ON_ARRIVAL_WAIT, command.status()).await;
        Tree::new(marker.clone(), None).end().await;
        daemon.forget_launch(marker).await;
        let status = status.context("receive.on_arrival")?.context("receive.on_arrival")?;
        status
            .success()
            .then_some(())
            .ok_or(status)
            .context("receive.on_arrival failed, with its output in daemon.log")
    }

    /// Returns the host's last fact.
    async fn relay(&mut self, host: &mut Host) -> Fact {
        loop {
            let mut facts = Vec::new();
            tokio::select! {
                biased;
                Some(effect) = self.effects.recv() => host.perform(self.primed(effect).await),
                count = host.facts.recv_many(&mut facts, FACTS_PER_COMMIT) => {
                    let last = facts.pop_if(|fact| matches!(fact, Fact::Gone { .. }));
                    self.tell(facts).await;
                    if last.is_some() || count == 0 {
                        return last.unwrap_or(Fact::Gone { failure: None, ended_processes: Vec::new() });
                    }
                }
            }
        }
    }

    async fn tell(&self, facts: Vec<Fact>) {
        self.slot
            .observe(|open, now| facts.into_iter().for_each(|fact| open.chat().on_fact(fact, now)))
            .await;
    }

    async fn primed(&self, effect: Effect) -> Effect {
        let Effect::Deliver { text, primer: true } = effect else { return effect };
        let id = self.slot.id.clone();
        let read = self.slot.daemon.store.read(move |db| {
            let mut primer = Primer::default();
            tables::each_record(db, &id, 0, |record| primer.read(&record)).map(|()| primer.finish())
        });
        let primer = read
            .await
            .unwrap_or_else(|error| format!("[tote] The conversation so far is lost: {error}\n\n"));
        Effect::Deliver { text: primer + &text, primer: true }
    }

    async fn keep_session(&self) -> Result<()> {
        let mut open = self.slot.open().await?;
        // A move is about to do this itself, and its pause should not pay twice.
        let moving = open.chat().transfer().is_some();
        let Some(session) = open.chat().history().resumable().filter(|_| !moving).cloned() else {
            return Ok(());
        };
        let env = open.session_env().await?;
        drop(open);
        self.slot.daemon.save_session(&self.slot.id, &self.settings, &session, env).await
    }
}
