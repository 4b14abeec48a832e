use std::io;
use std::path::{Path, PathBuf};

use crate::plan::Accident;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("`git {command}` failed in {}: {message}", folder.display())]
    Git { command: String, folder: PathBuf, message: String },
    /// Changed on both sides. Nothing was touched.
    #[error("changed on both machines: {}", .0.join(", "))]
    Conflict(Vec<String>),
    #[error(
        "a commit or a switch in {} came during the copy, so nothing was changed",
        .0.display(),
    )]
    Shifted(PathBuf),
    /// A folder that cannot be carried faithfully, or is past a limit.
    #[error("{0}")]
    Unsupported(String),
    #[error(
        "git has no filter {name} in {}, so it would commit these files unfiltered: {}",
        place.display(),
        paths.join(", "),
    )]
    NoFilter { name: String, paths: Vec<String>, place: PathBuf },
    #[error(
        "{} is the copy of another folder, which came from another machine or path",
        .0.display(),
    )]
    AnothersCopy(PathBuf),
    /// The two folders have no snapshot and no history in common, and the target has these files.
    #[error("{} is an unrelated folder, with files of its own", root.display())]
    Strangers { root: PathBuf, files: Vec<String> },
    /// What came looks like an accident, and would delete or set back these files. Nothing was
    /// touched.
    #[error("{kind}")]
    Accident { kind: Accident, files: Vec<String> },
    #[error(
        "the database {} is being written without a pause, and its writer lets nobody read it",
        .0.display(),
    )]
    DatabaseInUse(PathBuf),
    #[error(
        "the disk of {} has {} MiB free, and keeping what would be replaced needs {} MiB",
        path.display(),
        free >> 20,
        needed.div_ceil(1 << 20),
    )]
    NoRoomToKeep { path: PathBuf, needed: u64, free: u64 },
    #[error("git's lock {} is in the way", .0.display())]
    Locked(PathBuf),
    #[error(
        "the disk of {} has {} MiB free, and the copy needs {} MiB",
        path.display(),
        free >> 20,
        needed.div_ceil(1 << 20),
    )]
    NoSpace { path: PathBuf, needed: u64, free: u64 },
    /// No honest sender does this.
    #[error("the other machine sent {0}")]
    Invalid(String),
    #[error("the transfer was given up")]
    Abandoned,
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
