//! Work that outlasts its turn. It keeps the agent, and never ends unmentioned.

use super::Chat;
use crate::{Event, Job, ReleaseReason, ResumeReason, Topic, continuation};

const MAX_JOBS: usize = 100;

impl Chat {
    pub(super) fn on_jobs(&mut self, mut jobs: Vec<Job>) {
        jobs.truncate(MAX_JOBS);
        // Jobs that die of our own teardown stay on the list, to be named at the release.
        if jobs != self.history.jobs && !self.is_closing() {
            self.log(Event::JobsChanged { jobs });
            self.count_activity();
        }
    }

    /// Logs that the agent is gone, and with it its jobs.
    pub(super) fn log_release(&mut self, reason: ReleaseReason) {
        if !self.history.jobs.is_empty() {
            self.account_for_jobs(reason);
        }
        self.log(Event::AgentReleased { reason });
    }

    fn account_for_jobs(&mut self, reason: ReleaseReason) {
        let cut_by = match reason {
            ReleaseReason::Moved => Some(ResumeReason::Moved),
            ReleaseReason::DaemonStop => Some(ResumeReason::DaemonRestart),
            ReleaseReason::IdleExpiry
            | ReleaseReason::ExplicitClose
            | ReleaseReason::ProviderExit
            | ReleaseReason::SessionLoss => None,
        };
        let next = self.history.queue.next();
        let goes_on = self.history.turn.is_some() || next.is_some_and(|p| p.id.is_continuation());
        if !goes_on && cut_by.is_some_and(|reason| self.continue_jobs(reason)) {
            return;
        }
        let text = continuation::ended_jobs(&self.history.jobs);
        self.log(Event::Note { topic: Topic::Jobs, text });
        if !goes_on && reason != ReleaseReason::ExplicitClose {
            let titles: Vec<&str> = self.history.jobs.iter().map(|job| &*job.title).collect();
            let why = match reason {
                ReleaseReason::IdleExpiry => "after a whole `job_timeout` with no turn",
                _ => "with the agent",
            };
            let text = format!("these jobs were ended {why}: {}", titles.join("; "));
            self.log(Event::Warning { text });
        }
    }

    /// Queues a turn in which the agent starts them again, under its own permissions.
    fn continue_jobs(&mut self, reason: ResumeReason) -> bool {
        let allowed = !self.rules.resume_delays.is_empty();
        let Some(prompt_id) = self.history.last_task.clone().filter(|_| allowed) else {
            return false;
        };
        let continues = (1..)
            .map(|number| prompt_id.continuation(number))
            .find(|id| !self.history.prompts.contains_key(id))
            .expect("a log has fewer prompts than there are numbers");
        let text = continuation::words_for_jobs(&self.history.jobs, reason);
        self.log(Event::AutoResumeScheduled {
            reason,
            prompt_id,
            continues: continues.clone(),
            attempts: 0,
        });
        self.log(Event::queued(continues.clone(), text));
        self.put_first(continues);
        true
    }
}
