//! Chunks are sent together, and taken one at a time.

use std::time::Duration;

use tokio::sync::watch;
use tote_core::chat::Refusal;
use tote_rpc::Result;

/// For the chunks before this one to come and be taken.
const TURN_WAIT: Duration = Duration::from_secs(30 * 60);

/// The index of the chunk whose turn it is; or why no more are taken.
pub(super) struct InOrder(watch::Sender<Result<u64>>);

impl InOrder {
    pub(super) fn new() -> InOrder {
        InOrder(watch::Sender::new(Ok(0)))
    }

    /// Runs `work` once every chunk before `index` has been taken. Its failure ends the series.
    pub(super) async fn take<T>(
        &self,
        index: u64,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut turn = self.0.subscribe();
        let is_due = |turn: &Result<u64>| !turn.as_ref().is_ok_and(|turn| *turn < index);
        let _ = tokio::time::timeout(TURN_WAIT, turn.wait_for(is_due)).await;
        if turn.borrow().clone()? != index {
            return Err(Refusal::StaleTransfer.into());
        }
        let outcome = work.await;
        self.0.send_modify(|turn| match &outcome {
            Ok(_) => *turn = turn.clone().map(|turn| turn + 1),
            Err(error) => *turn = Err(error.clone()),
        });
        outcome
    }

    pub(super) fn take_no_more(&self) {
        self.0.send_modify(|turn| *turn = turn.clone().and(Err(Refusal::StaleTransfer.into())));
    }
}
