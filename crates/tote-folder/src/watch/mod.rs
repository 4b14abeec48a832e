//! What has changed in some folders since they were read.

#[cfg(any(test, not(target_os = "linux")))]
mod delayed;
#[cfg(target_os = "linux")]
mod inotify;

#[cfg(not(target_os = "linux"))]
pub(crate) use delayed::Watcher;
#[cfg(target_os = "linux")]
pub(crate) use inotify::{Watcher, second_look};

/// There is no watcher to check on: the pause had a whole scan.
#[cfg(not(target_os = "linux"))]
pub(crate) fn second_look<T>(_: impl FnOnce() -> T) -> Option<T> {
    None
}
