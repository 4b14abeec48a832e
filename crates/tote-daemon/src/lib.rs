//! tote's daemon: it commits the core's records, performs its effects, and serves the API.
//!
//! Its modules are layers, and each uses only those before it: `home`, `config`, `store`, `chats`,
//! `links`, `pools`, `route`, `moves`, `web`, `requests`, `server`, `daemon`.

mod chats;
mod config;
mod daemon;
mod failpoint;
mod home;
mod links;
mod moves;
pub mod platform;
mod pools;
mod requests;
mod route;
mod server;
mod store;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use chats::Start;
pub use daemon::run;
pub use home::Home;
pub use links::{NO_TOTE, link_command, ssh};
pub use store::STORE_VERSION;
use tote_core::Moment;
use tote_rpc::{Context, Result};

fn now() -> Moment {
    std::time::SystemTime::now().into()
}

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

#[cfg(test)]
mod tests {
    use std::path::Path;

    const LAYERS: [&str; 14] = [
        "platform",
        "home",
        "failpoint",
        "config",
        "store",
        "chats",
        "links",
        "pools",
        "route",
        "moves",
        "web",
        "requests",
        "server",
        "daemon",
    ];

    #[test]
    fn each_layer_uses_only_those_before_it() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        for file in walkdir::WalkDir::new(&source).into_iter().flatten() {
            let top = file.path().strip_prefix(&source).unwrap().iter().next().unwrap_or_default();
            let top = top.to_str().unwrap().trim_end_matches(".rs");
            if top == "lib" || !file.file_type().is_file() {
                continue;
            }
            let text = std::fs::read_to_string(file.path()).unwrap();
            let layer = LAYERS.iter().position(|name| *name == top).unwrap();
            for path in text.split("crate::").skip(1) {
                let named = match path.strip_prefix('{') {
                    Some(list) => list.split('}').next().unwrap().split(',').collect(),
                    None => vec![path.split(|c: char| !c.is_alphanumeric()).next().unwrap()],
                };
                let later = named.iter().find(|name| LAYERS[layer + 1..].contains(&name.trim()));
                assert_eq!(later, None, "in {}", file.path().display());
            }
        }
    }
}
