//! A repository that a scan has come upon: its state, its index and its ignore rules.

use std::collections::HashMap;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::memory::Stamp;
use super::rules::{RuleFile, RuleSource};
use super::verdict::Scope;
use super::{Scanner, Walk};
use crate::error::Result;
use crate::git::{Config, Index, Repo};
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value};
use crate::{disk, spelling};

/// Rules that were lost longer ago than so many commits, switches or resets are not looked for.
const REFLOG_DEPTH: usize = 20;

/// What is slow to find out about a repository.
#[derive(Default)]
pub(super) struct RepoCache {
    composes_names: bool,
    index_stamp: Option<Stamp>,
    /// The index's files and folders, by their paths in lower case. It is filled when first needed.
    by_lower_case: Option<HashMap<String, RelPath>>,
    /// For each stash that has been looked into, whether it stays here.
    stashes: HashMap<BString, bool>,
}

impl Scanner {
    /// Adds the repository's state to `walk`, and makes it the one of `scope`. Returns its own
    /// rules.
    pub(super) fn enter_repo(
        &mut self,
        at: &RelPath,
        repo: &Repo,
        scope: &mut Scope,
        walk: &mut Walk,
    ) -> Result<RuleFile> {
        if let Some((watcher, _)) = &mut self.watched {
            for folder in repo.state_folders()? {
                watcher.add(&folder, None);
            }
        }
        let config = Config::of(repo)?;
        self.repos.entry(at.clone()).or_default().composes_names =
            config.is_true("core.precomposeunicode");
        let index = self.index_of(at, repo, walk.known)?;

        // A survey looks into the stashes too, for what they would bring back.
        let mut state = repo.state_with(&config)?;
        if let Some(Value::List(stashes)) = state.remove(&GitKey::Stash) {
            let travelling = self.without_ignored_stashes(at, repo, stashes, walk)?;
            if !travelling.is_empty() {
                state.insert(GitKey::Stash, Value::List(travelling));
            }
        }
        if walk.reads_content {
            let entries =
                index.iter().map(|(path, value)| (GitKey::Index(path.clone()), value.clone()));
            let all = state.into_iter().chain(entries);
            walk.found.extend(all.map(|(key, value)| (Key::Git(at.clone(), key), value)));
        }
        let rules = repo.own_ignore_rules(&config)?;
        scope.repo = Some((at.clone(), index));
        scope.ignores_case = rules.ignores_case;
        Ok(rules)
    }

    fn index_of(&mut self, at: &RelPath, repo: &Repo, known: &Snapshot) -> Result<Arc<Index>> {
        // git replaces the index by renaming, so its stamp changes with its inode.
        let stamp = disk::stat(&repo.dirs()?.own.join("index"))?.as_ref().map(Stamp::of);
        let earlier =
            self.memory().indexes.get(at).cloned().filter(|(then, _)| Some(*then) == stamp);
        let as_known =
            |path: &RelPath| match known.get_key_value(&GitKey::Index(path.clone()).of(at))? {
                (Key::Git(_, GitKey::Index(path)), value) => Some((path, value)),
                _ => None,
            };
        let index = match earlier {
            Some((_, index)) => index,
            None => Arc::new(repo.index_sharing(as_known)?),
        };
        let cache = self.repos.entry(at.clone()).or_default();
        if std::mem::replace(&mut cache.index_stamp, stamp) != stamp {
            cache.by_lower_case = None;
        }
        self.memory().indexes.extend(stamp.map(|stamp| (at.clone(), (stamp, index.clone()))));
        Ok(index)
    }

    /// The user's own ignore file, and the setting that names it, are where no watcher looks.
    pub(super) fn has_same_own_rules(&self, at: &RelPath, seen: &super::Scan) -> Result<bool> {
        let Some(repo) = Repo::at(&self.on_disk(at)) else { return Ok(false) };
        let now = repo.own_ignore_rules(&Config::of(&repo)?)?;
        Ok(seen.rules.get(&RuleSource::Repository(at.clone())) == Some(&now))
    }

    /// IGNORED-STAYS: `git stash --all` puts ignored files into a commit.
    fn without_ignored_stashes(
        &mut self,
        at: &RelPath,
        repo: &Repo,
        stashes: Vec<BString>,
        walk: &mut Walk,
    ) -> Result<Vec<BString>> {
        let mut travelling = Vec::new();
        for stash in stashes {
            let has_travelled = matches!(
                walk.known.get(&GitKey::Stash.of(at)),
                Some(Value::List(known)) if known.contains(&stash)
            );
            let (id, message) = stash.split_once_str(" ").unwrap_or((&stash, b""));
            let stays = match self.repos[at].stashes.get(&stash) {
                _ if has_travelled => false,
                Some(stays) => *stays,
                None => self.holds_ignored_files(at, repo, &id.to_str_lossy(), walk)?,
            };
            self.repos.entry(at.clone()).or_default().stashes.insert(stash.clone(), stays);
            if stays {
                let name = format!("the stash {:?}", message.as_bstr());
                walk.left_behind.push(name.clone());
                walk.held_back.push(name);
            } else {
                travelling.push(stash);
            }
        }
        Ok(travelling)
    }

    fn holds_ignored_files(
        &self,
        at: &RelPath,
        repo: &Repo,
        stash: &str,
        walk: &mut Walk,
    ) -> Result<bool> {
        let mut paths = repo.untracked_in_stash(stash)?;
        paths.retain(|path| !self.exceptions.include_it_or_a_parent(&at.join(path.as_bytes())));
        if paths.is_empty() {
            return Ok(false);
        }
        // The rules may have gone before it was made, or into it with what they ignored.
        let stashed = repo.texts(&[format!("{stash}^3:.gitignore")])?;
        let former: Vec<_> = (stashed.into_iter().chain(recent_gitignores(repo)?))
            .map(|text| RuleFile { text: text.into(), ignores_case: false }.matcher("".as_ref()))
            .collect();
        let was_ignored = |path: &RelPath| {
            walk.ignored.covers(&at.join(path.as_bytes()))
                || former.iter().any(|rules| {
                    rules.matched_path_or_any_parents(path.as_path(), false).is_ignore()
                })
        };
        let ignored: Vec<_> = paths.iter().filter(|path| was_ignored(path)).collect();
        // They must stay once the stash has been popped, too.
        walk.findings.ignored.extend(ignored.iter().map(|path| at.join(path.as_bytes())));
        Ok(!ignored.is_empty() || repo.ignores_any(&paths)?)
    }

    /// Those of its [`recent_gitignores`] that no scan has applied.
    pub(super) fn unseen_gitignores(
        repo: &Repo,
        scope: &Scope,
        walk: &mut Walk,
    ) -> Result<Vec<RuleFile>> {
        let mut unseen = Vec::new();
        for text in recent_gitignores(repo)? {
            let hash = blake3::hash(&text);
            if !walk.ignored.has_applied(&hash) && !walk.findings.applied.contains(&hash) {
                walk.findings.applied.push(hash);
                unseen.push(RuleFile { text: text.into(), ignores_case: scope.ignores_case });
            }
        }
        Ok(unseen)
    }

    /// The path that git has for the entry `name` of `folder`.
    pub(super) fn path_of(
        &mut self,
        folder: &RelPath,
        name: &[u8],
        scope: &Scope,
    ) -> Result<RelPath> {
        let stored = folder.join(name);
        let in_git = match self.composed(folder, name, scope)? {
            Some(composed) => Some(composed),
            None => self.in_gits_case(&stored, scope)?,
        };
        let Some(in_git) = in_git else { return Ok(stored) };
        self.spellings.note(in_git.clone(), self.on_disk(&stored));
        Ok(in_git)
    }

    fn composed(&self, folder: &RelPath, name: &[u8], scope: &Scope) -> Result<Option<RelPath>> {
        let (Some(name_in_git), Some((at, _))) = (spelling::composed(name), &scope.repo) else {
            return Ok(None);
        };
        let composed = folder.join(name_in_git.as_bytes());
        let is_gits = disk::GIT_COMPOSES_NAMES
            || (scope.tracks(&composed) && disk::stat(&self.on_disk(&composed))?.is_none());
        let applies = self.repos[at].composes_names && !scope.tracks(&folder.join(name));
        Ok((applies && is_gits).then_some(composed))
    }

    /// Where git ignores case, a tracked file that was renamed only in case is still that file.
    fn in_gits_case(&mut self, stored: &RelPath, scope: &Scope) -> Result<Option<RelPath>> {
        let Some((at, index)) = &scope.repo else { return Ok(None) };
        if !scope.ignores_case || scope.tracks(stored) {
            return Ok(None);
        }
        let cache = self.repos.entry(at.clone()).or_default();
        let by_lower_case = cache.by_lower_case.get_or_insert_with(|| {
            let paths = index.keys().flat_map(|path| path.parents().chain([path.clone()]));
            let paths = paths.map(|path| at.join(path.as_bytes()));
            paths.map(|path| (path.in_lower_case(), path)).collect()
        });
        let Some(tracked) = by_lower_case.get(&stored.in_lower_case()).cloned() else {
            return Ok(None);
        };
        let stamp = |path| disk::stat(&self.on_disk(path)).map(|meta| meta.as_ref().map(Stamp::of));
        let other = stamp(&tracked)?;
        Ok((other.is_none() || other == stamp(stored)?).then_some(tracked))
    }
}

/// The versions of its top `.gitignore` that git says were lately here.
fn recent_gitignores(repo: &Repo) -> Result<Vec<Vec<u8>>> {
    let named = ["HEAD", "@{-1}", "refs/stash", "refs/stash^3"].map(String::from);
    let in_reflog = (1..=REFLOG_DEPTH).map(|steps| format!("HEAD@{{{steps}}}"));
    let files = named.into_iter().chain(in_reflog).map(|commit| format!("{commit}:.gitignore"));
    let mut texts = repo.texts(&Vec::from_iter(files))?;
    texts.dedup();
    Ok(texts)
}
