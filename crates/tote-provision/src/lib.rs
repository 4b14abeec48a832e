//! Makes containers and pods with the user's own engine, and puts tote on a machine.
//!
//! It knows nothing of chats. When to make or remove something is for the daemon to say.

mod build;
mod container;
mod engine;
mod identity;
mod install;
mod kubernetes;
mod prebuilt;
mod process;

pub use build::Build;
pub use engine::{Engine, Instance};
pub use identity::{SET_GIT_IDENTITY, git_identity};
pub use install::{Installed, Shell, Supply, Survey, with_path};
pub use process::text_input;
