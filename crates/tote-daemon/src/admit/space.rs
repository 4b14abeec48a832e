//! Room on the target's disks: known before the cut, and given back by a copy that fails.

use std::sync::Arc;

use tote_folder::{PLENTY_BYTES, ensure_space};
use tote_rpc::{Error, Result};

use super::target::Target;
use crate::blocking;
use crate::protocol::Sizes;
use crate::replicas::words::folder_error;

/// For the ledger, the journal, and the first minutes of the turn.
const RESERVE_BYTES: u64 = 2 << 20;

pub(crate) async fn check(target: Arc<Target>, sizes: Sizes) -> Result<()> {
    let Sizes { folder, session, log } = sizes;
    // A log is written twice, first to the store's journal. The session is in our copy and in the
    // agent's.
    let in_state = log.saturating_mul(2).saturating_add(session);
    let make_room = |target: &Target| drop(target.records().discard_partials());
    blocking(move || ensure(&target, folder, in_state, session).inspect_err(|_| make_room(&target)))
        .await
}

/// Fails unless the folder, tote's state and the agent's store can each grow by so many bytes.
pub(crate) fn ensure(target: &Target, folder: u64, state: u64, agents: u64) -> Result<()> {
    let here = &target.slot.here;
    let needs = [
        (&*target.root, folder),
        (&here.home.state, state.saturating_add(RESERVE_BYTES)),
        (&here.user_home(), agents),
    ];
    let name = |error: Error| Error { message: format!("on {}, {error}", target.name()), ..error };
    ensure_space(&needs).map_err(folder_error).map_err(name)
}

/// Drops what a copy that has not landed has staged, if the disk needs the room. No decision on
/// the transfer may be under way.
pub(crate) async fn free_if_short(target: &Arc<Target>) {
    let short = target.clone();
    let free_folder = move || {
        let is_short =
            ensure(&short, PLENTY_BYTES, 0, 0).and(ensure(&short, 0, PLENTY_BYTES, 0)).is_err();
        if !is_short || !short.has_its_folder() || short.receiver.is_none() {
            return Ok(false);
        }
        short.receiver()?.staged().clear();
        short.records().discard_staged().map_err(folder_error).map(|()| true)
    };
    let freed = match blocking(free_folder).await {
        Ok(true) if target.slot.peek(|known| known.has_never_landed()) => {
            target.slot.remove().await
        }
        outcome => outcome.map(drop),
    };
    if let Err(error) = freed {
        tracing::warn!("freeing a copy that failed: {error}");
    }
}
