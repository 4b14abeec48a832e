//! Whole daemons in one process, with their real stores, links and folders. Their agents, freezers
//! and network are stand-ins, and their clock skips every wait, so timeouts have their real length.
//!
//! A daemon here cannot crash, stand still in sleep or run a terminal chat. Those tests, and all
//! that read the CLI's words, are in `tote-cli`.

mod agent;
mod machine;
mod stand_in;

mod forks;
mod guard;
mod moves;
mod outages;
mod routes;
mod standby;
mod standby_choice;
mod waits;

use std::time::Duration;

use machine::Machine;
use stand_in::Wire;

/// Of the daemons' clock.
const PATIENCE: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A chat stays where it lands.
const STAYS: &str = "standby.come_home = false";

/// A laptop with the chat `c`, and a server that it knows as `cloud`.
async fn pair() -> (Machine, Machine, Wire) {
    let laptop = Machine::laptop().await;
    let (server, wire) = laptop.add_server("cloud").await;
    (laptop, server, wire)
}

/// The same, and `cloud` is the chat's standby.
async fn pair_with_standby(config: &str) -> (Machine, Machine, Wire) {
    let (laptop, server, wire) = pair().await;
    laptop.configure(config);
    laptop.set_standby("c", Some("cloud")).await.unwrap();
    (laptop, server, wire)
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

async fn eventually<T>(what: &str, look: impl AsyncFn() -> Option<T>) -> T {
    let waiting = async {
        loop {
            if let Some(found) = look().await {
                return found;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let found = tokio::time::timeout(PATIENCE, waiting).await;
    found.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

#[track_caller]
fn assert_has(text: impl std::fmt::Debug, part: &str) {
    let text = format!("{text:?}");
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
