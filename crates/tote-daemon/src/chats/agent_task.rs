//! The task between a chat and its agent's host: effects go one way, facts the other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Agent, Host, Launch, Marker, Place, Report, Unfinished};
use tote_core::chat::{Cause, Effect, Fact, Failure};
use tote_core::scene::brief;
use tote_core::transcript::Primer;
use tote_core::{Job, Reverted, SessionId, Settings};
use tote_rpc::{Context, Result};

use super::metering::Metering;
use super::setup::{IfFailed, Setup};
use super::{Open, Slot, Spare, notice};
use crate::blocking;
use crate::store::tables;

pub(super) enum AgentStart {
    Launch {
        resume: Option<SessionId>,
        reverted: Reverted,
        spare: Box<Spare>,
        args: Vec<String>,
        mcp_servers: Vec<serde_json::Value>,
    },
    /// Of the last daemon's agent, in its pane or with its holder.
    Adoption { marker: Marker, bookmark: String, jobs: Vec<Job>, unfinished: Unfinished },
}

#[derive(PartialEq)]
enum Wait {
    Over,
    /// By the chat's release of its agent.
    Interrupted,
}

struct Started {
    host: Host,
    agent: Agent,
    env: Env,
    metering: Metering,
}

/// One agent, from its launch until it is gone.
pub(super) struct AgentTask {
    pub slot: Arc<Slot>,
    pub settings: Settings,
    pub effects: mpsc::UnboundedReceiver<Effect>,
    /// Taken while the agent starts, and before it has a prompt.
    pub baseline: Option<tokio::task::JoinHandle<()>>,
}

impl AgentTask {
    pub(super) async fn run(mut self, start: AgentStart, client: Option<Env>) {
        let adopted = match &start {
            AgentStart::Adoption { marker, .. } => Some(marker.clone()),
            AgentStart::Launch { .. } => None,
        };
        let (last, marker) = match self.begin(start, client).await {
            Ok(Some(mut started)) => (self.relay(&mut started).await, Some(started.host.marker)),
            Ok(None) => (Fact::Gone { failure: None, ended_processes: Vec::new() }, None),
            Err(error) => {
                // ONE-OWNER: an agent that cannot be taken up must not work on unseen.
                if let Some(marker) = adopted {
                    self.slot.here.end_launch(marker).await;
                }
                let failure =
                    Failure { hint: error.hint, ..Failure::new(Cause::Refused, error.message) };
                (Fact::Gone { failure: Some(failure), ended_processes: Vec::new() }, None)
            }
        };
        OptionFuture::from(self.baseline.take()).await;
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
            self.slot.here.forget_launch(marker).await;
        }
    }

    /// None if the agent is released before it has been started.
    async fn begin(&mut self, start: AgentStart, client: Option<Env>) -> Result<Option<Started>> {
        self.leave_removed_worktree().await;
        let here = &self.slot.here.clone();
        let id = &self.slot.id.clone();
        let agent = here.config.get().agent(&self.settings.agent)?;
        let env = here.agent_env(id, &agent, client).await;
        let cwd = PathBuf::from(&self.settings.cwd);
        let launch = |marker| here.launch(id, &agent, &env, cwd.clone(), marker);
        let mut metering = Metering::new(&agent, &env);
        let host = match start {
            AgentStart::Adoption { marker, bookmark, jobs, unfinished }
                if !here.pane_dir(&marker).exists() =>
            {
                Host::adopt_acp(
                    launch(marker.clone()),
                    here.holder(&marker),
                    &bookmark,
                    &jobs,
                    &unfinished,
                )
                .await?
            }
            AgentStart::Adoption { marker, bookmark, jobs, .. } => {
                Host::adopt(launch(marker.clone()), here.pane_dir(&marker), &bookmark, &jobs)
                    .await?
            }
            AgentStart::Launch { resume, reverted, spare, args, mcp_servers } => {
                if let Some(setup) = spare.setup.clone()
                    && self.await_setup(setup, &env).await? == Wait::Interrupted
                {
                    if let Some(host) = spare.host {
                        here.dismiss(host).await;
                    }
                    return Ok(None);
                }
                self.baseline =
                    Some(tokio::spawn(self.slot.clone().take_baseline(spare.has_arrived)));
                self.prepare(&agent, &env, &spare, resume.clone()).await?;
                if let Some(session) = resume.clone() {
                    metering.resume(cwd.clone(), session).await;
                }
                let additions = here.additions(id, &agent, &env, &self.settings).await?;
                let mode = agent.mode_for(&self.settings, &env, &additions, &args);
                let launch = |marker| Launch { additions: additions.clone(), ..launch(marker) };
                let Settings { model, host: kind, .. } = self.settings.clone();
                let open = tote_agents::Open {
                    cwd: cwd.clone(),
                    resume,
                    model,
                    mode,
                    reverted,
                    mcp_servers,
                };
                if kind == tote_core::Host::Terminal {
                    let marker = here.record_launch(id).await?;
                    Host::terminal(launch(marker.clone()), here.pane_dir(&marker), open, args)
                        .await?
                } else {
                    let host = match spare.host {
                        Some(host) => host,
                        None => {
                            let marker = here.record_launch(id).await?;
                            here.outside
                                .start_acp(launch(marker.clone()), here.holder(&marker))
                                .await?
                        }
                    };
                    host.open(open);
                    host
                }
            }
        };
        let pid = host.pid;
        let tmux = host.tmux.clone();
        let launched = |open: &mut Open, _| {
            open.state.agent_env = Some(env.clone());
            open.local.args = agent.lasting_arguments(&open.local.args);
            if let Some(running) = &mut open.state.running {
                running.pid = pid;
                running.tmux = tmux;
            }
        };
        self.slot.observe(launched).await;
        Ok(Some(Started { host, agent, env, metering }))
    }

    /// An agent may remove the worktree that it made, as it quits.
    async fn leave_removed_worktree(&mut self) {
        let began_in = self.slot.peek(|summary| summary.local.began_in.clone());
        if let Some(folder) =
            began_in.filter(|folder| folder.is_dir() && !Path::new(&self.settings.cwd).exists())
        {
            let gone = std::mem::replace(&mut self.settings.cwd, folder.to_string_lossy().into());
            let warning = format!("{gone} is gone, so the chat is back in {}", folder.display());
            self.tell(vec![
                Fact::FolderChanged(self.settings.cwd.clone()).into(),
                Fact::Warning(warning).into(),
            ])
            .await;
        }
    }

    /// Gets the folder and the session ready. Only a folder that is gone stops the launch.
    async fn prepare(
        &self,
        agent: &Agent,
        env: &Env,
        spare: &Spare,
        resume: Option<SessionId>,
    ) -> Result<()> {
        let cwd = PathBuf::from(&self.settings.cwd);
        // On macOS this may wait for the user to allow it.
        let _ = tokio::fs::read_dir(&cwd)
            .await
            .context(format_args!("the chat's folder {}", cwd.display()))
            .map_err(|error| error.hint("put the folder back, or make an empty one there"))?;

        let installed =
            self.slot.here.install_instructions(&self.slot.id, agent, env, &self.settings).await;
        let vault = self.slot.here.home.vault(&self.slot.id);
        let agent = agent.clone();
        let env = env.clone();
        let trusted = if spare.trusted {
            let agent = agent.clone();
            let env = env.clone();
            let cwd = cwd.clone();
            blocking(move || agent.trust(&env, &cwd).context("marking the folder as trusted")).await
        } else {
            Ok(())
        };
        let restore = move || {
            let restored = resume.map_or(Ok(()), |session| {
                vault.prepare_resume(&agent, Place { env: &env, cwd: &cwd, session: &session })
            });
            restored.context("putting the session back")
        };
        for error in
            [installed, trusted, blocking(restore).await].into_iter().filter_map(Result::err)
        {
            self.tell(vec![Fact::Warning(error.message).into()]).await;
        }
        Ok(())
    }

    /// Nobody may be there to mend a set-up that fails, so the agent starts all the same, and is
    /// told.
    async fn await_setup(&mut self, setup: Setup, env: &Env) -> Result<Wait> {
        let slot = self.slot.clone();
        let root = setup.root.clone();
        let mut run = slot.here.set_up(setup, env.clone(), IfFailed::Report).await?;
        let first = run.borrow().clone();
        let mut wait = Wait::Over;
        if first.is_running() {
            let what = format!("its set-up, `{}`", brief(&first.command, 200));
            slot.observe(|open, now| {
                open.local.setup = Some(first.view());
                open.chat().on_fact(Fact::Preparing(Some(what)), now);
            })
            .await;
            tokio::select! {
                _ = run.wait_for(|now| !now.is_running()) => {}
                () = self.await_release() => wait = Wait::Interrupted,
            }
            if wait == Wait::Interrupted {
                slot.here.end_setup(&root).await;
            }
        }
        let last = run.borrow().clone();
        let failure =
            last.failure(&format!("on {}", slot.here.hostname)).map(|error| error.message);
        slot.observe(|open, now| {
            open.local.setup = Some(last.view());
            open.chat().on_fact(Fact::Preparing(None), now);
            if let Some(failure) = &failure {
                open.chat().note_failed_setup(failure, now);
            }
        })
        .await;
        if let (Some(failure), Ok(view), Wait::Over) = (failure, slot.view(), &wait) {
            let what = "goes on in a folder whose set-up has failed";
            tokio::spawn(async move { notice::send(&slot.here, &view, what, &failure).await });
        }
        Ok(wait)
    }

    /// An agent that has not started has nothing else to do, but to start with other settings.
    async fn await_release(&mut self) {
        while let Some(effect) =
            self.effects.recv().await.filter(|effect| *effect != Effect::Release)
        {
            if let Effect::Configure { model, mode } = effect {
                self.settings.model = model.or(self.settings.model.take());
                self.settings.mode = mode.or(self.settings.mode.take());
                self.settings.policy =
                    self.slot.view().map_or(self.settings.policy, |view| view.policy);
            }
        }
    }

    /// Lets the next daemon tell whether this prompt went in, should the agent have shown no sign
    /// of it.
    async fn mark_prompt(&self, effect: &Effect, agent: &Agent, env: &Env) {
        let Effect::Deliver { id, .. } = effect else { return };
        let Some((session, cwd)) =
            self.slot.view().ok().and_then(|view| Some((view.session_id?, view.cwd)))
        else {
            return;
        };
        let vault = self.slot.here.home.vault(&self.slot.id);
        let agent = agent.clone();
        let env = env.clone();
        let id = id.clone();
        let mark = move || {
            let place = Place { env: &env, cwd: Path::new(&cwd), session: &session };
            vault.mark_prompt(&agent, place, &id).context("marking the session")
        };
        if let Err(error) = blocking(mark).await {
            tracing::warn!("chat {}: {error}", self.slot.id);
        }
    }

    /// Returns the host's last fact.
    async fn relay(&mut self, started: &mut Started) -> Fact {
        let Started { host, agent, env, metering } = started;
        let backlog = host.reports.max_capacity();
        let mut noted = None;
        loop {
            if let Some(pid) = host.pid.filter(|_| host.pid != noted) {
                noted = host.pid;
                self.slot.here.launches.note_agent(&host.marker, pid).await;
                self.slot.flush().await;
            }
            let mut reports = Vec::new();
            let look = OptionFuture::from(host.next_look().map(tokio::time::sleep_until));
            let reading = OptionFuture::from(metering.next_reading.map(tokio::time::sleep_until));
            tokio::select! {
                biased;
                Some(effect) = self.effects.recv() => {
                    OptionFuture::from(self.baseline.take()).await;
                    self.mark_prompt(&effect, agent, env).await;
                    let effect = self.with_mode_for_policy(effect, agent, env).await;
                    host.perform(self.primed(effect).await);
                }
                Some(()) = look => {
                    if let Some(jobs) = host.look_for_jobs().await {
                        self.tell(vec![jobs.into()]).await;
                    }
                }
                Some(()) = reading => self.tell_usage(metering).await,
                count = host.reports.recv_many(&mut reports, backlog) => {
                    host.add_leftovers(&mut reports).await;
                    let is_last = |fact: &mut Fact| matches!(fact, Fact::Gone { .. });
                    let last = reports.last_mut().and_then(|report| report.facts.pop_if(is_last));
                    let bookmark = reports.iter().rev().find_map(|report| report.bookmark.clone());
                    let mut facts = reports.iter().flat_map(|report| &report.facts);
                    if facts.any(Metering::is_due_before) {
                        self.tell_usage(metering).await;
                    }
                    metering.read_soon();
                    self.tell(reports).await;
                    if let Some(bookmark) = bookmark {
                        host.stored(bookmark);
                    }
                    if last.is_some() || count == 0 {
                        self.tell_usage(metering).await;
                        let gone = Fact::Gone { failure: None, ended_processes: Vec::new() };
                        return last.unwrap_or(gone);
                    }
                }
            }
        }
    }

    async fn tell_usage(&self, metering: &mut Metering) {
        metering.next_reading = None;
        let Ok(view) = self.slot.view() else { return };
        let facts = metering.read(view).await;
        if !facts.is_empty() {
            self.tell(facts.into_iter().map(Report::from).collect()).await;
        }
    }

    async fn tell(&self, reports: Vec<Report>) {
        let learn = |open: &mut Open, now| {
            for Report { facts, bookmark, pid } in reports {
                for fact in facts {
                    if matches!(fact, Fact::FolderChanged(_)) {
                        open.local.began_in.get_or_insert(self.settings.cwd.clone().into());
                    }
                    open.chat().on_fact(self.unless_session_is_taken(fact), now);
                }
                open.local.bookmark = bookmark.or(open.local.bookmark.take());
                if let Some(running) = &mut open.state.running {
                    running.pid = pid.or(running.pid);
                }
            }
        };
        self.slot.observe(learn).await;
    }

    /// ONE-OWNER: a person can pick any past session in an agent's UI, another chat's too.
    fn unless_session_is_taken(&self, fact: Fact) -> Fact {
        let (Fact::Ready { session: Some(session), .. } | Fact::SessionChanged(session)) = &fact
        else {
            return fact;
        };
        let is_own = self.slot.view().is_ok_and(|view| view.session_id.as_ref() == Some(session));
        if is_own || self.settings.host != tote_core::Host::Terminal {
            return fact;
        }
        let owner = self.slot.here.chats.with_session(session, Some(&self.slot.id));
        owner.map_or(fact, |owner| Fact::SessionTaken { chat: owner.id, name: owner.name })
    }

    async fn with_mode_for_policy(&self, mut effect: Effect, agent: &Agent, env: &Env) -> Effect {
        if let (Effect::Configure { mode: mode @ None, .. }, Ok(view)) =
            (&mut effect, self.slot.view())
        {
            let settings = view.settings();
            let additions = self.slot.here.additions(&self.slot.id, agent, env, &settings).await;
            *mode = agent.mode_for(&settings, env, &additions.unwrap_or_default(), &[]);
        }
        effect
    }

    async fn primed(&self, mut effect: Effect) -> Effect {
        let Effect::Deliver { text, primer: true, .. } = &mut effect else { return effect };
        let id = self.slot.id.clone();
        let read = self.slot.here.store.read(move |db| {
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
        let settings =
            Settings { cwd: open.chat().history().settings.cwd.clone(), ..self.settings.clone() };
        drop(open);
        self.slot.here.save_session(&self.slot.id, &settings, &session, env).await
    }
}
