//! The receiving side: staging, review, and the apply.
//!
//! A folder that is new here is built beside its place, round by round, and renamed in. An existing
//! one is not touched until the end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use blake3::Hash;
use bstr::ByteSlice;

use crate::apply::{Journal, Progress, Swap};
use crate::error::{At, Error, Result};
use crate::git::{self, Config, Repo, Setup};
use crate::plan::{self, FileChange, Meanwhile, Plan, Resolution, Sides};
use crate::records::{Draft, Records};
use crate::scan::Scanner;
use crate::snapshot::{
    Delta, GitKey, History, Holdings, Key, MoreHoldings, Part, RelPath, Snapshot, Value, diff,
    diff_at, files_in, patch, repos_in,
};
use crate::staging::Staging;
use crate::{MAX_ENTRIES, disk};

const MIRROR: &str = "folder";

pub struct Incoming {
    id: String,
    records: Records,
    stage: PathBuf,
    /// Where a new folder is being built.
    mirror: Option<PathBuf>,
    resolution: Resolution,
    machines: [String; 2],
    base: Snapshot,
    first_meeting: bool,
    meanwhile: Meanwhile,
    theirs: Snapshot,
    /// Where `theirs` may differ from `base`. The pause looks at nothing else.
    touched: BTreeSet<Key>,
    draft: Draft,

    delta: Delta,
    staging: Staging,
    first_round: bool,
    /// The mirror was empty, so the first round's files can go straight to their place.
    direct: bool,
    left_behind: Vec<String>,
    setups: Vec<Setup>,
    /// A mirror has yet to be given the setups.
    setups_are_new: bool,
    placement: Placement,
}

/// What only the caller knows of the folder's place here.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// This is the machine that the user sits at.
    pub is_users_own: bool,
    /// If the folder is new here, the repository that it is a worktree of.
    pub worktree_of: Option<PathBuf>,
}

/// What an apply would do.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub changed: Vec<RelPath>,
    /// Conflicts that the chosen resolution settles.
    pub resolved: Vec<String>,
    /// What was changed on the target alone, so that the chat does not find it as it left it.
    pub standing: Vec<String>,
    pub warnings: Vec<String>,
    /// Rebases that would run commands of the sender's choosing.
    pub rebase_commands: Vec<String>,
    pub left_behind: Vec<String>,
    pub new_folder: bool,
}

impl Incoming {
    /// `offered` are the ids of the snapshots that the source has on record. `machines` are the
    /// source's name and the target's.
    pub fn new(
        id: &str,
        records: Records,
        offered: &[String],
        resolution: Resolution,
        machines: [String; 2],
    ) -> Result<(Incoming, Holdings)> {
        let stage = records.stage()?;
        disk::remove_tree(&stage.join("repos"))?;
        let (staging, blobs) = Staging::open(&stage)?;
        let mirror = disk::stat(&records.root)?.is_none().then(|| stage.join(MIRROR));
        let root = mirror.as_ref().unwrap_or(&records.root);
        fs::create_dir_all(root).at(root)?;
        let emptied = fs::read_dir(root).at(root)?.next().is_none();
        let common = records.base_ids().into_iter().find(|id| !emptied && offered.contains(id));

        let mut holdings = Holdings { base: common.clone(), blobs, ..Holdings::default() };
        let (base, ours) = match (&common, &mirror) {
            (Some(id), _) => (records.load(id)?, None),
            (None, Some(mirror)) => {
                let left = leftovers(mirror)?;
                (left.clone(), Some(left))
            }
            (None, None) => {
                let ours = Scanner::new(root, &[])?.scan(&Snapshot::new())?.snapshot;
                (plan::clean_part(root, &ours)?, Some(ours))
            }
        };
        let meanwhile = |id: &String| Meanwhile::read(root, &base, records.time_of(id), resolution);
        let meanwhile = common.as_ref().map(meanwhile).transpose()?.unwrap_or_default();
        holdings.lacking = meanwhile.lacking();
        holdings.histories = histories(root, ours.as_ref().unwrap_or(&base))?;
        let mut partial_clones = Vec::new();
        for at in holdings.histories.keys() {
            let config = Repo::at(&at.under(root)).map(|repo| Config::of(&repo)).transpose()?;
            partial_clones
                .extend(config.filter(|config| !config.promisors().is_empty()).map(|_| at.clone()));
        }
        holdings.more = Some(MoreHoldings { partial_clones });
        let listed = |(key, _): &(Key, Value)| matches!(key, Key::File(_));
        holdings.listing = ours.into_iter().flatten().filter(listed).collect();
        let theirs = if common.is_some() { base.clone() } else { holdings.listing.clone() };
        let incoming = Incoming {
            id: id.to_owned(),
            draft: records.draft(id, &theirs)?,
            touched: diff(&base, &theirs).into_iter().map(|(key, _)| key).collect(),
            first_meeting: common.is_none() && mirror.is_none(),
            meanwhile,
            delta: Delta::new(),
            first_round: true,
            direct: emptied && mirror.is_some(),
            staging,
            left_behind: Vec::new(),
            setups: Vec::new(),
            setups_are_new: false,
            placement: Placement::default(),
            records,
            stage,
            mirror,
            resolution,
            machines,
            base,
            theirs,
        };
        Ok((incoming, holdings))
    }

    pub fn placed(self, placement: Placement) -> Incoming {
        Incoming { placement, ..self }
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
            Part::File { path, mode, bytes } if self.direct && self.first_round => {
                if let Some(value) =
                    self.staging.place(&self.stage.join(MIRROR), &path, mode, &bytes)?
                {
                    self.base.insert(Key::File(path.clone()), value);
                    self.touched.insert(Key::File(path));
                }
                self.check_size()
            }
            Part::Blob(bytes) | Part::File { bytes, .. } => self.staging.end_blob(&bytes),
            Part::Pack { repo, format } => {
                let from_partial =
                    self.setups.iter().any(|setup| setup.at == repo && setup.is_partial());
                self.staging.end_pack(self.object_store(&repo, &format)?, from_partial)
            }
            Part::LargeFile { repo, format } => {
                self.staging.end_large_file(&self.object_store(&repo, &format)?)
            }
            Part::Setups(setups) => {
                (self.setups, self.setups_are_new) = (setups, true);
                self.setups.iter().try_for_each(|setup| {
                    setup.check(self.repo_for(setup).as_ref(), &setup.at.under(&self.records.root))
                })
            }
            Part::Delta(delta) => self.accept_delta(delta),
            Part::End { left_behind } => {
                self.left_behind = left_behind;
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
        if self.base.len().max(self.delta.len() + self.theirs.len()) > 2 * MAX_ENTRIES {
            return Err(Error::Invalid(format!("a folder of over {MAX_ENTRIES} entries")));
        }
        Ok(())
    }

    /// The repository here whose settings will apply to the one that `setup` describes.
    fn repo_for(&self, setup: &Setup) -> Option<Repo> {
        let (root, main) = (self.root(), self.placement.worktree_of.as_ref());
        let outside = main.filter(|_| self.mirror.is_some() && setup.at.is_root());
        let own = || repo_in(root, &setup.at).or_else(|| repo_in(root, setup.linked_to.as_ref()?));
        outside.and_then(|main| Repo::at(main)).or_else(own)
    }

    /// The repository at `at`, or a staged one that will be renamed there.
    fn object_store(&self, at: &RelPath, format: &str) -> Result<Repo> {
        if let Some(repo) = repo_in(self.root(), at) {
            return Ok(repo);
        }
        let dot_git = self.stage.join("repos").join(blake3::hash(at.as_bytes()).to_string());
        match dot_git.exists() {
            true => Ok(Repo { work_tree: dot_git.clone(), dot_git }),
            false => Repo::init(&dot_git, if format == "sha256" { format } else { "sha1" }),
        }
    }

    fn end_round(&mut self) -> Result<()> {
        let (stage, written) = (self.stage.clone(), std::mem::take(&mut self.staging.unsynced));
        // The disk and git each have about as much to do for a large round.
        std::thread::scope(|scope| {
            let syncing = scope.spawn(|| disk::sync(&stage, &written));
            self.take_delta().and(syncing.join().unwrap_or(Err(Error::Abandoned)))
        })?;
        if self.staging.unsynced.is_empty() { Ok(()) } else { self.staging.sync() }
    }

    fn take_delta(&mut self) -> Result<()> {
        let delta = std::mem::take(&mut self.delta);
        self.draft.append(&delta)?;
        let large = delta.len() > 1000;
        let first_round = std::mem::take(&mut self.first_round);
        self.staging.await_objects()?;
        self.touched.extend(delta.iter().map(|(key, _)| key.clone()));
        patch(&mut self.theirs, delta);
        if self.first_meeting && first_round {
            plan::drop_unrelated(&self.records.root, &mut self.base, &self.theirs)?;
        }
        if let Some(mirror) = self.mirror.clone().filter(|_| !self.touched.is_empty()) {
            self.refuse_folded_names()?;
            let journal = self.stage_plan(self.plan()?, &mirror, self.stage.join("scratch"))?;
            journal.forward(&|_| ())?;
            self.apply_setups(&mirror)?;
            for (at, _) in journal.git.iter().filter(|_| large) {
                Repo::at(&at.under(&mirror)).map_or(Ok(()), |repo| repo.refresh())?;
            }
            let applied = diff_at(&self.base, &self.theirs, &std::mem::take(&mut self.touched));
            patch(&mut self.base, applied);
        }
        Ok(())
    }

    fn apply_setups(&mut self, root: &Path) -> Result<()> {
        if !std::mem::take(&mut self.setups_are_new) {
            return Ok(());
        }
        let mut present =
            self.setups.iter().filter_map(|setup| Some((setup, repo_in(root, &setup.at)?)));
        present.try_for_each(|(setup, repo)| setup.apply(&repo, self.placement.is_users_own))
    }

    /// Links the worktrees that `journal` has just made. Returns a warning for each that stays apart.
    fn link_worktrees(&mut self, journal: &Journal) -> Result<Vec<String>> {
        let (root, mut warnings) = (&self.records.root, Vec::new());
        let made = |at: &RelPath| {
            journal.git.iter().any(|(repo, changes)| {
                repo == at && changes.iter().any(|change| change.key == GitKey::Format)
            })
        };
        for setup in self.setups.iter().filter(|setup| self.mirror.is_some() || made(&setup.at)) {
            let main = match &setup.linked_to {
                Some(main) => repo_in(root, main),
                None => self
                    .placement
                    .worktree_of
                    .as_deref()
                    .filter(|_| setup.at.is_root())
                    .and_then(Repo::at),
            };
            let Some((worktree, main)) = repo_in(root, &setup.at).zip(main) else { continue };
            if worktree.link_to(&main, &journal.keep.join("linking"))? {
                self.setups_are_new = true;
            } else {
                warnings.push(format!(
                    "{} is a repository of its own, because it holds what {} cannot take",
                    worktree.work_tree.display(),
                    main.work_tree.display()
                ));
            }
        }
        Ok(warnings)
    }

    fn plan(&self) -> Result<Plan> {
        plan::plan(&Sides {
            root: self.root(),
            base: &self.base,
            theirs: &self.theirs,
            touched: &self.touched,
            meanwhile: &self.meanwhile,
            setups: &self.setups,
            first_meeting: self.first_meeting,
            machines: &self.machines,
            // Nothing in a mirror is the user's.
            resolution: if self.mirror.is_some() { Resolution::Theirs } else { self.resolution },
        })
    }

    fn refuse_folded_names(&self) -> Result<()> {
        if !self.stage.join("BLOBS").exists() {
            return Ok(());
        }
        let mut seen = HashMap::new();
        for (path, _) in files_in(&self.theirs, &RelPath::default()) {
            if let Some(twin) = seen.insert(path.as_bytes().to_str_lossy().to_lowercase(), path) {
                return Err(Error::Unsupported(format!(
                    "{twin} and {path} are one name on this disk"
                )));
            }
        }
        Ok(())
    }

    /// Fails with [`Error::Conflict`] if an apply would.
    pub fn review(&self) -> Result<Review> {
        Ok(self.reviewed()?.0)
    }

    fn reviewed(&self) -> Result<(Review, Plan)> {
        self.refuse_folded_names()?;
        let plan = if self.mirror.is_some() { Plan::default() } else { self.plan()? };
        // An empty folder changes nothing, and Codex's sandbox makes some while a command runs.
        let changed = match self.mirror {
            Some(_) => files_in(&self.theirs, &RelPath::default())
                .filter(|(_, value)| **value != Value::Dir)
                .map(|(path, _)| path.clone())
                .collect(),
            None => plan
                .files
                .iter()
                .filter(|change| change.old.is_some() || change.new != Some(Value::Dir))
                .map(|change| change.path.clone())
                .collect(),
        };
        let operations =
            repos_in(&self.theirs).into_iter().map(|repo| Key::Git(repo, GitKey::Operation));
        let rebases = operations.filter(|key| {
            self.theirs.get(key).is_some_and(|value| {
                git::runs_commands(value)
                    && (self.mirror.is_some() || self.base.get(key) != Some(value))
            })
        });
        let mut warnings = plan.warnings.clone();
        for setup in &self.setups {
            warnings.extend(setup.hooks_left_behind(self.repo_for(setup).as_ref())?);
        }
        let review = Review {
            changed,
            resolved: plan.conflicts.clone(),
            standing: self
                .meanwhile
                .standing(&plan, |key| self.base.get(key) == self.theirs.get(key)),
            warnings,
            rebase_commands: rebases.map(|key| key.to_string()).collect(),
            left_behind: self.left_behind.clone(),
            new_folder: self.mirror.is_some(),
        };
        Ok((review, plan))
    }

    /// Changes the folder, if `approve` agrees. The caller must then keep or undo the journal.
    pub fn apply<E: From<Error>>(
        &mut self,
        state: &Path,
        approve: impl FnOnce(&Review) -> Result<(), E>,
        progress: &dyn Fn(Progress),
    ) -> Result<(Review, Journal), E> {
        let (mut review, plan) = self.reviewed()?;
        approve(&review)?;
        self.draft.append(&plan.own_settings)?;
        let root = self.records.root.clone();
        let mut journal = self.stage_plan(plan, &root, self.stage.join("keep").join(&self.id))?;
        if let Some(mirror) = &self.mirror {
            let slot = Journal::slot(&journal.keep, "new", 0, &root);
            fs::rename(mirror, &slot).at(mirror)?;
            self.staging.unsynced.push(slot);
            journal.swaps.push(Swap::of(root.display().to_string(), &root, None, Some(Value::Dir)));
        }
        self.staging.sync()?;
        let journal = journal.run(state, progress)?;
        let linked = self.link_worktrees(&journal);
        match linked.and_then(|warnings| self.apply_setups(&root).map(|()| warnings)) {
            Ok(warnings) => review.warnings.extend(warnings),
            Err(error) => return Err(journal.undo(state).err().unwrap_or(error).into()),
        }
        disk::remove_tree(&self.stage.join("blobs"))?;
        Ok((review, journal))
    }

    /// Puts everything that the plan needs into `keep`, ready to be renamed into place.
    fn stage_plan(&mut self, plan: Plan, root: &Path, keep: PathBuf) -> Result<Journal> {
        disk::remove_tree(&keep)?;
        ["old", "new"].iter().try_for_each(|side| fs::create_dir_all(keep.join(side)).at(&keep))?;
        let mut uses: HashMap<Hash, usize> = HashMap::new();
        let values = plan.files.iter().flat_map(|change| &change.new);
        for value in values.chain(plan.losers.iter().map(|(_, value)| value)) {
            if let Value::File { hash, .. } = value {
                *uses.entry(*hash).or_default() += 1;
            }
        }
        let mut swaps = Vec::new();
        for change in &plan.files {
            let path = change.path.under(root);
            let mut new = change.new.clone();
            if let Some(value) = &change.new {
                let slot = Journal::slot(&keep, "new", swaps.len(), &path);
                self.staging.materialise(value, &slot, &mut uses)?;
                if change.merge {
                    self.merge(change, &path, &slot)?;
                    new = disk::value_at(&slot)?;
                }
                self.staging.unsynced.push(slot);
            }
            swaps.push(Swap::of(change.path.to_string(), &path, change.old.clone(), new));
        }
        for (number, (path, value)) in plan.losers.iter().enumerate() {
            let slot = Journal::slot(&keep, "not-applied", number, path.as_path());
            disk::make_parent(&slot)?;
            self.staging.materialise(value, &slot, &mut uses)?;
        }
        for (number, (at, path, blob)) in plan.staged_losers.iter().enumerate() {
            let slot = Journal::slot(&keep, "staged", number, path.as_path());
            disk::make_parent(&slot)?;
            Repo::at(&at.under(root)).map_or(Ok(()), |repo| repo.save_blob(blob, &slot))?;
        }
        for (at, changes) in &plan.git {
            let Some(Some(Value::Text(format))) =
                changes.iter().find(|c| c.key == GitKey::Format).map(|c| &c.new)
            else {
                continue;
            };
            let (staged, path) =
                (self.object_store(at, &format.to_str_lossy())?, at.under(root).join(".git"));
            fs::rename(&staged.dot_git, Journal::slot(&keep, "new", swaps.len(), &path))
                .at(&path)?;
            swaps.push(Swap::of(at.join(b".git").to_string(), &path, None, Some(Value::Dir)));
        }
        let git = plan.git.into_iter().filter(|(_, changes)| !changes.is_empty()).collect();
        Ok(Journal {
            id: self.id.clone(),
            root: root.to_owned(),
            keep,
            swaps,
            prune: plan.prune,
            git,
        })
    }

    fn merge(&self, change: &FileChange, ours: &Path, theirs: &Path) -> Result<()> {
        let base = self.stage.join("merge-base");
        fs::write(&base, self.records.original(&self.base, &change.path)).at(&base)?;
        git::merge_file(ours, &base, theirs)?
            .map_or(Ok(()), |merged| fs::write(theirs, merged).at(theirs))
    }
}

/// The repository at `at`, unless a symlink leads there.
fn repo_in(root: &Path, at: &RelPath) -> Option<Repo> {
    let (work_tree, real_root) = (at.under(root), root.canonicalize().ok()?);
    Repo::at(&work_tree)
        .filter(|_| work_tree.canonicalize().is_ok_and(|real| real == at.under(&real_root)))
}

/// What an earlier attempt built of a new folder. If that makes no sense, it is thrown away.
fn leftovers(mirror: &Path) -> Result<Snapshot> {
    match Scanner::new(mirror, &["*".into()])?.scan(&Snapshot::new()) {
        Ok(scan) if !mirror.join(".git/index.lock").exists() => Ok(scan.snapshot),
        _ => disk::remove_tree(mirror)
            .and_then(|()| fs::create_dir(mirror).at(mirror))
            .map(|()| Snapshot::new()),
    }
}

/// The commits that `snapshot` names and this machine still has.
fn histories(root: &Path, snapshot: &Snapshot) -> Result<BTreeMap<RelPath, History>> {
    let mut tips = BTreeMap::<&RelPath, Vec<String>>::new();
    for (key, value) in snapshot {
        if let Key::Git(at, GitKey::Ref(_) | GitKey::Stash) = key {
            tips.entry(at).or_default().extend(git::object_ids(value));
        }
    }
    let history = |(at, tips): (&RelPath, Vec<String>)| {
        Some(Repo::at(&at.under(root))?.history(&tips).map(|history| (at.clone(), history)))
    };
    tips.into_iter().filter_map(history).collect()
}
