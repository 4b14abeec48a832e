//! Reading a folder into a snapshot: what git tracks, what it does not ignore, what the user
//! includes, and whatever travelled before.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::{At, Error, Result};
use crate::git::{Config, Index, Repo};
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value, files_in, is_dot_git, repos_in};
use crate::spelling::{self, Spellings};
use crate::watch::Watcher;
use crate::{MAX_ENTRIES, MAX_FILE_BYTES, disk, jujutsu};

/// Our own staging folder, when it has to be inside the user's.
pub(crate) const STAGE_NAME: &str = ".tote-stage";

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp([i64; 7]);

impl Stamp {
    fn of(meta: &Metadata) -> Stamp {
        let (size, inode, mode) = (meta.size() as i64, meta.ino() as i64, meta.mode().into());
        Stamp([meta.ctime(), meta.ctime_nsec(), meta.mtime(), meta.mtime_nsec(), size, inode, mode])
    }

    /// A file can change again within its clock's tick and keep its stamp, so a fresh one proves
    /// nothing later.
    fn settled(self, now: i64) -> Option<Stamp> {
        (now - self.0[0] > 2).then_some(self)
    }
}

/// Remembers hashes between scans.
pub(crate) struct Scanner {
    root: PathBuf,
    include: Gitignore,
    /// The folders that the include patterns spell out, to be entered even if ignored.
    include_paths: Vec<PathBuf>,
    files: HashMap<RelPath, (Stamp, Value)>,
    indexes: HashMap<RelPath, (Stamp, Arc<Index>)>,
    spellings: Spellings,
    /// For each repository that has been asked, whether git composes names there.
    composing: HashMap<RelPath, bool>,
    max_entries: usize,
    /// With each watched folder, what its entries inherit.
    watched: Option<(Watcher, HashMap<RelPath, Scope>)>,
}

pub(crate) struct Scan {
    pub snapshot: Snapshot,
    pub left_behind: BTreeSet<String>,
}

/// What a folder inherits from those around it.
#[derive(Clone, Default)]
struct Scope {
    repo: Option<(RelPath, Arc<Index>)>,
    ignores: Vec<Arc<Gitignore>>,
    ignored: bool,
    included: bool,
}

struct Walk<'a> {
    known: &'a Snapshot,
    /// In Unix seconds.
    began: i64,
    found: Vec<(Key, Value)>,
    unread: Vec<(RelPath, Metadata)>,
    left_behind: Vec<String>,
}

impl Scanner {
    pub(crate) fn new(root: &Path, include: &[String]) -> Result<Scanner> {
        let mut patterns = GitignoreBuilder::new(root);
        let bad_glob = |e| Error::Unsupported(format!("cannot use an include pattern: {e}"));
        for pattern in include {
            patterns.add_line(None, pattern.trim_start_matches("./")).map_err(bad_glob)?;
        }
        Ok(Scanner {
            root: root.to_owned(),
            include: patterns.build().map_err(bad_glob)?,
            include_paths: include.iter().map(|p| root.join(p.trim_start_matches('/'))).collect(),
            files: HashMap::new(),
            indexes: HashMap::new(),
            spellings: Spellings::default(),
            composing: HashMap::new(),
            max_entries: MAX_ENTRIES,
            watched: None,
        })
    }

    /// Makes [`Scanner::rescan`] possible.
    pub(crate) fn watching(self) -> Scanner {
        Scanner { watched: Some((Watcher::new(), HashMap::new())), ..self }
    }

    /// A path in `known` is never dropped for being ignored or unreadable: that is no deletion.
    pub(crate) fn scan(&mut self, known: &Snapshot) -> Result<Scan> {
        let mut walk = Walk::new(known);
        self.news();
        self.spellings = Spellings::default();
        self.walk(&RelPath::default(), Scope::default(), &mut walk)?;
        Ok(self.finish(walk))
    }

    /// Brings the last scan up to date from the watcher's news, and returns the keys that may have
    /// changed. None if it takes a whole scan.
    pub(crate) fn rescan(&mut self, known: &Snapshot, last: &mut Scan) -> Result<Option<Vec<Key>>> {
        let is_plain = |(_, name): &(RelPath, Vec<u8>)| spelling::composed(name).is_none();
        let Some(changes) =
            self.news().filter(|changes| self.spellings.is_empty() && changes.iter().all(is_plain))
        else {
            return Ok(None);
        };
        let (mut walk, mut stale) = (Walk::new(known), Vec::new());
        let repos = repos_in(&last.snapshot);
        for (folder, name) in changes.iter().filter(|(_, name)| name != STAGE_NAME.as_bytes()) {
            let path = folder.join(name);
            let scope = self.watched.as_ref().and_then(|(_, scopes)| scopes.get(folder).cloned());
            let holds_a_repo =
                repos.iter().any(|repo| *repo == path || repo.strip(&path).is_some());
            let in_a_folder =
                disk::stat(&folder.under(&self.root))?.is_some_and(|meta| meta.is_dir());
            let Some(scope) = scope.filter(|_| {
                in_a_folder && !holds_a_repo && !is_dot_git(name) && name != b".gitignore"
            }) else {
                return Ok(None);
            };
            stale.extend(
                files_in(&last.snapshot, &path)
                    .map(|(path, _)| path.clone())
                    .chain([path.clone(), folder.clone()])
                    .map(Key::File),
            );
            if let Some(meta) = disk::stat(&path.under(&self.root))? {
                self.visit(path, meta.is_dir(), || Ok(meta), &scope, &mut walk)?;
            }
        }
        let Scan { snapshot: found, left_behind } = self.finish(walk);
        stale.iter().for_each(|key| drop(last.snapshot.remove(key)));
        stale.extend(found.keys().cloned());
        last.snapshot.extend(found);
        last.left_behind.extend(left_behind);
        for (folder, _) in changes.iter().rev().filter(|(folder, _)| !folder.is_root()) {
            if files_in(&last.snapshot, folder).next().is_none() && !repos.contains(folder) {
                last.snapshot.insert(Key::File(folder.clone()), Value::Dir);
            }
        }
        Ok(Some(stale))
    }

    /// True only if a scan would find what the last one did, or else an event is on its way.
    pub(crate) fn has_heard_nothing(&self) -> bool {
        self.watched.as_ref().is_some_and(|(watcher, _)| watcher.has_heard_nothing())
    }

    pub(crate) fn on_disk(&self, path: &RelPath) -> PathBuf {
        self.spellings.on_disk(path, &self.root)
    }

    /// The path that git has for the entry `name` of `folder`.
    fn path_of(&mut self, folder: &RelPath, name: &[u8], scope: &Scope) -> Result<RelPath> {
        let stored = folder.join(name);
        let (Some(name_in_git), Some((at, _))) = (spelling::composed(name), &scope.repo) else {
            return Ok(stored);
        };
        let composed = folder.join(name_in_git.as_bytes());
        if !self.composing.contains_key(at) {
            let config = Repo::at(&self.on_disk(at)).map(|repo| Config::of(&repo)).transpose()?;
            self.composing.insert(
                at.clone(),
                config.is_some_and(|config| config.is_true("core.precomposeunicode")),
            );
        }
        let is_gits = disk::GIT_COMPOSES_NAMES
            || (scope.tracks(&composed) && disk::stat(&self.on_disk(&composed))?.is_none());
        if !self.composing[at] || scope.tracks(&stored) || !is_gits {
            return Ok(stored);
        }
        self.spellings.note(composed.clone(), self.on_disk(&stored));
        Ok(composed)
    }

    /// None unless the watcher has seen everything.
    fn news(&mut self) -> Option<BTreeSet<(RelPath, Vec<u8>)>> {
        let (changes, whole) = self.watched.as_mut()?.0.changes();
        // A write through a memory map may leave the stamp as it was.
        changes.iter().for_each(|(folder, name)| drop(self.files.remove(&folder.join(name))));
        whole.then_some(changes)
    }

    /// Hashes the files whose stamps were new.
    fn finish(&mut self, mut walk: Walk) -> Scan {
        let (unread, now) = (std::mem::take(&mut walk.unread), walk.began);
        let read = in_parallel(&unread, |(path, meta)| disk::read(&self.on_disk(path), meta));
        for ((path, meta), value) in unread.into_iter().zip(read) {
            match value {
                Ok(Some(value)) => {
                    if let Some(stamp) = Stamp::of(&meta).settled(now) {
                        self.files.insert(path.clone(), (stamp, value.clone()));
                    }
                    walk.found.push((Key::File(path), value));
                }
                Err(e) if e.kind() == ErrorKind::NotFound => {}
                Ok(None) | Err(_) => walk.pass_over(&path),
            }
        }
        Scan {
            snapshot: BTreeMap::from_iter(walk.found),
            left_behind: walk.left_behind.into_iter().collect(),
        }
    }

    fn walk(&mut self, folder: &RelPath, mut scope: Scope, walk: &mut Walk) -> Result<()> {
        let path = self.on_disk(folder);
        self.watched.iter_mut().for_each(|(watcher, _)| watcher.add(&path, Some(folder.clone())));
        let entries = match fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(entries) => entries,
            Err(e) if folder.is_root() => return Err(e).at(&path),
            Err(e) if e.kind() == ErrorKind::NotFound => return Ok(()),
            Err(_) => {
                walk.pass_over(folder);
                return Ok(());
            }
        };
        let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
        if let Some(repo) = has(".git").then(|| Repo::at(&path)).flatten() {
            let index = self.read_repo(folder, &repo, walk)?;
            let ignores = vec![patterns(&folder.under(&self.root), repo.exclude_files()?)];
            scope = Scope { repo: Some((folder.clone(), index)), ignores, ignored: false, ..scope };
        }
        if has(".gitignore") {
            scope.ignores.push(patterns(&folder.under(&self.root), [path.join(".gitignore")]));
        }
        self.watched
            .iter_mut()
            .for_each(|(_, scopes)| drop(scopes.insert(folder.clone(), scope.clone())));
        let before = walk.count();
        for entry in &entries {
            let name = entry.file_name();
            if !is_dot_git(name.as_bytes()) && name != STAGE_NAME {
                let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let path = self.path_of(folder, name.as_bytes(), &scope)?;
                self.visit(path, is_dir, || entry.metadata(), &scope, walk)?;
            }
        }
        if walk.count() == before && !folder.is_root() {
            walk.found.push((Key::File(folder.clone()), Value::Dir));
        }
        if walk.count() > self.max_entries {
            return Err(Error::Unsupported(format!(
                "the folder has over {} entries",
                self.max_entries
            )));
        }
        Ok(())
    }

    fn visit(
        &mut self,
        path: RelPath,
        is_dir: bool,
        metadata: impl FnOnce() -> std::io::Result<Metadata>,
        scope: &Scope,
        walk: &mut Walk,
    ) -> Result<()> {
        let full = path.under(&self.root);
        let verdict = scope
            .ignores
            .iter()
            .rev()
            .map(|file| file.matched(&full, is_dir))
            .find(|m| !m.is_none());
        let ignored = scope.ignored || verdict.is_some_and(|verdict| verdict.is_ignore());
        let is_jujutsus = is_dir
            && scope
                .repo
                .as_ref()
                .is_some_and(|(at, _)| at.join(jujutsu::FOLDER.as_bytes()) == path);
        let included =
            scope.included || is_jujutsus || self.include.matched(&full, is_dir).is_ignore();
        if ignored && jujutsu::stays(&path) {
            return Ok(());
        }
        if ignored && !included && !self.travels_anyway(&path, scope, walk.known) {
            walk.left_behind.push(format!("{path}{}", if is_dir { "/" } else { "" }));
            return Ok(());
        }
        if is_dir {
            return self.walk(&path, Scope { ignored, included, ..scope.clone() }, walk);
        }
        match (metadata(), self.files.get(&path)) {
            (Ok(meta), _) if meta.len() > MAX_FILE_BYTES => {
                return Err(Error::Unsupported(format!(
                    "{path} is larger than {} GiB",
                    MAX_FILE_BYTES >> 30
                )));
            }
            (Ok(meta), Some((stamp, value))) if *stamp == Stamp::of(&meta) => {
                walk.found.push((Key::File(path), value.clone()));
            }
            (Ok(meta), _) => walk.unread.push((path, meta)),
            (Err(e), _) if e.kind() == ErrorKind::NotFound => {}
            (Err(_), _) => walk.pass_over(&path),
        }
        Ok(())
    }

    fn travels_anyway(&self, path: &RelPath, scope: &Scope, known: &Snapshot) -> bool {
        scope.tracks(path)
            || known.contains_key(&Key::File(path.clone()))
            || files_in(known, path).next().is_some()
            || self.include_paths.iter().any(|spelled| spelled.starts_with(path.under(&self.root)))
    }

    fn read_repo(&mut self, at: &RelPath, repo: &Repo, walk: &mut Walk) -> Result<Arc<Index>> {
        if let Some((watcher, _)) = &mut self.watched {
            repo.state_folders()?.iter().for_each(|folder| watcher.add(folder, None));
        }
        let dirs = repo.dirs()?;

        // git replaces the index by renaming, so its stamp changes with its inode.
        let stamp = disk::stat(&dirs.own.join("index"))?.as_ref().map(Stamp::of);
        let index = match self.indexes.get(at) {
            Some((known, index)) if Some(*known) == stamp => index.clone(),
            _ => Arc::new(repo.index()?),
        };
        self.indexes.extend(stamp.map(|stamp| (at.clone(), (stamp, index.clone()))));
        let entries =
            index.iter().map(|(path, value)| (GitKey::Index(path.clone()), value.clone()));
        let state = repo.state()?.into_iter().chain(entries);
        walk.found.extend(state.map(|(key, value)| (Key::Git(at.clone(), key), value)));
        Ok(index)
    }
}

impl Scope {
    /// Whether git tracks `path`, or anything below it.
    fn tracks(&self, path: &RelPath) -> bool {
        self.repo.as_ref().is_some_and(|(repo, index)| {
            let inside = path.strip(repo).unwrap_or_default();
            let below = index.range(inside.join(b"")..).next();
            index.contains_key(&inside)
                || below.is_some_and(|(next, _)| next.strip(&inside).is_some())
        })
    }
}

impl Walk<'_> {
    fn new(known: &Snapshot) -> Walk<'_> {
        let began =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        Walk { known, began, found: Vec::new(), unread: Vec::new(), left_behind: Vec::new() }
    }
    fn count(&self) -> usize {
        self.found.len() + self.unread.len()
    }

    fn pass_over(&mut self, path: &RelPath) {
        let itself = self.known.get(&Key::File(path.clone())).map(|value| (path, value));
        let known = files_in(self.known, path).chain(itself);
        self.found.extend(known.map(|(path, value)| (Key::File(path.clone()), value.clone())));
        self.left_behind.push(format!("{path} (unreadable)"));
    }
}

/// Like git, this passes over files that are missing and patterns that make no sense.
fn patterns(folder: &Path, files: impl IntoIterator<Item = PathBuf>) -> Arc<Gitignore> {
    patterns_in(folder, files.into_iter().flat_map(fs::read))
}

pub(crate) fn patterns_in(
    folder: &Path,
    files: impl IntoIterator<Item = Vec<u8>>,
) -> Arc<Gitignore> {
    let mut builder = GitignoreBuilder::new(folder);
    for file in files {
        for line in String::from_utf8_lossy(&file).trim_start_matches('\u{feff}').lines() {
            // To git a brace is a letter; to the matcher it would list alternatives.
            let line = line.replace("\\{", "{").replace("\\}", "}");
            let _ = builder.add_line(None, &line.replace('{', "\\{").replace('}', "\\}"));
        }
    }
    Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()))
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    std::thread::scope(|scope| {
        let work = &work;
        let share = |items| scope.spawn(move || <[T]>::iter(items).map(work).collect::<Vec<R>>());
        let shares: Vec<_> =
            items.chunks(items.len().div_ceil(threads).max(64)).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().expect("reading does not panic")).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_one_entry_past_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let mut scanner = Scanner { max_entries: 2, ..Scanner::new(folder.path(), &[]).unwrap() };
        let accepted = ["a", "b", "c"].map(|name| {
            fs::write(folder.path().join(name), "").unwrap();
            scanner.scan(&Snapshot::new()).is_ok()
        });
        assert_eq!(accepted, [true, true, false]);
    }
}
