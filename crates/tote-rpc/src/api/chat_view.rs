//! What every face says about a chat, and in which order it lists them.

use std::collections::BTreeMap;

use tote_core::scene::{brief, span};
use tote_core::{ChatId, Limits, Moment, Outcome, Settings, Status, Usage};

use super::{ChatView, HERE, HomecomingView, SetupState, StandbyView};

/// A standby that lacks only changes younger than this counts as current.
pub const CURRENT_WITHIN_MS: u64 = 2000;
pub const OUT_OF_REACH: &str = "comes home when it can be reached";

impl ChatView {
    /// Of a chat on this machine that has never run.
    pub fn idle(id: ChatId, settings: Settings) -> ChatView {
        let Settings { name, agent, host, cwd, policy, model, mode } = settings;
        ChatView {
            id,
            name,
            agent,
            host,
            cwd,
            policy,
            model,
            mode,
            machine: HERE.into(),
            status: Status::Idle,
            queue: Vec::new(),
            pending: Vec::new(),
            resume_at: None,
            pid: None,
            tmux: None,
            turn: None,
            held: Vec::new(),
            busy: false,
            last_outcome: None,
            session_id: None,
            resume: None,
            released: None,
            jobs: Vec::new(),
            waiting_for: None,
            own_ui_left: false,
            last_seq: 0,
            folder: None,
            standby: None,
            setup: None,
            replica: false,
            left_from_here: false,
            homecoming: None,
            takes_prompts: false,
            usage: Usage::default(),
            allowance: Limits::default(),
            quiet_since: None,
            quiet_in: None,
            retrying: None,
        }
    }

    pub fn settings(&self) -> Settings {
        let ChatView { name, agent, host, cwd, policy, model, mode, .. } = self.clone();
        Settings { name, agent, host, cwd, policy, model, mode }
    }

    /// A turn, a prompt that will start by itself, or a job.
    pub fn has_work(&self) -> bool {
        self.busy || !self.jobs.is_empty()
    }

    pub fn folder_in_words(&self) -> &str {
        self.folder.as_ref().unwrap_or(&self.cwd)
    }

    pub fn status_in_words(&self) -> String {
        match self.status {
            _ if self.replica => "replica".into(),
            Status::Running if self.quiet_since.is_some() => "quiet".into(),
            Status::Running if self.retrying.is_some() => "retrying".into(),
            status => status.to_string(),
        }
    }

    /// Why it makes no headway, though it waits for no answer.
    pub fn trouble(&self, now: Moment) -> Option<String> {
        let limit = self.allowance.used_up().map(|limit| format!("at its {limit} limit"));
        let retry =
            self.retrying.as_ref().map(|why| format!("retrying its provider: {}", brief(why, 80)));
        let quiet = self.quiet_since.map(|since| {
            let tool = self.quiet_in.as_ref().map(|tool| format!(", in {}", brief(tool, 80)));
            format!("quiet for {}{}", span(now.since(since)), tool.unwrap_or_default())
        });
        limit.or(retry).or(quiet)
    }

    /// It has no work, or a standby would go on with that as it is now.
    pub fn is_safe_to_leave(&self) -> bool {
        let is_current =
            |standby: &StandbyView| standby.covered && standby.behind_ms < CURRENT_WITHIN_MS;
        !self.has_work() || self.machine != HERE || self.standby.as_ref().is_some_and(is_current)
    }

    /// One line for every face: where the chat is, whether the lid can be shut, and whether the
    /// files here are current. None for a chat that has never had to do with another machine.
    pub fn whereabouts(&self) -> Option<String> {
        let machine = &self.machine;
        let parts = match &self.homecoming {
            _ if self.replica => return self.cover_in_words(),
            Some(_) if self.status == Status::Unreachable => {
                [format!("on {machine}"), "files here are old".into(), OUT_OF_REACH.into()]
            }
            Some(HomecomingView { files_are_current: true, next }) => {
                [format!("on {machine}"), "files here are current".into(), next.clone()]
            }
            Some(HomecomingView { next, .. }) => {
                [format!("on {machine}"), "files here are old".into(), next.clone()]
            }
            None if self.left_from_here => {
                return Some(format!("on {machine} · files here may be old"));
            }
            None if machine != HERE => return self.cover_in_words(),
            None if self.status == Status::InDoubt => {
                let standby = &self.standby.as_ref()?.machine;
                return Some(format!(
                    "paused: {standby} cannot be reached, and may have taken over"
                ));
            }
            None => {
                let lid = if self.is_safe_to_leave() {
                    "safe to shut the lid"
                } else {
                    "keep the lid open"
                };
                [HERE.into(), lid.into(), self.cover_in_words()?]
            }
        };
        Some(parts.join(" · "))
    }

    fn cover_in_words(&self) -> Option<String> {
        let StandbyView { machine, covered, behind_ms, problem } = self.standby.as_ref()?;
        let cover = match (covered, problem) {
            (true, _) if self.replica => format!("goes on here if {} falls silent", self.machine),
            (false, _) if self.takes_prompts => {
                format!("{} is asleep; a prompt goes on here", self.machine)
            }
            (false, _) if self.replica => "nothing to take over".into(),
            (true, Some(problem)) => format!("covered by {machine}, but {problem}"),
            (true, None) if *behind_ms < CURRENT_WITHIN_MS => format!("covered by {machine}"),
            (false, Some(problem)) if !self.has_work() => {
                format!("its next turn is uncovered: {problem}")
            }
            (false, Some(problem)) => format!("uncovered: {problem}"),
            (false, None) if !self.has_work() => format!("standby on {machine}"),
            (_, None) => format!("catching up with {machine}"),
        };
        Some(match self.setup.as_ref().map(|setup| setup.state) {
            Some(SetupState::Running) => format!("{cover}, setting up"),
            Some(SetupState::Failed) => format!("{cover}, but its set-up has failed"),
            Some(SetupState::Ready) | None => cover,
        })
    }

    /// The one line of `waiting_for` that says most. A dialog's is its last question.
    pub fn waiting_for_in_short(&self) -> Option<&str> {
        let mut lines = self.waiting_for.as_deref()?.lines();
        let question =
            lines.clone().rfind(|line| line.contains('?')).filter(|_| self.pending.is_empty());
        question.or(lines.next())
    }

    /// Lower for chats that need a person sooner.
    pub fn urgency(&self) -> u8 {
        match self.status {
            Status::Waiting | Status::InDoubt => 0,
            Status::Held => 1,
            Status::Running if self.quiet_since.is_some() => 1,
            Status::Idle if self.last_outcome == Some(Outcome::Failed) => 1,
            Status::Running | Status::Moving => 2,
            Status::Idle | Status::Unreachable => 3,
        }
    }
}

/// Keeps the chats of one machine and folder together, with those that need a person first.
pub fn sort_for_people(chats: &mut [ChatView]) {
    let mut urgency = BTreeMap::new();
    for chat in chats.iter() {
        for group in [(chat.machine.clone(), None), (chat.machine.clone(), Some(chat.cwd.clone()))]
        {
            urgency
                .entry(group)
                .and_modify(|most: &mut u8| *most = chat.urgency().min(*most))
                .or_insert(chat.urgency());
        }
    }
    // Only a need reorders groups, or they would jump with every turn.
    let rank = |chat: &ChatView, cwd| urgency[&(chat.machine.clone(), cwd)].min(2);
    chats.sort_by_cached_key(|chat| {
        let machine = (rank(chat, None), chat.machine != HERE, chat.machine.clone());
        (
            machine,
            rank(chat, Some(chat.cwd.clone())),
            chat.cwd.clone(),
            chat.urgency().min(2),
            chat.name.clone(),
        )
    });
}
