//! tote's daemon: it commits the core's records, performs its effects, and serves the API.
//!
//! Its modules are layers, and each uses only those before it. `layers.rs` has the order.

mod admit;
mod chats;
#[cfg_attr(test, path = "in_process/clock.rs")]
mod clock;
mod config;
mod daemon;
mod failpoint;
mod home;
mod homecoming;
#[cfg(test)]
mod in_process;
mod landing;
#[cfg(test)]
mod layers;
mod links;
mod moves;
mod outside;
pub mod platform;
mod pools;
mod protocol;
mod replicas;
mod requests;
mod route;
mod server;
mod standby;
mod store;
mod sync;
mod undo;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};

use clock::now;
pub use daemon::run;
pub use home::Home;
pub use outside::Start;
pub use outside::dial::{link_command, ssh};
pub use store::STORE_VERSION;
use tote_rpc::{Context, Result};

fn random_id<Id: From<u64>>() -> Id {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).into()
}

/// No holder of one of our locks leaves its value half changed, so a panic elsewhere is no reason
/// to refuse it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a background task")?
}
