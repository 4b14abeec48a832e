//! A third party between a sender and a receiver, which may be on two other machines.

use std::convert::Infallible;

use tote_link::{Packed, Stream, receive, send};

use crate::error::Result;
use crate::messages::Chunk;

/// What one message has added.
pub struct Carried {
    pub bytes: u64,
    /// How much of the folder's files those stand for.
    pub file_bytes: u64,
}

/// Passes messages on until either stream ends. It reads each one whole, so an end can send one
/// before the other has been asked to read it.
pub async fn relay(
    mut sender: Stream,
    mut receiver: Stream,
    count: impl Fn(Carried),
) -> Result<Infallible> {
    let held: Packed = receive(&mut receiver).await?;
    count(Carried { bytes: held.bytes(), file_bytes: 0 });
    send(&mut sender, &held).await?;
    drop(held);
    loop {
        let chunk: Chunk = receive(&mut sender).await?;
        count(Carried { bytes: chunk.pieces.bytes(), file_bytes: chunk.file_bytes });
        send(&mut receiver, &chunk).await?;
    }
}
