//! What a session refers to outside its own files: plans, task lists, large tool results, memory.
//!
//! SAME-CONVERSATION: a session names these by the paths of the machine where it used them, and
//! those words never change. The agent is told the new places instead. Only bookkeeping that no
//! model sees is translated: our copy has it as on the first machine, so that it only grows at its
//! end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Content, Vault, displace, files_below, merge, write_native};
use crate::{Agent, Place};

/// Their folder in our copy of a session.
const FOLDER: &str = "annex/";
const ORIGIN: &str = "annex/origin.json";
const PLACES: &str = "annex/places.json";
const ROWS: &str = "annex/rows.json";
const MEMORY: &str = "memory";
/// A larger file, such as the output of a job that has run for days, stays where it is.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The origin's spellings come from another machine, and a short one would match anywhere.
const MIN_SPELLING_BYTES: usize = 8;
const MAX_PLACES: usize = 16;

/// A place that a session refers to.
pub(crate) struct SideFolder {
    /// The same on every machine.
    label: &'static str,
    /// How its paths begin in the session's JSON.
    spelling: String,
    folder: PathBuf,
    holds: Holds,
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// Its files travel some other way.
    Nothing,
    /// No files, and no model is sent its path.
    Bookkeeping,
    /// The folder is this session's alone.
    Own,
    /// Of the files whose names begin so, those that the session names.
    Outputs(&'static str),
    /// The files that the session names, which may be edited on either machine.
    Plans,
    /// All its files, which every session of the project may edit.
    Memory,
}

impl SideFolder {
    pub(crate) fn own(label: &'static str, folder: PathBuf) -> SideFolder {
        SideFolder::new(label, folder, Holds::Own)
    }

    pub(crate) fn outputs(label: &'static str, folder: PathBuf, stem: &'static str) -> SideFolder {
        SideFolder::new(label, folder, Holds::Outputs(stem))
    }

    pub(crate) fn plans(folder: PathBuf) -> SideFolder {
        SideFolder::new("plans", folder, Holds::Plans)
    }

    pub(crate) fn memory(folder: PathBuf) -> SideFolder {
        SideFolder::new(MEMORY, folder, Holds::Memory)
    }

    /// For a folder whose files travel some other way.
    pub(crate) fn path(label: &'static str, folder: PathBuf) -> SideFolder {
        SideFolder::new(label, folder, Holds::Nothing)
    }

    /// For a folder whose mentions after `lead` must change with the machine.
    pub(crate) fn bookkeeping(label: &'static str, lead: &str, folder: PathBuf) -> SideFolder {
        let spelling = format!("{lead}{}", in_json(&folder));
        SideFolder { label, spelling, folder, holds: Holds::Bookkeeping }
    }

    fn new(label: &'static str, folder: PathBuf, holds: Holds) -> SideFolder {
        let stem = if let Holds::Outputs(stem) = holds { stem } else { "" };
        SideFolder { label, spelling: format!("{}/{stem}", in_json(&folder)), folder, holds }
    }

    /// Where the file that our copy calls `name` belongs, if that is in this folder.
    fn path_of(&self, name: &str) -> Option<PathBuf> {
        let rest = name.strip_prefix(FOLDER)?.strip_prefix(self.label)?.strip_prefix('/')?;
        let allowed = match self.holds {
            Holds::Nothing | Holds::Bookkeeping => false,
            Holds::Own | Holds::Memory | Holds::Outputs("") => true,
            Holds::Outputs(stem) => rest.starts_with(stem) && !rest.contains('/'),
            Holds::Plans => rest.ends_with(".md"),
        };
        let inside = Path::new(rest).components().all(|part| matches!(part, Component::Normal(_)));
        (allowed && inside).then(|| self.folder.join(rest))
    }

    /// Each under the name that it has in our copy. `mentioned` are what follows its spelling.
    fn files(&self, mentioned: BTreeSet<String>) -> Vec<(String, PathBuf)> {
        let names: Vec<String> = match self.holds {
            Holds::Nothing | Holds::Bookkeeping => Vec::new(),
            Holds::Own | Holds::Memory => {
                files_below(&self.folder).into_iter().map(|(name, _)| name).collect()
            }
            Holds::Outputs(stem) => mentioned.iter().map(|rest| format!("{stem}{rest}")).collect(),
            Holds::Plans => mentioned.into_iter().collect(),
        };
        let travels = |meta: fs::Metadata| meta.is_file() && meta.len() <= MAX_FILE_BYTES;
        let named = names.into_iter().filter(|name| !name.ends_with(".lock")).filter_map(|name| {
            let name = format!("{FOLDER}{}/{name}", self.label);
            Some((name.clone(), self.path_of(&name)?))
        });
        named.filter(|(_, path)| path.symlink_metadata().is_ok_and(travels)).collect()
    }

    fn is_shared(&self) -> bool {
        matches!(self.holds, Holds::Plans | Holds::Memory)
    }
}

fn in_json(path: &Path) -> String {
    let quoted = serde_json::Value::from(path.to_string_lossy()).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// The paths that follow `spelling` in `text`.
fn mentions<'t>(text: &'t [u8], spelling: &'t str) -> impl Iterator<Item = String> {
    let in_a_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._-@+".contains(byte);
    text.find_iter(spelling).map(move |at| {
        let rest = text[at + spelling.len()..].iter().take_while(in_a_path);
        rest.map(|byte| char::from(*byte)).collect::<String>().trim_end_matches('.').into()
    })
}

fn is_json(name: &str) -> bool {
    name.ends_with(".jsonl") || name.ends_with(".json")
}

/// A side folder of this machine, and what our copy knows of it.
struct Known {
    side: SideFolder,
    /// Its spelling on the machine where the session was first saved.
    origin: String,
    /// On every machine that has had the session, and here.
    spellings: BTreeSet<String>,
}

/// This machine's side folders for one session.
pub(super) struct SideFolders(Vec<Known>);

fn read<T: DeserializeOwned + Default>(vault: &Vault, place: Place, name: &str) -> T {
    let recorded = vault.path(place.session, name).and_then(|path| fs::read(path).ok());
    serde_json::from_slice(&recorded.unwrap_or_default()).unwrap_or_default()
}

impl SideFolders {
    pub(super) fn of(vault: &Vault, side_folders: Vec<SideFolder>, place: Place) -> SideFolders {
        let mut origin: BTreeMap<String, String> = read(vault, place, ORIGIN);
        let mut places: BTreeMap<String, Vec<String>> = read(vault, place, PLACES);
        let is_usable = |spelling: &String| spelling.len() >= MIN_SPELLING_BYTES;
        let known = side_folders.into_iter().map(|side| {
            let origin =
                origin.remove(side.label).filter(is_usable).unwrap_or(side.spelling.clone());
            let others =
                places.remove(side.label).into_iter().flatten().filter(is_usable).take(MAX_PLACES);
            let spellings = others.chain([origin.clone(), side.spelling.clone()]).collect();
            Known { side, origin, spellings }
        });
        SideFolders(known.collect())
    }

    /// Pairs of our copy's spelling and this machine's.
    fn differences(&self) -> impl Iterator<Item = (&str, &str)> {
        let translated = self.0.iter().filter(|known| known.side.holds == Holds::Bookkeeping);
        let pairs = translated.map(|known| (&*known.origin, &*known.side.spelling));
        pairs.filter(|(origin, here)| origin != here)
    }

    /// For each folder that the agent uses here: how its paths began elsewhere, and how they begin
    /// now.
    pub(super) fn new_places(&self) -> Vec<(String, String)> {
        let plain =
            |spelling: &str| serde_json::from_str(&format!("\"{spelling}\"")).unwrap_or_default();
        let in_use = self.0.iter().filter(|Known { side, .. }| {
            side.holds == Holds::Memory
                || (side.holds != Holds::Bookkeeping && side.folder.exists())
        });
        let pairs = in_use.flat_map(|Known { side, spellings, .. }| {
            let others = spellings.iter().filter(|old| **old != side.spelling);
            others.map(|old| (plain(old), plain(&side.spelling)))
        });
        pairs.collect()
    }

    pub(super) fn are_spelled_alike(&self) -> bool {
        self.differences().next().is_none()
    }

    pub(super) fn for_our_copy(&self, name: &str, content: Content) -> Content {
        let differences = self.differences().filter(|_| is_json(name));
        content.replacing(differences.map(|(origin, here)| (here.into(), origin.into())).collect())
    }

    pub(super) fn for_the_agent(&self, name: &str, content: Content) -> Content {
        let differences = self.differences().filter(|_| is_json(name));
        content.replacing(differences.map(|(origin, here)| (origin.into(), here.into())).collect())
    }

    /// Brings our copy of them up to date, once it has the session's own files. Returns their
    /// names.
    pub(super) fn save(
        &self,
        vault: &Vault,
        agent: &Agent,
        place: Place,
    ) -> io::Result<Vec<String>> {
        let mentioned = self.mentioned(vault, place)?;
        let by_label = |value: fn(&Known) -> Value| -> Value {
            self.0.iter().map(|known| (known.side.label, value(known))).collect()
        };
        let records = [
            (ORIGIN, Some(by_label(|known| json!(known.origin)))),
            (PLACES, Some(by_label(|known| json!(known.spellings)))),
            (ROWS, agent.profile().rows(place)?),
        ];
        let mut names = Vec::new();
        for (name, record) in records {
            if let Some(record) = record {
                vault.write(place.session, name, &record.to_string().into_bytes().into())?;
                names.push(name.to_owned());
            }
        }
        for (Known { side, .. }, mentioned) in self.0.iter().zip(mentioned) {
            for (name, path) in side.files(mentioned) {
                let content = Content::verbatim(path);
                if side.is_shared() {
                    content.write_to(&vault.bases().join(&name))?;
                }
                vault.write(place.session, &name, &content)?;
                names.push(name);
            }
        }
        Ok(names)
    }

    /// For each side folder, what follows any of its spellings in the session.
    fn mentioned(&self, vault: &Vault, place: Place) -> io::Result<Vec<BTreeSet<String>>> {
        let goes_by_mention =
            |known: &Known| matches!(known.side.holds, Holds::Outputs(_) | Holds::Plans);
        let mut mentioned = vec![BTreeSet::new(); self.0.len()];
        let transcripts =
            vault.own_files(place.session).into_iter().filter(|(name, _)| is_json(name));
        for (_, path) in transcripts.filter(|_| self.0.iter().any(goes_by_mention)) {
            for text in Content::verbatim(path).pieces()? {
                let text = text?;
                for (known, found) in
                    self.0.iter().zip(&mut mentioned).filter(|(known, _)| goes_by_mention(known))
                {
                    found.extend(
                        known.spellings.iter().flat_map(|spelling| mentions(&text, spelling)),
                    );
                }
            }
        }
        Ok(mentioned)
    }

    /// Puts our copy of them where the agent looks.
    pub(super) fn restore(&self, vault: &Vault, agent: &Agent, place: Place) -> io::Result<()> {
        let copies: BTreeMap<String, PathBuf> = vault.files(place.session).into_iter().collect();
        // A machine that knows no side folders has said nothing about them.
        if !copies.contains_key(ORIGIN) {
            return Ok(());
        }
        for Known { side, .. } in &self.0 {
            for (name, copy) in &copies {
                let Some(path) = side.path_of(name) else { continue };
                match side.is_shared() {
                    true => merge::into(&path, &vault.bases().join(name), &fs::read(copy)?)?,
                    false => write_native(&path, &Content::verbatim(copy.clone()))?,
                }
            }
            for (name, path) in side.files(BTreeSet::new()) {
                let as_it_left =
                    || fs::read(vault.bases().join(&name)).ok() == fs::read(&path).ok();
                if !copies.contains_key(&name) && (!side.is_shared() || as_it_left()) {
                    displace(&path)?;
                }
            }
        }
        // What the chat no longer has must not count as what it left with.
        let gone =
            files_below(&vault.bases()).into_iter().filter(|(name, _)| !copies.contains_key(name));
        gone.map(|(_, base)| base).try_for_each(fs::remove_file)?;
        agent.profile().restore_rows(place, read(vault, place, ROWS))
    }
}

/// Whether the file that our copy calls `name` is a side file, and none of the session's own.
pub fn is_side_file(name: &str) -> bool {
    name.starts_with(FOLDER)
}

/// A project's memory follows a chat between the user's machines, but is no part of a copy of it.
pub fn is_memory(name: &str) -> bool {
    name.strip_prefix(FOLDER).is_some_and(|rest| rest.split('/').next() == Some(MEMORY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_another_machine_stays_inside_its_side_folder() {
        let outputs = SideFolder::outputs("out", "/tmp".into(), "pi-");
        assert_eq!(outputs.path_of("annex/out/pi-1.log"), Some("/tmp/pi-1.log".into()));
        for name in ["annex/out/other", "annex/out/pi-1/x", "annex/outer/pi-1", "pi-1"] {
            assert_eq!(outputs.path_of(name), None, "{name}");
        }
        let plans = SideFolder::plans("/store/plans".into());
        assert_eq!(plans.path_of("annex/plans/../CLAUDE.md"), None);
    }
}
