//! A worktree arrives as a repository of its own. It is then linked to its repository again, where
//! that is here too or lies in the folder as a bare one.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

use super::{Config, Repo, State, object_ids};
use crate::disk;
use crate::error::{At, Result};
use crate::plan::GitChange;
use crate::snapshot::{GitKey, Value};

/// Whether `dir` is the git directory of a checkout in `root`. No file that was received can make
/// it one, since it takes a `.git` that points there.
pub(crate) fn serves_a_checkout_in(dir: &Path, root: &Path) -> bool {
    let (true, Ok(real), Ok(root)) =
        (dir.join("objects").is_dir(), dir.canonicalize(), root.canonicalize())
    else {
        return false;
    };
    let entries = fs::read_dir(dir.join("worktrees")).into_iter().flatten().flatten();
    let linked = entries.filter_map(|entry| {
        let dot_git = fs::read(entry.path().join("gitdir")).ok()?;
        entry.path().join(dot_git.trim_ascii_end().to_path().ok()?).parent()?.canonicalize().ok()
    });
    let around = real.ancestors().skip(1).map(Path::to_owned);
    let mut checkouts =
        around.chain(linked).filter(|place| place.starts_with(&root)).flat_map(|at| Repo::at(&at));
    checkouts.any(|checkout| checkout.common_dir().is_ok_and(|common| common == real))
}

impl Repo {
    /// Moves its git directory to `place`, and leaves a `.git` that points there.
    pub(crate) fn move_git_dir(&self, place: &Path, is_bare: bool) -> Result<()> {
        disk::make_parent(place)?;
        disk::rename_new(&self.dot_git, place).at(place)?;
        let name = place.strip_prefix(&self.work_tree).unwrap_or(place).as_os_str();
        fs::write(&self.dot_git, [b"gitdir: ", name.as_bytes(), b"\n"].concat())
            .at(&self.dot_git)?;
        self.run(&["config", "core.bare", &is_bare.to_string()]).map(drop)
    }

    /// Makes a bare repository at `place`, with all of this one that worktrees share.
    pub(crate) fn copy_as_bare(&self, place: &Path, keep: &Path) -> Result<Repo> {
        let mut ours = self.state()?;
        let format = ours.get(&GitKey::Format).and_then(Value::text).cloned().unwrap_or_default();
        let bare = Repo::init(place, &format.to_str_lossy())?;
        bare.run(&["config", "core.bare", "true"])?;
        self.give_objects(&bare, &ours, &State::new(), keep)?;
        ours.retain(|key, value| {
            key.is_shared() || (*key == GitKey::head() && value.is_symbolic())
        });
        bare.write(&as_additions(ours)).map(|()| bare)
    }

    /// Makes this a linked worktree of `main`, and puts its own git directory into `keep`. Returns
    /// false, with nothing changed, if `main` could not hold all that this one has.
    pub(crate) fn link_to(&self, main: &Repo, keep: &Path) -> Result<bool> {
        let mut ours = self.state_and_index()?;
        let theirs = main.state()?;
        // git adds a worktree only at some commit, though its branch may have none yet.
        let mut refs = ours.iter().filter(|(key, _)| **key == GitKey::head() || key.is_branch());
        let commit = refs.find_map(|(_, value)| value.text().filter(|_| !value.is_symbolic()));
        let Some(commit) = commit.map(ToString::to_string) else { return Ok(false) };
        if ours.get(&GitKey::Format) != theirs.get(&GitKey::Format) {
            return Ok(false);
        }
        self.give_objects(main, &ours, &theirs, keep)?;
        let Some(additions) = additions(main, &ours, &theirs)? else { return Ok(false) };
        main.write(&additions)?;
        main.take_large_files_of(self)?;

        // git names a worktree after its folder, and adds one only where nothing is yet.
        let empty = keep.join("empty").join(self.work_tree.file_name().unwrap_or_default());
        main.run(&[
            "worktree",
            "add",
            "--quiet",
            "--detach",
            "--no-checkout",
            &empty.to_string_lossy(),
            &commit,
        ])?;
        fs::rename(&self.dot_git, keep.join("git")).at(&self.dot_git)?;
        fs::rename(empty.join(".git"), &self.dot_git).at(&self.dot_git)?;
        main.run(&["worktree", "repair", &self.work_tree.to_string_lossy()])?;
        ours.retain(|key, _| !key.is_shared());
        if ours.keys().any(GitKey::is_setting) {
            // That gives it settings of its own, or they would apply to every worktree.
            self.run(&["sparse-checkout", "init"])?;
        }
        self.write(&as_additions(ours))?;
        disk::remove_tree(keep).map(|()| true)
    }

    fn give_objects(&self, main: &Repo, ours: &State, theirs: &State, keep: &Path) -> Result<()> {
        let named = |state: &State| {
            let values = state.iter().filter(|(key, _)| !key.is_setting()).map(|(_, value)| value);
            values.flat_map(object_ids).collect::<Vec<_>>()
        };
        let pack = keep.join("pack");
        disk::make_parent(&pack)?;
        self.pack_into(&self.present(&named(ours))?, &main.history(&named(theirs))?, &pack)?;
        let from_partial = !Config::of(self)?.promisors().is_empty();
        main.unpack(&pack, from_partial).and(disk::remove_tree(&pack))
    }
}

fn as_additions(state: State) -> Vec<GitChange> {
    state.into_iter().map(|(key, value)| GitChange { key, old: None, new: Some(value) }).collect()
}

/// What `main` lacks of the state that worktrees share. None if sharing would lose some of ours.
fn additions(main: &Repo, ours: &State, theirs: &State) -> Result<Option<Vec<GitChange>>> {
    let head = ours.get(&GitKey::head()).and_then(Value::text);
    let branch = head.and_then(|head| head.strip_prefix(b"ref: "));
    let has_a_checkout = !Config::of(main)?.is_true("core.bare");
    let mains_head = theirs.get(&GitKey::head());
    let is_in_use = main.branches_in_use(None)?.iter().any(|name| Some(&name[..]) == branch);
    if branch.is_some()
        && (is_in_use || (has_a_checkout && mains_head.and_then(Value::text) == head))
    {
        return Ok(None);
    }
    let mut additions = Vec::new();
    for (key, value) in ours {
        let fits = match (key, value, theirs.get(key)) {
            (_, _, Some(same)) if same == value => true,
            (GitKey::Meta(name), ..) => name != "shallow",
            _ if !key.is_shared() => true,
            (_, _, None) => {
                additions.push(GitChange { key: key.clone(), old: None, new: Some(value.clone()) });
                true
            }
            (GitKey::Stash, Value::List(ours), Some(Value::List(all))) => {
                ours.iter().all(|stash| all.contains(stash))
            }
            (GitKey::Ref(name), Value::Text(ours), Some(Value::Text(newer)))
                if !key.mirrors_a_remote() =>
            {
                Some(&name[..]) != branch && main.is_ancestor(ours, newer)?
            }
            _ => true,
        };
        if !fits {
            return Ok(None);
        }
    }
    Ok(Some(additions))
}
