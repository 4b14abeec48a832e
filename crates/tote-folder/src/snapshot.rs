//! A folder as one flat map, so that files, refs and index entries share one diff and one merge.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blake3::Hash;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::blocks::{Block, LARGE_BYTES, Reuse};
use crate::git::Setup;
use crate::remarks::Remarks;

/// A path inside the folder; empty for the folder itself. One that was received cannot lead out of
/// the folder or into a `.git`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "BString", into = "BString")]
pub struct RelPath(Arc<[u8]>);

impl RelPath {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn under(&self, root: &Path) -> PathBuf {
        if self.is_root() { root.to_owned() } else { root.join(self.as_path()) }
    }

    pub(crate) fn join(&self, rest: &[u8]) -> RelPath {
        RelPath(if self.is_root() {
            rest.into()
        } else {
            [&self.0, &b"/"[..], rest].concat().into()
        })
    }

    /// From the outermost in, without the root or the path itself.
    pub(crate) fn parents(&self) -> impl Iterator<Item = RelPath> {
        self.0.find_iter("/").map(|end| RelPath(self.0[..end].into()))
    }

    pub(crate) fn strip(&self, folder: &RelPath) -> Option<RelPath> {
        let rest = self.0.strip_prefix(folder.join(b"").as_bytes())?;
        Some(RelPath(rest.into()))
    }

    /// Whether it is `folder`, or below it.
    pub(crate) fn is_within(&self, folder: &RelPath) -> bool {
        self.as_path().starts_with(folder.as_path())
    }

    pub(crate) fn in_lower_case(&self) -> String {
        self.0.to_str_lossy().to_lowercase()
    }

    pub(crate) fn with_ending(&self, ending: &str) -> RelPath {
        RelPath([&self.0, ending.as_bytes()].concat().into())
    }

    /// None unless its last name has that ending, and more.
    pub(crate) fn without_ending(&self, ending: &str) -> Option<RelPath> {
        let start = self.0.strip_suffix(ending.as_bytes())?;
        RelPath::try_from(BString::from(start)).ok().filter(|path| !path.is_root())
    }

    /// None for a path that is outside `root`, or inside a `.git`.
    pub(crate) fn from_root(root: &Path, path: &Path) -> Option<RelPath> {
        RelPath::try_from(BString::from(path.strip_prefix(root).ok()?.as_os_str().as_bytes())).ok()
    }
}

/// Whether some file system would take `name` for `.git`.
pub(crate) fn is_dot_git(name: &[u8]) -> bool {
    let visible = |c: &char| {
        !matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            && !matches!(c, '\u{206a}'..='\u{206f}' | '\u{feff}')
    };
    name.chars().filter(visible).map(|c| c.to_ascii_lowercase()).eq(".git".chars())
}

impl TryFrom<BString> for RelPath {
    type Error = String;

    fn try_from(bytes: BString) -> Result<Self, String> {
        let bad = |name: &[u8]| matches!(name, b"" | b"." | b"..") || is_dot_git(name);
        if !bytes.is_empty() && (bytes.contains(&0) || bytes.split_str("/").any(bad)) {
            return Err(format!("the path {bytes:?} leads outside the folder or into `.git`"));
        }
        Ok(RelPath(bytes.as_slice().into()))
    }
}

impl From<RelPath> for BString {
    fn from(path: RelPath) -> BString {
        path.as_bytes().into()
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_bstr().fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    File(RelPath),
    /// Of the repository at this path.
    Git(RelPath, GitKey),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GitKey {
    /// The repository exists, with this hash function.
    Format,
    Config(String),
    /// A file in the git directory, such as `info/exclude`.
    Meta(String),
    /// `HEAD` too.
    Ref(BString),
    Stash,
    /// A merge or a rebase under way, as one unit.
    Operation,
    Index(RelPath),
}

impl Key {
    pub(crate) fn repo(&self) -> Option<&RelPath> {
        if let Key::Git(repo, _) = self { Some(repo) } else { None }
    }

    /// Whether this and `other` are refs like `fix` and `fix/parser`, which git cannot both hold.
    pub(crate) fn clashes_with(&self, at: &RelPath, other: &GitKey) -> bool {
        let (Key::Git(repo, GitKey::Ref(a)), GitKey::Ref(b)) = (self, other) else { return false };
        let within =
            |a: &[u8], b: &[u8]| a.strip_prefix(b).is_some_and(|end| end.starts_with(b"/"));
        repo == at && (within(a, b) || within(b, a))
    }
}

impl GitKey {
    pub(crate) fn head() -> GitKey {
        GitKey::Ref("HEAD".into())
    }

    pub(crate) fn of(&self, repo: &RelPath) -> Key {
        Key::Git(repo.clone(), self.clone())
    }

    pub(crate) fn is_setting(&self) -> bool {
        matches!(self, GitKey::Config(_) | GitKey::Meta(_))
    }

    pub(crate) fn is_branch(&self) -> bool {
        matches!(self, GitKey::Ref(name) if name.starts_with(b"refs/heads/"))
    }

    /// For people, if this is a branch of the repository at `repo`.
    pub(crate) fn branch_in_words(&self, repo: &RelPath) -> Option<String> {
        let GitKey::Ref(name) = self else { return None };
        let branch = name.strip_prefix(b"refs/heads/")?.as_bstr();
        Some(if repo.is_root() { branch.to_string() } else { format!("{branch} in {repo}") })
    }

    pub(crate) fn mirrors_a_remote(&self) -> bool {
        matches!(self, GitKey::Ref(name) if name.starts_with(b"refs/remotes/"))
    }

    /// Whether linked worktrees have one between them.
    pub(crate) fn is_shared(&self) -> bool {
        match self {
            GitKey::Ref(name) => name != "HEAD" && !name.starts_with(b"refs/bisect/"),
            GitKey::Config(name) | GitKey::Meta(name) => !name.contains("sparse"),
            GitKey::Stash => true,
            GitKey::Format | GitKey::Operation | GitKey::Index(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    File {
        hash: Hash,
        size: u64,
        mode: Mode,
    },
    Link(BString),
    /// Only an empty folder has an entry of its own.
    Dir,
    Text(BString),
    /// A config key's values, or the stashes from the oldest on.
    List(Vec<BString>),
    Files(BTreeMap<RelPath, BString>),
    /// One entry, or up to three in a conflict.
    Staged(Arc<[IndexEntry]>),
}

impl Value {
    pub(crate) fn text(&self) -> Option<&BString> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    /// Whether it is a ref that names another.
    pub(crate) fn is_symbolic(&self) -> bool {
        self.text().is_some_and(|text| text.starts_with(b"ref: "))
    }

    /// Of a file that travels in blocks.
    pub(crate) fn large_hash(&self) -> Option<Hash> {
        match self {
            Value::File { hash, size, .. } if *size >= LARGE_BYTES => Some(*hash),
            _ => None,
        }
    }

    /// An index entry with a flag that keeps git from looking at its file, which may hold anything.
    pub(crate) fn is_unwatched(&self) -> bool {
        let flagged = |entry: &IndexEntry| entry.assume_unchanged || entry.skip_worktree;
        matches!(self, Value::Staged(entries) if entries.iter().any(flagged))
    }
}

/// Permission bits. They all travel, but only the owner's exec bit makes a change, or two machines
/// with different umasks would disagree about every file.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
pub struct Mode(pub(crate) u32);

impl PartialEq for Mode {
    fn eq(&self, other: &Mode) -> bool {
        (self.0 ^ other.0) & 0o100 == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub(crate) mode: u32,
    pub(crate) oid: String,
    pub(crate) stage: u8,
    pub(crate) assume_unchanged: bool,
    pub(crate) skip_worktree: bool,
    pub(crate) intent_to_add: bool,
}

impl IndexEntry {
    /// Else it is a submodule's commit.
    pub(crate) fn is_blob(&self) -> bool {
        self.mode != 0o160000
    }
}

pub(crate) type Snapshot = BTreeMap<Key, Value>;
pub(crate) type Delta = Vec<(Key, Option<Value>)>;

/// What turns `from` into `to`, in key order.
pub(crate) fn diff(from: &Snapshot, to: &Snapshot) -> Delta {
    let mut delta = Delta::new();
    let mut old = from.iter().peekable();
    for (key, value) in to {
        while let Some((gone, _)) = old.next_if(|(old, _)| *old < key) {
            delta.push((gone.clone(), None));
        }
        if old.next_if(|(old, _)| *old == key).is_none_or(|(_, old)| old != value) {
            delta.push((key.clone(), Some(value.clone())));
        }
    }
    delta.extend(old.map(|(gone, _)| (gone.clone(), None)));
    delta
}

pub(crate) fn patch(snapshot: &mut Snapshot, delta: Delta) {
    // A tree that is built in one go has full nodes, and so takes half the memory.
    if snapshot.is_empty() && delta.iter().all(|(_, value)| value.is_some()) {
        *snapshot = delta.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        return;
    }
    for (key, value) in delta {
        match value {
            Some(value) => snapshot.insert(key, value),
            None => snapshot.remove(&key),
        };
    }
}

/// The files below `folder`.
pub(crate) fn files_in<'s>(
    snapshot: &'s Snapshot,
    folder: &RelPath,
) -> impl Iterator<Item = (&'s RelPath, &'s Value)> + use<'s> {
    let prefix = folder.join(b"");
    snapshot.range(Key::File(prefix.clone())..).map_while(move |(key, value)| match key {
        Key::File(path) if path.0.starts_with(&prefix.0) => Some((path, value)),
        Key::File(_) | Key::Git(..) => None,
    })
}

/// The state and the index of the repository at `at`.
pub(crate) fn repo_entries<'s>(
    snapshot: &'s Snapshot,
    at: &'s RelPath,
) -> impl Iterator<Item = (&'s GitKey, &'s Value)> {
    snapshot.range(GitKey::Format.of(at)..).map_while(move |(key, value)| match key {
        Key::Git(repo, key) if repo == at => Some((key, value)),
        Key::File(_) | Key::Git(..) => None,
    })
}

/// Found by jumping from one to the next, past their index entries.
pub(crate) fn repos_in(snapshot: &Snapshot) -> Vec<RelPath> {
    let from = |path: RelPath| match snapshot.range(Key::Git(path, GitKey::Format)..).next()? {
        (Key::Git(repo, _), _) => Some(repo.clone()),
        (Key::File(_), _) => None,
    };
    std::iter::successors(from(RelPath::default()), |repo| {
        from(RelPath([&repo.0, &b"\0"[..]].concat().into()))
    })
    .collect()
}

/// [`diff`], for those keys that may differ.
pub(crate) fn diff_at<'k>(
    from: &Snapshot,
    to: &Snapshot,
    keys: impl IntoIterator<Item = &'k Key>,
) -> Delta {
    keys.into_iter()
        .filter(|key| from.get(key) != to.get(key))
        .map(|key| (key.clone(), to.get(key).cloned()))
        .collect()
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (repo, key) = match self {
            Key::File(path) => return path.fmt(f),
            Key::Git(repo, key) => (repo, key),
        };
        let git = repo.join(b".git");
        match key {
            GitKey::Index(path) => write!(f, "{} (staged)", repo.join(&path.0)),
            GitKey::Format => git.fmt(f),
            GitKey::Config(name) => write!(f, "{git}/config ({name})"),
            GitKey::Meta(name) => write!(f, "{git}/{name}"),
            GitKey::Ref(name) => write!(f, "{git}/{name}"),
            GitKey::Stash => write!(f, "{git}/refs/stash"),
            GitKey::Operation => write!(f, "{git} (the merge or rebase under way)"),
        }
    }
}

/// One piece of a round, in the order sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    /// A round begins, with this many bytes of files.
    Begin {
        bytes: u64,
    },
    /// Some of a large file or pack.
    Bytes(BString),
    /// The rest of a file. The receiver names it by its hash.
    Blob(BString),
    /// A whole small file, and where it will turn out to belong.
    File {
        path: RelPath,
        mode: Mode,
        bytes: BString,
    },
    /// The bytes before this were a git pack.
    Pack {
        repo: RelPath,
        format: String,
    },
    Delta(Delta),
    End(Remarks),
    /// Of every repository, ahead of whatever depends on it.
    Setups(Vec<Setup>),
    /// The bytes before this were a file from the store of Git LFS.
    LargeFile {
        repo: RelPath,
        format: String,
    },
    /// Like `Bytes`, for bytes that the target has.
    Reuse(Reuse),
    /// Of the large file with this hash, for when the target sends the next version.
    Blocks(Hash, Vec<Block>),
    /// In place of these files' bytes, and of their entries in a `Delta`.
    FromGit(Vec<FromGit>),
}

/// A file that is, byte for byte, the blob in its index entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FromGit {
    pub(crate) path: RelPath,
    pub(crate) mode: Mode,
    /// git's id already names the content, so a whole hash would be most of the manifest for
    /// nothing.
    pub(crate) hash_start: [u8; 8],
}

impl FromGit {
    pub(crate) fn new(path: RelPath, mode: Mode, hash: &Hash) -> FromGit {
        FromGit { path, mode, hash_start: std::array::from_fn(|at| hash.as_bytes()[at]) }
    }
}

/// Takes a part, or says that nobody wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Part) -> crate::Result<()>;

/// What the target has already, so that it is not sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// The folder's place there.
    pub(crate) root: BString,
    /// The newest snapshot that both sides have on record.
    pub(crate) base: Option<String>,
    /// What to send even if it is as in that snapshot.
    pub(crate) lacking: Vec<Key>,
    /// With no base: the target's own files.
    pub(crate) listing: Snapshot,
    /// Left by an earlier attempt.
    pub(crate) blobs: Vec<Hash>,
    pub(crate) histories: BTreeMap<RelPath, History>,
    /// These repositories may lack any file of a commit that they have.
    pub(crate) partial_clones: Vec<RelPath>,
    /// The listing is a snapshot that the source's folder descends from, and that it does not have.
    pub(crate) listing_is_base: bool,
    /// Those that are still as in the base.
    pub(crate) large_files: Vec<RelPath>,
}

/// The commits that a repository has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub tips: Vec<String>,
    /// Those whose parents it lacks, if it is shallow.
    pub ends: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_received_path_stays_inside_the_folder_and_outside_git() {
        let accepted = |path: &str| RelPath::try_from(BString::from(path)).is_ok();
        for bad in ["../x", "/etc/x", "a//b", "a/./b", ".git/config", "a/.GIT/x", ".g\u{200c}it/x"]
        {
            assert!(!accepted(bad), "{bad}");
        }
        assert!(accepted(".github/a b\n..c"));
    }
}
