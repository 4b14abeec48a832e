//! What tote tells an agent without starting a turn: in the running one, or with the next prompt.

use super::{Agent, Chat, Effect, Refusal};
use crate::transfer::Custody;
use crate::{Event, Host, Moment, PromptId, Topic};

const MAX_NOTE_BYTES: usize = 16 << 10;
const SIGNATURE: &str = "[tote] ";

impl Chat {
    /// Tells the agent of a change to its files.
    pub fn tell(&mut self, id: PromptId, text: String, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            if chat.takes_steers() {
                let id = id.for_a_note();
                let text = format!("{SIGNATURE}{text}");
                chat.log(Event::queued(id.clone(), text.clone()));
                chat.steer(id, Some(text));
            } else {
                chat.add_to_notes(&text);
            }
            Ok(())
        })
    }

    /// Tells the person and the agent that the folder is not ready.
    pub fn note_failed_setup(&mut self, failure: &str, now: Moment) {
        if *self.custody() == Custody::Owned && self.transfer().is_none() {
            self.warn(failure.into(), now);
            let text = format!("Dependencies may be missing here, because {failure}");
            self.at(now, |chat| chat.log(Event::Note { topic: Topic::Setup, text }));
        }
    }

    /// A steer of tote's own that no turn has taken waits for the next prompt instead.
    pub(super) fn unqueue_notes(&mut self) {
        let is_left_over = |id: &PromptId| id.is_note() && !self.steering.contains(id);
        let left_over = self.history.queue().iter().filter(|prompt| is_left_over(&prompt.id));
        for prompt in left_over.cloned().collect::<Vec<_>>() {
            self.log(Event::Dequeued { prompt_id: prompt.id });
            self.add_to_notes(prompt.text.trim_start_matches(SIGNATURE));
        }
    }

    fn add_to_notes(&mut self, text: &str) {
        let known = self.history.notes.get(&Topic::Files).map_or("", String::as_str);
        if !known.contains(text) && known.len() < MAX_NOTE_BYTES {
            let text = format!("{known} {text}").trim_start().into();
            self.log(Event::Note { topic: Topic::Files, text });
        }
    }

    /// Empty if there are none.
    pub(super) fn notes(&self) -> String {
        let signed = self.history.notes.values().map(|note| format!("{SIGNATURE}{note}"));
        signed.collect::<Vec<_>>().join("\n\n")
    }

    /// Logs that the agent has the open turn's prompt. That clears the notes, though one may be
    /// newer than the prompt.
    pub(super) fn mark_delivered(&mut self) {
        let Some(turn) = self.history.turn.as_ref().filter(|turn| !turn.delivered) else { return };
        let about_files = self.history.notes.get(&Topic::Files).cloned();
        let unsent = about_files.filter(|note| !self.notes_delivered.contains(note));
        self.log(Event::TurnDelivered { prompt_id: turn.prompt.clone() });
        if let Some(text) = unsent {
            self.add_to_notes(&text);
        }
    }

    /// Keeps the agent's UI supplied with the notes for a prompt that a person types there. A
    /// prompt of ours has them in its text.
    pub(super) fn offer_notes(&mut self) {
        if self.agent != Agent::Ready || self.history.settings.host != Host::Terminal {
            self.notes_offered = None;
            return;
        }
        let notes = if self.history.undelivered().is_some() { String::new() } else { self.notes() };
        if self.notes_offered.as_ref() != Some(&notes) {
            self.notes_offered = Some(notes.clone());
            self.effect(Effect::OfferNotes(notes));
        }
    }

    pub(super) fn on_notes_taken(&mut self, notes: &str) {
        if notes == self.notes() {
            self.log(Event::NotesTold);
        }
        self.notes_offered = None;
    }
}
