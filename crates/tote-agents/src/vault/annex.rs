//! What a session refers to outside its own files: plans, task lists, large tool results, memory.
//!
//! A session spells these out as paths of the machine that it is on. Our copy always has the paths
//! of the machine where it was first saved, so that it only grows at its end, wherever it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;

use super::{Content, Vault, displace, files_below, merge, write_native};
use crate::Place;

const FOLDER: &str = "annex/";
const ORIGIN: &str = "annex/origin.json";
const MEMORY: &str = "memory";
/// A larger file, such as the output of a job that has run for days, stays where it is.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The origin's spellings come from another machine, and a short one would match anywhere.
const MIN_SPELLING_BYTES: usize = 8;

/// A place that a session refers to.
pub(crate) struct Annex {
    /// The same on every machine.
    label: &'static str,
    /// How its paths begin in the session's JSON.
    spelling: String,
    folder: PathBuf,
    holds: Holds,
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    /// The folder is this session's alone.
    Own,
    /// Of the files whose names begin so, those that the session names.
    Outputs(&'static str),
    /// The files that the session names, which may be edited on either machine.
    Plans,
    /// All its files, which every session of the project may edit.
    Memory,
}

impl Annex {
    pub(crate) fn own(label: &'static str, folder: PathBuf) -> Annex {
        Annex::new(label, folder, Holds::Own)
    }

    pub(crate) fn outputs(label: &'static str, folder: PathBuf, stem: &'static str) -> Annex {
        Annex::new(label, folder, Holds::Outputs(stem))
    }

    pub(crate) fn plans(folder: PathBuf) -> Annex {
        Annex::new("plans", folder, Holds::Plans)
    }

    pub(crate) fn memory(folder: PathBuf) -> Annex {
        Annex::new(MEMORY, folder, Holds::Memory)
    }

    /// For a folder whose files travel some other way. Only its mentions after `lead` change.
    pub(crate) fn path(label: &'static str, lead: &str, folder: PathBuf) -> Annex {
        let spelling = format!("{lead}{}", in_json(&folder));
        Annex { label, spelling, folder, holds: Holds::Nothing }
    }

    fn new(label: &'static str, folder: PathBuf, holds: Holds) -> Annex {
        let stem = if let Holds::Outputs(stem) = holds { stem } else { "" };
        Annex { label, spelling: format!("{}/{stem}", in_json(&folder)), folder, holds }
    }

    /// Where the file that our copy calls `name` belongs, if that is in this annex.
    fn path_of(&self, name: &str) -> Option<PathBuf> {
        let rest = name.strip_prefix(FOLDER)?.strip_prefix(self.label)?.strip_prefix('/')?;
        let allowed = match self.holds {
            Holds::Nothing => false,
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
            Holds::Nothing => Vec::new(),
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

/// This machine's annexes for one session, and how our copy spells each.
pub(super) struct Annexes(Vec<(Annex, String)>);

impl Annexes {
    pub(super) fn of(vault: &Vault, annexes: Vec<Annex>, place: Place) -> Annexes {
        let recorded = vault.path(place.session, ORIGIN).and_then(|path| fs::read(path).ok());
        let mut origin: BTreeMap<String, String> =
            serde_json::from_slice(&recorded.unwrap_or_default()).unwrap_or_default();
        let spelled = annexes.into_iter().map(|annex| {
            let first = origin.remove(annex.label).filter(|text| text.len() >= MIN_SPELLING_BYTES);
            let spelling = first.unwrap_or(annex.spelling.clone());
            (annex, spelling)
        });
        Annexes(spelled.collect())
    }

    /// Pairs of our copy's spelling and this machine's.
    fn differences(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter().map(|(annex, origin)| (&**origin, &*annex.spelling));
        pairs.filter(|(origin, here)| origin != here)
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

    /// Brings our copy of them up to date, once it has the session's own files. Returns their names.
    pub(super) fn save(&self, vault: &Vault, place: Place) -> io::Result<Vec<String>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut mentioned = vec![BTreeSet::new(); self.0.len()];
        let transcripts =
            vault.own_files(place.session).into_iter().filter(|(name, _)| is_json(name));
        for (_, path) in transcripts {
            for text in Content::verbatim(path).pieces()? {
                let text = text?;
                for ((annex, spelling), found) in self.0.iter().zip(&mut mentioned) {
                    if matches!(annex.holds, Holds::Outputs(_) | Holds::Plans) {
                        found.extend(mentions(&text, spelling));
                    }
                }
            }
        }
        let origin: BTreeMap<_, _> =
            self.0.iter().map(|(annex, first)| (annex.label, first)).collect();
        vault.write(place.session, ORIGIN, &serde_json::to_vec(&origin)?.into())?;
        let mut names = vec![ORIGIN.to_owned()];
        for ((annex, _), mentioned) in self.0.iter().zip(mentioned) {
            for (name, path) in annex.files(mentioned) {
                let content = Content::verbatim(path);
                if annex.is_shared() {
                    content.write_to(&vault.bases().join(&name))?;
                }
                vault.write(place.session, &name, &content)?;
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Puts our copy of them where the agent looks.
    pub(super) fn restore(&self, vault: &Vault, place: Place) -> io::Result<()> {
        let copies: BTreeMap<String, PathBuf> = vault.files(place.session).into_iter().collect();
        // A machine that knows no annexes has said nothing about them.
        if !copies.contains_key(ORIGIN) {
            return Ok(());
        }
        for (annex, _) in &self.0 {
            for (name, copy) in &copies {
                let Some(path) = annex.path_of(name) else { continue };
                match annex.is_shared() {
                    true => merge::into(&path, &vault.bases().join(name), &fs::read(copy)?)?,
                    false => write_native(&path, &Content::verbatim(copy.clone()))?,
                }
            }
            for (name, path) in annex.files(BTreeSet::new()) {
                let as_it_left =
                    || fs::read(vault.bases().join(&name)).ok() == fs::read(&path).ok();
                if !copies.contains_key(&name) && (!annex.is_shared() || as_it_left()) {
                    displace(&path)?;
                }
            }
        }
        // What the chat no longer has must not count as what it left with.
        let gone =
            files_below(&vault.bases()).into_iter().filter(|(name, _)| !copies.contains_key(name));
        gone.map(|(_, base)| base).try_for_each(fs::remove_file)
    }
}

/// Whether the file that our copy calls `name` is of an annex, and none of the session's own.
pub fn is_annex(name: &str) -> bool {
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
    fn a_name_from_another_machine_stays_inside_its_annex() {
        let outputs = Annex::outputs("out", "/tmp".into(), "pi-");
        assert_eq!(outputs.path_of("annex/out/pi-1.log"), Some("/tmp/pi-1.log".into()));
        for name in ["annex/out/other", "annex/out/pi-1/x", "annex/outer/pi-1", "pi-1"] {
            assert_eq!(outputs.path_of(name), None, "{name}");
        }
        let plans = Annex::plans("/store/plans".into());
        assert_eq!(plans.path_of("annex/plans/../CLAUDE.md"), None);
    }
}
