//! Stands in for the daemon's clocks. Time passes only when every task waits for it, and then at
//! once.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;
use tote_core::{Moment, Uptime};

/// Earlier than any runtime's clock begins.
static BOOT: LazyLock<(Instant, SystemTime)> = LazyLock::new(|| {
    const AGO: Duration = Duration::from_secs(60);
    (Instant::now() - AGO, SystemTime::now() - AGO)
});

pub(crate) fn uptime() -> Uptime {
    Uptime(tokio::time::Instant::now().into_std() - BOOT.0)
}

pub(crate) fn now() -> Moment {
    (BOOT.1 + uptime().0).into()
}

/// The runtime's clock stands still for as long as one of its blocking tasks runs.
pub(crate) async fn answer_of_thread<T: Send + 'static>(answer: oneshot::Receiver<T>) -> Option<T> {
    tokio::task::spawn_blocking(|| answer.blocking_recv().ok()).await.ok()?
}
