//! Pi keeps `sessions/--<folder>--/<time>_<id>.jsonl`, and runs tools in the folder that the file's
//! first line names, whatever it is told.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::{Basics, Place, Profile, Sink, children, file_name, newest};
use crate::env;
use crate::vault::write_native;

pub(super) struct Pi;

fn sessions(place: Place) -> PathBuf {
    place.store("PI_CODING_AGENT_DIR", ".pi/agent").join("sessions")
}

fn is_session(place: Place, file: &str) -> bool {
    !file.contains('/') && file.ends_with(&format!("_{}.jsonl", place.session))
}

fn with_cwd(content: &[u8], cwd: &Path) -> io::Result<Vec<u8>> {
    let end = content.iter().position(|byte| *byte == b'\n').unwrap_or(content.len());
    let mut header: serde_json::Map<String, Value> = serde_json::from_slice(&content[..end])?;
    header.insert("cwd".into(), cwd.to_string_lossy().into());
    Ok([&serde_json::to_vec(&header)?, &content[end..]].concat())
}

impl Profile for Pi {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["pi-acp"],
            install: "run `npm install -g @earendil-works/pi-coding-agent pi-acp`",
            login: "run `pi`, then type /login",
            starts_early: false,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let all = children(&sessions(place)).flat_map(|folder| children(&folder));
        let found = newest(all.filter(|path| is_session(place, file_name(path))));
        found.map(|path| (file_name(&path).to_owned(), path)).into_iter().collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let folder =
            place.cwd.to_string_lossy().trim_start_matches('/').replace(['/', '\\', ':'], "-");
        is_session(place, name).then(|| sessions(place).join(format!("--{folder}--")).join(name))
    }

    /// With no folder in it, every machine's copy is a prefix of the next.
    fn export(&self, place: Place, sink: Sink) -> io::Result<()> {
        let neutral = |path| with_cwd(&fs::read(path)?, Path::new("/"));
        self.session_files(place)
            .into_iter()
            .try_for_each(|(name, path)| sink(&name, &neutral(path)?))
    }

    fn import(&self, place: Place, name: &str, copy: &Path) -> io::Result<()> {
        let Some(path) = self.session_path(place, name) else { return Ok(()) };
        // A copy under another folder's name would be found just as well, and run tools there.
        for (_, stale) in self.session_files(place).into_iter().filter(|(_, old)| *old != path) {
            fs::rename(&stale, stale.with_added_extension("displaced"))?;
        }
        write_native(&path, &with_cwd(&fs::read(copy)?, place.cwd)?)?;
        forget_location(place)
    }

    fn unreported_error(&self, place: Place) -> Option<String> {
        let content = fs::read_to_string(self.session_files(place).pop()?.1).ok()?;
        let entries =
            content.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let last = entries.map(|mut entry| entry["message"].take()).find(Value::is_object)?;
        (last["stopReason"] == "error")
            .then(|| last["errorMessage"].as_str().unwrap_or_default().to_owned())
    }
}

/// The adapter remembers where each session was, and would load the old copy without a word.
fn forget_location(place: Place) -> io::Result<()> {
    let path = env::home(place.env).join(".pi/pi-acp/session-map.json");
    let Ok(content) = fs::read(&path) else { return Ok(()) };
    let mut map: Value = serde_json::from_slice(&content)?;
    let sessions = map.get_mut("sessions").and_then(Value::as_object_mut);
    match sessions.and_then(|sessions| sessions.remove(place.session.as_str())) {
        Some(_) => super::replace_json(&path, &map),
        None => Ok(()),
    }
}
