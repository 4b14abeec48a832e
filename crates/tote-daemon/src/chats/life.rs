//! The task between a chat and its agent's host: effects go one way, facts the other.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Host, Launch, Marker, Place, Report, Tree};
use tote_core::chat::{Cause, Effect, Fact, Failure};
use tote_core::transcript::Primer;
use tote_core::{SessionId, Settings};
use tote_rpc::{Context, Result};

use super::{Open, Slot, Spare};
use crate::blocking;
use crate::store::tables;

const ON_ARRIVAL_WAIT: Duration = Duration::from_secs(30 * 60);

pub(super) enum Birth {
    Launch {
        resume: Option<SessionId>,
        spare: Box<Spare>,
        args: Vec<String>,
        mcp_servers: Vec<serde_json::Value>,
    },
    /// Of the last daemon's pane.
    Adoption { marker: Marker, bookmark: String },
}

/// One agent, from its launch until it is gone.
pub(super) struct Life {
    pub slot: Arc<Slot>,
    pub settings: Settings,
    pub effects: mpsc::UnboundedReceiver<Effect>,
}

impl Life {
    pub(super) async fn live(mut self, birth: Birth, client: Option<Env>) {
        let (last, marker) = match self.begin(birth, client).await {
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
            open.local.bookmark = None;
            open.chat().on_fact(last, now);
        };
        self.slot.observe(gone).await;
        if let Some(marker) = marker {
            self.slot.daemon.forget_launch(marker).await;
        }
    }

    async fn begin(&self, birth: Birth, client: Option<Env>) -> Result<Host> {
        let (daemon, id) = (&self.slot.daemon, &self.slot.id);
        let agent = daemon.config.get().agent(&self.settings.agent)?;
        let env = daemon.agent_env(id, &agent, client).await;
        let cwd = PathBuf::from(&self.settings.cwd);
        let launch =
            |marker| Launch { agent: agent.clone(), env: env.clone(), cwd: cwd.clone(), marker };
        let host = match birth {
            Birth::Adoption { marker, bookmark } => {
                Host::adopt(launch(marker.clone()), daemon.booth(&marker), &bookmark).await?
            }
            Birth::Launch { resume, spare, args, mcp_servers } => {
                self.prepare(&agent, &env, &spare, resume.clone()).await?;
                let Settings { model, mode, host: kind, .. } = self.settings.clone();
                let open = tote_agents::Open { cwd: cwd.clone(), resume, model, mode, mcp_servers };
                if kind == tote_core::Host::Terminal {
                    let marker = daemon.record_launch(id).await?;
                    Host::terminal(launch(marker.clone()), daemon.booth(&marker), open, args)
                        .await?
                } else {
                    let host = match spare.host {
                        Some(host) => host,
                        None => Host::acp(launch(daemon.record_launch(id).await?))?,
                    };
                    host.open(open);
                    host
                }
            }
        };
        let (pid, tmux) = (host.pid, host.tmux.clone());
        let launched = |open: &mut Open, _| {
            open.state.agent_env = Some(env);
            open.local.args = agent.lasting_arguments(&open.local.args);
            if let Some(running) = &mut open.state.running {
                (running.pid, running.tmux) = (pid, tmux);
            }
        };
        self.slot.observe(launched).await;
        Ok(host)
    }

    /// Gets the folder and the session ready. Only a folder that is gone stops the launch.
    async fn prepare(
        &self,
        agent: &tote_agents::Agent,
        env: &Env,
        spare: &Spare,
        resume: Option<SessionId>,
    ) -> Result<()> {
        let cwd = PathBuf::from(&self.settings.cwd);
        std::fs::read_dir(&cwd)
            .context(format_args!("the chat's folder {}", cwd.display()))
            .map_err(|error| error.hint("put the folder back, or make an empty one there"))?;
        let arrived = if spare.new_folder { self.on_arrival(&cwd, env).await } else { Ok(()) };
        let trusted = if spare.trusted {
            agent.trust(env, &cwd).context("marking the folder as trusted")
        } else {
            Ok(())
        };
        let (vault, agent, env) =
            (self.slot.daemon.home.vault(&self.slot.id), agent.clone(), env.clone());
        let restore = move || {
            let restored = resume.map_or(Ok(()), |session| {
                vault.prepare_resume(&agent, Place { env: &env, cwd: &cwd, session: &session })
            });
            restored.context("putting the session back")
        };
        for error in [arrived, trusted, blocking(restore).await].into_iter().filter_map(Result::err)
        {
            self.tell(vec![Fact::Warning(error.message).into()]).await;
        }
        Ok(())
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
        let backlog = host.reports.max_capacity();
        loop {
            let mut reports = Vec::new();
            tokio::select! {
                biased;
                Some(effect) = self.effects.recv() => host.perform(self.primed(effect).await),
                count = host.reports.recv_many(&mut reports, backlog) => {
                    let is_last = |fact: &mut Fact| matches!(fact, Fact::Gone { .. });
                    let last = reports.last_mut().and_then(|report| report.facts.pop_if(is_last));
                    self.tell(reports).await;
                    if last.is_some() || count == 0 {
                        return last.unwrap_or(Fact::Gone { failure: None, ended_processes: Vec::new() });
                    }
                }
            }
        }
    }

    async fn tell(&self, reports: Vec<Report>) {
        let learn = |open: &mut Open, now| {
            for Report { facts, bookmark } in reports {
                facts.into_iter().for_each(|fact| open.chat().on_fact(fact, now));
                open.local.bookmark = bookmark.or(open.local.bookmark.take());
            }
        };
        self.slot.observe(learn).await;
    }

    async fn primed(&self, mut effect: Effect) -> Effect {
        let Effect::Deliver { text, primer: true, .. } = &mut effect else { return effect };
        let id = self.slot.id.clone();
        let read = self.slot.daemon.store.read(move |db| {
            let mut primer = Primer::default();
            tables::each_record(db, &id, 0, |record| primer.read(&record)).map(|()| primer.finish())
        });
        let primer = read
            .await
            .unwrap_or_else(|error| format!("[tote] The conversation so far is lost: {error}\n\n"));
        text.insert_str(0, &primer);
        effect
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
