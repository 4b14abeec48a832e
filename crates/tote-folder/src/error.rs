use std::io;
use std::path::{Path, PathBuf};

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
    #[error("a commit or a switch in {} came during the move, so nothing was moved", .0.display())]
    Shifted(PathBuf),
    /// A folder that cannot be carried faithfully, or is past a limit.
    #[error("{0}")]
    Unsupported(String),
    #[error("git has no filter {name} in {}, so it would commit these files unfiltered: {}", place.display(), paths.join(", "))]
    NoFilter { name: String, paths: Vec<String>, place: PathBuf },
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
