//! Listing processes and reading the uptime: all that differs between Linux and macOS.

use tote_core::Uptime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// With the pid, this tells a process from a later one that reuses the pid.
    pub started: String,
    pub name: String,
}

/// How often [`process`] may be asked during a wait. Away from Linux, each answer starts `ps`.
pub(crate) const LOOK_EVERY: std::time::Duration =
    std::time::Duration::from_millis(if cfg!(target_os = "linux") { 0 } else { 250 });

/// All processes of this machine read the same clock.
pub fn uptime() -> Uptime {
    Uptime(rustix::time::clock_gettime(os::CLOCK).try_into().unwrap_or_default())
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::time::ClockId;

    use super::{Process, Uptime};

    pub(super) const CLOCK: ClockId = ClockId::Boottime;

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

    /// `None` for a zombie too.
    pub(crate) fn process(pid: i32) -> Option<Process> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        (!matches!(*fields.first()?, "Z" | "X")).then_some(Process {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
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
            let open = std::fs::read_dir(format!("/proc/{}/fd", process.pid))
                .into_iter()
                .flatten()
                .flatten();
            let ports =
                open.filter_map(|entry| sockets.get(entry.path().read_link().ok()?.to_str()?));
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
}

#[cfg(not(target_os = "linux"))]
mod os {
    use rustix::time::ClockId;

    use super::{Process, Uptime};

    /// On macOS this one runs during sleep.
    pub(super) const CLOCK: ClockId = ClockId::Monotonic;

    /// No timer here counts the time asleep, so it may return early, and must be called again.
    pub(crate) fn sleep_until(time: Uptime) {
        std::thread::sleep(time.since(super::uptime()).min(std::time::Duration::from_millis(20)));
    }

    const COLUMNS: &str = "pid=,ppid=,pgid=,state=,lstart=,ucomm=";

    fn ps(args: &[&str]) -> String {
        let output = std::process::Command::new("/bin/ps").args(args).env("LC_ALL", "C").output();
        String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default())
            .into_owned()
    }

    fn parse(line: &str) -> Option<Process> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        (!fields.get(3)?.starts_with('Z')).then_some(Process {
            pid: fields[0].parse().ok()?,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            started: fields.get(4..9)?.join(" "),
            name: fields.get(9..)?.join(" "),
        })
    }

    pub(crate) fn processes() -> Vec<Process> {
        ps(&["-ax", "-o", COLUMNS]).lines().filter_map(parse).collect()
    }

    pub(crate) fn process(pid: i32) -> Option<Process> {
        parse(&ps(&["-p", &pid.to_string(), "-o", COLUMNS]))
    }

    pub(crate) fn using(path: &std::path::Path) -> Vec<Process> {
        let output =
            std::process::Command::new("/usr/sbin/lsof").args(["-t", "--"]).arg(path).output();
        let pids = output.map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&pids)
            .lines()
            .filter_map(|pid| process(pid.parse().ok()?))
            .collect()
    }

    pub(crate) fn command_line(pid: i32) -> String {
        ps(&["-ww", "-p", &pid.to_string(), "-o", "command="])
    }

    pub(crate) fn listening(among: &[Process]) -> Vec<(u16, i32)> {
        let mut lsof = std::process::Command::new("/usr/sbin/lsof");
        let output = lsof.args(["-nP", "-iTCP", "-sTCP:LISTEN", "-Fpn"]).output();
        let listing = output.map(|output| output.stdout).unwrap_or_default();
        let (mut pid, mut found) = (None, Vec::new());
        for line in String::from_utf8_lossy(&listing).lines() {
            match line.split_at_checked(1) {
                Some(("p", number)) => {
                    pid = among.iter().map(|p| p.pid).find(|pid| number.parse() == Ok(*pid))
                }
                Some(("n", address)) => found
                    .extend(address.rsplit(':').next().and_then(|port| port.parse().ok()).zip(pid)),
                _ => {}
            }
        }
        found
    }

    pub(crate) fn carrying(variable: &str, _among: &[Process]) -> Vec<i32> {
        let listing = ps(&["-axEww", "-o", "pid=,command="]);
        let lines =
            listing.lines().filter(|line| line.split(' ').any(|word| word.starts_with(variable)));
        lines.filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect()
    }
}

pub(crate) use os::{carrying, command_line, listening, process, processes, sleep_until, using};

pub(crate) const IS_MACOS: bool = cfg!(target_os = "macos");
