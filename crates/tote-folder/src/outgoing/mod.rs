//! The sending side. It only reads the folder.

mod clean_files;
mod files;
mod objects;
mod old_place;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use blake3::Hash;
use clean_files::CleanFiles;
use files::Captures;
use old_place::OldPlace;

use crate::blocks::Held;
use crate::error::{Error, Result};
use crate::fingerprint::Fingerprint;
use crate::git::{Repo, Setup, indexed_in};
use crate::needs::bears_on_setup;
use crate::originals::Carried;
use crate::parts::{FromGit, History, Holdings, Part, Sink};
use crate::records::Records;
use crate::remarks::MAX_NAMED;
use crate::scan::{Includes, RuleFiles, Scan, Scanner};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, diff, diff_at};
use crate::stored::Draft;
use crate::yielding::Yielding;

const DELTA_ENTRIES: usize = 2000;
/// COVERED-IS-TRUE: a write of which no watcher hears must count within 2 s.
const WHOLE_SCAN_EVERY: Duration = Duration::from_secs(1);
/// Whole scans of a large folder rest this many times as long as they take.
const REST_FACTOR: u32 = 20;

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
    /// What an earlier attempt has left on the target, which keeps it for the first round.
    salvaged: Held,
    /// The large files that the target has as `sent` lists them.
    large_held: HashSet<RelPath>,
    histories: BTreeMap<RelPath, History>,
    partial_clones: Vec<RelPath>,
    /// Read at the first look, and given with the ignore rules of that time.
    setups: Option<(Vec<Setup>, RuleFiles)>,
    setups_sent: Vec<Setup>,
    draft: Option<Draft>,
    /// The last checkpoint has all of `sent`.
    is_on_record: bool,
    last: Option<Scan>,
    /// Where `last` may differ from `sent`.
    unsent: BTreeSet<Key>,
    old_place: OldPlace,
    carried: Carried,
    next_whole_scan: Instant,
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
    /// It may call for another set-up there.
    pub bears_on_setup: bool,
}

impl Outgoing {
    pub fn new(
        id: &str,
        records: Records,
        includes: &Includes,
        held: Holdings,
    ) -> Result<Outgoing> {
        let scanner = Scanner::new(&records, includes)?.watching();
        Outgoing::with_scanner(id, records, scanner, held)
    }

    /// Sends nothing, so that [`Outgoing::has_changed`] counts from now. Only a restart may follow.
    pub fn skip_round(&mut self) -> Result<()> {
        let (delta, _) = self.look()?;
        self.count_as_sent(delta);
        Ok(())
    }

    /// The folder as the last look has found it.
    pub fn last_scan(&self) -> Option<Scan> {
        self.last.clone()
    }

    /// Begins again for a target that now has `held`, and looks only at what has changed.
    pub fn restart(mut self, id: &str, held: Holdings) -> Result<Outgoing> {
        let spare = Scanner::new(&self.records, &Includes::default())?;
        let scanner = std::mem::replace(&mut self.scanner, spare);
        let mut next = Outgoing::with_scanner(id, self.records.clone(), scanner, held)?;
        let known_alike = self.sent_is_ours && next.sent_is_ours;
        if let Some(last) = self.last.take().filter(|_| known_alike) {
            next.scanner.note_as_known(self.sent.differences(&next.sent).map(|(key, ..)| key));
            next.unsent = diff(&next.sent, &last.snapshot).into_iter().map(|(k, _)| k).collect();
            next.last = Some(last);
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

    /// The same, but now and then it does not take the watcher's word: that hears of no write
    /// through a memory map, or through a hard link from outside.
    pub fn has_changed_in_any_way(&mut self) -> Result<bool> {
        let began = Instant::now();
        if began < self.next_whole_scan {
            return self.has_changed();
        }
        self.scanner.forget_recent_hashes();
        self.last = None;
        let has_changed = self.has_changed();
        self.next_whole_scan = began + WHOLE_SCAN_EVERY.max(began.elapsed() * REST_FACTOR);
        has_changed
    }

    fn count_as_sent(&mut self, delta: Delta) {
        if !delta.is_empty() {
            self.is_on_record = false;
        }
        self.sent.patch(delta);
        if let Some(last) = &mut self.last {
            last.snapshot.share_bulk_with(&self.sent);
        }
        self.salvaged = Held::default();
        self.unsent.clear();
        self.lacking.clear();
    }

    fn with_scanner(
        id: &str,
        records: Records,
        scanner: Scanner,
        held: Holdings,
    ) -> Result<Outgoing> {
        let sent = match &held.base {
            Some(id) => records.load(id)?,
            None => held.listing,
        };
        Ok(Outgoing {
            id: id.to_owned(),
            scanner,
            last: None,
            next_whole_scan: Instant::now() + WHOLE_SCAN_EVERY,
            unsent: BTreeSet::new(),
            old_place: OldPlace::new(&records.root, &held.root),
            carried: Carried::default(),
            sent_is_ours: held.base.is_some() || held.listing_is_base,
            large_held: held.large_files.into_iter().collect(),
            sent,
            lacking: held.lacking,
            blobs_held: held.blobs.into_iter().collect(),
            salvaged: Held::new(&held.salvaged),
            histories: held.histories,
            partial_clones: held.partial_clones,
            setups: None,
            setups_sent: Vec::new(),
            draft: None,
            is_on_record: false,
            records,
        })
    }

    /// The files that differ from snapshot `base`, each `added`, `changed` or `deleted`.
    pub fn changes_since(
        records: &Records,
        base: &str,
        includes: &Includes,
    ) -> Result<Vec<(String, &'static str)>> {
        let base = records.load(base)?;
        let now = Scanner::new(records, includes)?.scan(&base)?.snapshot;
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

    /// One that fails has used up the watcher's news, so a whole scan must follow.
    fn look(&mut self) -> Result<(Delta, Round)> {
        self.try_to_look().inspect_err(|_| self.last = None)
    }

    fn try_to_look(&mut self) -> Result<(Delta, Round)> {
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
        if self.sent_is_ours && !delta.is_empty() {
            self.records.note::<Yielding>()?.keep_at_home(&mut delta, &self.sent, &last.snapshot);
        }
        let unchanged = |key: &&Key| self.sent.get(key) == last.snapshot.get(key);
        let again =
            self.lacking.iter().filter(unchanged).filter_map(|k| self.sent.get_key_value(k));
        // IGNORED-STAYS: what is on disk there is not what the target once had.
        let may_go = |key: &Key| !matches!(key, Key::File(path) if last.withholds(path));
        delta.extend(again.map(|(key, value)| (key.clone(), may_go(key).then(|| value.clone()))));
        let mut round = Round {
            left_behind: last.left_behind.iter().take(MAX_NAMED).cloned().collect(),
            ..Round::default()
        };
        let are_current = self.setups.as_ref().is_some_and(|(_, rules)| {
            let may_have_changed = || delta.iter().any(|(key, _)| Setup::depends_on(key));
            *rules == last.rules && !(self.draft.is_some() && may_have_changed())
        });
        if !are_current {
            self.setups = Some((Setup::of_all(&self.records.root, last)?, last.rules.clone()));
        }
        round.has_filters = self.setups().iter().any(Setup::has_filters);
        round.bears_on_setup =
            delta.iter().any(|(key, _)| matches!(key, Key::File(path) if bears_on_setup(path)));
        round.files = delta.iter().filter(|(key, _)| matches!(key, Key::File(_))).count() as u64;
        round.bytes = self.bytes_of(&delta);
        Ok((delta, round))
    }

    /// The files that a whole scan finds to differ from what was sent: written since, or in a way
    /// that no watcher sees.
    pub fn missed(&mut self) -> Result<Vec<String>> {
        self.last = None;
        let (delta, _) = crate::watch::second_look(|| self.look()).transpose()?.unwrap_or_default();
        let files = delta.into_iter().filter(|(key, _)| matches!(key, Key::File(_)));
        Ok(files.take(MAX_NAMED).map(|(key, _)| key.to_string()).collect())
    }

    fn setups(&self) -> &[Setup] {
        self.setups.as_ref().map_or(&[], |(setups, _)| setups)
    }

    fn bytes_of(&self, delta: &Delta) -> u64 {
        let size = |(_, value): &(Key, Option<Value>)| match value {
            Some(Value::File { hash, size, .. }) if !self.blobs_held.contains(hash) => *size,
            Some(_) | None => 0,
        };
        delta.iter().map(size).sum()
    }

    /// Sends what has changed since the last round.
    pub fn round(&mut self, sink: Sink) -> Result<Round> {
        let identity = self.records.bases();
        let is_first = self.draft.is_none();
        let (mut delta, mut round) = self.look()?;
        let captures = self.capture_databases(&mut delta)?;
        round.bytes = self.bytes_of(&delta);
        sink(Part::Begin { bytes: round.bytes })?;
        let has_new_setups = self.setups() != self.setups_sent;
        if has_new_setups {
            self.setups_sent = self.setups().to_vec();
            sink(Part::Setups(self.setups_sent.clone()))?;
        }
        let from_git = self.send_contents(&mut delta, &captures, sink)?;
        // NO-LOST-FILE: to a scan, a folder that is taken away looks as if its files were being
        // deleted.
        if self.records.bases() != identity {
            return Err(Error::Unsupported(format!("{} is gone", self.records.root.display())));
        }
        send_manifest(&delta, &from_git, sink)?;
        self.records.keep_carried(std::mem::take(&mut self.carried));

        self.old_place.look_in_entries(&delta);
        self.records.note_old_places(self.old_place.take_names())?;
        let last = self.last.as_ref().expect("it has looked");
        let remarks = self.records.remarks(last, &delta, is_first)?;
        if has_new_setups || remarks.has_news() {
            self.is_on_record = false;
        }
        self.count_as_sent(delta);
        self.sent_is_ours = true;
        match &mut self.draft {
            Some(draft) => draft.save(&self.sent)?,
            none => *none = Some(self.records.draft(&self.id, &self.sent)?),
        }
        if !self.is_on_record {
            self.records.note_state(Fingerprint::of(&self.sent))?;
        }
        round.warnings = remarks.warnings();
        sink(Part::End(remarks))?;
        Ok(round)
    }

    /// Sends the git objects, and then the files that are not among those. Returns those that are.
    fn send_contents(
        &mut self,
        delta: &mut Delta,
        captures: &Captures,
        sink: Sink,
    ) -> Result<Vec<FromGit>> {
        let blobs = indexed_in(delta);
        let candidates = self.likely_blobs(delta, &blobs, captures);
        let mut old_place = self.old_place.clone();
        let (packed, clean) = std::thread::scope(|scope| {
            let reading = (!candidates.is_empty())
                .then(|| scope.spawn(|| CleanFiles::among(candidates, &mut old_place)));
            let packed = self.send_objects(delta, sink);
            let clean = reading.map(|thread| thread.join()).transpose();
            Ok((packed?, clean.map_err(|_| Error::Abandoned)?.unwrap_or_default()))
        })?;
        self.old_place = old_place;
        let in_pack = blobs.into_iter().filter(|(_, blob)| packed.contains(blob.id));
        let in_pack = in_pack.map(|(path, blob)| (path, blob.id.to_owned())).collect();
        self.send_files(delta, &in_pack, &clean, captures, sink)
    }

    /// Puts what has been sent on record as the snapshot `id`, and goes on. False, with nothing
    /// done, if the last checkpoint has it all.
    pub fn checkpoint(&mut self, id: &str) -> Result<bool> {
        if self.is_on_record {
            return Ok(false);
        }
        self.records.draft_checkpoint(&self.id, id, &self.sent)?;
        self.records.confirm(id)?;
        self.is_on_record = true;
        Ok(true)
    }
}

impl Records {
    /// A target with nothing but the newest snapshot.
    pub fn newest_as_held(&self) -> Holdings {
        Holdings { base: self.base_ids().into_iter().next(), ..Holdings::default() }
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
