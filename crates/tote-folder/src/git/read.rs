//! A repository's state, as snapshot entries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bstr::{BString, ByteSlice};

use super::config::Setting;
use super::excludes::EXCLUDE;
use super::rules::{self, LINE_END_KEYS, META_FILES};
use super::{Config, Dirs, Repo};
use crate::error::Result;
use crate::snapshot::{GitKey, IndexEntry, RelPath, Value};

pub(crate) type Index = BTreeMap<RelPath, Value>;
pub(crate) type State = BTreeMap<GitKey, Value>;

const EMPTY_BLOBS: [&str; 2] = [
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
];

pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_str("\0").filter(|record| !record.is_empty())
}

impl Repo {
    /// Everything but the index.
    pub(crate) fn state(&self) -> Result<State> {
        self.state_with(&Config::of(self)?)
    }

    pub(crate) fn state_and_index(&self) -> Result<State> {
        let mut state = self.state()?;
        state.extend(self.index()?.into_iter().map(|(path, value)| (GitKey::Index(path), value)));
        Ok(state)
    }

    pub(crate) fn state_with(&self, config: &Config) -> Result<State> {
        let mut state = State::new();
        let dirs = self.dirs()?;
        Repo::read_config(config, &mut state);
        self.read_refs(&mut state)?;
        state.extend(self.read_operation(&dirs)?.map(|operation| (GitKey::Operation, operation)));
        for name in META_FILES {
            let content = match name {
                EXCLUDE => self.own_excludes()?,
                _ => fs::read(dirs.meta(name)).ok().map(BString::from),
            };
            state.extend(content.map(|text| (GitKey::Meta(name.into()), Value::Text(text))));
        }
        Ok(state)
    }

    fn read_config(settings: &Config, state: &mut State) {
        let mut config: BTreeMap<String, Vec<BString>> = BTreeMap::new();
        let mut format = BString::from("sha1");
        for Setting { is_own, key, value } in &settings.0 {
            if *is_own && key == "extensions.objectformat" {
                format = value.clone();
            } else if (*is_own || LINE_END_KEYS.contains(&key.as_str()))
                && rules::config_travels(key, value)
            {
                let values = config.entry(key.clone()).or_default();
                if key.starts_with("core.") {
                    values.clear();
                }
                values.push(rules::without_credentials(value));
            }
        }
        state.insert(GitKey::Format, Value::Text(format));
        state.extend(
            config.into_iter().map(|(key, values)| (GitKey::Config(key), Value::List(values))),
        );
    }

    fn read_refs(&self, state: &mut State) -> Result<()> {
        let symbolic = |to: &[u8]| Value::Text([b"ref: ", to.trim_ascii_end()].concat().into());
        let head = match self.ask(&["symbolic-ref", "--quiet", "HEAD"])? {
            Some(branch) => symbolic(&branch),
            None => Value::Text(self.run(&["rev-parse", "HEAD"])?.trim_ascii_end().into()),
        };
        state.insert(GitKey::Ref("HEAD".into()), head);
        let refs = self.run(&["for-each-ref", "--format=%(refname) %(objectname) %(symref)"])?;
        for line in refs.lines() {
            let (name, value) = match line.split_str(" ").collect::<Vec<_>>()[..] {
                [b"refs/stash", ..] => {
                    let log = self.run(&[
                        "log",
                        "-g",
                        "--no-show-signature",
                        "--format=%H %gs",
                        "refs/stash",
                        "--",
                    ])?;
                    let stashes = log.lines().map(BString::from).collect::<Vec<_>>();
                    state.insert(GitKey::Stash, Value::List(stashes.into_iter().rev().collect()));
                    continue;
                }
                [name, id, b""] => (name, Value::Text(id.into())),
                [name, _, to] => (name, symbolic(to)),
                _ => continue,
            };
            state.insert(GitKey::Ref(name.into()), value);
        }
        Ok(())
    }

    pub(crate) fn index(&self) -> Result<Index> {
        self.index_sharing(|_| None)
    }

    /// An entry that is the same as the one that `known` has for its path takes no more memory.
    pub(crate) fn index_sharing<'k>(
        &self,
        known: impl Fn(&RelPath) -> Option<(&'k RelPath, &'k Value)>,
    ) -> Result<Index> {
        let output = self.run(&["ls-files", "-z", "--stage", "-v"])?;
        let any_empty = EMPTY_BLOBS.iter().any(|id| output.contains_str(id));
        let intents = if any_empty {
            self.differing(&["diff-files", "--diff-filter=A"])?
        } else {
            BTreeSet::new()
        };
        let mut index = Vec::new();
        let mut stages = Vec::new();
        let mut entries = records(&output).map(|it| index_entry(it).ok_or(it)).peekable();
        while let Some(entry) = entries.next() {
            let (path, entry) = entry.map_err(|record| self.failure(&["ls-files"], record))?;
            stages.push(IndexEntry { intent_to_add: intents.contains(&path), ..entry });
            if matches!(entries.peek(), Some(Ok((next, _))) if *next == path) {
                continue;
            }
            let value = Value::Staged(stages.drain(..).collect());
            index.push(match known(&path) {
                Some((path, same)) if *same == value => (path.clone(), same.clone()),
                Some(_) | None => (path, value),
            });
        }
        Ok(Index::from_iter(index))
    }

    fn paths(&self, args: &[&str]) -> Result<BTreeSet<RelPath>> {
        Ok(records(&self.run(args)?).map(|path| RelPath::default().join(path)).collect())
    }

    fn differing(&self, diff: &[&str]) -> Result<BTreeSet<RelPath>> {
        self.paths(&[diff, &["--name-only", "-z", "--ignore-submodules=dirty"]].concat())
    }

    /// Tracked paths whose file differs from the index. `git diff` would lock and refresh the
    /// index, even with optional locks off, and so fail the user's own commands.
    pub(crate) fn unstaged(&self) -> Result<BTreeSet<RelPath>> {
        self.paths(&["ls-files", "-z", "--modified"])
    }

    /// Paths whose index entry differs from the last commit.
    pub(crate) fn staged(&self) -> Result<BTreeSet<RelPath>> {
        self.differing(&["diff", "--no-ext-diff", "--no-renames", "--cached"])
    }

    /// Paths that differ between `commit` and the last commit.
    pub(crate) fn committed_since(&self, commit: &[u8]) -> Result<BTreeSet<RelPath>> {
        self.differing(&["diff-tree", "-r", &commit.to_str_lossy(), "HEAD"])
    }

    /// Branches that the repository's other worktrees have checked out, or are rebasing.
    pub(crate) fn branches_in_use(&self, own_head: Option<&Value>) -> Result<Vec<BString>> {
        let Dirs { own, common } = self.dirs()?;
        let Ok(linked) = fs::read_dir(common.join("worktrees")) else { return Ok(Vec::new()) };
        // A worktree in a rebase is listed as detached.
        let others = linked.flatten().map(|entry| entry.path()).chain([common]);
        let others = others.filter(|dir| dir.canonicalize().ok() != own.canonicalize().ok());
        let rebased = others
            .flat_map(|dir| ["rebase-merge", "rebase-apply"].map(|name| dir.join(name)))
            .filter_map(|rebase| fs::read(rebase.join("head-name")).ok())
            .map(|name| BString::from(name.trim_ascii_end()));
        let list = self.run(&["worktree", "list", "--porcelain"])?;
        let live = list.split_str("\n\n").filter(|entry| !entry.contains_str("\nprunable"));
        let branches =
            live.flat_map(ByteSlice::lines).filter_map(|line| line.strip_prefix(b"branch "));
        let is_own = |name: &&[u8]| match own_head {
            Some(Value::Text(to)) => to.strip_prefix(b"ref: ") == Some(name),
            _ => false,
        };
        Ok(branches.filter(|name| !is_own(name)).map(BString::from).chain(rebased).collect())
    }

    /// Every folder that its state and its index are read from.
    pub(crate) fn state_folders(&self) -> Result<Vec<std::path::PathBuf>> {
        let Dirs { own, common } = self.dirs()?;
        let unrelated = ["objects", "lfs", "modules", "worktrees", "hooks", "rr-cache"];
        let is_state = |entry: &walkdir::DirEntry| {
            entry.depth() == 0
                || (entry.file_type().is_dir()
                    && (entry.depth() > 1
                        || !unrelated.iter().any(|name| entry.file_name() == *name)))
        };
        Ok([own, common]
            .iter()
            .flat_map(|top| walkdir::WalkDir::new(top).into_iter().filter_entry(is_state))
            .flatten()
            .map(walkdir::DirEntry::into_path)
            .collect())
    }

    /// The files that a stash holds beside the tracked ones.
    pub(crate) fn untracked_in_stash(&self, stash: &str) -> Result<BTreeSet<RelPath>> {
        let third_parent = format!("{stash}^3");
        let listed = self.ask(&["ls-tree", "-r", "-z", "--name-only", &third_parent])?;
        let listed = listed.unwrap_or_default();
        Ok(records(&listed).map(|path| RelPath::default().join(path)).collect())
    }
}

/// `TAG MODE ID STAGE<tab>PATH`, where a lower-case tag means assume-unchanged.
fn index_entry(record: &[u8]) -> Option<(RelPath, IndexEntry)> {
    let (fields, path) = record.split_once_str("\t")?;
    let mut fields = fields.to_str().ok()?.split(' ');
    let tag = fields.next()?.chars().next()?;
    let entry = IndexEntry {
        mode: u32::from_str_radix(fields.next()?, 8).ok()?,
        oid: fields.next()?.to_owned(),
        stage: fields.next()?.parse().ok()?,
        assume_unchanged: tag.is_lowercase(),
        skip_worktree: tag.eq_ignore_ascii_case(&'s'),
        intent_to_add: false,
    };
    Some((RelPath::default().join(path), entry))
}
