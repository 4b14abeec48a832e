//! NO-STRAYS: finding and ending everything that an agent started.
//!
//! Agents run their tools in new process sessions, so a group signal misses them. Each launch has a
//! random marker in its environment instead, and on Linux a brand made from it. A process is
//! signalled only if it has either, or was seen to descend from one that does, and its start time
//! still matches.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde::{Deserialize, Serialize};
use tote_core::ChatId;

use crate::env::Env;
use crate::platform::{self, Process};

pub(crate) const MARKER_VARIABLE: &str = "TOTE_LAUNCH";
const TERM_GRACE: Duration = Duration::from_secs(2);
/// A process stuck in the kernel survives even SIGKILL.
const GIVE_UP: Duration = Duration::from_secs(10);
/// For git to remove its lock files.
const GIT_GRACE: Duration = Duration::from_secs(1);
/// A move's pause waits for an exit, so the first looks come quickly.
const QUICK_POLL: Duration = Duration::from_micros(500);
const SLOW_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker(pub String);

impl Marker {
    pub fn random() -> Marker {
        Marker(uuid::Uuid::new_v4().simple().to_string())
    }

    /// `env`, such that whatever runs in it can be found again.
    pub fn on(&self, mut env: Env) -> Env {
        env.insert(MARKER_VARIABLE.into(), self.0.clone());
        env
    }

    /// Far above any limit that a person would set.
    fn brand(&self) -> Option<u64> {
        let bits = u64::from_str_radix(self.0.get(..15)?, 16).ok()?;
        Some(1 << 62 | bits)
    }
}

/// An agent's own process. Where its environment cannot be read, only this leads to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pid: i32,
    started: String,
}

impl Root {
    /// `pid` has just been vouched for by the agent's host. What it starts from now on can be found
    /// even with no environment and no parent.
    pub fn claim(marker: &Marker, pid: u32) -> Option<Root> {
        let mut tree = Tree::new(marker.clone(), Some(pid));
        tree.add_descendants(platform::processes());
        let brand = marker.brand()?;
        for process in &tree.known {
            platform::brand(process.pid, brand);
        }
        tree.root.map(|Process { pid, started, .. }| Root { pid, started })
    }
}

#[derive(Clone, Debug)]
pub struct Tree {
    /// `NAME=VALUE`, in the environment of each process that it begins with.
    variable: String,
    brand: Option<u64>,
    root: Option<Process>,
    known: Vec<Process>,
}

/// A process that a tool call started, with all below it.
#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub top: Process,
    /// Its parent has ended.
    pub is_orphan: bool,
    pub names: Vec<String>,
    /// Of the topmost process. They serve to tell which call began it, and are never stored.
    pub arguments: String,
}

impl Branch {
    pub(crate) fn is_alive(&self) -> bool {
        alive(&self.top)
    }
}

impl Tree {
    pub fn new(marker: Marker, root_pid: Option<u32>) -> Tree {
        let root = root_pid.and_then(|pid| platform::process(pid as i32));
        Tree {
            variable: format!("{MARKER_VARIABLE}={}", marker.0),
            brand: marker.brand(),
            known: root.iter().cloned().collect(),
            root,
        }
    }

    /// Adds the agent's own process, if that is still there.
    pub fn include(&mut self, root: &Root) {
        self.known.extend(platform::process(root.pid).filter(|now| now.started == root.started));
    }

    /// The ports on which a chat's tools and shells listen, each with a process's name. It blocks.
    pub fn ports_of(chat: &ChatId, agent_pid: Option<u32>) -> BTreeMap<u16, String> {
        let mut tree = Tree::new(Marker::random(), agent_pid);
        for name in ["TOTE_CHAT", crate::env::EXEC_VARIABLE] {
            tree.variable = format!("{name}={chat}");
            tree.survey();
        }
        // An agent has servers of its own, which are not for people.
        tree.known
            .retain(|process| tree.root.as_ref().is_none_or(|agent| agent.group != process.group));
        let name = |pid| {
            tree.known.iter().find(|process| process.pid == pid).map(|process| process.name.clone())
        };
        platform::listening(&tree.known)
            .into_iter()
            .filter_map(|(port, pid)| Some((port, name(pid)?)))
            .collect()
    }

    /// Notes who is in the tree. A tool that cleared its environment can be found only through its
    /// parent, so this is worth doing before anything makes that parent exit.
    pub(crate) fn survey(&mut self) {
        let mut others = platform::processes();
        others.retain(|process| process.pid != std::process::id() as i32);
        let marked = platform::carrying(&self.variable, &others);
        let known = std::mem::take(&mut self.known);
        // One that has its parent in its own session is found through that parent.
        let sessions: BTreeMap<i32, i32> = others.iter().map(|p| (p.pid, p.session)).collect();
        let is_branded = |p: &Process| {
            (p.parent == 1 || sessions.get(&p.parent) != Some(&p.session))
                && self.brand.is_some_and(|brand| platform::has_brand(p.pid, brand))
                && !is_daemon(p)
        };
        let ours = |p: &mut Process| {
            marked.contains(&p.pid) || known.iter().any(|k| same(k, p)) || is_branded(p)
        };
        self.known = others.extract_if(.., ours).collect();
        self.add_descendants(others);
    }

    fn add_descendants(&mut self, mut others: Vec<Process>) {
        let mut found = std::mem::take(&mut self.known);
        while !found.is_empty() {
            let is_child =
                |p: &mut Process| found.iter().any(|f| f.pid == p.parent) && !is_daemon(p);
            let children = others.extract_if(.., is_child).collect();
            self.known.append(&mut std::mem::replace(&mut found, children));
        }
    }

    /// What is not the agent itself: its tools run in process sessions of their own. It blocks.
    pub(crate) fn branches(mut self) -> Vec<Branch> {
        self.survey();
        let Some(root) = &self.root else { return Vec::new() };
        let parent =
            |process: &Process| self.known.iter().find(|known| known.pid == process.parent);
        let mut branches: Vec<Branch> = Vec::new();
        for process in &self.known {
            let line = std::iter::successors(Some(process), |process| parent(process));
            let is_apart = |p: &&Process| {
                p.session != root.session || (parent(p).is_none() && p.pid != root.pid)
            };
            let Some(top) = line.take(self.known.len()).filter(is_apart).last() else { continue };
            match branches.iter_mut().find(|branch| branch.top.pid == top.pid) {
                Some(branch) if branch.names.contains(&process.name) => {}
                Some(branch) => branch.names.push(process.name.clone()),
                None => branches.push(Branch {
                    top: top.clone(),
                    is_orphan: parent(top).is_none(),
                    names: vec![process.name.clone()],
                    arguments: platform::command_line(top.pid),
                }),
            }
        }
        branches
    }

    /// Whether the root had children at the last survey, and all of them are gone.
    pub(crate) fn has_lost_its_children(&self) -> bool {
        let is_child = |p: &&Process| self.root.as_ref().is_some_and(|root| root.pid == p.parent);
        let mut children = self.known.iter().filter(is_child).peekable();
        children.peek().is_some() && !children.any(alive)
    }

    /// Ends them all, TERM then KILL. Returns the names of those that were not the agent itself;
    /// never their arguments, which may hold secrets.
    pub async fn end(self) -> Vec<String> {
        tokio::task::spawn_blocking(|| self.end_blocking()).await.unwrap_or_default()
    }

    /// Signals those that the last survey found, if they are still there.
    pub(crate) fn signal(&self, signal: Signal) {
        for pid in self.living().iter().filter_map(|p| Pid::from_raw(p.pid)) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Those that the last survey found, as they are now.
    fn living(&self) -> Vec<Process> {
        let now = platform::processes_among(&self.known.iter().map(|p| p.pid).collect::<Vec<_>>());
        let current = |known: &Process| now.iter().find(|p| same(p, known)).cloned();
        self.known.iter().filter_map(current).collect()
    }

    /// If so they have started nothing since the last survey, and none has ended.
    pub(crate) fn is_all_stopped(&self) -> bool {
        self.living().iter().filter(|process| process.is_stopped).count() == self.known.len()
    }

    /// Stops them all, as a sleep would, or lets them run again.
    pub fn set_frozen(&mut self, frozen: bool) {
        self.survey();
        self.signal(if frozen { Signal::STOP } else { Signal::CONT });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Ends a tree that is frozen. A TERM would act only if they were let run again.
    pub async fn kill(mut self) {
        let kill = move || {
            self.survey();
            self.end_git();
            // From the leaves up: the system thaws a process group that has lost its parent.
            self.known.reverse();
            self.signal(Signal::KILL);
        };
        let _ = tokio::task::spawn_blocking(kill).await;
    }

    /// Once thawed with a TERM waiting, git only removes its lock files and exits.
    fn end_git(&self) {
        let mut git = self.clone();
        git.known.retain(|process| process.name == "git");
        git.signal(Signal::TERM);
        let began = Instant::now();
        while !git.living().is_empty() && began.elapsed() < GIT_GRACE {
            // Again and again, because the freezer stops whatever runs.
            git.signal(Signal::CONT);
            rest_after_waiting(began.elapsed());
        }
    }

    /// Signal 0 is cheap everywhere, but takes a zombie for a process.
    fn await_exits(&self, deadline: Instant) {
        let exists =
            |p: &&Process| Pid::from_raw(p.pid).is_some_and(|pid| test_kill_process(pid).is_ok());
        let began = Instant::now();
        let mut looked = began;
        while Instant::now() < deadline {
            let mut left = self.known.iter().filter(exists);
            let any_left = if looked.elapsed() >= platform::LOOK_EVERY {
                looked = Instant::now();
                left.any(alive)
            } else {
                left.next().is_some()
            };
            if !any_left {
                return;
            }
            rest_after_waiting(began.elapsed());
        }
    }

    fn end_blocking(mut self) -> Vec<String> {
        let began = Instant::now();
        self.survey();
        // An agent may give each MCP server a group of its own, but keeps it in its session.
        let is_tool = |p: &&Process| {
            let is_orphan = !self.known.iter().any(|known| known.pid == p.parent);
            let is_apart =
                |root: &Process| root.group != p.group && (root.session != p.session || is_orphan);
            self.root.as_ref().is_some_and(is_apart)
        };
        let mut names: Vec<String> =
            self.known.iter().filter(is_tool).map(|p| p.name.clone()).collect();
        while !self.known.is_empty() && began.elapsed() < GIVE_UP {
            let (signal, until) = match began.elapsed() < TERM_GRACE {
                true => (Signal::TERM, TERM_GRACE),
                false => (Signal::KILL, began.elapsed() + Duration::from_millis(100)),
            };
            self.signal(signal);
            self.await_exits(began + until);
            self.survey();
        }
        if !self.known.is_empty() {
            tracing::error!("these processes survived SIGKILL: {:?}", self.known);
        }
        names.sort();
        names.dedup();
        names.truncate(20);
        names
    }
}

fn rest_after_waiting(so_far: Duration) {
    std::thread::sleep((so_far / 50).clamp(QUICK_POLL, SLOW_POLL));
}

/// An agent that runs `tote` may start a daemon, which is not the agent's to take down with it.
fn is_daemon(process: &Process) -> bool {
    process.name == "tote" && process.group == process.pid
}

fn same(a: &Process, b: &Process) -> bool {
    a.pid == b.pid && a.started == b.started
}

fn alive(process: &Process) -> bool {
    platform::process(process.pid).is_some_and(|now| same(&now, process))
}
