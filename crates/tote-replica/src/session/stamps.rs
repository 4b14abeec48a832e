//! Seeing a session change without reading it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::blocking;

/// The length and time of each of a session's files, at one moment.
#[derive(Clone, Default)]
pub struct SessionStamps(Vec<(PathBuf, Option<(u64, SystemTime)>)>);

impl SessionStamps {
    pub(crate) fn of(paths: impl Iterator<Item = PathBuf>) -> SessionStamps {
        SessionStamps(paths.map(|path| (path.clone(), stamp(&path))).collect())
    }

    /// Whether one of those files has been written since. It does not look for new ones.
    pub async fn are_outdated(&self) -> bool {
        let files = self.0.clone();
        let compare = move || Ok(files.iter().any(|(path, known)| stamp(path) != *known));
        blocking(compare).await.unwrap_or(true)
    }
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
