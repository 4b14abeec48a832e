//! The start of a copy: the target finds a base, and tells the source what it has already.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{self, Config, Origin, Repo};
use crate::kept::Cause;
use crate::lineage::{Lineage, PLACE};
use crate::parts::{History, Holdings};
use crate::plan::{self, Meanwhile, Resolution};
use crate::records::Records;
use crate::scan::{Includes, Scan, Scanner};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, files_in};

/// What the source says of its folder.
#[derive(Clone, Debug, Default)]
pub struct Offered {
    /// The snapshots that it has on record.
    pub bases: Vec<String>,
    /// From [`Records::lineage`].
    pub lineage: Vec<String>,
    /// Names the source's machine and its folder there, and outlasts a fresh clone.
    pub place: String,
    /// Where this machine may fetch the history from.
    pub origin: Option<Origin>,
}

/// What only the caller knows of the folder's place here.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// This is the machine that the user sits at.
    pub is_users_own: bool,
    /// It is a standby's copy, and no chat works in it.
    pub is_replica: bool,
    pub cause: Cause,
    /// The user has agreed to what may look like an accident.
    pub is_agreed: bool,
    /// If the folder is new here, the repository that it is a worktree of.
    pub worktree_of: Option<PathBuf>,
    /// The folder as it is now, if this machine has looked at it for a sender of its own.
    pub scan: Option<Scan>,
}

impl Offered {
    pub(crate) fn ancestors(&self) -> Lineage {
        let place = format!("{PLACE}{}", &blake3::hash(self.place.as_bytes()).to_hex()[..16]);
        let place = Some(place.as_str()).filter(|_| !self.place.is_empty());
        let known = if self.lineage.is_empty() { &self.bases } else { &self.lineage };
        Lineage::of(place.into_iter().chain(known.iter().map(String::as_str)))
    }
}

/// How the two folders are related.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    /// There is no folder here.
    New,
    CommonBase,
    /// With no common snapshot, what is clean in git here stands in for one.
    FirstMeeting,
}

pub(crate) struct Meeting {
    pub kinship: Kinship,
    pub base: Snapshot,
    pub meanwhile: Meanwhile,
    /// What the source's first round will be a change to.
    pub assumed: Snapshot,
    pub holdings: Holdings,
    /// The base has changes that the source never had, and that are to go.
    pub takes_back: bool,
}

impl Meeting {
    /// `root` is the folder, or else the place where a new one is being built.
    pub(crate) fn of(
        records: &Records,
        root: &Path,
        offered: &Offered,
        placement: &Placement,
        resolution: Resolution,
    ) -> Result<Meeting> {
        let mut meeting = match common_base(records, root, offered)? {
            Some(id) => Meeting::on_base(records, &id, offered, placement, resolution)?,
            None if root != records.root => {
                let left = leftovers(root)?;
                Meeting::without_base(Kinship::New, root, left.clone(), left)?
            }
            None => {
                let ours =
                    Scanner::new(records, &Includes::default())?.scan(&Snapshot::new())?.snapshot;
                let clean = plan::clean_part(root, &ours)?;
                Meeting::without_base(Kinship::FirstMeeting, root, clean, ours)?
            }
        };
        meeting.holdings.partial_clones = partial_clones(root, meeting.holdings.histories.keys())?;
        Ok(meeting)
    }

    fn on_base(
        records: &Records,
        id: &String,
        offered: &Offered,
        placement: &Placement,
        resolution: Resolution,
    ) -> Result<Meeting> {
        let root = &records.root;
        let mut base = records.load(id)?;
        let since =
            if placement.is_replica { records.intact_until(id)? } else { records.time_of(id) };
        let taken_back = records.to_take_back(id)?;
        let theirs_before: Delta =
            taken_back.iter().map(|(key, _)| (key.clone(), base.get(key).cloned())).collect();
        // As part of the base they count as untouched, and so the source's versions replace them.
        base.patch(taken_back);
        let meanwhile = Meanwhile::read(root, &base, since, resolution, placement.scan.as_ref())?;
        let rewritten: BTreeSet<&Key> = theirs_before.iter().map(|(key, _)| key).collect();
        let top = RelPath::default();
        let untouched = files_in(&base, &top).filter(|(path, value)| {
            value.large_hash().is_some()
                && !meanwhile.has_changed(path)
                && !rewritten.contains(&Key::File((*path).clone()))
        });
        let large_files = untouched.map(|(path, _)| path.clone()).collect();
        let mut meanwhile = meanwhile.without(&records.note()?, root, &base, placement.is_replica);
        // The folder has come by way of a third machine, or its source has dropped that snapshot.
        let mut listing_is_base = !offered.bases.contains(id);
        let altered = meanwhile.altered();
        if placement.is_replica && !altered.is_empty() {
            // With no base, what is missing is sent again, and what was edited is a conflict.
            let is_in_a_lost_repo =
                |key: &Key| key.repo().is_some_and(|at| altered.contains(&GitKey::Format.of(at)));
            base.retain(|key| !altered.contains(key) && !is_in_a_lost_repo(key));
            meanwhile = Meanwhile::default();
            listing_is_base = true;
        }
        let lacking =
            meanwhile.lacking().into_iter().chain(rewritten.into_iter().cloned()).collect();
        let takes_back = !theirs_before.is_empty();
        let assumed = base.patched(theirs_before);
        let holdings = Holdings {
            base: (!listing_is_base).then(|| id.clone()),
            listing: if listing_is_base { assumed.clone() } else { Snapshot::new() },
            lacking,
            histories: histories(root, &assumed)?,
            listing_is_base,
            large_files,
            ..Holdings::default()
        };
        Ok(Meeting { kinship: Kinship::CommonBase, takes_back, assumed, base, meanwhile, holdings })
    }

    fn without_base(
        kinship: Kinship,
        root: &Path,
        base: Snapshot,
        mut ours: Snapshot,
    ) -> Result<Meeting> {
        let histories = histories(root, &ours)?;
        ours.retain(|key| matches!(key, Key::File(_)));
        let holdings = Holdings { listing: ours.clone(), histories, ..Holdings::default() };
        Ok(Meeting {
            kinship,
            base,
            meanwhile: Meanwhile::default(),
            assumed: ours,
            holdings,
            takes_back: false,
        })
    }
}

pub(crate) fn is_empty(folder: &Path) -> Result<bool> {
    Ok(fs::read_dir(folder).at(folder)?.next().is_none())
}

/// The newest of our snapshots that the source's folder descends from.
fn common_base(records: &Records, root: &Path, offered: &Offered) -> Result<Option<String>> {
    if is_empty(root)? {
        return Ok(None);
    }
    let ancestors = offered.ancestors();
    let is_common = |id: &String| offered.bases.contains(id) || ancestors.contains(id);
    Ok(records.base_ids().into_iter().find(is_common))
}

/// Fails if the folder here is the copy of some other folder, whose owner will come to fetch it.
pub(crate) fn refuse_anothers_copy(records: &Records, offered: &Offered) -> Result<()> {
    let ours = records.ancestors();
    if ours.ids().is_empty() || ours.meets(&offered.ancestors()) {
        return Ok(());
    }
    Err(Error::AnothersCopy(records.root.clone()))
}

/// What an earlier attempt built of a new folder. If that makes no sense, it is thrown away.
fn leftovers(mirror: &Path) -> Result<Snapshot> {
    match Scanner::of_everything_in(mirror)?.scan(&Snapshot::new()) {
        Ok(scan) if !mirror.join(".git/index.lock").exists() => Ok(scan.snapshot),
        _ => disk::remove_tree(mirror)
            .and_then(|()| fs::create_dir(mirror).at(mirror))
            .map(|()| Snapshot::new()),
    }
}

/// The commits that `snapshot` names and this machine still has.
fn histories(root: &Path, snapshot: &Snapshot) -> Result<BTreeMap<RelPath, History>> {
    let mut tips = BTreeMap::<&RelPath, Vec<String>>::new();
    for (key, value) in snapshot.iter() {
        if let Key::Git(at, GitKey::Ref(_) | GitKey::Stash) = key {
            tips.entry(at).or_default().extend(git::object_ids(value));
        }
    }
    let history = |(at, tips): (&RelPath, Vec<String>)| {
        Some(Repo::at(&at.under(root))?.history(&tips).map(|history| (at.clone(), history)))
    };
    tips.into_iter().filter_map(history).collect()
}

fn partial_clones<'a>(
    root: &Path,
    repos: impl Iterator<Item = &'a RelPath>,
) -> Result<Vec<RelPath>> {
    let mut partial = Vec::new();
    for at in repos {
        if let Some(repo) = Repo::at(&at.under(root))
            && !Config::of(&repo)?.promisors().is_empty()
        {
            partial.push(at.clone());
        }
    }
    Ok(partial)
}
