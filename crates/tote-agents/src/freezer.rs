//! The freezer: a small process beside a covered chat's agent, which stops all of the agent's
//! processes at a deadline. The daemon only extends that deadline, so it holds without the daemon.
//!
//! The daemon gives its order in a file, which it replaces whole. Without one there is no deadline.
//! A second file exists while the processes are frozen.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tote_core::Uptime;

use crate::platform::{sleep_until, uptime};
use crate::tree::{Marker, Tree};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Each look at frozen processes is a survey of all that the machine has.
const LOOK_AT_FROZEN_EVERY: Duration = Duration::from_millis(250);
/// A process may have been starting another as it was stopped, so the first looks come quickly.
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// For a new process to take the lock, or an old one to leave it.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// A freezer outlives an upgrade: add to this, and change nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    /// None for at once.
    deadline: Option<Uptime>,
    markers: Vec<String>,
}

/// One chat's freezer, as the daemon sees it.
pub struct Freezer {
    order: PathBuf,
    tote: PathBuf,
}

impl Freezer {
    pub fn new(order: PathBuf, tote: PathBuf) -> Freezer {
        Freezer { order, tote }
    }

    /// Has the processes of these launches frozen from `deadline` on, or at once.
    pub fn set(&self, deadline: Option<Uptime>, launches: &[Marker]) -> io::Result<()> {
        let markers = launches.iter().map(|marker| marker.0.clone()).collect();
        let draft = self.order.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&Order { deadline, markers })?)?;
        fs::rename(draft, &self.order)?;
        if lock(&self.order)?.is_some() {
            let mut command = std::process::Command::new(&self.tote);
            command.arg("freeze").arg(&self.order).env_clear().envs(crate::env::current());
            command.current_dir("/").process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            tokio::process::Command::from(command).spawn()?;
        }
        Ok(())
    }

    /// Returns once an order to freeze has been carried out, and never if there is none.
    pub async fn frozen(&self) {
        while !frozen_mark(&self.order).exists() {
            tokio::time::sleep(FIRST_LOOK).await;
        }
    }

    /// Thaws what is frozen.
    pub fn dismiss(&self) {
        let _ = fs::remove_file(&self.order);
    }
}

fn frozen_mark(order: &Path) -> PathBuf {
    order.with_extension("frozen")
}

/// None if a freezer has it.
fn lock(order: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(order.with_extension("lock"))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// `tote freeze`: obeys the file `order` until that is gone, or all that it has frozen is.
pub fn freeze(order: &Path) -> io::Result<()> {
    // An order may come between the last look and letting go of the lock.
    while order.exists() {
        let give_up_at = uptime() + LOCK_WAIT;
        let held = loop {
            match lock(order)? {
                Some(held) => break held,
                None if uptime() > give_up_at => return Ok(()),
                None => std::thread::sleep(FIRST_LOOK),
            }
        };
        let last = Watch::new(order).obey(order)?;
        drop(held);
        if last.is_some() && last == read(order)? {
            break;
        }
    }
    Ok(())
}

fn read(order: &Path) -> io::Result<Option<Order>> {
    match fs::read(order) {
        Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

struct Watch {
    mark: PathBuf,
    /// Surveyed at each new order, so that the deadline finds most processes known.
    trees: BTreeMap<String, Tree>,
    /// How long to wait before stopping them again. None while they run.
    frozen: Option<Duration>,
}

impl Watch {
    /// It thaws what an earlier freezer has left frozen, when the time comes.
    fn new(order: &Path) -> Watch {
        let mark = frozen_mark(order);
        Watch { frozen: mark.exists().then_some(FIRST_LOOK), mark, trees: BTreeMap::new() }
    }

    /// Returns the last order, unless it has been withdrawn.
    fn obey(mut self, file: &Path) -> io::Result<Option<Order>> {
        let mut last = None;
        while let Some(order) = read(file)? {
            let deadline = order.deadline.filter(|deadline| uptime() < *deadline);
            match deadline {
                Some(deadline) => {
                    if last.as_ref() != Some(&order) {
                        self.survey(&order);
                    }
                    self.thaw();
                    sleep_until(deadline.min(uptime() + LOOK_EVERY));
                }
                None => {
                    self.signal(Signal::STOP);
                    self.survey(&order);
                    self.signal(Signal::STOP);
                    if self.frozen.is_none() {
                        // A full disk must not end the freezer.
                        let _ = File::create(&self.mark);
                    }
                    if self.trees.values().all(Tree::is_empty) {
                        return Ok(Some(order));
                    }
                    let wait =
                        self.frozen.map_or(FIRST_LOOK, |wait| LOOK_AT_FROZEN_EVERY.min(wait * 2));
                    sleep_until(uptime() + *self.frozen.insert(wait));
                }
            }
            last = Some(order);
        }
        self.thaw();
        Ok(None)
    }

    fn survey(&mut self, order: &Order) {
        for marker in &order.markers {
            self.trees.entry(marker.clone()).or_insert(Tree::new(Marker(marker.clone()), None));
        }
        self.trees.values_mut().for_each(Tree::survey);
        self.trees.retain(|_, tree| !tree.is_empty());
    }

    fn thaw(&mut self) {
        if self.frozen.take().is_some() {
            let _ = fs::remove_file(&self.mark);
            self.signal(Signal::CONT);
        }
    }

    fn signal(&self, signal: Signal) {
        self.trees.values().for_each(|tree| tree.signal(signal));
    }
}
