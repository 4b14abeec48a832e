//! Conversations that began outside tote, read from the agent's own files. Everything here blocks.

use std::collections::HashMap;
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;
use tote_core::SessionId;
use tote_core::chat::{Cause, Ending, Fact, Failure};
use tote_core::scene::brief;
use tote_rpc::api::Conversation;

use crate::env::Env;
use crate::signal::{self, Signal, entries};
use crate::{Agent, Place};

const MAX_TOOL_OUTPUT_BYTES: usize = 64 << 10;
/// A session names its folder within its first few entries.
const HEADER_ENTRIES: usize = 50;

/// What one entry of a session says about how the agent was set up.
#[derive(Default)]
pub(crate) struct Setup {
    pub cwd: Option<String>,
    /// The folder that it has gone to since.
    pub moved_to: Option<String>,
    /// Empty if the user went back to the agent's own setting.
    pub model: Option<String>,
    pub mode: Option<String>,
}

/// Where a session stands in a list. The greatest comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Not in tote or an editor.
    began_in_own_ui: bool,
    pub changed: SystemTime,
}

/// The turns of a session, some of which the user may have rewound.
#[derive(Default)]
struct Turns {
    /// Each with the number of the turn before it.
    all: Vec<(Option<usize>, Vec<Signal>)>,
    of_entry: HashMap<String, Option<usize>>,
    current: Option<usize>,
}

impl Turns {
    /// Claude Code and Pi name each entry's parent. Any other entry follows the last.
    fn read(&mut self, entry: &Value, signals: Vec<Signal>) {
        let is_prompt = matches!(signals.first(), Some(Signal::Prompt(_)));
        let mut turn = match entry.get("parentUuid").or(entry.get("parentId")) {
            Some(Value::Null) if is_prompt => None,
            parent => {
                *parent.and_then(|id| self.of_entry.get(id.as_str()?)).unwrap_or(&self.current)
            }
        };
        if is_prompt {
            self.all.push((turn, Vec::new()));
            turn = Some(self.all.len() - 1);
            self.current = turn;
        }
        let id = entry["uuid"].as_str().or(entry["id"].as_str());
        self.of_entry.extend(id.map(|id| (id.to_owned(), turn)));
        if let Some(turn) = turn {
            self.all[turn].1.extend(signals);
        }
    }

    /// What led to the last turn, and that turn.
    fn signals(mut self) -> Vec<Signal> {
        let line: Vec<usize> = successors(self.current, |turn| self.all[*turn].0).collect();
        line.iter().rev().flat_map(|turn| std::mem::take(&mut self.all[*turn].1)).collect()
    }
}

pub struct Past {
    pub conversation: Conversation,
    pub model: Option<String>,
    pub mode: Option<String>,
    pub began_in_own_ui: bool,
    /// As a host would have reported it.
    pub facts: Vec<Fact>,
}

impl Agent {
    /// The sessions that were held in `cwd`.
    pub fn sessions_in(&self, env: &Env, cwd: &Path) -> Vec<(Rank, SessionId)> {
        let profile = self.profile_of_its_kind();
        let held_here = |(session, path): (SessionId, PathBuf)| {
            let (header, folder) = entries(&path, 0)
                .take(HEADER_ENTRIES)
                .find_map(|(entry, _)| profile.setup(&entry).cwd.map(|cwd| (entry, cwd)))?;
            profile.was_held_in(cwd, &path, Path::new(&folder)).then_some(())?;
            let began_in_own_ui = !profile.began_in_a_host(env, &header);
            Some((
                Rank { began_in_own_ui, changed: path.metadata().ok()?.modified().ok()? },
                session,
            ))
        };
        let mut found: Vec<_> =
            profile.candidates(env, cwd).into_iter().filter_map(held_here).collect();
        // A session may have several files, of which the newest counts.
        found.sort_by(|(a, a_id), (b, b_id)| (a_id, b).cmp(&(b_id, a)));
        found.dedup_by(|(_, a), (_, b)| a == b);
        found
    }

    /// None if there is no such session, or it never had a prompt.
    pub fn past(&self, place: Place) -> Option<Past> {
        let profile = self.profile_of_its_kind();
        let Place { env, session, .. } = place;
        let parts = profile.transcript(place);
        let (path, _) = parts.last()?;
        let mut setup = Setup::default();
        let mut turns = Turns::default();
        let mut began_in_a_host = false;
        let all = parts
            .iter()
            .flat_map(|(path, length)| entries(path, 0).take_while(move |(_, end)| end <= length));
        for (entry, _) in all {
            let Setup { cwd, moved_to, model, mode } = profile.setup(&entry);
            if setup.cwd.is_none() && cwd.is_some() {
                began_in_a_host = profile.began_in_a_host(env, &entry);
            }
            setup = Setup {
                cwd: setup.cwd.or(cwd),
                moved_to: moved_to.or(setup.moved_to),
                model: model.or(setup.model),
                mode: mode.or(setup.mode),
            };
            turns.read(&entry, profile.read_entry(&entry));
        }
        let mut facts = Vec::new();
        let mut title = None;
        let mut unfinished = false;
        for signal in turns.signals() {
            if let Signal::Prompt(text) = &signal {
                title.get_or_insert_with(|| brief(text, 70));
                unfinished = true;
            }
            facts.extend(facts_of(signal));
            unfinished &= !matches!(facts.last(), Some(Fact::TurnEnded(_)));
        }
        let cwd = setup.moved_to.filter(|folder| Path::new(folder).is_dir()).or(setup.cwd)?;
        let conversation = Conversation {
            agent: self.name.clone(),
            session_id: session.clone(),
            updated_at: path.metadata().ok()?.modified().ok()?.into(),
            title: title?,
            unfinished,
            pid: profile
                .holder(Place { env, cwd: Path::new(&cwd), session }, path)
                .map(|pid| pid as u32),
            cwd,
        };
        let model = setup.model.filter(|model| !model.is_empty());
        Some(Past {
            conversation,
            model,
            mode: setup.mode,
            began_in_own_ui: !began_in_a_host,
            facts,
        })
    }
}

fn facts_of(signal: Signal) -> Vec<Fact> {
    match signal {
        Signal::Prompt(text) => vec![Fact::Typed { id: crate::ports::prompt_id(), text }],
        Signal::Said(text) if !text.trim().is_empty() => vec![signal::said(&text)],
        Signal::ToolBegan(tool) => tool.began().into(),
        Signal::ToolEnded { id, failed, output } => signal::tool_ended(
            id,
            failed,
            &output[..output.floor_char_boundary(MAX_TOOL_OUTPUT_BYTES)],
        )
        .into(),
        Signal::Completed { .. } => vec![Fact::TurnEnded(Ending::Completed)],
        Signal::Interrupted => vec![Fact::TurnEnded(Ending::Cancelled)],
        // The user has seen that failure, so it is not tried again.
        Signal::Failed(message) => {
            vec![Fact::TurnEnded(Ending::Failed(Failure::new(Cause::Refused, message)))]
        }
        Signal::CutOff => vec![Fact::Warning(crate::failure::REPLY_CUT_OFF.into())],
        Signal::Said(_)
        | Signal::Started { .. }
        | Signal::Asked(_)
        | Signal::Dialog(_)
        | Signal::ModelChosen(_)
        | Signal::ModelInUse(_)
        | Signal::ShellCommand(_)
        | Signal::JobBegan(_)
        | Signal::JobEnded(_) => Vec::new(),
    }
}
