//! Passing a round's chunks from one end to the other, with as many on their way as fill the link.

use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tote_rpc::Result;

use super::protocol::Chunk;

const MIN_WINDOW: usize = 2;
const MAX_WINDOW: usize = 32;
/// Other requests wait behind the chunks. One that takes this much longer than the quickest has
/// stood in a queue, so the window shrinks.
const MAX_QUEUEING: Duration = Duration::from_millis(80);

/// `read` gives None after the round's last chunk.
pub(super) async fn carry<Reading, Writing>(
    read: impl Fn() -> Reading,
    write: impl Fn(Chunk) -> Writing,
) -> Result<()>
where
    Reading: Future<Output = Result<Option<Chunk>>>,
    Writing: Future<Output = Result<()>>,
{
    let (read, write) = (&read, &write);
    // How long it took, or None at the round's end.
    let carry_one = |began: Instant| async move {
        let Some(chunk) = read().await? else { return Ok(None) };
        let is_last = chunk.last;
        write(chunk).await.map(|()| (!is_last).then(|| began.elapsed()))
    };
    let (mut on_their_way, mut window) = (FuturesUnordered::new(), MIN_WINDOW);
    let (mut quickest, mut ended) = (Duration::MAX, false);
    loop {
        while !ended && on_their_way.len() < window {
            on_their_way.push(carry_one(Instant::now()));
        }
        let Some(carried) = on_their_way.next().await else { return Ok(()) };
        let Some(took) = carried? else {
            ended = true;
            continue;
        };
        quickest = quickest.min(took);
        window = match took > quickest + MAX_QUEUEING {
            true => MIN_WINDOW.max(window - 1),
            false => MAX_WINDOW.min(window + 1),
        };
    }
}
