//! A Jujutsu repository that shares a folder with git keeps its own state in `.jj`, which it tells
//! git to ignore. Its commits are git's, and the rest travels as plain files.

use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::Finder;

use crate::snapshot::RelPath;

pub(crate) const FOLDER: &str = ".jj";
/// A scan looks for it in every path.
static INNER: LazyLock<Finder> = LazyLock::new(|| Finder::new("/.jj/"));

/// The rest of a path that is inside a `.jj`.
fn inside(path: &RelPath) -> Option<&[u8]> {
    let path = path.as_bytes();
    path.strip_prefix(b".jj/").or_else(|| Some(&path[INNER.find(path)? + INNER.needle().len()..]))
}

pub(crate) fn is_state(path: &RelPath) -> bool {
    inside(path).is_some()
}

/// Locks, and settings, which can name commands.
pub(crate) fn stays(path: &RelPath) -> bool {
    inside(path).is_some_and(|rest| rest.ends_with(b"lock") || rest.contains_str("config"))
}

/// What any `jj` command may rewrite, even one that only looks. A change to it is no work of the
/// user's, so it never makes a conflict.
pub(crate) fn is_bookkeeping(path: &RelPath) -> bool {
    let folders = ["working_copy/", "repo/index/", "repo/workspace_store/"];
    inside(path).is_some_and(|rest| folders.iter().any(|folder| rest.starts_with_str(folder)))
}
