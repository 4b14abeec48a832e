//! Conversations that began outside tote, read from the agent's own files. Everything here blocks.

use std::path::{Path, PathBuf};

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
    pub model: Option<String>,
    pub mode: Option<String>,
}

pub struct Past {
    pub conversation: Conversation,
    pub model: Option<String>,
    pub mode: Option<String>,
    /// As a host would have reported it.
    pub facts: Vec<Fact>,
}

impl Agent {
    /// The sessions that were held in `cwd`, with when each last changed.
    pub fn sessions_in(&self, env: &Env, cwd: &Path) -> Vec<(std::time::SystemTime, SessionId)> {
        let profile = self.profile_of_its_kind();
        let held_here = |path: &PathBuf| {
            let folder = entries(path, 0)
                .take(HEADER_ENTRIES)
                .find_map(|(entry, _)| profile.setup(&entry).cwd);
            folder.is_some_and(|folder| Path::new(&folder) == cwd)
        };
        let found = profile.candidates(env, cwd).into_iter().filter(held_here);
        // Each of these agents ends the file's name with a UUID.
        let id = |name: &str| name.get(name.len().checked_sub(36)?..)?.parse().ok();
        found
            .filter_map(|path| {
                Some((path.metadata().ok()?.modified().ok()?, id(path.file_stem()?.to_str()?)?))
            })
            .collect()
    }

    /// None if there is no such session, or it never had a prompt.
    pub fn past(&self, env: &Env, session: &SessionId) -> Option<Past> {
        let profile = self.profile_of_its_kind();
        let (_, path) = profile.session_files(Place { env, cwd: Path::new("/"), session }).pop()?;
        let (mut setup, mut facts, mut title, mut unfinished) =
            (Setup::default(), Vec::new(), None, false);
        for (entry, _) in entries(&path, 0) {
            let Setup { cwd, model, mode } = profile.setup(&entry);
            setup = Setup {
                cwd: setup.cwd.or(cwd),
                model: model.or(setup.model),
                mode: mode.or(setup.mode),
            };
            for signal in profile.read_entry(&entry) {
                if let Signal::Prompt(text) = &signal {
                    title.get_or_insert_with(|| brief(text, 70));
                    unfinished = true;
                }
                facts.extend(facts_of(signal));
                unfinished &= !matches!(facts.last(), Some(Fact::TurnEnded(_)));
            }
        }
        let cwd = setup.cwd?;
        let conversation = Conversation {
            agent: self.name.clone(),
            session_id: session.clone(),
            updated_at: path.metadata().ok()?.modified().ok()?.into(),
            title: title?,
            unfinished,
            pid: profile
                .holder(Place { env, cwd: Path::new(&cwd), session }, &path)
                .map(|pid| pid as u32),
            cwd,
        };
        Some(Past { conversation, model: setup.model, mode: setup.mode, facts })
    }
}

fn facts_of(signal: Signal) -> Vec<Fact> {
    match signal {
        Signal::Prompt(text) => vec![Fact::Typed { id: crate::host::prompt_id(), text }],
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
        Signal::Said(_) | Signal::Started { .. } | Signal::Asked(_) | Signal::Dialog(_) => {
            Vec::new()
        }
    }
}
