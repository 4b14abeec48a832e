//! Codex keeps `sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`.

use std::path::PathBuf;

use super::{Basics, Place, Profile, children, file_name};

pub(super) struct Codex;

fn sessions(place: Place) -> PathBuf {
    place.store("CODEX_HOME", ".codex").join("sessions")
}

fn is_rollout(place: Place, file: &str) -> bool {
    file.starts_with("rollout-") && file.ends_with(&format!("-{}.jsonl", place.session))
}

impl Profile for Codex {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["codex-acp"],
            install: "run `npm install -g @agentclientprotocol/codex-acp`",
            login: "run `codex login`",
            starts_early: true,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let root = sessions(place);
        let days =
            children(&root).flat_map(|year| children(&year)).flat_map(|month| children(&month));
        let rollouts =
            days.flat_map(|day| children(&day)).filter(|path| is_rollout(place, file_name(path)));
        rollouts
            .filter_map(|path| Some((path.strip_prefix(&root).ok()?.to_str()?.to_owned(), path)))
            .collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let (date, file) = name.rsplit_once('/')?;
        let dated = date.split('/').all(|part| part.parse::<u16>().is_ok());
        (dated && is_rollout(place, file)).then(|| sessions(place).join(name))
    }
}
