//! When a running agent's usage is read from its session.

use std::path::PathBuf;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tote_agents::env::Env;
use tote_agents::{Agent, Meter, Place, SessionFiles};
use tote_core::SessionId;
use tote_core::chat::Fact;
use tote_rpc::api::ChatView;

/// An agent may write an entry only after it has reported it, and a subagent reports nothing.
const READ_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Metering {
    agent: Agent,
    env: Env,
    meter: Option<(SessionId, Meter)>,
    /// Of the session as it was at the launch. A long one must not hold up the agent.
    first_reading: Option<(SessionId, JoinHandle<Meter>)>,
    pub next_reading: Option<Instant>,
}

impl Metering {
    pub(super) fn new(agent: &Agent, env: &Env) -> Metering {
        Metering {
            agent: agent.clone(),
            env: env.clone(),
            meter: None,
            first_reading: None,
            next_reading: None,
        }
    }

    /// Before the agent opens this session.
    pub(super) async fn resume(&mut self, cwd: PathBuf, session: SessionId) {
        let Some(files) = self.files(cwd, session.clone()).await else { return };
        self.first_reading = Some((session, self.read_on(Meter::default(), files)));
    }

    /// Whether usage up to now has to be on record before this fact.
    pub(super) fn is_due_before(fact: &Fact) -> bool {
        matches!(
            fact,
            Fact::ToolEnded { .. }
                | Fact::TurnEnded(_)
                | Fact::Rested(_)
                | Fact::SessionChanged(_)
                | Fact::Used(_)
        )
    }

    pub(super) fn read_soon(&mut self) {
        if self.agent.counts_tokens() {
            self.next_reading.get_or_insert_with(|| Instant::now() + READ_EVERY);
        }
    }

    /// What is new.
    pub(super) async fn read(&mut self, chat: ChatView) -> Vec<Fact> {
        if chat.has_work() {
            self.read_soon();
        }
        let mut facts = Vec::new();
        if let Some((session, reading)) = self.first_reading.take()
            && let Ok(meter) = reading.await
        {
            facts.push(Fact::UsedBefore(session.clone(), meter.total()));
            self.meter = Some((session, meter));
        }
        let Some(session) = chat.session_id else { return facts };
        let Some(files) = self.files(chat.cwd.into(), session.clone()).await else { return facts };
        let known = self.meter.take().filter(|(its, _)| *its == session);
        let meter = known.map(|(_, meter)| meter).unwrap_or_default();
        let before = meter.total();
        if let Ok(meter) = self.read_on(meter, files).await {
            facts.extend((meter.total() != before).then(|| Fact::Used(meter.total())));
            self.meter = Some((session, meter));
        }
        facts
    }

    async fn files(&self, cwd: PathBuf, session: SessionId) -> Option<SessionFiles> {
        let agent = Some(self.agent.clone()).filter(Agent::counts_tokens)?;
        let env = self.env.clone();
        let list =
            move || SessionFiles::of(&agent, Place { env: &env, cwd: &cwd, session: &session });
        spawn_blocking(list).await.ok()
    }

    fn read_on(&self, mut meter: Meter, files: SessionFiles) -> JoinHandle<Meter> {
        let agent = self.agent.clone();
        spawn_blocking(move || {
            meter.read(&agent, files);
            meter
        })
    }
}
