//! A short account of what a chat has done since the person last wrote to it, from its log alone.

use std::time::Duration;

use crate::chat::WOKE_BY_ITSELF;
use crate::scene::{brief, counted, span};
use crate::{Decision, Event, History, Moment, Outcome, Permission, Record, Topic, Usage};

/// A shorter time is no absence, unless the chat has moved in it.
const ABSENCE: Duration = Duration::from_secs(10 * 60);
const MAX_NAMED: usize = 3;
const MAX_CHARS: usize = 80;

#[derive(Clone, Debug, Default)]
pub struct Account {
    /// When the person last wrote.
    pub since: Moment,
    outcomes: Vec<Outcome>,
    worked: Duration,
    usage: Usage,
    machines: Vec<String>,
    failed: Vec<String>,
    denied: Vec<String>,
    is_at_work: bool,
    waits_for: Vec<String>,
}

fn is_the_persons(record: &Record) -> bool {
    matches!(&record.event, Event::Queued { prompt_id, text, .. }
        if !prompt_id.is_continuation() && !prompt_id.is_note() && text != WOKE_BY_ITSELF)
}

impl Account {
    /// None if the person has not been away. `update` records may be left out.
    pub fn of(mut log: Vec<Record>, now: Moment) -> Option<Account> {
        let absence = log.split_off(log.iter().rposition(is_the_persons)?);
        let mut history = History::fold(log)?;
        let mut account = Account { since: absence[0].at, ..Account::default() };
        history.apply(&absence[0]);
        let before = history.tally.clone();
        for record in &absence[1..] {
            account.read(&record.event, &history.pending);
            history.apply(record);
        }
        account.is_at_work = history.is_working();
        let uncounted = account.is_at_work.then(|| now.since(history.tally.counted_to));
        account.worked = history.tally.worked + uncounted.unwrap_or_default() - before.worked;
        account.usage = history.tally.usage.since(before.usage);
        account.waits_for = waits_for(&history);
        let was_away = !account.machines.is_empty() || now.since(account.since) >= ABSENCE;
        let has_news = !account.outcomes.is_empty() || history.running().is_some();
        (was_away && has_news).then_some(account)
    }

    fn read(&mut self, event: &Event, open: &[Permission]) {
        match event {
            // A cut turn goes on as another.
            Event::TurnEnded { outcome: Outcome::Cut, .. } => {}
            Event::TurnEnded { outcome, error, .. } => {
                self.outcomes.push(*outcome);
                self.failed.extend(error.clone());
            }
            Event::PermissionAnswered { id, decision: Decision::Deny, .. } => {
                let request = open.iter().find(|request| request.id == *id);
                self.denied.extend(request.map(|request| request.title.clone()));
            }
            Event::Note { topic: Topic::Setup, .. } => {
                self.failed.push("the folder's set-up".into())
            }
            Event::TransferredIn { machine, .. } => self.machines.push(machine.clone()),
            _ => {}
        }
    }

    /// `commits` are the subjects of those made meanwhile, and `files` the changed ones.
    pub fn lines(&self, commits: &[String], files: &[String]) -> Vec<String> {
        let listed = |label: String, all: &[String]| {
            let first = all.iter().take(MAX_NAMED).map(|text| brief(text, MAX_CHARS));
            let rest = if all.len() > MAX_NAMED { "; …" } else { "" };
            (!all.is_empty())
                .then(|| format!("{label}: {}{rest}", first.collect::<Vec<_>>().join("; ")))
        };
        let lines = [
            Some(self.turns()),
            self.usage.in_words(),
            listed(counted(commits.len(), "commit"), commits),
            listed(format!("{} changed", counted(files.len(), "file")), files),
            listed("Failed".into(), &self.failed),
            listed("Denied".into(), &self.denied),
            listed("Waits for you".into(), &self.waits_for),
        ];
        lines.into_iter().flatten().collect()
    }

    fn turns(&self) -> String {
        let ended = [Outcome::Completed, Outcome::Failed, Outcome::Stopped].map(|outcome| {
            let count = self.outcomes.iter().filter(|ended| **ended == outcome).count();
            (count > 0).then(|| format!("{} {outcome}", counted(count, "turn")))
        });
        let running = self.is_at_work.then(|| "1 turn running".to_owned());
        let time = format!("{} of work", span(self.worked));
        let place = match &self.machines[..] {
            [] => None,
            [first, .., last] if first != last => {
                Some(format!("went to {first} and then to {last}"))
            }
            [first, ..] => Some(format!("went to {first}")),
        };
        let parts = ended.into_iter().chain([running, Some(time), place]).flatten();
        parts.collect::<Vec<_>>().join(", ")
    }
}

fn waits_for(history: &History) -> Vec<String> {
    let requests = history.pending.iter().map(|request| request.title.clone());
    let limit = history.tally.stopped_by.map(|limit| format!("a higher {limit} limit"));
    let held = history.queue().iter().filter(|prompt| prompt.held).count();
    let held = (held > 0).then(|| counted(held, "held prompt"));
    requests.chain(limit).chain(held).collect()
}
