//! Processes, from `/proc`.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use rustix::time::ClockId;

use super::{Process, Uptime};

pub(super) const CLOCK: ClockId = ClockId::Boottime;
/// A flag in `stat`. Such threads are often most of the list, and no agent starts one.
const KERNEL_THREAD: u32 = 0x0020_0000;

/// It returns as soon as the machine wakes, if `time` has passed meanwhile.
pub(crate) fn sleep_until(time: Uptime) {
    if let Ok(time) = time.0.try_into() {
        let _ = rustix::thread::clock_nanosleep_absolute(CLOCK, &time);
    }
}

pub(crate) fn processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| process(entry.file_name().to_str()?.parse().ok()?)).collect()
}

pub(crate) fn processes_among(pids: &[i32]) -> Vec<Process> {
    pids.iter().copied().filter_map(process).collect()
}

fn process(pid: i32) -> Option<Process> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    let is_the_kernels = fields.get(6)?.parse::<u32>().ok()? & KERNEL_THREAD != 0;
    (!is_the_kernels && !matches!(fields[0], "Z" | "X")).then_some(Process {
        pid,
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        is_stopped: matches!(fields[0], "T" | "t"),
        started: (*fields.get(19)?).to_owned(),
        name: name.to_owned(),
    })
}

/// The processes that have `path` open, or work in it.
pub(crate) fn using(path: &std::path::Path) -> Vec<Process> {
    let uses = |process: &Process| {
        let own = std::path::PathBuf::from(format!("/proc/{}", process.pid));
        let open = std::fs::read_dir(own.join("fd"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        open.chain([own.join("cwd")])
            .any(|link| link.read_link().is_ok_and(|target| target == path))
    };
    processes().into_iter().filter(uses).collect()
}

pub(crate) fn command_line(pid: i32) -> String {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).replace('\0', " ")
}

/// The TCP ports on which these processes listen, each with its process's id.
pub(crate) fn listening(among: &[Process]) -> Vec<(u16, i32)> {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    let socket = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
        (*fields.get(3)? == LISTEN).then_some((format!("socket:[{}]", fields.get(9)?), port))
    };
    let sockets: std::collections::HashMap<String, u16> =
        tables.iter().flatten().flat_map(|table| table.lines()).filter_map(socket).collect();
    let mut found = Vec::new();
    for process in among {
        let open =
            std::fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
        let ports = open.filter_map(|entry| sockets.get(entry.path().read_link().ok()?.to_str()?));
        found.extend(ports.map(|port| (*port, process.pid)));
    }
    found
}

pub(crate) fn carrying(variable: &str, among: &[Process]) -> Vec<i32> {
    let carries = |pid: &i32| {
        let environ = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environ.split(|byte| *byte == 0).any(|entry| entry.starts_with(variable.as_bytes()))
    };
    among.iter().map(|process| process.pid).filter(carries).collect()
}

/// Marks a process and all that it starts from now on, in a way that `env -i` does not clear. The
/// mark is the limit on file locks, which is inherited and which Linux does not enforce.
pub(crate) fn brand(pid: i32, number: u64) {
    let limit = Rlimit { current: Some(number), ..getrlimit(Resource::Locks) };
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = prlimit(Some(pid), Resource::Locks, limit);
    }
}

pub(crate) fn has_brand(pid: i32, number: u64) -> bool {
    let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    values.and_then(|values| values.split_whitespace().next()?.parse().ok()) == Some(number)
}

/// For a daemon, which outlives the agent that may have started it.
pub fn shed_brand() {
    let limit = getrlimit(Resource::Locks);
    let _ = setrlimit(Resource::Locks, Rlimit { current: limit.maximum, ..limit });
}
