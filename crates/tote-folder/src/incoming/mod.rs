//! The receiving side: staging, review, and the apply.
//!
//! A folder that is new here is built beside its place, round by round, and renamed in. An existing
//! one is not touched until the end.

mod apply;
mod contents;
mod meeting;
mod replica;
mod review;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use contents::Built;
use meeting::{Kinship, Meeting};
pub use meeting::{Offered, Placement};
pub use review::{Review, Switch};

use crate::error::{At, Error, Result};
use crate::fingerprint::Fingerprint;
use crate::git::{self, FEW_FILES, Origin, Repo, Setup};
use crate::kept::Cause;
use crate::originals::Carried;
use crate::partial::Partials;
use crate::parts::{FromGit, History, Holdings, Part};
use crate::plan::{self, Meanwhile, Plan, Resolution, Sides, Signs};
use crate::records::Records;
use crate::remarks::Remarks;
use crate::snapshot::{Delta, Key, RelPath, Snapshot, Value, diff};
use crate::staging::Staging;
use crate::stored::Draft;
use crate::{MAX_ENTRIES, disk};

const MIRROR: &str = "folder";
/// In the stage: repositories that are new here.
const REPOS: &str = "repos";

pub struct Incoming {
    id: String,
    records: Records,
    stage: PathBuf,
    /// Where a new folder is being built.
    mirror: Option<PathBuf>,
    resolution: Resolution,
    machines: [String; 2],
    base: Snapshot,
    kinship: Kinship,
    /// It is to take back what an agent wrote here after it had been taken over.
    takes_back: bool,
    /// At a first meeting, the files here that the source has never had.
    own_files: Vec<String>,
    meanwhile: Meanwhile,
    theirs: Snapshot,
    their_fingerprint: Fingerprint,
    /// Where `theirs` may differ from `base`. The pause looks at nothing else.
    touched: BTreeSet<Key>,
    draft: Draft,
    delta: Delta,
    from_git: Vec<FromGit>,
    /// It goes on record only with an apply, so that a copy that is refused leaves none of it.
    carried: Carried,
    staging: Staging,
    first_round: bool,
    has_checkpoints: bool,
    /// The mirror was empty, so the first round's files can go straight to their place.
    direct: bool,
    remarks: Remarks,
    setups: Vec<Setup>,
    /// A mirror has yet to be given the setups.
    setups_are_new: bool,
    placement: Placement,
}

impl Incoming {
    /// `machines` are the source's name and the target's.
    pub fn meet(
        id: &str,
        records: Records,
        offered: &Offered,
        placement: Placement,
        resolution: Resolution,
        machines: [String; 2],
    ) -> Result<(Incoming, Holdings)> {
        let stage = records.stage()?;
        disk::remove_tree(&stage.join(REPOS))?;
        let (staging, blobs) = Staging::open(&stage)?;
        let mirror = disk::stat(&records.root)?.is_none().then(|| stage.join(MIRROR));
        let root = mirror.as_ref().unwrap_or(&records.root);
        fs::create_dir_all(root).at(root)?;
        let is_empty = meeting::is_empty(root)?;
        let Meeting { kinship, base, meanwhile, assumed, mut holdings, takes_back } =
            Meeting::of(&records, root, offered, &placement, resolution)?;
        let may_refuse = resolution == Resolution::Stop && !placement.is_users_own;
        if kinship == Kinship::FirstMeeting && may_refuse && !is_empty {
            meeting::refuse_anothers_copy(&records, offered)?;
        }
        holdings.blobs = blobs;
        holdings.salvaged = Partials::of(&stage).salvage()?;
        holdings.root = records.root.as_os_str().as_encoded_bytes().into();
        let draft = records.draft(id, &assumed)?;
        let their_fingerprint = Fingerprint::of(&assumed);
        records.note_state(their_fingerprint)?;
        records.inherit(id, &offered.ancestors())?;
        let incoming = Incoming {
            id: id.to_owned(),
            draft,
            touched: diff(&base, &assumed).into_iter().map(|(key, _)| key).collect(),
            kinship,
            takes_back,
            own_files: Vec::new(),
            meanwhile,
            delta: Delta::new(),
            from_git: Vec::new(),
            carried: Carried::default(),
            first_round: true,
            has_checkpoints: false,
            direct: is_empty && mirror.is_some(),
            staging,
            remarks: Remarks::default(),
            their_fingerprint,
            setups: Vec::new(),
            setups_are_new: false,
            placement,
            records,
            stage,
            mirror,
            resolution,
            machines,
            base,
            theirs: assumed,
        };
        if let Some(origin) = offered.origin.as_ref().filter(|_| is_empty) {
            let fetched = incoming.fetch_history(origin)?;
            holdings.histories.extend(fetched.map(|history| (RelPath::default(), history)));
        }
        Ok((incoming, holdings))
    }

    fn fetch_history(&self, origin: &Origin) -> Result<Option<History>> {
        let repo = self.object_store(&RelPath::default(), origin.format())?;
        let fetched = origin.fetch(&repo)?;
        if fetched.is_none() {
            disk::remove_tree(&self.stage.join(REPOS))?;
        }
        Ok(fetched)
    }

    pub fn is_new_folder(&self) -> bool {
        self.mirror.is_some()
    }

    /// The folder as it is now, or as much of a new one as has been built.
    pub fn root(&self) -> &Path {
        self.mirror.as_ref().unwrap_or(&self.records.root)
    }

    pub fn accept(&mut self, part: Part) -> Result<()> {
        match part {
            Part::Begin { bytes } => self.staging.expect(bytes),
            Part::Bytes(bytes) => self.staging.spool(&bytes),
            Part::Reuse(reuse) => self.reuse(&reuse),
            Part::Blob(rest) => self.staging.end_blob(&rest).map(drop),
            Part::File { path, mode, bytes } => self.accept_file(&path, mode, &bytes),
            Part::FromGit(files) => {
                self.from_git.extend(files);
                self.check_size()
            }
            Part::Blocks(file, blocks) => {
                self.staging.count_blocks(blocks.len())?;
                self.records.save_blocks(&file, &blocks)
            }
            Part::Pack { repo, format } => {
                let from_partial =
                    self.setups.iter().any(|setup| setup.at == repo && setup.is_partial());
                self.staging.begin_pack(self.object_store(&repo, &format)?, from_partial)
            }
            Part::PackBytes(bytes) => self.staging.add_to_pack(&bytes),
            Part::Salvaged(kind, span) => self.staging.add_salvaged(kind, span),
            Part::LargeFile { repo, format } => {
                self.staging.end_large_file(&self.object_store(&repo, &format)?)
            }
            Part::Setups(setups) => {
                self.setups = setups;
                self.setups_are_new = true;
                self.setups.iter().try_for_each(|setup| {
                    setup.check(self.repo_for(setup).as_ref(), &setup.at.under(&self.records.root))
                })
            }
            Part::Delta(delta) => self.accept_delta(delta),
            Part::End(remarks) => {
                self.remarks.follow_with(remarks);
                self.end_round()
            }
        }
    }

    fn accept_delta(&mut self, delta: Delta) -> Result<()> {
        for (key, value) in &delta {
            let acceptable = match (key, value) {
                (
                    Key::File(path),
                    None | Some(Value::File { .. } | Value::Link(_) | Value::Dir),
                ) => !path.is_root(),
                (Key::File(_), Some(_)) => false,
                (Key::Git(_, key), value) => git::acceptable(key, value.as_ref()),
            };
            if !acceptable {
                return Err(Error::Invalid(format!("something that never travels: {key}")));
            }
        }
        self.delta.extend(delta);
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        let coming = self.delta.len() + self.from_git.len();
        if self.base.size().max(coming + self.theirs.size()) > 2 * MAX_ENTRIES {
            return Err(Error::Invalid(format!("a folder of over {MAX_ENTRIES} entries")));
        }
        Ok(())
    }

    /// The repository here whose settings will apply to the one that `setup` describes.
    fn repo_for(&self, setup: &Setup) -> Option<Repo> {
        let root = self.root();
        let main = self.placement.worktree_of.as_ref();
        let outside = main.filter(|_| self.mirror.is_some() && setup.at.is_root());
        let own = || repo_in(root, &setup.at).or_else(|| repo_in(root, setup.linked_to.as_ref()?));
        outside.and_then(|main| Repo::at(main)).or_else(own)
    }

    /// The repository at `at`, or a staged one that will be renamed there.
    fn object_store(&self, at: &RelPath, format: &str) -> Result<Repo> {
        if let Some(repo) = repo_in(self.root(), at) {
            return Ok(repo);
        }
        let dot_git = self.stage.join(REPOS).join(blake3::hash(at.as_bytes()).to_string());
        match dot_git.exists() {
            true => Ok(Repo::bare(&dot_git)),
            false => Repo::init(&dot_git, if format == "sha256" { format } else { "sha1" }),
        }
    }

    fn end_round(&mut self) -> Result<()> {
        let sent = std::mem::take(&mut self.delta);
        let from_git = std::mem::take(&mut self.from_git);
        self.staging.await_objects()?;
        let Built { entries: mut delta, paths: built } = self.build_from_git(&from_git, &sent)?;
        delta.extend(sent);
        let stage = self.stage.clone();
        let written = std::mem::take(&mut self.staging.unsynced);
        // The disk and git each have about as much to do for a large round.
        std::thread::scope(|scope| {
            let syncing = scope.spawn(|| disk::sync(&stage, &written));
            self.take_delta(delta, built).and(syncing.join().unwrap_or(Err(Error::Abandoned)))
        })?;
        Partials::of(&stage).clear()?;
        if self.staging.unsynced.is_empty() { Ok(()) } else { self.staging.sync() }
    }

    fn take_delta(
        &mut self,
        delta: Delta,
        mut built: BTreeMap<RelPath, HashSet<RelPath>>,
    ) -> Result<()> {
        let is_large = delta.len() > FEW_FILES;
        let first_round = std::mem::take(&mut self.first_round);
        let is_meeting = first_round && self.kinship == Kinship::FirstMeeting;
        let only_here = if is_meeting { self.files_missing_from(&delta) } else { Vec::new() };
        let replaced = self.large_files_replaced_by(&delta);
        self.touched.extend(delta.iter().map(|(key, _)| key.clone()));
        self.theirs.patch(delta);
        self.their_fingerprint = Fingerprint::of(&self.theirs);
        self.draft.save(&self.theirs)?;
        self.drop_staged(replaced)?;
        if is_meeting {
            self.judge_kinship(only_here)?;
        }
        if let Some(mirror) = self.mirror.clone().filter(|_| !self.touched.is_empty()) {
            self.refuse_folded_names()?;
            let journal = self.stage_plan(self.plan()?, &mirror, self.stage.join("scratch"))?;
            journal.forward(&|_| ())?;
            self.apply_setups(&mirror)?;
            for (at, _) in journal.git.iter().filter(|_| is_large) {
                self.fill_in_stamps(at, built.remove(at).unwrap_or_default())?;
            }
            self.count_as_applied();
        }
        Ok(())
    }

    fn count_as_applied(&mut self) {
        self.base = self.theirs.clone();
        self.touched.clear();
    }

    /// Of the files that the source was told of, those that `delta` says it lacks.
    fn files_missing_from(&self, delta: &Delta) -> Vec<Key> {
        let missing = delta.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key);
        missing.filter(|key| self.theirs.get(key) != Some(&Value::Dir)).cloned().collect()
    }

    /// Whatever is only here would go home with the chat, so unrelated folders are not blended.
    fn judge_kinship(&mut self, only_here: Vec<Key>) -> Result<()> {
        let related = plan::drop_unrelated(&self.records.root, &mut self.base, &self.theirs)?;
        let staying = only_here.iter().filter(|key| !self.base.contains_key(key));
        self.own_files = staying.map(Key::to_string).collect();
        if related || self.own_files.is_empty() || self.resolution != Resolution::Stop {
            return Ok(());
        }
        Err(Error::Strangers { root: self.records.root.clone(), files: self.own_files.clone() })
    }

    fn apply_setups(&mut self, root: &Path) -> Result<()> {
        if !std::mem::take(&mut self.setups_are_new) {
            return Ok(());
        }
        let mut present =
            self.setups.iter().filter_map(|setup| Some((setup, repo_in(root, &setup.at)?)));
        present.try_for_each(|(setup, repo)| setup.apply(&repo, self.placement.is_users_own))
    }

    fn plan(&self) -> Result<Plan> {
        // FAR-SIDE-IS-A-GUEST: on the user's own machine, only the user's word counts.
        let is_meant = self.remarks.is_meant && !self.placement.is_users_own;
        let minds_accidents = self.mirror.is_none() && !self.placement.is_agreed && !is_meant;
        let signs = minds_accidents.then(|| Signs {
            emptied_volumes: &self.remarks.emptied_volumes,
            is_earlier_state: self.records.has_had(self.their_fingerprint),
            minds_going_back: self.placement.cause != Cause::Checkpoint && !self.takes_back,
        });
        plan::plan(&Sides {
            root: self.root(),
            place: &self.records.root,
            signs,
            base: &self.base,
            theirs: &self.theirs,
            touched: &self.touched,
            meanwhile: &self.meanwhile,
            yielding: &self.records.note()?,
            is_replica: self.placement.is_replica,
            setups: &self.setups,
            first_meeting: self.kinship == Kinship::FirstMeeting,
            machines: &self.machines,
            // Nothing in a mirror is the user's.
            resolution: if self.mirror.is_some() { Resolution::Theirs } else { self.resolution },
        })
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // Only checkpoints were made of it, and each has a copy.
        if self.has_checkpoints {
            self.records.discard(&self.id);
        }
    }
}

/// The repository at `at`, unless a symlink leads there.
fn repo_in(root: &Path, at: &RelPath) -> Option<Repo> {
    let work_tree = at.under(root);
    let real_root = root.canonicalize().ok()?;
    Repo::at(&work_tree)
        .filter(|_| work_tree.canonicalize().is_ok_and(|real| real == at.under(&real_root)))
}
