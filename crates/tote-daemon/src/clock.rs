//! The daemon's clocks. In its tests they follow the runtime's, which then skips every wait.

use tokio::sync::oneshot;
pub(crate) use tote_agents::uptime;
use tote_core::Moment;

pub(crate) fn now() -> Moment {
    std::time::SystemTime::now().into()
}

/// Waits for work on a thread that the runtime does not know of. None if that thread is gone.
pub(crate) async fn answer_of_thread<T>(answer: oneshot::Receiver<T>) -> Option<T> {
    answer.await.ok()
}
