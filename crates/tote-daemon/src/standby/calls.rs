//! Asking a standby, and asking again.

use std::time::Duration;

use tokio::time::sleep;
use tote_link::Connection;
use tote_rpc::api::Request;
use tote_rpc::{Error, Result};

use crate::chats::will_pass;
use crate::clock::uptime;

/// A link that died with its network must be dialled again well before the chat freezes.
const LINK_SILENCE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const RETRY_OUTAGE_EVERY: Duration = Duration::from_secs(5);
const RETRY_REFUSAL_EVERY: Duration = Duration::from_secs(60);

pub(crate) async fn call<R: Request>(standby: &Connection, request: &R) -> Result<R::Reply> {
    standby.call_unless_silent_for(LINK_SILENCE, request).await
}

pub(crate) fn retry_delay(error: &Error, failures: u32) -> Duration {
    let longest = if will_pass(error) { RETRY_OUTAGE_EVERY } else { RETRY_REFUSAL_EVERY };
    longest.min(FIRST_RETRY * 2u32.pow(failures.min(10)))
}

/// Rests for `period` at most. All who rest so wake together, and thus share one dial.
pub(super) async fn rest_in_step(period: Duration) {
    let passed = uptime().0.as_nanos() % period.as_nanos();
    sleep(period - Duration::from_nanos_u128(passed)).await;
}
