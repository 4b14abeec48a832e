//! tote's API: JSON-RPC 2.0, one message a line.
//!
//! There are only requests and answers. A viewer asks for the records after the last one it has,
//! and the answer waits until there are some, so a slow viewer holds nobody up, and one that
//! follows a chat to another machine sees no gap.

pub mod api;
mod client;
mod error;
pub mod wire;

pub use client::{Calls, Client, WeakClient};
pub use error::{Code, Context, Error, Reason, Result};
