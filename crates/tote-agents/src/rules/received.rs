//! The rules that other machines have sent, as this one keeps them:
//!
//! | Path | Holds |
//! |---|---|
//! | `files/MACHINE/PATH` | That machine's files, for all its chats |
//! | `chats/CHAT/MACHINE.AGENT.json` | Its rules for that agent in one chat |
//! | `chats/CHAT/tools/MACHINE.AGENT/PATH` | The chat's copies, which name each other as here |

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use tote_core::{ChatId, MachineId, Name};

use super::apply::respelled;
use super::gather::{MAX_BYTES, MAX_FILES, modified};
use super::{File, Role, Rules, TOOLS};
use crate::profile::{children, file_name};
use crate::vault::files_below;

/// For the rules of a chat that is on its way.
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub struct Received {
    top: PathBuf,
    pub(super) dir: PathBuf,
}

impl Received {
    pub fn new(top: PathBuf, chat: &ChatId) -> Received {
        Received { dir: top.join("chats").join(chat.as_str()), top }
    }

    /// One for each machine that has sent the chat on, and each agent that it has had there.
    pub fn layers(&self) -> io::Result<Vec<Rules>> {
        let mut files: Vec<PathBuf> = children(&self.dir).filter(|file| is_layer(file)).collect();
        files.sort();
        files.iter().map(|file| Ok(serde_json::from_slice(&fs::read(file)?)?)).collect()
    }

    /// Where its machine's `file` is kept.
    pub fn copy_of(&self, rules: &Rules, file: &File) -> io::Result<PathBuf> {
        below(self.top.join("files").join(machine(rules)?), &file.path)
    }

    pub(super) fn tools(&self, rules: &Rules) -> io::Result<PathBuf> {
        Ok(self.dir.join("tools").join(layer_name(rules)?))
    }

    /// Takes the rules, unless some of their files have yet to come. Returns the numbers of those.
    pub fn offer(&self, rules: &Rules) -> io::Result<Vec<usize>> {
        let bytes = rules.files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.length));
        if rules.files.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut lacking = Vec::new();
        for (number, file) in rules.files.iter().enumerate() {
            let held = self.copy_of(rules, file)?.metadata();
            if !held.is_ok_and(|held| (held.len(), modified(&held)) == (file.length, file.modified))
            {
                lacking.push(number);
            }
        }
        if lacking.is_empty() && !self.layers().unwrap_or_default().contains(rules) {
            self.unpack(rules)?;
            let layer = self.dir.join(format!("{}.json", layer_name(rules)?));
            put(&layer, &serde_json::to_vec(rules)?, false)?.sync_all()?;
        }
        Ok(lacking)
    }

    pub fn add_file(&self, machine: &MachineId, file: &File, content: &[u8]) -> io::Result<()> {
        let path = below(self.top.join("files").join(machine.as_str()), &file.path)?;
        let written = put(&path, content, file.is_executable)?;
        written.set_modified(UNIX_EPOCH + Duration::from_millis(file.modified))
    }

    fn unpack(&self, rules: &Rules) -> io::Result<()> {
        let tools = self.tools(rules)?;
        let _ = fs::remove_dir_all(&tools);
        let in_quotes = tools.to_string_lossy().replace('\'', r"'\''");
        for file in &rules.files {
            let copy = self.copy_of(rules, file)?;
            let own = below(tools.clone(), &file.path)?;
            match &file.role {
                Role::Tool(edits) if !edits.is_empty() => {
                    let text =
                        respelled(&fs::read_to_string(copy)?, edits).replace(TOOLS, &in_quotes);
                    put(&own, text.as_bytes(), file.is_executable)?;
                }
                Role::Tool(_) | Role::Instruction(_) => {
                    make_folder_for(&own)?;
                    fs::hard_link(&copy, &own).or_else(|_| fs::copy(&copy, &own).map(drop))?;
                }
            }
        }
        Ok(())
    }

    /// For a chat that goes on as a copy.
    pub fn copy_to(&self, other: &Received) -> io::Result<()> {
        for rules in self.layers()? {
            other.unpack(&rules)?;
            let name = format!("{}.json", layer_name(&rules)?);
            put(&other.dir.join(&name), &fs::read(self.dir.join(name))?, false)?.sync_all()?;
        }
        Ok(())
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.dir);
    }

    /// Removes the rules of chats that never came, and the files that no chat's rules name.
    pub fn expire(top: &Path, is_known: impl Fn(&ChatId) -> bool) -> io::Result<()> {
        let is_old = |path: &Path| {
            let age = |about: fs::Metadata| {
                let changed = std::os::unix::fs::MetadataExt::ctime(&about).unsigned_abs();
                (UNIX_EPOCH + Duration::from_secs(changed)).elapsed().unwrap_or_default()
            };
            path.metadata().is_ok_and(|about| age(about) > KEEP_UNUSED_FOR)
        };
        let mut in_use = BTreeSet::new();
        for chat in children(&top.join("chats")).filter_map(|dir| file_name(&dir).parse().ok()) {
            let received = Received::new(top.into(), &chat);
            if !is_known(&chat) && is_old(&received.dir) {
                received.remove();
            }
            for rules in received.layers()? {
                in_use.extend(
                    rules.files.iter().filter_map(|file| received.copy_of(&rules, file).ok()),
                );
            }
        }
        let all = files_below(&top.join("files")).into_iter().map(|(_, path)| path);
        all.filter(|path| !in_use.contains(path) && is_old(path)).try_for_each(fs::remove_file)
    }
}

fn is_layer(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "json")
}

fn machine(rules: &Rules) -> io::Result<&str> {
    rules.machine.as_ref().map(MachineId::as_str).ok_or(io::ErrorKind::InvalidData.into())
}

fn layer_name(rules: &Rules) -> io::Result<String> {
    let agent: Name = rules.agent.parse().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(format!("{}.{agent}", machine(rules)?))
}

/// `path` comes from another machine.
pub(super) fn below(top: PathBuf, path: &Path) -> io::Result<PathBuf> {
    let inside = path.strip_prefix("/").unwrap_or(path);
    match inside.components().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(top.join(inside)),
        false => Err(io::Error::other(format!("{} leads outside", path.display()))),
    }
}

fn make_folder_for(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))
}

/// In one step, and as a new file: another chat's agent may be running the old one.
pub(crate) fn put(path: &Path, content: &[u8], is_executable: bool) -> io::Result<fs::File> {
    make_folder_for(path)?;
    let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    fs::write(&draft, content)?;
    let mode = if is_executable { 0o700 } else { 0o600 };
    fs::set_permissions(&draft, fs::Permissions::from_mode(mode))?;
    Ok(draft.persist(path)?)
}
