//! Prompts that have not started yet.

use crate::{Extras, Moment, PromptId};

#[derive(Clone, Debug)]
pub struct Prompt {
    pub id: PromptId,
    pub text: String,
    pub extras: Extras,
    pub not_before: Option<Moment>,
    /// Set aside after a failure, so that one outage does not burn every prompt.
    pub held: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue(Vec<Prompt>);

impl Queue {
    pub(crate) fn prompts(&self) -> &[Prompt] {
        &self.0
    }

    pub(crate) fn ids(&self) -> Vec<PromptId> {
        self.0.iter().map(|prompt| prompt.id.clone()).collect()
    }

    pub(crate) fn get(&self, id: &PromptId) -> Option<&Prompt> {
        self.0.iter().find(|prompt| prompt.id == *id)
    }

    /// The prompt whose turn is next, which may not be due yet.
    pub(crate) fn next(&self) -> Option<&Prompt> {
        self.0.iter().find(|prompt| !prompt.held)
    }

    pub(crate) fn push(&mut self, prompt: Prompt) {
        if !prompt.id.is_continuation() {
            // Someone is at the keyboard: a timed retry need not keep them waiting.
            for earlier in &mut self.0 {
                earlier.not_before = None;
            }
        }
        self.0.push(prompt);
    }

    pub(crate) fn reschedule(&mut self, id: &PromptId, due: Moment) {
        if let Some(prompt) = self.0.iter_mut().find(|prompt| prompt.id == *id) {
            prompt.not_before = Some(due);
        }
    }

    pub(crate) fn put_back(&mut self, prompt: Prompt) {
        self.0.insert(0, prompt);
    }

    pub(crate) fn remove(&mut self, id: &PromptId) -> Option<Prompt> {
        let index = self.0.iter().position(|prompt| prompt.id == *id)?;
        Some(self.0.remove(index))
    }

    /// Prompts that `order` leaves out follow it, as they were.
    pub(crate) fn reorder(&mut self, order: &[PromptId]) {
        self.0
            .sort_by_cached_key(|p| order.iter().position(|id| *id == p.id).unwrap_or(usize::MAX));
    }

    pub(crate) fn hold(&mut self, which: impl Fn(&PromptId) -> bool) {
        for prompt in &mut self.0 {
            prompt.held |= which(&prompt.id);
        }
    }

    pub(crate) fn release(&mut self) {
        for prompt in &mut self.0 {
            prompt.held = false;
        }
    }
}
