//! Hears that the machine is about to sleep, and holds that up for a moment: through logind on
//! Linux, and through IOKit on macOS.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;

use std::io;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

/// How long the system can be counted on to wait.
pub const GRACE: Duration = os::GRACE;

pub enum Power {
    /// The machine sleeps once this is dropped, or the system has lost patience.
    AboutToSleep(Delay),
    Awake,
}

pub struct Delay {
    _until_dropped: oneshot::Sender<()>,
}

impl Delay {
    /// The receiver hears when it is dropped.
    pub fn new() -> (Delay, oneshot::Receiver<()>) {
        let (held, dropped) = oneshot::channel();
        (Delay { _until_dropped: held }, dropped)
    }
}

/// Reports to `events` for as long as they are read. Fails where the system gives no notice.
pub async fn watch(events: mpsc::Sender<Power>) -> io::Result<()> {
    os::watch(events).await
}

/// False where there is no lid, or the system does not say.
pub async fn is_lid_shut() -> bool {
    let asking = tokio::time::timeout(Duration::from_secs(2), os::is_lid_shut());
    asking.await.ok().flatten().unwrap_or(false)
}
