//! Which build this is, and its source, as `build.rs` has found them.

use tote_provision::Build;

/// The workspace as a `.tar.gz`. Empty in a build from a package.
pub(crate) static SOURCE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/source.tar.gz"));

pub(crate) fn this_build() -> Build {
    Build {
        version: env!("CARGO_PKG_VERSION").into(),
        id: Some(env!("TOTE_BUILD").into()),
        store: tote_daemon::STORE_VERSION,
    }
}
