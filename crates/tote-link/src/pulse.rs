//! Telling a slow link from a dead one.

use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio_util::io::InspectReader;

/// Tells when bytes come, on whichever stream.
#[derive(Clone)]
pub(crate) struct Pulse(watch::Receiver<()>);

impl Pulse {
    pub(crate) fn of<R: AsyncRead + Unpin>(from: R) -> (impl AsyncRead + Unpin, Pulse) {
        let (heard, pulse) = watch::channel(());
        (InspectReader::new(from, move |_: &[u8]| heard.send_replace(())), Pulse(pulse))
    }

    /// Returns once no byte has come for `limit`.
    pub(crate) async fn silence(mut self, limit: Duration) {
        while let Ok(heard) = tokio::time::timeout(limit, self.0.changed()).await {
            if heard.is_err() {
                // The link has ended, which its reader reports.
                std::future::pending::<()>().await;
            }
        }
    }
}
