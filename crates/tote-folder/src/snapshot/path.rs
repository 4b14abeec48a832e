//! Paths inside a folder.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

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

    /// The folder that it is in, and its name there.
    pub(crate) fn split_name(&self) -> (RelPath, &[u8]) {
        let (folder, name) = self.0.rsplit_once_str("/").unwrap_or((b"", &self.0));
        (RelPath(folder.into()), name)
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
