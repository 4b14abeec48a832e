//! Typing prompts and steers. Text goes only into an empty composer, and only once: what is tried
//! again is the Enter.

use std::time::{Duration, Instant};

use serde_json::json;
use tote_core::PromptId;
use tote_core::chat::{Cause, Ending, Fact, Failure};

use super::keyboard::Prompt;
use super::paste::{as_text, short_pastes, without_controls};
use super::tmux::Sight;
use super::turn_tracker::{Expected, gist};
use super::{Composer, Terminal, pane_dir};

const MAX_PIECEMEAL_BYTES: usize = 256 << 10;
const SUBMIT_WAIT: Duration = Duration::from_secs(20);
const ENTER_AGAIN: Duration = Duration::from_millis(700);
/// A tool that has run this long is past asking for permission.
const TOOL_UNDER_WAY: Duration = Duration::from_secs(1);

/// Why a text did not go in.
#[derive(Debug, thiserror::Error)]
enum NotTaken {
    #[error("a dialog opened as it was typed")]
    DialogOpened,
    #[error("the agent's pane is gone")]
    PaneGone,
    #[error("the agent did not take it within 20 s")]
    LeftInComposer,
    #[error("the agent did not acknowledge it within 20 s")]
    Unacknowledged,
    #[error("{0}")]
    Tmux(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Terminal {
    pub(super) fn post(&self, kind: &str, text: &str) -> std::io::Result<()> {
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
    ) -> Result<(), NotTaken> {
        let typed = Expected { id: id.clone(), steer, gist: text.map(gist) };
        pane_dir::append(&self.pane_dir.dir, &json!({"typing": typed}))?;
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

    pub(super) async fn deliver(&mut self) {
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
            if matches!(problem, NotTaken::DialogOpened) && !prompt.extras.command {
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
    ) -> Result<(), NotTaken> {
        for file in &extras.files {
            text += &crate::attachment::save(file, &self.launch.attachments)?;
        }
        let text = if typed { without_controls(&text) } else { text };
        self.expect(&id, false, Some(&text)).await?;
        if !typed {
            self.post("prompt", &text)?;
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
                return Err(NotTaken::Unacknowledged);
            }
            tokio::time::sleep(super::POLL_AT_WORK).await;
            self.catch_up().await;
        }
        Ok(())
    }

    /// Returns once the text has left the composer.
    async fn enter(&mut self, id: &PromptId, text: &str) -> Result<(), NotTaken> {
        let piecemeal = self.ui.traits().distrusts_long_pastes && text.len() <= MAX_PIECEMEAL_BYTES;
        for paste in if piecemeal { short_pastes(text) } else { vec![text] } {
            self.tmux.paste(paste).await.map_err(NotTaken::Tmux)?;
        }
        let began = Instant::now();
        let mut pressed = None::<Instant>;
        let mut saw_dialog = false;
        while began.elapsed() < SUBMIT_WAIT {
            let Sight::Alive(screen) = self.tmux.look().await else {
                return Err(NotTaken::PaneGone);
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
                    return Err(NotTaken::DialogOpened);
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
        Err(NotTaken::LeftInComposer)
    }

    /// Whether the steer went in, or None if it may yet.
    pub(super) async fn steer(&mut self, id: &PromptId, text: &str) -> Option<bool> {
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
