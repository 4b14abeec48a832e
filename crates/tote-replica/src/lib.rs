//! A replica: another machine's copy of a folder, and of the sessions and logs of its chats.
//!
//! What a replica has is on its disk, so it outlasts any connection. One [`Sender`] and one
//! [`Receiver`] bring it up to date over a byte stream, whether for a move, a standby or a sync.
//! The receiver first says what it holds. The sender then sends rounds, each of what has changed.

mod error;
mod messages;
mod packer;
mod receiver;
mod relay;
mod sender;
mod session;
mod tracker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result};
pub use messages::{Held, SessionFile};
pub use receiver::{Destination, Receiver, Staged, Taken};
pub use relay::{Carried, relay};
pub use sender::{ChatFeed, LogFeed, Measure, RoundKind, Sender, Sent, Verdict};
pub use session::{Session, session_held_in};
pub use tracker::{Folder, Tracker};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
