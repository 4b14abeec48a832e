//! Reading the spool and the agent's transcript, in the order that things happened, as facts.
//!
//! All of its state is the bookmark that is committed with those facts, so a new daemon misses
//! nothing and repeats nothing.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tote_core::chat::{Ending, Fact};
use tote_core::{Decision, Permission, PromptId, RequestId, SessionId};

use super::requests::Requests;
use crate::failure;
use crate::ports::Launch;
use crate::signal::{self, Signal, Tool, entries, inside};
use crate::situation::Situation;
use crate::subagents::{Subagent, Subagents};

/// So that a long absence is caught up with in steps.
const EVENTS_PER_READ: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TurnTracker {
    spool_read: u64,
    pub transcript: Option<(PathBuf, u64)>,
    pub session: Option<SessionId>,
    /// The session that the agent was told to resume.
    pub resuming: Option<SessionId>,
    /// Whether the session that the agent first announced had a past.
    pub started: Option<bool>,
    /// `Ready` has been reported.
    pub ready: bool,
    pub in_turn: bool,
    pub dialog: bool,
    /// What the host has typed and the agent has not acknowledged.
    pub expected: Vec<Expected>,
    pub last_delivered: Option<PromptId>,
    /// Id and title.
    pub tools: Vec<(String, String)>,
    pub requests: Requests,
    pub situation: Situation,
    /// The model that the agent was last known to have.
    pub model: Option<String>,
    pub mode: Option<String>,
    /// The gist of the agent's latest words since its last tool call.
    said: String,
    /// The gist of words that a hook gave us before the transcript did.
    heard_early: Option<String>,
    /// The last that a person has run in the agent's shell.
    shell_command: String,
    subagents: Subagents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Expected {
    pub id: PromptId,
    pub steer: bool,
    /// None withdraws it.
    pub gist: Option<String>,
}

/// Enough to know a text by, whatever a UI does to its white space.
pub(super) fn gist(text: &str) -> String {
    squeeze(text).take(200).collect()
}

fn squeeze(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| {
        !c.is_whitespace() && !c.is_control() && !matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    })
}

/// Claude Code wakes itself with a prompt, of which a person sees only the summary.
fn as_shown(prompt: String) -> String {
    let summary = inside(&prompt, "summary").filter(|_| prompt.starts_with("<task-notification>"));
    summary.map(|summary| format!("({summary})")).unwrap_or(prompt)
}

pub(super) fn settled(ids: Vec<RequestId>, decision: Decision) -> impl Iterator<Item = Fact> {
    ids.into_iter().map(move |id| Fact::PermissionSettled { id, decision })
}

pub(super) enum Progress {
    UpToDate,
    More,
    /// A turn has ended, and its last words are not in the transcript yet.
    AwaitingTranscript,
}

impl TurnTracker {
    pub(super) fn read(
        &mut self,
        launch: &Launch,
        spool: &Path,
        patient: bool,
        facts: &mut Vec<Fact>,
    ) -> Progress {
        // Measured first: whatever is written later may follow an event that we have not seen.
        let written = self
            .transcript
            .as_ref()
            .and_then(|(path, _)| Some((path.clone(), path.metadata().ok()?.len())));
        for (count, (event, end)) in entries(spool, self.spool_read).enumerate() {
            if count == EVENTS_PER_READ {
                return Progress::More;
            }
            let is_the_chats =
                self.session.as_ref().is_some_and(|own| event["session_id"] == own.as_str());
            if !is_the_chats && launch.agent.ui().is_some_and(|ui| ui.is_of_a_side_chat(&event)) {
                self.spool_read = end;
                continue;
            }
            let mut signal = launch.agent.ui().and_then(|ui| ui.hook_signal(&event));
            match (&signal, event["agent_id"].as_str()) {
                (Some(Signal::Prompt(task)), Some(id)) => {
                    self.begin_subagent(launch, id, task, &event, facts);
                    signal = None;
                }
                // A task that comes as a message between agents runs no hook.
                (Some(Signal::ToolBegan(tool)), Some(id)) if !self.situation.has_job(id) => {
                    self.begin_subagent(launch, id, &tool.title(), &event, facts)
                }
                _ => {}
            }
            if signal.is_some() {
                self.place(launch, &event, facts);
            }
            if let Some(Signal::Completed { last: Some(last) }) = &signal
                && !self.find_words(launch, last, facts)
            {
                if patient {
                    return Progress::AwaitingTranscript;
                }
                self.on(launch, Signal::Said(last.clone()), None, facts);
                self.heard_early = Some(gist(last));
            }
            if let Ok(typed) = Expected::deserialize(&event["typing"]) {
                self.expected.retain(|earlier| earlier.id != typed.id);
                self.expected.extend(typed.gist.is_some().then_some(typed));
            }
            facts.extend(event["notes"].as_str().map(|notes| Fact::NotesTaken(notes.into())));
            self.situation.hear(&event, facts);
            if let Some(signal) = signal {
                self.on(launch, signal, event["request"].as_str(), facts);
            }
            self.spool_read = end;
        }
        if let Some((path, length)) = written
            && self.transcript.as_ref().is_some_and(|(now, _)| *now == path)
        {
            self.read_transcript(launch, |_, read| read >= length, facts);
        }
        self.subagents.follow(launch, &mut self.situation, facts);
        Progress::UpToDate
    }

    fn begin_subagent(
        &mut self,
        launch: &Launch,
        id: &str,
        task: &str,
        event: &Value,
        facts: &mut Vec<Fact>,
    ) {
        let ends_in_transcript =
            launch.agent.ui().is_some_and(|ui| ui.traits().ends_turns_in_transcript);
        let Some(path) = event["transcript_path"].as_str().filter(|_| ends_in_transcript) else {
            return;
        };
        let read = event["transcript_bytes"].as_u64().unwrap_or(0);
        let subagent =
            Subagent { id: id.into(), task: task.into(), transcript: Some(path.into()), read };
        self.subagents.begin(subagent, &mut self.situation, facts);
    }

    /// Catches up with all that came before a hook's event, and notes its session and mode.
    fn place(&mut self, launch: &Launch, event: &Value, facts: &mut Vec<Fact>) {
        // A subagent has a transcript of its own.
        if event["agent_id"].is_string() {
            return;
        }
        let length = event["transcript_bytes"].as_u64().unwrap_or(0);
        match event["transcript_path"].as_str().map(PathBuf::from) {
            Some(path) if self.transcript.as_ref().is_none_or(|(known, _)| *known != path) => {
                // Claude Code takes its file along into a worktree.
                let moved = self
                    .transcript
                    .take()
                    .filter(|(known, _)| known.file_name() == path.file_name() && !known.exists());
                self.transcript = Some((path, moved.map_or(length, |(_, read)| read)));
            }
            _ => self.read_transcript(launch, |_, read| read >= length, facts),
        }
        let session = ["session_id", "conversation_id"]
            .iter()
            .find_map(|key| event[key].as_str()?.parse().ok());
        if session.is_some() && session != self.session {
            self.session = session.clone();
            facts.extend(session.filter(|_| self.ready).map(Fact::SessionChanged));
        }
        if let Some(model) = event["model"]
            .as_str()
            .filter(|_| launch.agent.ui().is_some_and(|ui| ui.traits().ends_turns_in_transcript))
        {
            self.on(launch, Signal::ModelInUse(model.into()), None, facts);
        }
        if let Some(mode) = launch.agent.ui().and_then(|ui| ui.mode(event)) {
            self.note_mode(mode, facts);
        }
    }

    pub(super) fn note_mode(&mut self, mode: String, facts: &mut Vec<Fact>) {
        if self.mode.replace(mode.clone()).is_none_or(|old| old != mode) {
            facts.push(Fact::ModeChanged(mode));
        }
    }

    fn find_words(&mut self, launch: &Launch, words: &str, facts: &mut Vec<Fact>) -> bool {
        let squeezed: String = squeeze(words).collect();
        // A message with several blocks comes as several entries.
        let found = |tracker: &TurnTracker| {
            squeezed.is_empty() || (!tracker.said.is_empty() && squeezed.contains(&tracker.said))
        };
        self.read_transcript(launch, |tracker, _| found(tracker), facts);
        found(self)
    }

    fn read_transcript(
        &mut self,
        launch: &Launch,
        enough: impl Fn(&TurnTracker, u64) -> bool,
        facts: &mut Vec<Fact>,
    ) {
        let Some((path, read)) = self.transcript.clone().filter(|(_, read)| !enough(self, *read))
        else {
            return;
        };
        for (entry, end) in entries(&path, read) {
            self.transcript = Some((path.clone(), end));
            for signal in launch.agent.profile_of_its_kind().read_entry(&entry) {
                match signal {
                    Signal::Said(text)
                        if self.heard_early.take().is_some_and(|early| early == gist(&text)) => {}
                    Signal::Said(_)
                    | Signal::Interrupted
                    | Signal::ShellCommand(_)
                    | Signal::JobBegan(_)
                    | Signal::JobEnded(_)
                    | Signal::ModelInUse(_) => self.on(launch, signal, None, facts),
                    Signal::Completed { .. } | Signal::Failed(_)
                        if launch
                            .agent
                            .ui()
                            .is_some_and(|ui| ui.traits().ends_turns_in_transcript) =>
                    {
                        self.on(launch, signal, None, facts)
                    }
                    // Hooks tell of the rest, and sooner.
                    _ => {}
                }
            }
            if enough(self, end) {
                break;
            }
        }
    }

    fn on(
        &mut self,
        launch: &Launch,
        signal: Signal,
        request: Option<&str>,
        facts: &mut Vec<Fact>,
    ) {
        match signal {
            Signal::Started { resumed } => drop(self.started.get_or_insert(resumed)),
            Signal::Prompt(text) => self.on_prompt(text, facts),
            Signal::Said(text) if text.trim().is_empty() => {}
            Signal::Said(text) => {
                let gap = if self.said.is_empty() { "" } else { "\n\n" };
                facts.push(signal::said(&format!("{gap}{text}")));
                self.said = gist(&text);
            }
            Signal::ToolBegan(tool) => {
                self.said.clear();
                facts.extend(tool.began());
                self.tools.push((tool.id.clone(), tool.title()));
            }
            Signal::ToolEnded { id, failed, output } => self.end_tool(id, failed, &output, facts),
            Signal::Asked(tool) => {
                let Some(id) = request.and_then(|id| id.parse::<RequestId>().ok()) else { return };
                let tool_id = self.asking_tool(&tool.title());
                let (title, form) = launch.agent.ui().and_then(|ui| ui.question(&tool)).unzip();
                facts.push(Fact::PermissionAsked(Permission {
                    id: id.clone(),
                    title: title.unwrap_or_else(|| tool.title()),
                    tool_kind: tool.kind().into(),
                    tool_id: tool_id.clone(),
                    form: form.clone(),
                    always: None,
                    plan: tool.input["plan"]
                        .as_str()
                        .map(|plan| crate::signal::cut(plan, crate::signal::MAX_PLAN_CHARS)),
                }));
                let input = form.map_or(Value::Null, |_| tool.input);
                self.requests.open(id, tool_id, Some(Tool { input, ..tool }));
            }
            Signal::CutOff => facts.push(Fact::Warning(failure::REPLY_CUT_OFF.into())),
            Signal::ShellCommand(command) => self.shell_command = command,
            Signal::JobBegan(id) => self.situation.begin_job(&id, &self.shell_command, facts),
            Signal::JobEnded(id) => self.situation.end_job(&id, facts),
            Signal::ModelChosen(model) => facts.push(Fact::ModelChanged(model)),
            Signal::ModelInUse(model) => {
                if self.model.replace(model.clone()).is_some_and(|old| old != model) {
                    facts.push(Fact::ModelChanged(model));
                }
            }
            Signal::Dialog(open) => self.dialog = open,
            Signal::Completed { .. } => self.end_turn(Ending::Completed, facts),
            Signal::Interrupted => self.end_turn(Ending::Cancelled, facts),
            Signal::Failed(message) => {
                self.end_turn(Ending::Failed(failure::classify(launch, &message, "")), facts)
            }
        }
    }

    /// A wrong guess would settle the request when that other tool ends.
    fn asking_tool(&self, title: &str) -> Option<String> {
        let fits = |(id, own_title): &&(String, String)| {
            (own_title == title || self.tools.len() == 1) && !self.requests.is_open_for(id)
        };
        self.tools.iter().rfind(fits).map(|(id, _)| id.clone())
    }

    fn on_prompt(&mut self, text: String, facts: &mut Vec<Fact>) {
        // An agent that was given its first prompt as an argument is past its dialogs.
        self.announce(facts);
        let squeezed: String = squeeze(&text).collect();
        let ours = self
            .expected
            .iter()
            .position(|typed| typed.gist.as_ref().is_some_and(|gist| squeezed.contains(gist)));
        match ours.map(|at| self.expected.remove(at)) {
            // A prompt that a person's own turn got ahead of has joined that turn, as a steer does.
            Some(Expected { id, .. })
                if self.in_turn && self.last_delivered.as_ref() != Some(&id) =>
            {
                facts.push(Fact::SteerAnswered { id, taken: true })
            }
            Some(Expected { id, steer: false, .. }) => self.delivered(id, facts),
            // A steer that just missed its turn has started one of its own.
            _ => facts.push(Fact::Typed { id: crate::ports::prompt_id(), text: as_shown(text) }),
        }
        if !std::mem::replace(&mut self.in_turn, true) {
            self.said.clear();
        }
    }

    /// Reports that the agent is ready, once.
    pub(super) fn announce(&mut self, facts: &mut Vec<Fact>) {
        if !std::mem::replace(&mut self.ready, true) {
            self.session = self.session.take().or(self.resuming.clone());
            let resumed = self.started == Some(true)
                || (self.session.is_some() && self.session == self.resuming);
            facts.push(Fact::Ready { session: self.session.clone(), resumed });
        }
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.said.is_empty() && self.tools.is_empty()
    }

    pub(super) fn delivered(&mut self, id: PromptId, facts: &mut Vec<Fact>) {
        self.last_delivered = Some(id);
        facts.push(Fact::Delivered);
    }

    pub(super) fn end_tool(
        &mut self,
        id: String,
        failed: bool,
        output: &str,
        facts: &mut Vec<Fact>,
    ) {
        facts.extend(settled(self.requests.close_for(&id), Decision::Allow));
        if self.tools.extract_if(.., |(open, _)| *open == id).count() > 0 {
            facts.extend(signal::tool_ended(id, failed, output));
            // A person at the keyboard was quicker with any that are left.
            if self.tools.is_empty() {
                self.requests.forget_approvals();
            }
        }
    }

    /// ONE-OUTCOME: an end that no open turn of ours explains is not passed on to the next one.
    pub(super) fn end_turn(&mut self, ending: Ending, facts: &mut Vec<Fact>) {
        self.tools.clear();
        self.said.clear();
        // A refusal at the keyboard stops the turn. A stop of tote's has answered them already.
        let decision =
            if matches!(ending, Ending::Cancelled) { Decision::Deny } else { Decision::Cancelled };
        facts.extend(settled(self.requests.close_all(), decision));
        if std::mem::take(&mut self.in_turn) {
            // A command has no hook of its own.
            self.expected.retain(|typed| Some(&typed.id) != self.last_delivered.as_ref());
            facts.push(Fact::TurnEnded(ending));
        }
    }
}
