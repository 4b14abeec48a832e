//! Listing processes and reading the uptime: all that differs between Linux and macOS.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod macos;
#[cfg(any(test, not(target_os = "linux")))]
mod ps;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(not(target_os = "linux"))]
use macos as os;
pub use os::shed_brand;
pub(crate) use os::{
    brand, carrying, command_line, has_brand, listening, processes, processes_among, sleep_until,
    using,
};
use tote_core::Uptime;

pub(crate) const IS_MACOS: bool = cfg!(target_os = "macos");

/// How often [`process`] may be asked during a wait. On macOS each answer starts `ps`.
pub(crate) const LOOK_EVERY: std::time::Duration =
    std::time::Duration::from_millis(if IS_MACOS { 250 } else { 0 });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// Zero if its leader cannot be seen from here.
    pub session: i32,
    /// With the pid, this tells a process from a later one that reuses the pid.
    pub started: String,
    pub name: String,
    pub is_stopped: bool,
}

/// None for a zombie too.
pub(crate) fn process(pid: i32) -> Option<Process> {
    processes_among(&[pid]).pop()
}

/// All processes of this machine read the same clock.
pub fn uptime() -> Uptime {
    Uptime(rustix::time::clock_gettime(os::CLOCK).try_into().unwrap_or_default())
}
