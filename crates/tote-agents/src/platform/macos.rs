//! Processes, from `ps` and `lsof`.

use rustix::process::{Pid, getsid};
use rustix::time::ClockId;

use super::{Process, Uptime, process};

/// On macOS this one runs during sleep.
pub(super) const CLOCK: ClockId = ClockId::Monotonic;

/// No timer here counts the time asleep, so it may return early, and must be called again.
pub(crate) fn sleep_until(time: Uptime) {
    std::thread::sleep(time.since(super::uptime()).min(std::time::Duration::from_millis(20)));
}

fn ps(args: &[&str]) -> String {
    let mut command = std::process::Command::new("/bin/ps");
    // A start time must read the same after the laptop has crossed a time zone.
    let output = command.args(args).env("LC_ALL", "C").env("TZ", "UTC").output();
    String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).into_owned()
}

/// Apple's `ps` shows no session, so the system is asked.
fn listed(selection: &[&str]) -> Vec<Process> {
    let session = |pid| getsid(Pid::from_raw(pid)).map_or(0, |leader| leader.as_raw_pid());
    let all = super::ps::processes(&ps(&[selection, &["-o", super::ps::COLUMNS]].concat()));
    all.into_iter().map(|process| Process { session: session(process.pid), ..process }).collect()
}

pub(crate) fn processes() -> Vec<Process> {
    listed(&["-ax"])
}

pub(crate) fn processes_among(pids: &[i32]) -> Vec<Process> {
    let pids: Vec<String> = pids.iter().map(ToString::to_string).collect();
    if pids.is_empty() { Vec::new() } else { listed(&["-p", &pids.join(",")]) }
}

pub(crate) fn using(path: &std::path::Path) -> Vec<Process> {
    let output = std::process::Command::new("/usr/sbin/lsof").args(["-t", "--"]).arg(path).output();
    let pids = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&pids).lines().filter_map(|pid| process(pid.parse().ok()?)).collect()
}

pub(crate) fn command_line(pid: i32) -> String {
    ps(&["-ww", "-p", &pid.to_string(), "-o", "command="])
}

pub(crate) fn listening(among: &[Process]) -> Vec<(u16, i32)> {
    let mut lsof = std::process::Command::new("/usr/sbin/lsof");
    let output = lsof.args(["-nP", "-iTCP", "-sTCP:LISTEN", "-Fpn"]).output();
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    let mut pid = None;
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(&listing).lines() {
        match line.split_at_checked(1) {
            Some(("p", number)) => {
                pid = among.iter().map(|p| p.pid).find(|pid| number.parse() == Ok(*pid))
            }
            Some(("n", address)) => {
                found.extend(address.rsplit(':').next().and_then(|port| port.parse().ok()).zip(pid))
            }
            _ => {}
        }
    }
    found
}

pub(crate) fn carrying(variable: &str, _among: &[Process]) -> Vec<i32> {
    super::ps::carrying(&ps(&["-axEww", "-o", "pid=,command="]), variable)
}

/// macOS lets no process set or read another's limits.
pub(crate) fn brand(_pid: i32, _number: u64) {}

pub(crate) fn has_brand(_pid: i32, _number: u64) -> bool {
    false
}

pub fn shed_brand() {}
