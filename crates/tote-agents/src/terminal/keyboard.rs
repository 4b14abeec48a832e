//! Getting prompts, steers, answers and stops into the UI. Text goes only into an empty composer,
//! and only once: what is tried again is the Enter.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};
use tote_core::transcript::said;
use tote_core::{Decision, Extras, PromptId, RequestId};

use super::tmux::Sight;
use super::turn_tracker::{Expected, gist};
use super::{Composer, Reply, Terminal, pane_dir};

const RETRY: Duration = Duration::from_millis(100);
const SUBMIT_WAIT: Duration = Duration::from_secs(20);
const ENTER_AGAIN: Duration = Duration::from_millis(700);
/// Two in quick succession open a menu.
const ESCAPE_AGAIN: Duration = Duration::from_secs(3);
/// A tool that has run this long is past asking for permission.
const TOOL_UNDER_WAY: Duration = Duration::from_secs(1);
const STEER_WAIT: Duration = Duration::from_secs(5);
/// A command that has started no work by then has had its effect.
const COMMAND_WAIT: Duration = Duration::from_secs(2);
/// Esc makes a UI start on a message that was waiting. It shows as busy between these times.
const COOLDOWN: Range<Duration> = Duration::from_millis(300)..Duration::from_secs(2);
const DIALOG_OPENED: &str = "a dialog opened as it was typed";
const MESSAGES_WAITED: &str = "messages were waiting in the agent's UI as the turn was stopped; \
                               send again any that did not run";
const SHORT_PASTE_BYTES: usize = 700;
const MAX_PIECEMEAL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Pending {
    prompt: Option<Prompt>,
    steers: VecDeque<(PromptId, String, Instant)>,
    /// The turn is to end, and when Esc was last pressed for that.
    stop: Option<Option<Instant>>,
    /// The UI was given a message during this turn, and may hold it still.
    steered: bool,
    /// When such a turn, or what followed it, was stopped. No prompt goes in for a while.
    cooldown: Option<Instant>,
    /// A prompt of ours that was interrupted may be in the composer.
    sweep: bool,
    command_since: Option<Instant>,
    tool_since: Option<Instant>,
    tried: Option<Instant>,
    in_the_way: bool,
    /// When a draft was last seen. One that has gone may have been submitted, with its hook to
    /// come.
    draft_seen: Option<Instant>,
}

#[derive(Clone)]
struct Prompt {
    id: PromptId,
    text: String,
    extras: Extras,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.prompt.is_none()
            && self.steers.is_empty()
            && self.stop.is_none()
            && self.cooldown.is_none()
    }

    /// A command of ours is the turn, and has a way of its own to end.
    pub(super) fn is_commanding(&self) -> bool {
        self.command_since.is_some() && self.stop.is_none()
    }

    pub(super) fn waits_for_keyboard(&self) -> bool {
        self.prompt.is_some() && self.in_the_way
    }

    pub(super) fn hear(&mut self, facts: &mut Vec<Fact>) {
        if self.cooldown.is_some() {
            // Words from after a stop would pass for the next prompt's reply.
            facts.retain(|fact| !matches!(fact, Fact::Output(update) if said(update).is_some()));
        }
        for fact in facts {
            match fact {
                // The chat puts its prompt back in the queue.
                Fact::Typed { .. } => self.prompt = None,
                Fact::ToolBegan { .. } => self.tool_since = Some(Instant::now()),
                Fact::TurnEnded(_) => {
                    self.steered &= self.stop.take().is_some();
                    self.cooldown = self.steered.then(Instant::now);
                    self.command_since = None;
                }
                _ => {}
            }
        }
    }
}

/// Such that a UI takes it for text, whatever it begins or ends with.
fn as_text(text: &str) -> String {
    let obeyed = text.trim_start().starts_with(['!', '/', '&'])
        || ["exit", "quit", ":q", ":q!", ":wq", ":wq!"].contains(&&*text.trim().to_lowercase());
    // After a space, Enter neither picks a completion nor continues a line.
    format!("{}{text} ", if obeyed { "> " } else { "" })
}

/// An escape sequence could end the paste, and make keys of the rest.
fn without_controls(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// At most two lines each.
fn short_pastes(mut text: &str) -> Vec<&str> {
    let mut pastes = Vec::new();
    while !text.is_empty() {
        let most = &text[..text.floor_char_boundary(SHORT_PASTE_BYTES)];
        let (paste, rest) =
            text.split_at(most.match_indices('\n').nth(1).map_or(most.len(), |(at, _)| at + 1));
        pastes.push(paste);
        text = rest;
    }
    pastes
}

impl Terminal {
    pub(super) fn take(&mut self, effect: Effect) {
        self.pending.tried = None;
        match effect {
            // A turn that a person began has crossed with this order, and the chat will give it
            // again.
            Effect::Deliver { id, .. }
                if self.tracker.in_turn || self.tracker.last_delivered.as_ref() == Some(&id) => {}
            Effect::Deliver { id, text, extras, .. } => {
                let text = self.launch.agent.marked(text);
                self.pending.prompt = Some(Prompt { id, text, extras });
                self.pending.in_the_way = false;
            }
            Effect::Steer { id, text } => self.pending.steers.push_back((id, text, Instant::now())),
            Effect::Cancel if self.pending.prompt.take().is_some() => {
                self.facts.push(Fact::TurnEnded(Ending::Cancelled))
            }
            Effect::Cancel => self.pending.stop = self.tracker.in_turn.then_some(None),
            Effect::Answer { id, decision, content } => {
                self.answer(id, decision, &content.unwrap_or_default())
            }
            Effect::OfferNotes(notes) if notes.is_empty() => {
                let _ = std::fs::remove_file(self.pane_dir.dir.join(pane_dir::NOTES));
            }
            Effect::OfferNotes(notes) => drop(self.pane_dir.put(pane_dir::NOTES, notes)),
            Effect::StartAgent { .. } | Effect::Configure { .. } | Effect::Release => {}
        }
    }

    fn answer(&mut self, id: RequestId, decision: Decision, content: &Value) {
        let open = self.tracker.requests.close(&id);
        self.pending.tool_since = Some(Instant::now());
        // Takes the bookmark to the store, for a new daemon.
        self.facts.push(Fact::Activity);
        match self.ui.reply(decision, open.as_ref().and_then(|open| open.call.as_ref()), content) {
            Reply::Hook(answer) => {
                if let Err(cause) = self.pane_dir.put(&pane_dir::answer_name(id.as_str()), answer) {
                    self.facts.push(Fact::Warning(format!(
                        "the answer did not reach the agent: {cause}"
                    )));
                }
                // No hook tells of a call that was refused.
                if let Some(tool) = open.and_then(|open| open.tool)
                    && decision == Decision::Deny
                {
                    self.tracker.end_tool(tool, true, "", &mut self.facts);
                }
            }
            _ if open.is_none() => {}
            Reply::Key => self.tracker.requests.owe_approval(),
            Reply::Interrupt => drop(self.pending.stop.get_or_insert(None)),
        }
    }

    pub(super) async fn type_what_is_due(&mut self) {
        if self.pending.tried.is_some_and(|at| at.elapsed() < RETRY) || !self.tracker.ready {
            return;
        }
        self.pending.tried = Some(Instant::now());
        self.approve().await;
        self.interrupt().await;
        self.stop_cooldown().await;
        self.finish_command().await;
        if let Some((id, text, since)) = self.pending.steers.pop_front() {
            match self.steer(&id, &text).await {
                None if since.elapsed() < STEER_WAIT => {
                    self.pending.steers.push_front((id, text, since))
                }
                taken => self.facts.push(Fact::SteerAnswered { id, taken: taken == Some(true) }),
            }
        } else if self.pending.prompt.is_some() {
            self.deliver().await;
        }
    }

    /// And whether the agent is busy.
    async fn composer(&self) -> (Composer, bool) {
        match self.tmux.look().await {
            Sight::Alive(screen) => (
                self.ui.composer(&screen, &self.launch.env),
                self.ui.is_busy(&screen, &self.launch.env) == Some(true),
            ),
            _ => (Composer::Dialog, false),
        }
    }

    async fn is_asking(&self) -> bool {
        let sight = self.tmux.look().await;
        matches!(sight, Sight::Alive(screen) if self.ui.is_asking(&screen, &self.launch.env))
    }

    async fn approve(&mut self) {
        let due = |it: &Terminal| it.tracker.requests.may_approve() && it.pending.stop.is_none();
        if !due(self) || !self.is_asking().await {
            return;
        }
        let Some(held) = self.pane_dir.hold_hooks() else { return };
        // The dialog may be that of a request which we have not read yet.
        self.catch_up().await;
        if due(self) {
            self.tracker.requests.spend_approval();
            self.facts.push(Fact::Activity);
            self.tmux.press(self.ui.traits().approving_key).await;
            drop(held);
            // The next key must not meet this one's dialog.
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn interrupt(&mut self) {
        if self
            .pending
            .stop
            .is_some_and(|pressed| pressed.is_none_or(|at| at.elapsed() > ESCAPE_AGAIN))
        {
            self.pending.stop = Some(Some(Instant::now()));
            if self.ui.traits().has_inbox {
                let _ = self.post("abort", "");
            } else {
                let mut composer = Composer::Dialog;
                if let Sight::Alive(screen) = self.tmux.look().await {
                    composer = self.ui.composer(&screen, &self.launch.env);
                    if self.ui.holds_messages(&screen) {
                        self.pending.steered = true;
                        self.facts.push(Fact::Warning(MESSAGES_WAITED.into()));
                    }
                }
                self.escape(composer).await;
            }
        } else if !self.tracker.in_turn && self.pending.sweep {
            self.clear_composer().await;
        }
    }

    async fn escape(&mut self, composer: Composer) {
        self.pending.sweep = composer != Composer::Draft && self.tracker.is_unanswered();
        self.tmux.press("Escape").await;
    }

    async fn stop_cooldown(&mut self) {
        let Some(since) = self.pending.cooldown.map(|at| at.elapsed()) else { return };
        if since >= COOLDOWN.end {
            self.pending.steered = false;
            self.pending.cooldown = None;
        } else if since >= COOLDOWN.start
            && self.pending.steered
            && let (composer, true) = self.composer().await
        {
            // ONE-OUTCOME: the trace of this Esc comes late, and must not end the next turn.
            self.pending.steered = false;
            self.pending.cooldown = Some(Instant::now());
            self.escape(composer).await;
        }
    }

    /// Only for text that is ours. On an empty composer the same key would begin to quit.
    async fn clear_composer(&mut self) {
        let (composer, busy) = self.composer().await;
        if composer == Composer::Draft && !busy {
            self.tmux.press("C-c").await;
        }
        self.pending.sweep = composer == Composer::Dialog || busy;
    }

    async fn finish_command(&mut self) {
        if self.pending.command_since.is_some_and(|since| since.elapsed() > COMMAND_WAIT)
            && !self.composer().await.1
        {
            self.catch_up().await;
            if self.pending.command_since.take().is_some()
                && !std::mem::take(&mut self.tracker.expected).is_empty()
            {
                self.tracker.end_turn(Ending::Completed, &mut self.facts);
            }
        }
    }

    fn post(&self, kind: &str, text: &str) -> std::io::Result<()> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.pane_dir
            .put(&format!("inbox/{now}"), json!({"kind": kind, "text": text}).to_string())
            .map(drop)
    }

    /// On record before the text is typed, so that even a new daemon knows its hook for ours.
    async fn expect(
        &mut self,
        id: &PromptId,
        steer: bool,
        text: Option<&str>,
    ) -> Result<(), String> {
        let typed = Expected { id: id.clone(), steer, gist: text.map(gist) };
        pane_dir::append(&self.pane_dir.dir, &json!({"typing": typed}))
            .map_err(|cause| cause.to_string())?;
        self.catch_up().await;
        Ok(())
    }

    fn is_expected(&self, id: &PromptId) -> bool {
        self.tracker.expected.iter().any(|typed| typed.id == *id)
    }

    /// Takes back a prompt that was typed and never went in.
    pub(super) async fn withdraw_prompt(&mut self) {
        if let Some(id) =
            self.tracker.expected.iter().find(|typed| !typed.steer).map(|typed| typed.id.clone())
        {
            let _ = self.expect(&id, false, None).await;
            let _ = std::fs::remove_dir_all(self.pane_dir.dir.join("inbox"));
            if !self.ui.traits().has_inbox {
                self.clear_composer().await;
            }
        }
    }

    /// CUT-GOES-ON: after a long usage limit, the continuation would wait behind it for ever.
    async fn close_limit_menu(&mut self) {
        if let Sight::Alive(screen) = self.tmux.look().await
            && self.ui.composer(&screen, &self.launch.env) == Composer::Dialog
            && self.ui.waits_at_limit_menu(&screen)
        {
            self.tmux.press("Escape").await;
            tokio::time::sleep(super::HOOK_WAIT).await;
        }
    }

    async fn deliver(&mut self) {
        let typed = !self.ui.traits().has_inbox
            || self.pending.prompt.as_ref().is_some_and(|prompt| prompt.extras.command);
        let (composer, busy) = if typed { self.composer().await } else { (Composer::Empty, false) };
        self.catch_up().await;
        self.pending.in_the_way = composer != Composer::Empty;
        if self.pending.in_the_way {
            self.close_limit_menu().await;
        }
        if composer == Composer::Draft {
            self.pending.draft_seen = Some(Instant::now());
        }
        if self.pending.in_the_way
            || self.pending.draft_seen.is_some_and(|at| at.elapsed() < super::HOOK_WAIT)
            || self.pending.sweep
            || self.pending.cooldown.is_some()
            || busy
            || self.tracker.dialog
            || self.tracker.in_turn
        {
            return;
        }
        let Some(prompt) = self.pending.prompt.take() else { return };
        if let Err(problem) = self.submit(prompt.clone(), typed).await {
            self.withdraw_prompt().await;
            if problem == DIALOG_OPENED && !prompt.extras.command {
                self.pending.prompt = (!self.tracker.in_turn).then_some(prompt);
            // A pane that has died, or a person who got in first, settles the turn another way.
            } else if !self.tracker.in_turn && matches!(self.tmux.look().await, Sight::Alive(_)) {
                let failure =
                    Failure::new(Cause::Refused, format!("the prompt did not go in: {problem}"));
                self.facts.push(Fact::TurnEnded(Ending::Failed(
                    failure.hint("`tote attach` shows the agent's screen"),
                )));
            }
        }
    }

    async fn submit(
        &mut self,
        Prompt { id, mut text, extras }: Prompt,
        typed: bool,
    ) -> Result<(), String> {
        for file in &extras.files {
            text += &crate::attachment::save(file, &self.launch.attachments)
                .map_err(|e| e.to_string())?;
        }
        let text = if typed { without_controls(&text) } else { text };
        self.expect(&id, false, Some(&text)).await?;
        if !typed {
            self.post("prompt", &text).map_err(|cause| cause.to_string())?;
        } else if extras.command {
            // Before its effects are read: after `/clear`, the new session has had no prompt.
            self.tracker.delivered(id.clone(), &mut self.facts);
            self.tracker.in_turn = true;
            self.pending.command_since = Some(Instant::now());
            return self
                .enter(&id, &format!("{text} "))
                .await
                .inspect_err(|_| self.tracker.in_turn = false);
        } else {
            self.enter(&id, &as_text(&text)).await?;
        }
        let began = Instant::now();
        while self.is_expected(&id) {
            if began.elapsed() > SUBMIT_WAIT {
                return Err("the agent did not acknowledge it within 20 s".into());
            }
            tokio::time::sleep(super::POLL_AT_WORK).await;
            self.catch_up().await;
        }
        Ok(())
    }

    /// Returns once the text has left the composer.
    async fn enter(&mut self, id: &PromptId, text: &str) -> Result<(), String> {
        let piecemeal = self.ui.traits().distrusts_long_pastes && text.len() <= MAX_PIECEMEAL_BYTES;
        for paste in if piecemeal { short_pastes(text) } else { vec![text] } {
            self.tmux.paste(paste).await?;
        }
        let (began, mut pressed, mut saw_dialog) = (Instant::now(), None::<Instant>, false);
        while began.elapsed() < SUBMIT_WAIT {
            let Sight::Alive(screen) = self.tmux.look().await else {
                return Err("the agent's pane is gone".into());
            };
            let composer = self.ui.composer(&screen, &self.launch.env);
            saw_dialog |= composer == Composer::Dialog;
            match composer {
                Composer::Draft if pressed.is_none_or(|at| at.elapsed() > ENTER_AGAIN) => {
                    self.tmux.press("Enter").await;
                    pressed = Some(Instant::now());
                }
                Composer::Empty | Composer::Dialog if pressed.is_some() => return Ok(()),
                // It has swallowed the paste, whether or not it is still open.
                Composer::Empty | Composer::Dialog
                    if saw_dialog && began.elapsed() > ENTER_AGAIN * 2 =>
                {
                    return Err(DIALOG_OPENED.into());
                }
                _ => tokio::time::sleep(super::POLL_AT_WORK).await,
            }
            if pressed.is_some() {
                self.catch_up().await;
                if !self.is_expected(id) {
                    return Ok(());
                }
            }
        }
        Err("the agent did not take it within 20 s".into())
    }

    /// Whether the steer went in, or None if it may yet.
    async fn steer(&mut self, id: &PromptId, text: &str) -> Option<bool> {
        let traits = self.ui.traits();
        let _held = self.pane_dir.hold_hooks()?;
        self.catch_up().await;
        if !self.tracker.in_turn || self.pending.stop.is_some() || !self.tracker.requests.is_empty()
        {
            return Some(false);
        } else if traits.has_inbox {
            return Some(
                self.expect(id, true, Some(text)).await.is_ok() && self.post("steer", text).is_ok(),
            );
        }
        let good_moment = match self.tracker.tools.is_empty() {
            true => !traits.steers_only_in_tools,
            false => self.pending.tool_since.is_none_or(|since| since.elapsed() > TOOL_UNDER_WAY),
        };
        if !good_moment || self.composer().await.0 != Composer::Empty {
            return None;
        }
        let text = &without_controls(text);
        let taken = self.expect(id, true, Some(text)).await.is_ok()
            && self.enter(id, &as_text(text)).await.is_ok();
        self.pending.steered |= taken;
        if !taken {
            let _ = self.expect(id, true, None).await;
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_ui_would_obey_is_quoted_and_cannot_leave_its_paste() {
        assert_eq!(
            ["!rm x", " /clear", "Exit", "exit now \\"].map(as_text),
            ["> !rm x ", ">  /clear ", "> Exit ", "exit now \\ "]
        );
        assert_eq!(without_controls("a\x1b[201~\r\n\tb\x03"), "a\u{fffd}[201~\n\tb\u{fffd}");
    }

    #[test]
    fn short_pastes_add_up_to_the_text() {
        let text = format!("a\nb\nc\n{}", "é".repeat(1000));
        let pastes = short_pastes(&text);
        assert_eq!(pastes.concat(), text);
        assert!(
            pastes
                .iter()
                .all(|paste| paste.len() <= SHORT_PASTE_BYTES && paste.matches('\n').count() <= 2)
        );
    }
}
