//! Reading a folder into a snapshot: what git tracks, what it has never ignored, and what the user
//! includes.

mod ignored;
mod memory;
mod repository;
mod rescan;
mod rules;
mod verdict;

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;
use std::time::{SystemTime, UNIX_EPOCH};

use ignored::{Findings, Ignored};
pub use memory::forget_old_scans;
use memory::{Memory, SharedMemory};
use repository::RepoCache;
use rescan::News;
pub(crate) use rules::{RuleFile, RuleFiles, RuleSource};
pub use verdict::Includes;
use verdict::{Exceptions, Scope, Standing, Verdict};

use crate::disk::{self, STAGE_NAME};
use crate::error::{At, Error, Result};
use crate::git::{self, Repo};
use crate::records::Records;
use crate::snapshot::{
    Builder, Key, RelPath, Snapshot, Value, files_in, is_dot_git, repo_entries, repos_in,
};
use crate::spelling::Spellings;
use crate::watch::Watcher;
use crate::{MAX_ENTRIES, MAX_FILE_BYTES, database, jujutsu, links, parallel};

/// So many files are hashed together.
const BATCH: usize = 8192;

/// A folder's entries, in the order of their names.
type Entries = [(OsString, DirEntry)];

pub(crate) struct Scanner {
    root: PathBuf,
    /// None for a folder of tote's own, of which nothing is remembered.
    records: Option<Records>,
    exceptions: Exceptions,
    /// None until it is first needed.
    memory: Option<SharedMemory>,
    repos: HashMap<RelPath, RepoCache>,
    spellings: Spellings,
    max_entries: usize,
    /// With each watched folder, what its entries inherit.
    watched: Option<(Watcher, HashMap<RelPath, Scope>)>,
    /// The next rescan looks at these too.
    newly_known: News,
}

/// A folder as it has been found.
#[derive(Clone, Debug)]
pub struct Scan {
    pub(crate) snapshot: Snapshot,
    pub(crate) left_behind: BTreeSet<String>,
    /// Files and folders for which the snapshot has what was known before, and not what is on disk.
    pub(crate) withheld: BTreeSet<RelPath>,
    pub(crate) rules: RuleFiles,
}

struct Walk<'a> {
    known: &'a Snapshot,
    ignored: Ignored,
    /// False if only what is ignored matters.
    reads_content: bool,
    /// In Unix seconds.
    began: i64,
    found: Builder,
    unread: Vec<(RelPath, Metadata)>,
    /// How many files could not be read after all.
    failed: usize,
    left_behind: Vec<String>,
    /// What stays though no rule names it.
    held_back: Vec<String>,
    withheld: Vec<RelPath>,
    rules: RuleFiles,
    findings: Findings,
    volumes: Vec<RelPath>,
}

impl Scanner {
    pub(crate) fn new(records: &Records, includes: &Includes) -> Result<Scanner> {
        Scanner::at(&records.root, Some(records.clone()), includes)
    }

    /// For a folder that tote is building, in which nothing is ignored.
    pub(crate) fn of_everything_in(root: &Path) -> Result<Scanner> {
        Scanner::at(root, None, &Includes { files: vec!["*".into()], worktrees: Vec::new() })
    }

    fn at(root: &Path, records: Option<Records>, includes: &Includes) -> Result<Scanner> {
        Ok(Scanner {
            root: root.to_owned(),
            records,
            exceptions: Exceptions::new(root, includes)?,
            memory: None,
            repos: HashMap::new(),
            spellings: Spellings::default(),
            max_entries: MAX_ENTRIES,
            watched: None,
            newly_known: News::new(),
        })
    }

    /// A path in `known` that is ignored or unreadable keeps its value there: that is no deletion.
    pub(crate) fn scan(&mut self, known: &Snapshot) -> Result<Scan> {
        let walk = Walk { found: Builder::like(known), ..self.begin(known)? };
        let scan = self.walk_all(walk)?;
        let records = self.records.clone();
        let mut memory = self.memory();
        memory.forget_all_but(&scan.snapshot);
        memory.known = known.clone();
        if let Some(records) = records
            && memory.has_much_to_save()
            && !disk::stamps_miss_mapped_writes(&records.root)
        {
            // At worst, they are made again.
            let _ = memory.save(&records);
        }
        Ok(scan)
    }

    /// The next scan then finds what has been written through a memory map.
    pub(crate) fn forget_recent_hashes(&mut self) {
        self.memory().forget_recent_hashes();
    }

    fn memory(&mut self) -> MutexGuard<'_, Memory> {
        let of_the_folder = || self.records.as_ref().map(SharedMemory::of);
        self.memory.get_or_insert_with(|| of_the_folder().unwrap_or_default()).lock()
    }

    /// Only puts on record what is ignored.
    fn survey(&mut self) -> Result<()> {
        let nothing = Snapshot::new();
        let walk = Walk { reads_content: false, ..self.begin(&nothing)? };
        self.walk_all(walk).map(drop)
    }

    pub(crate) fn on_disk(&self, path: &RelPath) -> PathBuf {
        self.spellings.on_disk(path, &self.root)
    }

    fn begin<'a>(&self, known: &'a Snapshot) -> Result<Walk<'a>> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Walk {
            known,
            ignored: self.records.as_ref().map(Records::note).transpose()?.unwrap_or_default(),
            reads_content: true,
            began: now.as_secs() as i64,
            found: Builder::default(),
            unread: Vec::new(),
            failed: 0,
            left_behind: Vec::new(),
            held_back: Vec::new(),
            withheld: Vec::new(),
            rules: RuleFiles::new(),
            findings: Findings::default(),
            volumes: Vec::new(),
        })
    }

    fn walk_all(&mut self, mut walk: Walk) -> Result<Scan> {
        self.news();
        self.exceptions.look_for_worktrees();
        self.spellings = Spellings::default();
        self.walk(&RelPath::default(), Scope::default(), &mut walk)?;
        self.put_on_record(&mut walk, true)?;
        Ok(self.finish(walk))
    }

    fn put_on_record(&self, walk: &mut Walk, is_whole: bool) -> Result<()> {
        let Some(records) = &self.records else { return Ok(()) };
        let findings = std::mem::take(&mut walk.findings);
        if is_whole || !findings.ignored.is_empty() || !findings.released.is_empty() {
            let rules = is_whole.then_some(&walk.rules);
            records.change_note(|known: &mut Ignored| known.add(records, findings, rules))?;
        }
        records.note_volumes(&walk.volumes)?;
        // A survey knows nothing of what the user includes.
        if walk.reads_content { records.note_held_back(&walk.held_back) } else { Ok(()) }
    }

    /// Hashes the files whose stamps were new.
    fn read_files(&mut self, walk: &mut Walk) {
        let unread = std::mem::take(&mut walk.unread);
        let read = parallel::map(&unread, |(path, meta)| disk::read(&self.on_disk(path), meta));
        for ((path, meta), value) in unread.into_iter().zip(read) {
            walk.failed += usize::from(!matches!(value, Ok(Some(_))));
            match value {
                Ok(Some(value)) => {
                    self.memory().note(&path, &meta, &value, walk.began);
                    walk.found.push(Key::File(path), value);
                }
                Err(e) if e.kind() == ErrorKind::NotFound => {}
                Ok(None) | Err(_) => self.pass_over(&path, walk),
            }
        }
    }

    fn finish(&mut self, mut walk: Walk) -> Scan {
        self.read_files(&mut walk);
        Scan {
            snapshot: walk.found.finish(),
            left_behind: walk.left_behind.into_iter().collect(),
            withheld: walk.withheld.into_iter().collect(),
            rules: walk.rules,
        }
    }

    fn walk(&mut self, folder: &RelPath, mut scope: Scope, walk: &mut Walk) -> Result<()> {
        let path = self.on_disk(folder);
        if let Some((watcher, _)) = &mut self.watched {
            watcher.add(&path, Some(folder.clone()));
        }
        let entries = match entries_of(&path) {
            Ok(entries) => entries,
            Err(e) if folder.is_root() => return Err(e).at(&path),
            Err(e) if e.kind() == ErrorKind::NotFound => return Ok(()),
            Err(_) => {
                self.pass_over(folder, walk);
                return Ok(());
            }
        };
        if !folder.is_root() {
            if has(&entries, "HEAD") && git::serves_a_checkout_in(&path, &self.root) {
                // What it holds travels as the state of those checkouts.
                self.keep_as_known(folder, walk);
                return Ok(());
            } else if disk::is_mount_point(&path) {
                walk.volumes.push(folder.clone());
            }
        }
        let is_wanted = scope.included || scope.standing == Standing::Free;
        self.read_rules(folder, &entries, &mut scope, walk)?;
        if let Some((_, scopes)) = &mut self.watched {
            scopes.insert(folder.clone(), scope.for_later());
        }
        let before = walk.count();
        for (name, entry) in &entries {
            if !is_dot_git(name.as_bytes()) && name != STAGE_NAME {
                let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let path = self.path_of(folder, name.as_bytes(), &scope)?;
                self.visit(path, is_dir, || entry.metadata(), &scope, walk)?;
            }
        }
        if walk.count() == before && !folder.is_root() && is_wanted {
            walk.found.push(Key::File(folder.clone()), Value::Dir);
        }
        if walk.count() > self.max_entries {
            let problem = format!("the folder has over {} entries", self.max_entries);
            return Err(Error::Unsupported(problem));
        }
        Ok(())
    }

    /// Enters the folder's repository, if it is one, and its `.gitignore`.
    fn read_rules(
        &mut self,
        folder: &RelPath,
        entries: &Entries,
        scope: &mut Scope,
        walk: &mut Walk,
    ) -> Result<()> {
        let path = self.on_disk(folder);
        let place = folder.under(&self.root);
        // An ignored folder may be entered for one included file, which is no leave for its
        // history.
        let may_be_a_repo = has(entries, ".git")
            && (scope.included || scope.standing == Standing::Free || scope.tracks(folder));
        if let Some((watcher, _)) = self.watched.as_mut().filter(|_| may_be_a_repo) {
            // A clone makes this folder first, and what makes it a repository later.
            watcher.add(&path.join(".git"), None);
        }
        let mut own = None;
        let mut unseen = Vec::new();
        if let Some(repo) = may_be_a_repo.then(|| Repo::at(&path)).flatten() {
            own = Some(self.enter_repo(folder, &repo, scope, walk)?);
            unseen = Scanner::unseen_gitignores(&repo, scope, walk)?;
            if scope.standing == Standing::Ignored {
                scope.standing = Standing::Free;
            }
        }
        let source = RuleSource::Repository(folder.clone());
        let before = walk.ignored.rules_before(&source, own.as_ref());
        let is_a_new_worktree = before.is_none() && self.exceptions.is_worktree(folder);
        let before = if is_a_new_worktree { own.as_ref() } else { before };
        scope.rules.enter_repository(&place, own.as_ref(), before);
        let is_a_repo = own.is_some();
        walk.rules.extend(own.map(|own| (source, own)));

        let text = has(entries, ".gitignore").then(|| fs::read(path.join(".gitignore")).ok());
        let now = text
            .flatten()
            .map(|text| RuleFile { text: text.into(), ignores_case: scope.ignores_case });
        let source = RuleSource::Folder(folder.clone());
        let before = walk.ignored.rules_before(&source, now.as_ref());
        unseen.retain(|older| Some(older) != now.as_ref());
        scope.rules.enter_folder(&place, now.as_ref(), before, &unseen);
        if let Some(now) = now {
            walk.findings.applied.extend(is_a_repo.then(|| blake3::hash(&now.text)));
            walk.rules.insert(source, now);
        }
        Ok(())
    }

    fn visit(
        &mut self,
        path: RelPath,
        is_dir: bool,
        metadata: impl FnOnce() -> io::Result<Metadata>,
        scope: &Scope,
        walk: &mut Walk,
    ) -> Result<()> {
        // A database's journal is a part of it, and goes or stays with it.
        let database = database::main_file_of(&path)
            .filter(|main| !is_dir && database::is_at(&self.on_disk(main)));
        if jujutsu::stays(&path) || (database.is_some() && database::is_shared_memory(&path)) {
            return Ok(());
        }
        let judged = database.as_ref().unwrap_or(&path);
        let standing = match self.exceptions.judge(judged, is_dir, scope, &walk.ignored) {
            Verdict::Travels(standing) => standing,
            Verdict::Stays(standing) => {
                self.leave_behind(path, is_dir, standing, walk);
                return Ok(());
            }
        };
        if standing == Standing::Released && walk.ignored.paths.contains(&path) {
            walk.findings.released.push(path.clone());
        }
        if is_dir {
            let included = self.exceptions.include(&path, true, scope);
            return self.walk(&path, Scope { standing, included, ..scope.clone() }, walk);
        } else if !walk.reads_content {
            return Ok(());
        }
        match metadata() {
            Ok(meta) if meta.len() > MAX_FILE_BYTES => {
                let problem = format!("{path} is larger than {} GiB", MAX_FILE_BYTES >> 30);
                return Err(Error::Unsupported(problem));
            }
            Ok(meta) if meta.len() == 0 && database.is_some() && !scope.tracks(&path) => {}
            // With another target, a tracked link would be an edit that nobody has made.
            Ok(meta) if meta.is_symlink() && !scope.tracks(&path) => {
                if let Ok(Some(link)) = disk::read(&self.on_disk(&path), &meta) {
                    walk.found.push(Key::File(path), links::portable(link, &self.root));
                }
            }
            Ok(meta) => match self.memory().value_of(&path, &meta) {
                Some(value) => walk.found.push(Key::File(path), value),
                None => walk.unread.push((path, meta)),
            },
            Err(e) if e.kind() == ErrorKind::NotFound => {}
            Err(_) => self.pass_over(&path, walk),
        }
        if walk.unread.len() == BATCH {
            self.read_files(walk);
        }
        Ok(())
    }

    fn leave_behind(&self, path: RelPath, is_dir: bool, standing: Standing, walk: &mut Walk) {
        if !walk.ignored.paths.contains(&path) {
            walk.findings.ignored.push(path.clone());
        }
        let key = Key::File(path.clone());
        let is_as_known = |known: &&Value| {
            let on_disk = || disk::value_at(&self.on_disk(&path)).ok().flatten();
            !is_dir && on_disk() == Some(links::local((*known).clone(), &self.root))
        };
        if let Some(known) = walk.known.get(&key).filter(is_as_known) {
            return walk.found.push(key, known.clone());
        }
        let name = format!("{path}{}", if is_dir { "/" } else { "" });
        walk.held_back.extend((standing == Standing::HeldBack).then(|| name.clone()));
        walk.left_behind.push(name);
        self.keep_as_known(&path, walk);
    }

    fn pass_over(&self, path: &RelPath, walk: &mut Walk) {
        walk.left_behind.push(format!("{path} (unreadable)"));
        self.keep_as_known(path, walk);
    }

    /// Copies what is known of `path` and of all below it, unless that is seen to be gone.
    fn keep_as_known(&self, path: &RelPath, walk: &mut Walk) {
        let known = walk.known;
        let before = walk.found.count();
        let may_exist = |path: &RelPath| !matches!(disk::stat(&self.on_disk(path)), Ok(None));
        let itself = known.get(&Key::File(path.clone())).map(|value| (path, value));
        for (file, value) in files_in(known, path).chain(itself) {
            walk.found.extend(may_exist(file).then(|| (Key::File(file.clone()), value.clone())));
        }
        if walk.found.count() == before {
            return;
        }
        for at in repos_in(known) {
            if at.is_within(path) && may_exist(&at.join(b".git")) {
                let entries = repo_entries(known, &at);
                walk.found.extend(entries.map(|(key, value)| (key.of(&at), value.clone())));
            }
        }
        walk.withheld.push(path.clone());
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take().filter(|_| self.records.is_some()) {
            memory.keep_for(&self.root);
        }
    }
}

impl Scan {
    pub(crate) fn withholds(&self, path: &RelPath) -> bool {
        self.withheld.iter().any(|withheld| path.is_within(withheld))
    }

    /// Those of `base`'s files that it has not found on disk as they are there, and the large
    /// ones: parts of those are used again unread, so a watcher's word will not do.
    pub(crate) fn doubts<'s>(&'s self, base: &'s Snapshot) -> Vec<(&'s RelPath, &'s Value)> {
        let file = |key: &'s Key, value| match key {
            Key::File(path) => Some((path, value)),
            Key::Git(..) => None,
        };
        let differing = base.differences(&self.snapshot).filter_map(|(k, old, _)| file(k, old?));
        let unseen = self.withheld.iter().flat_map(|path| {
            let itself = base.get_key_value(&Key::File(path.clone()));
            files_in(base, path).chain(itself.and_then(|(key, value)| file(key, value)))
        });
        let large = files_in(base, &RelPath::default()).filter(|(_, it)| it.large_hash().is_some());
        differing.chain(unseen).chain(large).collect()
    }
}

impl Walk<'_> {
    fn count(&self) -> usize {
        self.found.count() + self.unread.len() + self.failed
    }
}

fn entries_of(folder: &Path) -> io::Result<Box<Entries>> {
    let named = fs::read_dir(folder)?.map(|entry| entry.map(|entry| (entry.file_name(), entry)));
    let mut entries: Box<Entries> = named.collect::<io::Result<_>>()?;
    entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    Ok(entries)
}

fn has(entries: &Entries, name: &str) -> bool {
    entries.binary_search_by_key(&OsStr::new(name), |(name, _)| name).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_one_entry_past_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let mut scanner = Scanner::of_everything_in(folder.path()).unwrap();
        scanner.max_entries = 2;
        let accepted = ["a", "b", "c"].map(|name| {
            fs::write(folder.path().join(name), "").unwrap();
            scanner.scan(&Snapshot::new()).is_ok()
        });
        assert_eq!(accepted, [true, true, false]);
    }
}
