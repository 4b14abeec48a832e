//! What a snapshot has entries for, and what they hold. Stored snapshots depend on the order of
//! these types' fields and variants.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use blake3::Hash;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::RelPath;
use crate::blocks::LARGE_BYTES;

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

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (repo, key) = match self {
            Key::File(path) => return path.fmt(f),
            Key::Git(repo, key) => (repo, key),
        };
        let git = repo.join(b".git");
        match key {
            GitKey::Index(path) => write!(f, "{} (staged)", repo.join(path.as_bytes())),
            GitKey::Format => git.fmt(f),
            GitKey::Config(name) => write!(f, "{git}/config ({name})"),
            GitKey::Meta(name) => write!(f, "{git}/{name}"),
            GitKey::Ref(name) => write!(f, "{git}/{name}"),
            GitKey::Stash => write!(f, "{git}/refs/stash"),
            GitKey::Operation => write!(f, "{git} (the merge or rebase under way)"),
        }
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

    /// For people, if this is a branch or the stash of the repository at `repo`.
    pub(crate) fn branch_in_words(&self, repo: &RelPath) -> Option<String> {
        let branch = match self {
            GitKey::Ref(name) => name.strip_prefix(b"refs/heads/")?.as_bstr(),
            GitKey::Stash => b"the stash".as_bstr(),
            _ => return None,
        };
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

    /// Unlike `==`, this minds every permission bit.
    pub(super) fn is_exactly(&self, other: &Value) -> bool {
        let bits = |value: &Value| match value {
            Value::File { mode, .. } => Some(mode.0),
            _ => None,
        };
        self == other && bits(self) == bits(other)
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
