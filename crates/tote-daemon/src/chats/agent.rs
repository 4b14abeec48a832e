//! What the daemon keeps about a chat's agent: its environment, its launch and its session.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{
    Additions, Agent, Holder, Host, Launch, Marker, PaneDir, Place, Received, Site, Tree,
    Unfinished,
};
use tote_core::chat::Effect;
use tote_core::chat::{Cause, Failure};
use tote_core::{ChatId, SessionId, Settings};
use tote_rpc::api::Tmux;
use tote_rpc::{Context, Result};

use super::Here;
use super::Open;
use super::agent_task::{AgentStart, AgentTask};
use super::setup::Setup;
use crate::blocking;
use crate::store::tables::Table;

pub(super) const LAUNCHES: Table<Launched> = Table::named("launches");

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
    /// The agent starts once this has run, or is found to have nothing to do.
    pub setup: Option<Setup>,
    /// The agent trusted the folder where it came from.
    pub trusted: bool,
    /// The chat has just landed.
    pub has_arrived: bool,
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

impl Here {
    /// What an agent of this chat runs with: `client`'s environment, or else ours.
    pub(crate) async fn agent_env(&self, chat: &ChatId, agent: &Agent, client: Option<Env>) -> Env {
        let mut env = self.home.with_packages(match client {
            Some(env) => env,
            None => Env::clone(&*self.env().await),
        });
        env.insert("TOTE_CHAT".into(), chat.to_string());
        env.insert("TOTE_HOME".into(), self.home.state.to_string_lossy().into());
        agent.env(env)
    }

    /// With none of the rules that may have come with the chat.
    pub(crate) fn launch(
        &self,
        chat: &ChatId,
        agent: &Agent,
        env: &Env,
        cwd: PathBuf,
        marker: Marker,
    ) -> Launch {
        let attachments = self.home.vault(chat).attachments();
        Launch {
            agent: agent.clone(),
            env: env.clone(),
            cwd,
            marker,
            additions: Additions::default(),
            attachments,
        }
    }

    /// SAME-RULES: fails if the rules that came with the chat cannot hold here.
    pub(crate) async fn additions(
        &self,
        chat: &ChatId,
        agent: &Agent,
        env: &Env,
        settings: &Settings,
    ) -> Result<Additions> {
        self.with_rules(chat, agent, env, settings, |rules, site| Ok(rules.additions(site)?)).await
    }

    /// A warning, if the rules that came with the chat are only for other agents.
    pub(crate) fn lack_of_rules(&self, chat: &ChatId, agent: &Agent) -> Option<String> {
        self.home.rules(chat).are_for_other_agents(agent).then(|| {
            format!(
                "{} has only this machine's rules; choose it from the machine that the chat came \
                 from, and it gets yours",
                agent.name
            )
        })
    }

    /// Puts the instructions that came with the chat where its agent reads them.
    pub(crate) async fn install_instructions(
        &self,
        chat: &ChatId,
        agent: &Agent,
        env: &Env,
        settings: &Settings,
    ) -> Result<()> {
        let install = |rules: &Received, site: Site| {
            rules.install_instructions(site).context("putting your instructions in place")
        };
        self.with_rules(chat, agent, env, settings, install).await
    }

    async fn with_rules<T: Send + 'static>(
        &self,
        chat: &ChatId,
        agent: &Agent,
        env: &Env,
        settings: &Settings,
        work: fn(&Received, Site) -> Result<T>,
    ) -> Result<T> {
        let rules = self.home.rules(chat);
        let agent = agent.clone();
        let env = env.clone();
        let settings = settings.clone();
        blocking(move || {
            work(
                &rules,
                Site { agent: &agent, env: &env, host: settings.host, cwd: settings.cwd.as_ref() },
            )
        })
        .await
    }

    /// Starts an agent with no session, to show that it runs here and is signed in. The caller
    /// keeps it for the chat, or dismisses it.
    pub(crate) async fn preflight(
        &self,
        chat: &ChatId,
        agent: &Agent,
        env: &Env,
        additions: &Additions,
    ) -> Result<Host> {
        let marker = self.record_launch(chat).await?;
        let cwd = self.home.state.join("lobby");
        std::fs::create_dir_all(&cwd).context(cwd.display())?;
        let holder = self.holder(&marker);
        let launch =
            Launch { additions: additions.clone(), ..self.launch(chat, agent, env, cwd, marker) };
        let mut host = self.outside.start_acp(launch, holder).await?;
        match host.check().await {
            Ok(()) => Ok(host),
            Err(failure) => {
                self.dismiss(host).await;
                let may_be_node = failure.cause != Cause::SignIn;
                let hint = agent.hint_at_old_node(env).await.filter(|_| may_be_node);
                Err(Failure { hint: hint.or(failure.hint), ..failure }.into())
            }
        }
    }

    pub(crate) async fn dismiss(&self, mut host: Host) {
        host.end().await;
        self.forget_launch(host.marker).await;
    }

    pub(super) fn holder(&self, marker: &Marker) -> Holder {
        Holder::new(
            &self.home.sockets(),
            marker,
            self.program.clone(),
            self.config.get().holder_timeout,
        )
    }

    pub(crate) fn pane_dir(&self, marker: &Marker) -> PaneDir {
        let config = self.config.get();
        // Keys are seen only by looking, which must happen well within the lease.
        let watch_every = config.watchdog_interval.min(config.idle_timeout / 4);
        PaneDir::new(
            &self.home.state,
            &self.home.sockets(),
            marker,
            self.program.clone(),
            watch_every,
        )
    }

    pub(crate) async fn record_launch(&self, chat: &ChatId) -> Result<Marker> {
        let marker = Marker::random();
        let launched = Launched { marker: marker.0.clone(), chat: chat.clone() };
        self.store.write(move |db| LAUNCHES.put(db, &launched.marker, &launched)).await?;
        self.launches.add(&marker.0, chat);
        self.chats.get(chat).map_or(Ok(()), |slot| slot.instruct_freezer())?;
        Ok(marker)
    }

    /// Ends all that a launch has left, with no host to do so. Returns the names of its tools.
    pub(super) async fn end_launch(&self, marker: Marker) -> Vec<String> {
        let ended = Tree::new(marker.clone(), None).end().await;
        let pane_dir = self.pane_dir(&marker);
        if pane_dir.exists() {
            pane_dir.clear(&*self.env().await).await;
        }
        self.holder(&marker).clear().await;
        self.forget_launch(marker).await;
        ended
    }

    /// Should this fail, the next daemon looks for the launch and finds nothing.
    pub(crate) async fn forget_launch(&self, marker: Marker) {
        self.launches.remove(&marker);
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
        let agent = self.config.get().agent(&settings.agent)?;
        let vault = self.home.vault(chat);
        let cwd = PathBuf::from(&settings.cwd);
        let session = session.clone();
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
            self.slot.here.config.get().agent(&self.chat().history().settings.agent.clone())?;
        Ok(self.slot.here.agent_env(&self.slot.id, &agent, self.client_env()).await)
    }

    pub(super) fn start_agent(&mut self, resume: Option<SessionId>) {
        let reverted = self.chat().history().reverted;
        let spare = self.state.spare.take().unwrap_or_default();
        let mcp_servers = self.state.surroundings.mcp_servers.clone();
        self.spawn_agent_task(AgentStart::Launch {
            resume,
            reverted,
            spare: spare.into(),
            args: self.local.args.clone(),
            mcp_servers,
        });
    }

    pub(super) fn adopt_agent(&mut self, marker: Marker) {
        let history = self.chat().history();
        let jobs = history.jobs.clone();
        let turn = history.running().cloned();
        let Settings { model, mode, .. } = history.settings.clone();
        let requests = history.pending.iter().map(|open| open.id.clone()).collect();
        self.spawn_agent_task(AgentStart::Adoption {
            marker,
            jobs,
            unfinished: Unfinished { turn, requests, model, mode },
            bookmark: self.local.bookmark.clone().unwrap_or_default(),
        });
        // It is the same agent, so `show` need not lose it for a moment.
        if let (Some(running), Ok(view)) = (&mut self.state.running, self.slot.view()) {
            running.pid = view.pid;
        }
    }

    fn spawn_agent_task(&mut self, start: AgentStart) {
        let (orders, effects) = mpsc::unbounded_channel();
        self.state.running = Some(Running { orders, pid: None, tmux: None });
        let task = AgentTask {
            slot: self.slot.clone(),
            settings: self.chat().history().settings.clone(),
            effects,
            baseline: None,
        };
        tokio::spawn(task.run(start, self.client_env()));
    }
}
