//! Changing a repository's state. Every change names its old value, so it can be run backwards.

use std::fs;
use std::io::Write;

use bstr::{BString, ByteSlice};

use super::Repo;
use super::excludes::EXCLUDE;
use crate::disk;
use crate::error::{At, Result};
use crate::plan::GitChange;
use crate::snapshot::{GitKey, IndexEntry, RelPath, Value};

fn text(value: &Option<Value>) -> Option<&BString> {
    value.as_ref()?.text()
}

fn list(value: &Option<Value>) -> &[BString] {
    if let Some(Value::List(list)) = value { list } else { &[] }
}

fn staged(value: &Option<Value>) -> &[IndexEntry] {
    if let Some(Value::Staged(entries)) = value { entries } else { &[] }
}

fn symbolic(value: &Option<Value>) -> Option<&[u8]> {
    text(value)?.strip_prefix(b"ref: ")
}

impl Repo {
    pub(crate) fn write(&self, changes: &[GitChange]) -> Result<()> {
        for GitChange { key, new, .. } in changes {
            match key {
                GitKey::Config(name) => self.write_config(name, list(new))?,
                GitKey::Meta(name) if name == EXCLUDE => self.write_own_excludes(text(new))?,
                GitKey::Meta(name) => self.write_file(&self.dirs()?.meta(name), text(new))?,
                GitKey::Stash => self.write_stashes(list(new))?,
                GitKey::Operation => self.write_operation(new)?,
                GitKey::Format | GitKey::Ref(_) | GitKey::Index(_) => {}
            }
        }
        self.write_refs(changes)?;
        self.write_index(changes)
    }

    fn write_config(&self, name: &str, values: &[BString]) -> Result<()> {
        // That is where `git sparse-checkout` writes.
        let per_worktree =
            name.starts_with("core.sparse") && self.dirs()?.own.join("config.worktree").exists();
        let scope = if per_worktree { "--worktree" } else { "--local" };
        self.ask(&["config", scope, "--unset-all", "--", name])?;
        for value in values {
            self.run(&["config", scope, "--add", "--", name, &value.to_str_lossy()])?;
        }
        Ok(())
    }

    pub(super) fn write_file(
        &self,
        path: &std::path::Path,
        content: Option<&BString>,
    ) -> Result<()> {
        let Some(content) = content else { return disk::remove_tree(path) };
        let draft = path.with_added_extension("tote");
        disk::make_parent(path)?;
        let mut file = fs::File::create(&draft).at(path)?;
        file.write_all(content).and_then(|()| file.sync_all()).at(path)?;
        fs::rename(&draft, path).at(path)
    }

    fn write_stashes(&self, stashes: &[BString]) -> Result<()> {
        self.run(&["update-ref", "-d", "refs/stash"])?;
        for (id, message) in stashes.iter().filter_map(|line| line.split_once_str(" ")) {
            let id = id.to_str_lossy();
            let message = message.to_str_lossy();
            self.run(&["update-ref", "--create-reflog", "-m", &message, "refs/stash", &id])?;
        }
        Ok(())
    }

    fn write_refs(&self, changes: &[GitChange]) -> Result<()> {
        // Deletions go first, or `topic` could not give way to `topic/one`.
        let mut deletions = Vec::new();
        let mut updates = Vec::new();
        let mut pointers = Vec::new();
        let mut detached = None;
        for GitChange { key, old, new } in changes {
            let GitKey::Ref(name) = key else { continue };
            // Naming the old value makes git refuse if a commit slipped in since the plan.
            let expected = text(old).filter(|_| symbolic(old).is_none()).map_or(&b""[..], |id| id);
            match (symbolic(new), text(new)) {
                (Some(to), _) => pointers.push((name.to_str_lossy(), to.to_str_lossy())),
                (None, Some(id)) if name == "HEAD" => detached = Some(id.to_str_lossy()),
                (None, Some(id)) => updates
                    .extend([b"update ", &name[..], b"\0", id, b"\0", expected, b"\0"].concat()),
                (None, None) if name == "HEAD" => {}
                (None, None) => {
                    deletions.extend([b"delete ", &name[..], b"\0", expected, b"\0"].concat())
                }
            }
        }
        for (name, to) in pointers {
            self.run(&["symbolic-ref", &name, &to])?;
        }
        // git refuses to update HEAD and the branch that it names in one transaction.
        if let Some(id) = detached {
            self.run(&["update-ref", "--no-deref", "HEAD", &id])?;
        }
        for batch in [deletions, updates].iter().filter(|batch| !batch.is_empty()) {
            self.feed(
                &["update-ref", "--no-deref", "-m", "tote: moved here", "-z", "--stdin"],
                batch,
            )?;
        }
        Ok(())
    }

    fn write_index(&self, changes: &[GitChange]) -> Result<()> {
        let mut removals = Vec::new();
        let mut entries = Vec::new();
        let mut flagged: [Vec<u8>; 3] = Default::default();
        let line = |out: &mut Vec<u8>, head: String, path: &RelPath| {
            out.extend([head.as_bytes(), path.as_bytes(), b"\0"].concat());
        };
        for GitChange { key, old, new } in changes {
            let GitKey::Index(path) = key else { continue };
            if let Some(entry) = staged(old).first() {
                line(&mut removals, format!("0 {}\t", entry.oid), path);
            }
            for entry in staged(new) {
                if !entry.intent_to_add {
                    line(
                        &mut entries,
                        format!("{:o} {} {}\t", entry.mode, entry.oid, entry.stage),
                        path,
                    );
                }
                let flags = [entry.intent_to_add, entry.assume_unchanged, entry.skip_worktree];
                for (paths, _) in flagged.iter_mut().zip(flags).filter(|(_, set)| *set) {
                    line(paths, String::new(), path);
                }
            }
        }
        let [intents, assumed, skipped] = flagged;
        let steps: [(&[&str], Vec<u8>); 4] = [
            (&["update-index", "-z", "--index-info"], [removals, entries].concat()),
            (
                &[
                    "add",
                    "--intent-to-add",
                    "--force",
                    "--pathspec-from-file=-",
                    "--pathspec-file-nul",
                ],
                intents,
            ),
            (&["update-index", "--assume-unchanged", "-z", "--stdin"], assumed),
            (&["update-index", "--skip-worktree", "-z", "--stdin"], skipped),
        ];
        for (args, input) in steps.iter().filter(|(_, input)| !input.is_empty()) {
            self.feed(args, input)?;
        }
        Ok(())
    }
}
