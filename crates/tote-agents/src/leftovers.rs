//! Jobs that no agent tells of: processes that a tool call has left running, as with `nohup`.
//!
//! SECRETS-STAY: such a job is named after its call, or else its programs, and never by their
//! arguments.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use tote_core::Job;
use tote_core::chat::{Ending, Fact};

use crate::tree::{Branch, Marker, Tree};

/// By then a call's own processes have ended, and the next call has been reported.
const SETTLE: Duration = Duration::from_millis(300);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const CALLS_KEPT: usize = 64;
/// Programs that other programs leave running for their own convenience.
const HELPERS: [&str; 8] =
    ["git", "ssh", "ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "sccache", "watchman"];
const SHELLS: [&str; 4] = ["sh", "dash", "bash", "zsh"];

pub(crate) struct Leftovers {
    marker: Marker,
    /// The agent tells of the jobs that are its own children.
    only_orphans: bool,
    /// The newest first.
    calls: VecDeque<Call>,
    seen: HashMap<i32, Sighting>,
    /// A call has ended since the last survey, or that survey left a doubt.
    stale: bool,
    pub next_look: Option<Instant>,
}

struct Call {
    id: String,
    title: String,
    /// None once it or its turn has ended.
    running_since: Option<Instant>,
    finished: bool,
}

struct Sighting {
    branch: Branch,
    since: Instant,
    /// Once it is known to be a job.
    title: Option<String>,
}

impl Leftovers {
    pub(crate) fn new(marker: Marker, only_orphans: bool) -> Leftovers {
        let calls = VecDeque::new();
        let seen = HashMap::new();
        Leftovers { marker, only_orphans, calls, seen, stale: false, next_look: None }
    }

    /// For an agent that outlived the last daemon, which knew of these jobs.
    pub(crate) async fn recall(&mut self, jobs: &[Job], agent: Option<u32>) {
        self.calls.extend(jobs.iter().map(|job| Call {
            id: String::new(),
            title: job.title.clone(),
            running_since: None,
            finished: true,
        }));
        self.look_soon();
        // At once, or the first list of jobs would lack them.
        if !jobs.is_empty() {
            self.look(agent, true).await;
        }
    }

    /// Returns whether to look before the chat hears of `fact`, which may leave it idle.
    pub(crate) fn hear(&mut self, fact: &Fact) -> bool {
        match fact {
            Fact::ToolBegan { id, title } => {
                let known = self.calls.iter().position(|call| call.id == *id);
                let since = known.and_then(|at| self.calls.remove(at)?.running_since);
                self.calls.truncate(CALLS_KEPT - 1);
                self.calls.push_front(Call {
                    id: id.clone(),
                    title: title.clone(),
                    running_since: since.or(Some(Instant::now())),
                    finished: false,
                });
            }
            Fact::ToolEnded { id } => {
                for call in self.calls.iter_mut().filter(|call| call.id == *id) {
                    call.running_since = None;
                    call.finished = true;
                }
                self.look_soon();
            }
            Fact::TurnEnded(ending) | Fact::Rested(ending) => {
                if self.calls.iter_mut().filter_map(|call| call.running_since.take()).count() > 0 {
                    self.look_soon();
                }
                // The processes of a cancelled call may still be on their way out.
                return self.stale && *ending != Ending::Cancelled;
            }
            _ => {}
        }
        false
    }

    fn look_soon(&mut self) {
        let soon = Instant::now() + SETTLE;
        self.stale = true;
        self.next_look = Some(self.next_look.map_or(soon, |due| due.min(soon)));
    }

    pub(crate) async fn look(&mut self, agent: Option<u32>, turn_is_over: bool) {
        let marker = self.marker.clone();
        let stale = self.stale;
        let known: Vec<Branch> = self.seen.values().map(|seen| seen.branch.clone()).collect();
        let survey = move || match stale || !known.iter().all(Branch::is_alive) {
            true => Tree::new(marker, agent).branches(),
            false => known,
        };
        let mut branches = tokio::task::spawn_blocking(survey).await.unwrap_or_default();
        branches.retain(|branch| branch.is_orphan || !self.only_orphans);
        branches.retain(|branch| !branch.names.iter().all(|name| HELPERS.contains(&&**name)));

        let mut before = std::mem::take(&mut self.seen);
        self.stale = false;
        for branch in branches {
            let earlier = before.remove(&branch.top.pid);
            let (since, mut title) = earlier.map_or((Instant::now(), None), |s| (s.since, s.title));
            if title.is_none() {
                if turn_is_over || self.has_outlasted_its_call(since) {
                    title = self.title_of(&branch);
                } else {
                    self.stale = true;
                }
            }
            self.seen.insert(branch.top.pid, Sighting { branch, since, title });
        }
        self.next_look = (!self.seen.is_empty()).then(|| Instant::now() + LOOK_EVERY);
    }

    fn has_outlasted_its_call(&self, since: Instant) -> bool {
        let mut running = self.calls.iter().filter_map(|call| call.running_since);
        since.elapsed() > SETTLE && running.all(|began| began > since + SETTLE)
    }

    /// None for a child that no call explains, such as the browser of an MCP server.
    fn title_of(&self, branch: &Branch) -> Option<String> {
        let programs = || {
            let first_words = branch.names.iter().filter_map(|name| name.split(' ').next());
            first_words.filter(|name| !SHELLS.contains(name))
        };
        let named =
            self.calls.iter().rev().filter(|call| programs().any(|name| call.title.contains(name)));
        let shared_words = |call: &&Call| {
            branch.arguments.split_whitespace().filter(|word| call.title.contains(word)).count()
        };
        let by_name = named.max_by_key(shared_words);
        let unfinished = || self.calls.iter().find(|call| !call.finished && !branch.is_orphan);
        let call = by_name.or_else(unfinished).map(|call| call.title.clone());
        call.or_else(|| branch.is_orphan.then(|| branch.names.join(", ")))
    }

    pub(crate) fn jobs(&self) -> Vec<Job> {
        let mut titles: Vec<_> = self.seen.values().filter_map(|seen| seen.title.clone()).collect();
        titles.sort();
        titles.dedup();
        titles.into_iter().map(|title| Job { title }).collect()
    }
}
