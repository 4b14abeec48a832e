//! The move is decided: the source is told, and the user hears how the chat is doing.

use tokio::time::timeout;
use tote_core::{Name, Resume};
use tote_rpc::api::{Moved, Phase};
use tote_rpc::{Code, Result};

use super::{BRIEF_WAIT, MoveTask, Try, briefly};
use crate::landing::arrival::UPTAKE_WAIT;
use crate::protocol::{self, AtWork, Outcome, Settled};

impl MoveTask {
    /// The user hears of the move even if the source cannot be told yet.
    pub(super) async fn commit(&mut self) -> Result<()> {
        self.report(|progress| progress.phase = Phase::StartingAgent);
        let Some((_, name)) = self.request.clone() else { return self.tell_source().await };
        let settle =
            protocol::Settle { chat: self.job.chat.clone(), draft: self.state.draft.take() };
        let settling =
            async { (self.call(&self.job.target, settle).await, self.moved(None).pause_ms) };
        let (committed, (settled, pause_ms)) =
            tokio::join!(timeout(BRIEF_WAIT, self.tell_source()), settling);
        let settled = settled.unwrap_or_else(|error| Settled {
            resume: None,
            problem: Some(error.message),
            held_as: None,
            cwd: self.state.cwd.clone(),
        });
        if self.this_try == Try::Inherited {
            self.state.cwd = settled.cwd.clone();
        }
        let AtWork { stalled, warnings } = if settled.held_as.is_some() {
            self.state.paused = None;
            AtWork::default()
        } else {
            self.is_at_work().await
        };
        // Only now, in case the two ends share their processors with the agent that is starting.
        let late_changes = self.late_changes().await;
        let no_access = self.lack_of_push_access().await;
        let told = &mut self.state.outcome.warnings;
        told.extend(no_access);
        told.extend(about_the_agent(&settled, &name, stalled.is_some()));
        told.extend(warnings.into_iter().chain(late_changes).chain(stalled.clone()));
        self.conclude(Ok(Moved { pause_ms, stalled, ..self.moved(settled.resume) }));
        self.request = None;
        committed.map_err(|_| Code::Unreachable.error("the source did not answer"))?
    }

    async fn tell_source(&self) -> Result<()> {
        // A full disk must not keep the source in doubt.
        let _ = self.job.note_landing(&self.machines.here.store).await;
        self.call(&self.job.source, protocol::Commit { transfer_id: self.id() }).await
    }

    /// MOVED-MEANS-WORKING: a turn that the target cannot vouch for counts as stalled.
    async fn is_at_work(&self) -> AtWork {
        let asking =
            self.call(&self.job.target, protocol::IsAtWork { chat: self.job.chat.clone() });
        let answer = timeout(UPTAKE_WAIT + BRIEF_WAIT, asking).await;
        answer.ok().and_then(Result::ok).unwrap_or_else(|| {
            let was_cut =
                self.state.paused.as_ref().is_some_and(|(paused, _)| paused.continues.is_some());
            let stalled = was_cut
                .then(|| "the other machine stopped answering before it could say so".into());
            AtWork { stalled, warnings: Vec::new() }
        })
    }

    async fn late_changes(&self) -> Option<String> {
        let step = protocol::Missed { transfer_id: self.id() };
        let files = briefly(self.ends().ok()?.source.call(step)).await;
        let files = files.filter(|files| !files.is_empty())?.join(", ");
        Some(format!("these changed during or after the move, and that stayed behind: {files}"))
    }

    pub(super) fn moved(&self, resume: Option<Resume>) -> Moved {
        let Outcome { files_changed, deleted, rewound, left_behind, warnings } =
            self.state.outcome.clone();
        let paused = self.state.paused.as_ref();
        Moved {
            transfer_id: self.id(),
            machine: self
                .request
                .as_ref()
                .map(|(request, _)| request.to.to_string())
                .unwrap_or_default(),
            cwd: self.state.cwd.clone(),
            continues: paused.and_then(|(paused, _)| paused.continues.clone()),
            resume,
            pause_ms: paused.map_or(0, |(paused, since)| {
                paused.paused_ms.saturating_add(since.elapsed().as_millis() as u64)
            }),
            bytes_sent: self.news.borrow().as_ref().map_or(0, |progress| progress.bytes_sent),
            left_behind,
            files_changed,
            deleted,
            rewound,
            warnings,
            stalled: None,
        }
    }
}

/// A warning, unless the agent is up with its own memory or its stall says more.
fn about_the_agent(settled: &Settled, chat: &Name, is_stalled: bool) -> Option<String> {
    let problem = settled.problem.as_deref().unwrap_or("it is slow, or waits for you");
    match (settled.resume, &settled.held_as) {
        (None, Some(name)) => {
            Some(format!("it is held, as {name}; `tote queue {name} resume` lets it go on"))
        }
        (None, None) if is_stalled => None,
        (None, None) => {
            Some(format!("its agent is not up yet ({problem}); `tote log {chat}` says more"))
        }
        (Some(Resume::Rehydrated), _) => Some(
            "the agent's own session could not be restored, so it was given the conversation from \
             tote's log"
                .into(),
        ),
        (Some(Resume::Exact | Resume::New), _) => None,
    }
}
