//! A worktree arrives as a repository of its own. Where its repository is here too, it is then
//! linked to that again.

use std::fs::{self, File};
use std::path::Path;

use super::{Config, Packing, Repo, State, object_ids};
use crate::disk;
use crate::error::{At, Result};
use crate::plan::GitChange;
use crate::snapshot::{GitKey, Value};

impl Repo {
    /// Makes this a linked worktree of `main`, and puts its own git directory into `keep`. Returns
    /// false, with nothing changed, if `main` could not hold all that this one has.
    pub(crate) fn link_to(&self, main: &Repo, keep: &Path) -> Result<bool> {
        let (mut ours, theirs) = (self.state()?, main.state()?);
        if ours.get(&GitKey::Format) != theirs.get(&GitKey::Format)
            || self.ask(&["rev-parse", "--verify", "HEAD"])?.is_none()
        {
            return Ok(false);
        }
        ours.extend(self.index()?.into_iter().map(|(path, value)| (GitKey::Index(path), value)));
        fs::create_dir_all(keep).at(keep)?;
        self.give_objects(main, &ours, &theirs, &keep.join("pack"))?;
        let Some(additions) = additions(main, &ours, &theirs)? else { return Ok(false) };
        main.write(&additions)?;
        main.take_large_files_of(self)?;

        // git names a worktree after its folder, and adds one only where nothing is yet.
        let empty = keep.join("empty").join(self.work_tree.file_name().unwrap_or_default());
        let commit =
            String::from_utf8_lossy(self.run(&["rev-parse", "HEAD"])?.trim_ascii()).into_owned();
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
        let own = ours.into_iter().filter(|(key, _)| !key.is_shared());
        self.write(
            &own.map(|(key, value)| GitChange { key, old: None, new: Some(value) })
                .collect::<Vec<_>>(),
        )?;
        disk::remove_tree(keep).map(|()| true)
    }

    fn give_objects(&self, main: &Repo, ours: &State, theirs: &State, pack: &Path) -> Result<()> {
        let named = |state: &State| {
            let values = state.iter().filter(|(key, _)| !key.is_setting()).map(|(_, value)| value);
            values.flat_map(object_ids).collect::<Vec<_>>()
        };
        let (wanted, held) = (self.present(&named(ours))?, main.history(&named(theirs))?);
        let from_partial = !Config::of(self)?.promisors().is_empty();
        self.pack(&wanted, &held, Packing { thin: false, from_partial }, |bytes| {
            File::create(pack)
                .and_then(|mut file| std::io::copy(bytes, &mut file))
                .at(pack)
                .map(drop)
        })?;
        main.unpack(pack, from_partial).and(disk::remove_tree(pack))
    }
}

/// What `main` lacks of the state that worktrees share. None if sharing would lose some of ours.
fn additions(main: &Repo, ours: &State, theirs: &State) -> Result<Option<Vec<GitChange>>> {
    let head = ours.get(&GitKey::head()).and_then(Value::text);
    let branch = head.and_then(|head| head.strip_prefix(b"ref: "));
    if main.branches_in_use(None)?.iter().any(|name| Some(&name[..]) == branch)
        || theirs.get(&GitKey::head()).and_then(Value::text).filter(|_| branch.is_some()) == head
    {
        return Ok(None);
    }
    let mut additions = Vec::new();
    for (key, value) in ours {
        let fits = match (key, value, theirs.get(key)) {
            (_, _, Some(same)) if same == value => true,
            // These would apply to the main worktree too.
            (GitKey::Config(_) | GitKey::Meta(_), ..) if !key.is_shared() => false,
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
