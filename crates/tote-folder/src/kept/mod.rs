//! NO-LOST-FILE: the keep area. Each apply that changes a folder leaves a numbered step in tote's
//! state, with all that it takes to reverse it, and only age removes a step.
//!
//! | In a step's folder | |
//! |---|---|
//! | `step-1` | What was changed |
//! | `old/` | What gave way, until [`contents`] has filed it by its hash |
//! | `packs/` | Commits and staged files to which nothing in a repository leads any more |
//! | `not-applied/`, `staged/` | What lost a conflict |

mod contents;
mod undo;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
pub use undo::{Restored, Undo};

use crate::apply::{HAS_RUN, Journal, Swap};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{Losses, Repo};
use crate::plan::GitChange;
use crate::records::Records;
use crate::snapshot::{GitKey, RelPath, Value};
use crate::upkeep::{entries, is_older};

pub(crate) const KEEP_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// In the stage: a folder for each apply that is under way.
pub(crate) const APPLIES: &str = "applies";
/// In the stage of store 4 and earlier: what lost a conflict, and what else gave way.
pub(crate) const EARLIER_AREAS: [&str; 2] = ["keep", "replaced"];
const STEP: &str = "step-1";
const PACKS: &str = "packs";
/// Held while the contents are filed, read or expired.
const LOCK: &str = "kept";

/// Why tote has changed a folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    #[default]
    Move,
    Sync,
    Checkpoint,
    Clean,
    Undo,
    Redo,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    at: SystemTime,
    cause: Cause,
    reverses: Option<Reversal>,
    had_conflicts: bool,
    swaps: Vec<Swap>,
    made_folders: Vec<RelPath>,
    /// Some of these may have stayed, for what else was in them.
    emptied_folders: Vec<RelPath>,
    git: Vec<(RelPath, Vec<GitChange>)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reversal {
    step: u64,
    /// It has restored nothing but this file or folder.
    only: Option<RelPath>,
}

/// A step in the keep area.
struct Filed {
    number: u64,
    dir: PathBuf,
    step: Step,
}

/// A change that can be taken back, for people.
#[derive(Clone, Debug)]
pub struct Restorable {
    pub at: SystemTime,
    /// None if its files are kept with no account of them, and have to be copied by hand.
    pub cause: Option<Cause>,
    pub is_undone: bool,
    pub deleted: Vec<String>,
    pub replaced: Vec<String>,
    pub added: Vec<String>,
    pub branches: Vec<String>,
    pub kept_in: PathBuf,
}

impl Step {
    /// Of a journal that has not run yet.
    pub(crate) fn of(journal: &Journal, cause: Cause, had_conflicts: bool) -> Step {
        let arriving = journal.swaps.iter().filter(|swap| swap.new.is_some());
        let parents = arriving.flat_map(|swap| swap.path().ancestors().skip(1));
        let is_folder = |folder: &RelPath| folder.under(&journal.root).is_dir();
        let made_folders = BTreeSet::from_iter(parents)
            .into_iter()
            .filter_map(|folder| RelPath::from_root(&journal.root, folder))
            .filter(|folder| !is_folder(folder));
        Step {
            at: SystemTime::now(),
            cause,
            reverses: None,
            had_conflicts,
            swaps: journal.swaps.clone(),
            made_folders: made_folders.rev().collect(),
            emptied_folders: journal.prune.iter().filter(|one| is_folder(one)).cloned().collect(),
            git: journal.git.clone(),
        }
    }

    /// Whether a person would see a difference. Codex's sandbox makes empty folders while a command
    /// runs.
    fn changes_anything(&self) -> bool {
        let mut git = self.git.iter().flat_map(|(_, changes)| changes);
        self.had_conflicts
            || self.reverses.is_some()
            || self.swaps.iter().any(|swap| swap.old.is_some() || swap.new != Some(Value::Dir))
            || git.any(|change| !change.key.mirrors_a_remote())
    }

    fn read(dir: &Path) -> Result<Step> {
        let path = dir.join(STEP);
        postcard::from_bytes(&fs::read(&path).at(&path)?).map_err(io::Error::other).at(&path)
    }
}

impl Records {
    fn kept(&self) -> PathBuf {
        self.dir.join("kept")
    }

    fn steps(&self) -> PathBuf {
        self.kept().join("steps")
    }

    /// From the oldest on.
    fn step_numbers(&self) -> Vec<u64> {
        let all = fs::read_dir(self.steps()).into_iter().flatten().flatten();
        let mut numbers: Vec<u64> =
            all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    fn step_dir(&self, number: u64) -> PathBuf {
        self.steps().join(number.to_string())
    }

    /// From the newest back.
    fn filed_steps(&self) -> impl Iterator<Item = Result<Filed>> {
        self.step_numbers().into_iter().rev().map(|number| {
            let dir = self.step_dir(number);
            Ok(Filed { number, step: Step::read(&dir)?, dir })
        })
    }

    /// Writes, beside what `journal` has staged, all that reversing it will take. Returns the files
    /// that have to be synced before it runs. Fails if there is no room to keep what gives way.
    pub(crate) fn prepare_step(
        &self,
        journal: &Journal,
        step: &Step,
        losses: &[(RelPath, Losses)],
    ) -> Result<Vec<PathBuf>> {
        if !step.changes_anything() {
            return Ok(Vec::new());
        }
        self.register()?;
        self.ensure_room_to_keep(journal)?;
        let mut written = vec![journal.keep.join(STEP)];
        fs::write(&written[0], postcard::to_stdvec(step).expect("steps serialise"))
            .at(&journal.keep)?;
        for (at, lost) in losses.iter().filter(|(_, lost)| lost.has_objects()) {
            let Some(repo) = Repo::at(&at.under(&self.root)) else { continue };
            let pack = pack_of(&journal.keep, at);
            disk::make_parent(&pack)?;
            repo.save_lost(lost, &pack)?;
            written.push(pack);
        }
        Ok(written)
    }

    /// On the disk of tote's state, keeping is a rename.
    fn ensure_room_to_keep(&self, journal: &Journal) -> Result<()> {
        let own_disk = fs::metadata(&self.dir).at(&self.dir)?.dev();
        let mut needed = 0;
        for swap in journal.swaps.iter().filter(|swap| swap.old.is_some()) {
            if disk::stat(swap.path())?.is_some_and(|meta| meta.dev() != own_disk) {
                needed += disk::bytes_in(swap.path());
            }
        }
        disk::ensure_space(&[(&self.dir, needed)]).map_err(|error| match error {
            Error::NoSpace { path, needed, free } => Error::NoRoomToKeep { path, needed, free },
            other => other,
        })
    }

    /// Moves the folder of an apply that stands into the keep area. Returns where what gave way is.
    pub(crate) fn file_step(&self, dir: &Path) -> Result<PathBuf> {
        disk::remove_tree(&dir.join("new"))?;
        let _ = fs::remove_dir(dir.join("old"));
        if !dir.join(STEP).exists() {
            disk::remove_tree(&dir.join(HAS_RUN))?;
            let _ = fs::remove_dir(dir);
            return Ok(dir.to_owned());
        }
        fs::create_dir_all(self.steps()).at(&self.dir)?;
        let place = self.step_dir(self.step_numbers().last().map_or(1, |last| last + 1));
        disk::move_new(dir, &place).at(dir)?;
        Ok(place)
    }

    /// An apply has been reversed. Whatever it could not put back stays, with no account of it.
    pub(crate) fn discard_step(&self, dir: &Path) -> Result<()> {
        for name in [STEP, PACKS, "not-applied", "staged"] {
            disk::remove_tree(&dir.join(name))?;
        }
        self.file_step(dir).map(drop)
    }

    /// Sorts out the folders of applies that a crash has left. No apply may be under way.
    pub(crate) fn file_leftover_steps(&self) -> Result<()> {
        for (dir, _) in entries(&self.stage()?.join(APPLIES)).into_iter().rev() {
            match Journal::has_run(&dir) {
                true => self.file_step(&dir).map(drop)?,
                false => self.discard_step(&dir)?,
            }
        }
        Ok(())
    }

    /// Folders of files that gave way with no account of them, and when that was.
    fn loose_folders(&self) -> Result<Vec<(PathBuf, SystemTime)>> {
        let stage = self.stage()?;
        let areas = EARLIER_AREAS.iter().chain([&APPLIES]);
        let mut folders: Vec<_> = areas.flat_map(|area| entries(&stage.join(area))).collect();
        folders.retain(|(dir, _)| !dir.join(STEP).exists());
        Ok(folders)
    }

    pub(crate) fn expire_kept(&self) -> Result<()> {
        let _alone = self.lock(LOCK)?;
        for (dir, changed) in entries(&self.steps()).into_iter().chain(self.loose_folders()?) {
            if is_older(changed, KEEP_FOR) {
                disk::remove_tree(&dir)?;
            }
        }
        self.expire_contents()
    }

    /// Where the losers of some conflict are kept, if any are.
    pub fn kept_losers(&self) -> Result<Option<PathBuf>> {
        for filed in self.filed_steps() {
            let filed = filed?;
            if filed.step.had_conflicts {
                return Ok(Some(filed.dir));
            }
        }
        Ok(entries(&self.stage()?.join(EARLIER_AREAS[0])).pop().map(|(dir, _)| dir))
    }

    /// What can be restored, from the newest back.
    pub fn restorable(&self) -> Result<Vec<Restorable>> {
        let _alone = self.lock(LOCK)?;
        let mut all = Vec::new();
        let mut undone = BTreeSet::new();
        for filed in self.filed_steps() {
            let Filed { number, dir, step } = filed?;
            undone
                .extend(step.reverses.iter().filter(|one| one.only.is_none()).map(|one| one.step));
            let names = |has_old: bool, has_new: bool| {
                let fits =
                    |swap: &&Swap| swap.old.is_some() == has_old && swap.new.is_some() == has_new;
                step.swaps.iter().filter(fits).map(|swap| swap.name.clone()).collect()
            };
            all.push(Restorable {
                at: step.at,
                cause: Some(step.cause),
                is_undone: undone.contains(&number),
                deleted: names(true, false),
                replaced: names(true, true),
                added: names(false, true),
                branches: branches_in(&step.git),
                kept_in: dir,
            });
        }
        all.extend(self.loose_folders()?.into_iter().map(|(dir, at)| Restorable {
            at,
            cause: None,
            is_undone: false,
            deleted: Vec::new(),
            replaced: Vec::new(),
            added: Vec::new(),
            branches: Vec::new(),
            kept_in: dir,
        }));
        Ok(all)
    }

    /// Moves the whole folder into the keep area.
    pub(crate) fn keep_whole_folder(&self) -> Result<()> {
        let _alone = self.lock(LOCK)?;
        let name = self.root.display().to_string();
        let id = format!("clean-{}", unique_word());
        let stage = self.stage_beside(self.root.parent().unwrap_or(&self.root))?;
        let mut journal = Journal::empty(&id, &self.root, stage.join(APPLIES).join(&id))?;
        journal.swaps.push(Swap::of(name, &self.root, Some(Value::Dir), None));
        let step = Step::of(&journal, Cause::Clean, false);
        disk::sync(&journal.keep, &self.prepare_step(&journal, &step, &[])?)?;
        journal.run(self.state(), &|_| ())?.keep(self.state()).map(drop)
    }
}

fn pack_of(step_dir: &Path, repo: &RelPath) -> PathBuf {
    step_dir.join(PACKS).join(blake3::hash(repo.as_bytes()).to_string())
}

fn branches_in(git: &[(RelPath, Vec<GitChange>)]) -> Vec<String> {
    let keys = git.iter().flat_map(|(at, changes)| changes.iter().map(move |one| (at, &one.key)));
    keys.filter_map(|(at, key): (_, &GitKey)| key.branch_in_words(at)).collect()
}

/// For the id of an apply that no transfer has brought.
fn unique_word() -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{:x}", now.as_nanos())
}

fn is_missing(cause: &io::Error) -> bool {
    cause.kind() == ErrorKind::NotFound
}
