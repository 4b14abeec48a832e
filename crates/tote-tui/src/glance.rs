//! What the list shows of each chat beside its name, and when that is asked for again.

use std::time::{Duration, Instant, SystemTime};

use tote_core::scene::{counted, span};
use tote_core::{ChatId, Moment, PromptId, Seq, Status};
use tote_rpc::Calls;
use tote_rpc::api::{self, ChatView, Glanced};

use crate::app::App;

const BUSY_EVERY: Duration = Duration::from_secs(1);
/// The person may edit an idle chat's files.
const IDLE_EVERY: Duration = Duration::from_secs(60);
/// Counting a large folder's changes rests this many times as long as it takes.
const REST_FACTOR: u32 = 10;
const MAX_ASKING: usize = 2;

#[derive(Default)]
pub(crate) struct Glance {
    known: Glanced,
    is_asking: bool,
    /// Where the log of a chat at rest ended when it was last asked about, and when to ask again.
    asked: Option<(Option<Seq>, Instant)>,
}

impl Glance {
    /// Its branch, its time in the turn, its changed files and its jobs.
    pub(crate) fn facts(&self, chat: &ChatView) -> String {
        let Glanced { branch, turn_began, changed_files, .. } = &self.known;
        let in_turn = turn_began
            .filter(|_| chat.turn.is_some())
            .map(|began| span(Moment::from(SystemTime::now()).since(began)));
        let some = |number: usize, thing| (number > 0).then(|| counted(number, thing));
        let facts = [
            in_turn,
            branch.clone(),
            some(changed_files.unwrap_or(0) as usize, "file"),
            some(chat.jobs.len(), "job"),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    pub(crate) fn last_line(&self) -> Option<&str> {
        self.known.last_line.as_deref()
    }
}

/// The account of the person's absence from the open chat, as of one turn.
pub(crate) struct Absence {
    of: (ChatId, Option<PromptId>, Status),
    lines: Vec<String>,
}

impl Absence {
    pub(crate) fn lines_about(&self, chat: &ChatView) -> &[String] {
        if self.of.0 == chat.id { &self.lines } else { &[] }
    }
}

impl<D: Calls> App<'_, D> {
    fn ask_for_the_account(&mut self) {
        let open = self.chats.iter().find(|chat| Some(&chat.id) == self.selected.as_ref());
        let of = open.map(|chat| (chat.id.clone(), chat.turn.clone(), chat.status));
        if of.as_ref() == self.absence.as_ref().map(|absence| &absence.of) {
            return;
        }
        self.absence = of.clone().map(|of| Absence { of, lines: Vec::new() });
        let Some(of) = of else { return };
        self.ask(Duration::ZERO, api::Account { chat: of.0.to_string() }, move |app, answer| {
            let absence = app.absence.as_mut().filter(|absence| absence.of == of);
            if let Some((absence, account)) = absence.zip(answer.unwrap_or_default()) {
                absence.lines = account.lines;
            }
        });
    }

    /// Asks about those whose turn it is, the longest overdue first.
    pub(crate) fn glance_around(&mut self) {
        self.ask_for_the_account();
        self.glances.retain(|id, _| self.chats.iter().any(|chat| chat.id == *id));
        let state = |chat: &ChatView| (!chat.busy).then_some(chat.last_seq);
        let due_since = |chat: &ChatView| match self.glances.get(&chat.id) {
            _ if chat.status == Status::Unreachable => None,
            Some(Glance { is_asking: true, .. }) => None,
            Some(Glance { asked: Some((then, due)), .. }) if *then == state(chat) => {
                (*due <= Instant::now()).then_some(Some(*due))
            }
            Some(_) | None => Some(None),
        };
        let mut due: Vec<_> =
            self.chats.iter().filter_map(|chat| Some((due_since(chat)?, chat.clone()))).collect();
        due.sort_by_key(|(since, _)| *since);
        let asking = self.glances.values().filter(|glance| glance.is_asking).count();
        for (_, chat) in due.into_iter().take(MAX_ASKING.saturating_sub(asking)) {
            self.glances.entry(chat.id.clone()).or_default().is_asking = true;
            let request = api::Glance { chat: chat.id.to_string(), count_files: true };
            let began = Instant::now();
            self.ask(Duration::ZERO, request, move |app, answer| {
                let rest = if chat.has_work() { BUSY_EVERY } else { IDLE_EVERY }
                    .max(began.elapsed() * REST_FACTOR);
                let asked = Some((state(&chat), Instant::now() + rest));
                app.glances.insert(
                    chat.id,
                    Glance { known: answer.unwrap_or_default(), is_asking: false, asked },
                );
                app.glance_around();
            });
        }
    }
}
