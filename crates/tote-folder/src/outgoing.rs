//! The sending side. It only reads the folder.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use blake3::Hash;

use crate::blocks::{self, Earlier, LARGE_BYTES, Outline};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{BlobCheck, Packing, Repo, Setup, format_of, indexed_in, object_ids};
use crate::records::{Draft, Records};
use crate::scan::{Scan, Scanner, patterns_in};
use crate::snapshot::{
    Delta, FromGit, GitKey, History, Holdings, Key, Mode, Part, RelPath, Sink, Snapshot, Value,
    diff, diff_at, patch,
};

const DELTA_ENTRIES: usize = 2000;
const LEFT_BEHIND_NAMED: usize = 100;

pub struct Outgoing {
    id: String,
    records: Records,
    scanner: Scanner,
    /// What the target believes this folder to be.
    sent: Snapshot,
    /// Whether `sent` is a past state of this folder, rather than a listing of the target's own.
    sent_is_ours: bool,
    /// To send once, even if they have not changed.
    lacking: Vec<Key>,
    blobs_held: HashSet<Hash>,
    /// The large files that the target has as `sent` lists them.
    large_held: HashSet<RelPath>,
    histories: BTreeMap<RelPath, History>,
    partial_clones: Vec<RelPath>,
    /// Read at the first look.
    setups: Option<Vec<Setup>>,
    setups_sent: Vec<Setup>,
    draft: Option<Draft>,
    /// The checkpoint that has all of `sent`, if one has.
    on_record_as: Option<String>,
    last: Option<Scan>,
    /// Where `last` may differ from `sent`.
    unsent: BTreeSet<Key>,
    keeps_ignored_files_in: bool,
}

/// What a round holds.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub files: u64,
    pub bytes: u64,
    pub left_behind: Vec<String>,
    pub warnings: Vec<String>,
    /// The target may refuse it for lack of a git filter, even if the folder is new there.
    pub has_filters: bool,
}

/// A file as it was read for sending.
struct Content {
    hash: Hash,
    size: u64,
    /// Its bytes are in the pack, and were not sent again.
    is_blob: bool,
}

impl Outgoing {
    pub fn new(id: &str, records: Records, include: &[String], held: Holdings) -> Result<Outgoing> {
        let scanner = Scanner::new(&records.root, include)?.watching();
        Outgoing::with_scanner(id, records, scanner, held, None)
    }

    /// Sends nothing, so that [`Outgoing::has_changed`] counts from now. Only a restart may follow.
    pub fn skip_round(&mut self) -> Result<()> {
        let (delta, _) = self.look()?;
        self.count_as_sent(delta);
        Ok(())
    }

    /// Begins again for a target that now has `held`, and hashes only the files that have changed.
    pub fn restart(mut self, held: Holdings) -> Result<Outgoing> {
        let scanner = std::mem::replace(&mut self.scanner, Scanner::new(&self.records.root, &[])?);
        let is_in_step = held.base.is_some() && held.base == self.on_record_as;
        let base = is_in_step.then(|| std::mem::take(&mut self.sent));
        let mut next = Outgoing::with_scanner(&self.id, self.records.clone(), scanner, held, base)?;
        if is_in_step {
            (next.last, next.unsent) = (self.last.take(), std::mem::take(&mut self.unsent));
        }
        Ok(next)
    }

    /// Whether a round would send anything. On macOS a change may take a moment to count.
    pub fn has_changed(&mut self) -> Result<bool> {
        let was_all_sent = self.last.is_some() && self.unsent.is_empty() && self.lacking.is_empty();
        if was_all_sent && self.scanner.has_heard_nothing() {
            return Ok(false);
        }
        Ok(!self.look()?.0.is_empty())
    }

    fn count_as_sent(&mut self, delta: Delta) {
        if !delta.is_empty() {
            self.on_record_as = None;
        }
        patch(&mut self.sent, delta);
        self.unsent.clear();
        self.lacking.clear();
    }

    /// `base` is the snapshot that `held` names, if that is at hand.
    fn with_scanner(
        id: &str,
        records: Records,
        scanner: Scanner,
        held: Holdings,
        base: Option<Snapshot>,
    ) -> Result<Outgoing> {
        let sent = match (base, &held.base) {
            (Some(base), _) => base,
            (None, Some(id)) => records.load(id)?,
            (None, None) => held.listing,
        };
        Ok(Outgoing {
            id: id.to_owned(),
            scanner,
            last: None,
            unsent: BTreeSet::new(),
            keeps_ignored_files_in: false,
            sent_is_ours: held.base.is_some() || held.listing_is_base,
            large_held: held.large_files.into_iter().collect(),
            sent,
            lacking: held.lacking,
            blobs_held: held.blobs.into_iter().collect(),
            histories: held.histories,
            partial_clones: held.partial_clones,
            setups: None,
            setups_sent: Vec::new(),
            draft: None,
            on_record_as: None,
            records,
        })
    }

    /// The files that differ from snapshot `base`, each `added`, `changed` or `deleted`.
    pub fn changes_since(
        records: &Records,
        base: &str,
        include: &[String],
    ) -> Result<Vec<(String, &'static str)>> {
        let base = records.load(base)?;
        let now = Scanner::new(&records.root, include)?.scan(&base)?.snapshot;
        let changes = diff(&base, &now).into_iter().filter_map(|(key, value)| {
            let change = match (base.get(&key), &value) {
                (Some(Value::Dir), None) | (None, Some(Value::Dir)) => return None,
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "changed",
            };
            matches!(key, Key::File(_) | Key::Git(_, GitKey::Ref(_)))
                .then(|| (key.to_string(), change))
        });
        Ok(changes.collect())
    }

    /// What the next round would hold, without sending it.
    pub fn measure(&mut self) -> Result<Round> {
        Ok(self.look()?.1)
    }

    /// About what the repository's history will take on a target that has none of it.
    pub fn history_bytes(&self) -> Result<u64> {
        let is_new = !self.histories.contains_key(&RelPath::default());
        Repo::at(&self.records.root).filter(|_| is_new).map_or(Ok(0), |repo| repo.history_bytes())
    }

    fn look(&mut self) -> Result<(Delta, Round)> {
        let none = Snapshot::new();
        let known = if self.sent_is_ours { &self.sent } else { &none };
        let touched =
            self.last.as_mut().map(|last| self.scanner.rescan(known, last)).transpose()?.flatten();
        let (last, mut delta) = match (touched, &mut self.last) {
            (Some(keys), Some(last)) => {
                self.unsent.extend(keys);
                (&*last, diff_at(&self.sent, &last.snapshot, &self.unsent))
            }
            (_, last) => {
                let last = last.insert(self.scanner.scan(known)?);
                let delta = diff(&self.sent, &last.snapshot);
                self.unsent = delta.iter().map(|(key, _)| key.clone()).collect();
                (&*last, delta)
            }
        };
        let unchanged = |key: &&Key| self.sent.get(key) == last.snapshot.get(key);
        let again =
            self.lacking.iter().filter(unchanged).filter_map(|k| self.sent.get_key_value(k));
        delta.extend(again.map(|(key, value)| (key.clone(), Some(value.clone()))));
        let mut round = Round {
            left_behind: last.left_behind.iter().take(LEFT_BEHIND_NAMED).cloned().collect(),
            ..Round::default()
        };
        if self.setups.is_none()
            || (self.draft.is_some() && delta.iter().any(|(key, _)| Setup::depends_on(key)))
        {
            self.setups = Some(Setup::of_all(&self.records.root, &last.snapshot)?);
        }
        round.has_filters = self.setups.iter().flatten().any(Setup::has_filters);
        for (key, value) in &delta {
            round.files += u64::from(matches!(key, Key::File(_)));
            if let Some(Value::File { hash, size, .. }) = value
                && !self.blobs_held.contains(hash)
            {
                round.bytes += size;
            }
        }
        Ok((delta, round))
    }

    /// The files that a whole scan finds to differ from what was sent: written since, or in a way
    /// that no watcher sees.
    pub fn missed(&mut self) -> Result<Vec<String>> {
        self.last = None;
        let (delta, _) = crate::watch::second_look(|| self.look()).transpose()?.unwrap_or_default();
        let files = delta.into_iter().filter(|(key, _)| matches!(key, Key::File(_)));
        Ok(files.take(LEFT_BEHIND_NAMED).map(|(key, _)| key.to_string()).collect())
    }

    /// Makes a round fail if it deletes a `.gitignore` and adds files that this ignored. While a folder is
    /// being deleted, such files as `.env` may outlast the one that hid them.
    pub fn keep_ignored_files_in(&mut self, wanted: bool) {
        self.keeps_ignored_files_in = wanted;
    }

    fn check_ignore_files(&self, delta: &Delta) -> Result<()> {
        let files = || {
            delta.iter().filter_map(|(key, value)| match key {
                Key::File(path) => Some((path, value.is_some(), self.sent.contains_key(key))),
                Key::Git(..) => None,
            })
        };
        let added = || files().filter(|(_, is_there, was_there)| *is_there && !was_there);
        for (gone, ..) in files()
            .filter(|(path, is_there, _)| !is_there && path.as_path().ends_with(".gitignore"))
        {
            let folder = gone.as_path().with_file_name("");
            // With the repository gone too, its text may be lost, and it may have ignored anything.
            let text =
                Some(self.records.original(&self.sent, gone)).filter(|text| !text.is_empty());
            let ignored = patterns_in(Path::new(""), [text.unwrap_or(b"*".into())]);
            let mut inside =
                added().filter_map(|(path, ..)| path.as_path().strip_prefix(&folder).ok());
            if inside.any(|path| ignored.matched_path_or_any_parents(path, false).is_ignore()) {
                return Err(Error::NoLongerIgnored(gone.to_string()));
            }
        }
        Ok(())
    }

    /// Sends what has changed since the last round.
    pub fn round(&mut self, sink: Sink) -> Result<Round> {
        let (mut delta, round) = self.look()?;
        if self.keeps_ignored_files_in {
            self.check_ignore_files(&delta)?;
        }
        sink(Part::Begin { bytes: round.bytes })?;
        let setups = self.setups.clone().unwrap_or_default();
        if setups != self.setups_sent {
            sink(Part::Setups(setups.clone()))?;
            self.setups_sent = setups;
        }
        let packed = self.send_objects(&delta, sink)?;
        let from_git = self.send_files(&mut delta, &packed, sink)?;
        send_manifest(&delta, &from_git, sink)?;
        let draft = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert(self.records.draft(&self.id, &self.sent)?),
        };
        draft.append(&delta)?;
        self.count_as_sent(delta);
        self.sent_is_ours = true;
        sink(Part::End { left_behind: round.left_behind.clone() })?;
        Ok(round)
    }

    /// Puts what has been sent on record as the snapshot `id`, and goes on. False, with nothing
    /// done, if the last checkpoint has it all.
    pub fn checkpoint(&mut self, id: &str) -> Result<bool> {
        if self.on_record_as.is_some() {
            return Ok(false);
        }
        self.records.draft_checkpoint(&self.id, id)?;
        self.records.confirm(id)?;
        self.on_record_as = Some(id.to_owned());
        Ok(true)
    }

    /// The agent may be writing still, so `delta` is corrected to what was read. Returns the files that
    /// the target is to build from the pack.
    fn send_files(
        &mut self,
        delta: &mut Delta,
        packed: &HashSet<String>,
        sink: Sink,
    ) -> Result<Vec<FromGit>> {
        let in_pack: HashMap<RelPath, String> = indexed_in(delta)
            .into_iter()
            .filter(|(_, blob)| packed.contains(blob.id))
            .map(|(path, blob)| (path, blob.id.to_owned()))
            .collect();
        // The target uses up a round's blobs, so none is counted on in the next.
        let mut held = std::mem::take(&mut self.blobs_held);
        let mut from_git = Vec::new();
        for (key, value) in delta {
            if let (Key::File(path), Some(Value::File { hash, size, mode })) = (&*key, &*value)
                && !held.contains(hash)
            {
                let (mode, blob) = (*mode, in_pack.get(path).map(String::as_str));
                let Some(Content { hash, size, is_blob }) =
                    self.send_file(path, *size, mode, blob, sink)?
                else {
                    *value = None;
                    continue;
                };
                held.insert(hash);
                if is_blob {
                    from_git.push(FromGit::new(path.clone(), mode, &hash));
                }
                *value = Some(Value::File { hash, size, mode });
            }
        }
        Ok(from_git)
    }

    /// Sends at most `size` bytes, or none if they are those of `blob`. `None` if the file is gone.
    fn send_file(
        &mut self,
        name: &RelPath,
        size: u64,
        mode: Mode,
        blob: Option<&str>,
        sink: Sink,
    ) -> Result<Option<Content>> {
        let path = self.scanner.on_disk(name);
        let file = match disk::open(&path) {
            Ok(file) => file,
            Err(_) if disk::stat(&path)?.is_none_or(|meta| !meta.is_file()) => return Ok(None),
            Err(cause) => return Err(Error::Io { path, cause }),
        };
        let check = blob.map(|id| BlobCheck::new(id, size));
        if size < LARGE_BYTES {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes).at(&path)?;
            let (hash, size) = (blake3::hash(&bytes), bytes.len() as u64);
            let is_blob = check.is_some_and(|mut check| {
                check.update(&bytes);
                check.matches()
            });
            if !is_blob {
                sink(Part::File { path: name.clone(), mode, bytes: bytes.into() })?;
            }
            return Ok(Some(Content { hash, size, is_blob }));
        }
        let as_blob =
            check.map(|check| outline_if_blob(&file, size, &path, check)).transpose()?.flatten();
        let is_blob = as_blob.is_some();
        let Outline { hash, size, blocks } = match as_blob {
            Some(outline) => outline,
            None => blocks::send(file.take(size), &path, self.earlier(name).as_ref(), sink)?,
        };
        self.records.save_blocks(&hash, &blocks)?;
        self.large_held.insert(name.clone());
        sink(Part::Blocks(hash, blocks))?;
        Ok(Some(Content { hash, size, is_blob }))
    }

    /// The version of a large file that the target has.
    fn earlier(&self, name: &RelPath) -> Option<Earlier> {
        let sent =
            self.sent.get(&Key::File(name.clone())).filter(|_| self.large_held.contains(name));
        let version = sent?.large_hash()?;
        Some(Earlier::new(name.clone(), version, &self.records.blocks_of(&version)?))
    }

    /// Returns the blobs that the target can now build files from.
    fn send_objects(&mut self, delta: &Delta, sink: Sink) -> Result<HashSet<String>> {
        let mut packed = HashSet::new();
        let mut named: BTreeMap<&RelPath, (Vec<String>, Vec<String>, bool)> = BTreeMap::new();
        for (key, value) in delta {
            let Key::Git(repo, key) = key else { continue };
            let (tips, blobs, deepened) = named.entry(repo).or_default();
            let ids = value.iter().flat_map(object_ids);
            match key {
                GitKey::Ref(_) | GitKey::Stash | GitKey::Operation => tips.extend(ids),
                GitKey::Index(_) => blobs.extend(ids),
                GitKey::Meta(name) => *deepened |= name == "shallow",
                GitKey::Format | GitKey::Config(_) => {}
            }
        }
        for (at, (tips, blobs, deepened)) in named {
            let Some(repo) = Repo::at(&at.under(&self.records.root)) else { continue };
            let (mut tips, held) =
                (repo.present(&tips)?, self.histories.entry(at.clone()).or_default());
            if deepened {
                tips.extend(repo.parents(&held.ends)?);
            }
            let blobs = repo.present(&blobs)?;
            let wanted = [&tips[..], &blobs].concat();
            let Some(format) = wanted.first().map(|id| format_of(id)) else { continue };
            let setup = self.setups_sent.iter().find(|setup| setup.at == *at);
            if setup.is_some_and(Setup::uses_lfs) {
                for path in repo.unpushed_large_files(&wanted, held)? {
                    send_bytes(&mut disk::open(&path).at(&path)?, &path, sink)?;
                    sink(Part::LargeFile { repo: at.clone(), format: format.into() })?;
                }
            }
            let from_partial = setup.is_some_and(Setup::is_partial);
            let to_partial = self.partial_clones.contains(at);
            let packing = Packing { thin: !from_partial && !to_partial, from_partial };
            repo.pack(&wanted, held, packing, |pack| send_bytes(pack, &repo.dot_git, sink))?;
            sink(Part::Pack { repo: at.clone(), format: format.into() })?;
            held.tips.extend(tips);
            if packing.thin {
                packed.extend(blobs);
            }
        }
        Ok(packed)
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.records.discard(&self.id);
    }
}

fn send_manifest(delta: &Delta, from_git: &[FromGit], sink: Sink) -> Result<()> {
    let built: HashSet<&RelPath> = from_git.iter().map(|file| &file.path).collect();
    let is_built = |key: &Key| matches!(key, Key::File(path) if built.contains(path));
    let rest: Delta = delta.iter().filter(|(key, _)| !is_built(key)).cloned().collect();
    rest.chunks(DELTA_ENTRIES).try_for_each(|piece| sink(Part::Delta(piece.to_vec())))?;
    from_git.chunks(DELTA_ENTRIES).try_for_each(|piece| sink(Part::FromGit(piece.to_vec())))
}

/// Leaves the file ready to be read again.
fn outline_if_blob(
    mut file: &File,
    size: u64,
    path: &Path,
    mut check: BlobCheck,
) -> Result<Option<Outline>> {
    let outline = blocks::outline(file.take(size), path, |_, bytes| {
        check.update(&bytes);
        Ok(())
    })?;
    file.rewind().at(path)?;
    Ok(check.matches().then_some(outline))
}

fn send_bytes(from: &mut dyn Read, path: &Path, sink: Sink) -> Result<()> {
    disk::each_piece(from, path, |piece| sink(Part::Bytes(piece.into())))
}
