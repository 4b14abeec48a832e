use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Link(#[from] tote_link::Error),
    #[error(transparent)]
    Folder(#[from] tote_folder::Error),
    /// From the caller's own log or checks.
    #[error(transparent)]
    Caller(#[from] tote_rpc::Error),
    #[error("the copy has been closed")]
    Closed,
    #[error("its copy of the folder has been changed")]
    Altered,
    #[error("the other machine sent {0}")]
    Unacceptable(String),
    #[error("{what}: {cause}")]
    File { what: String, cause: io::Error },
    #[error("a background task: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// For `map_err`.
pub(crate) fn about(what: impl Display) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { what: what.to_string(), cause }
}
