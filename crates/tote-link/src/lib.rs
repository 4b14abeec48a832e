//! A link between two machines, over any pair of pipes.
//!
//! The side that dials sends `hello` as a line of JSON-RPC. After the answer, all is yamux: one
//! stream carries the requests, and the others carry bulk data, which a request names by number.
//!
//! FAR-SIDE-IS-A-GUEST: only the side that dialled opens streams.

mod dialled;
mod dialling;
mod message;
mod pulse;
mod streams;

use std::time::Duration;

pub use dialled::{Inbound, serve};
pub use dialling::{Connection, alongside};
pub use message::{Error, Packed, receive, send};
pub use streams::{Acceptor, Opener, Stream, StreamId, Traffic, compressed};

/// Each side sends something at least this often.
pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);
/// With no byte for this long, a link counts as dead. A slow answer is no silence.
pub const SILENCE: Duration = Duration::from_secs(30);
