//! What a session has used, from the agent's own files. Both hosts have the same ones.

use std::collections::HashMap;
use std::path::PathBuf;

use bstr::ByteSlice;
use tote_core::Usage;

use crate::signal::{lines, parsed};
use crate::{Agent, Place};

/// What one entry of a session says was used.
pub(crate) enum Spent {
    /// For the reply with this id, which several entries and files may repeat.
    Reply(String, Usage),
    /// By the whole session, with requests that have no entry.
    SoFar(Usage),
}

/// A session's files, with their lengths at one moment.
pub struct SessionFiles(Vec<(String, PathBuf, u64)>);

impl SessionFiles {
    pub fn of(agent: &Agent, place: Place) -> SessionFiles {
        let logs =
            agent.session_files(place).into_iter().filter(|(name, _)| name.ends_with(".jsonl"));
        let with_length = |(name, path): (String, PathBuf)| {
            let length = path.metadata().ok()?.len();
            Some((name, path, length))
        };
        SessionFiles(logs.filter_map(with_length).collect())
    }
}

/// Reads each entry of one session once.
#[derive(Default)]
pub struct Meter {
    /// By name, since an agent may move a file.
    progress: HashMap<String, Progress>,
    replies: HashMap<String, Usage>,
    total: Usage,
}

#[derive(Default)]
struct Progress {
    length: u64,
    /// In a compressed file, this is past its length.
    offset: u64,
}

impl Meter {
    pub fn total(&self) -> Usage {
        self.total
    }

    /// Up to the lengths that the files had.
    pub fn read(&mut self, agent: &Agent, files: SessionFiles) {
        for (name, path, length) in files.0 {
            let known = self.progress.remove(&name).filter(|known| known.length <= length);
            let Progress { length: earlier, mut offset } = known.unwrap_or_default();
            let is_plain = path.extension().is_some_and(|end| end == "jsonl");
            let new = (length > earlier).then(|| lines(&path, offset)).into_iter().flatten();
            for (line, end) in new.take_while(|(_, end)| *end <= length || !is_plain) {
                offset = end;
                // Most of a session is tool output, which is not worth parsing.
                if line.contains_str("\"usage\":") || line.contains_str("Usage\":") {
                    self.count(agent.profile_of_its_kind().spent(&parsed(line)));
                }
            }
            self.progress.insert(name, Progress { length, offset });
        }
    }

    fn count(&mut self, spent: Option<Spent>) {
        match spent {
            Some(Spent::Reply(id, usage)) => {
                let counted = self.replies.entry(id).or_default();
                self.total = self.total + usage.since(*counted);
                *counted = usage.at_least(*counted);
            }
            Some(Spent::SoFar(usage)) => self.total = usage,
            None => {}
        }
    }
}
