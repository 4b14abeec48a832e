//! The freezer: a small process beside a covered chat's agent, which stops all of the agent's
//! processes at a deadline. The daemon only extends that deadline, so it holds without the daemon.
//!
//! The daemon gives its order in a file, which it replaces whole. Without one there is no deadline.
//! A second file exists while the processes are frozen. It holds the order that has been obeyed, or
//! nothing, as on a full disk. Meanwhile the freezer rests, and a new order rings its socket.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tote_core::Uptime;

use crate::platform::{sleep_until, uptime};
use crate::tree::{Marker, Root, Tree};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Something else may have let frozen processes run, or ended them.
const CHECK_FROZEN_EVERY: Duration = Duration::from_secs(1);
/// A process may have been starting another as it was stopped, so the first looks come quickly.
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// Those looks list all processes, until they are so far apart.
const SETTLED_AFTER: Duration = Duration::from_millis(400);
/// For a new process to take the lock, or an old one to leave it.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// A freezer outlives an upgrade: add to this, and change nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    /// None for at once.
    deadline: Option<Uptime>,
    markers: Vec<String>,
    /// By marker.
    #[serde(default)]
    roots: BTreeMap<String, Root>,
    /// Tells it from an earlier order that said the same.
    #[serde(default)]
    given: Uptime,
    #[serde(default)]
    bell: PathBuf,
}

/// One chat's freezer, as the daemon sees it.
pub struct Freezer {
    order: PathBuf,
    bell: PathBuf,
    tote: PathBuf,
}

impl Freezer {
    pub fn new(order: PathBuf, sockets: &Path, tote: PathBuf) -> Freezer {
        let chat = order.file_name().unwrap_or_default().to_string_lossy();
        Freezer { bell: sockets.join(format!("bell-{chat:.16}")), order, tote }
    }

    /// Has the processes of these launches frozen from `deadline` on, or at once.
    pub fn set(
        &self,
        deadline: Option<Uptime>,
        launches: &[(Marker, Option<Root>)],
    ) -> io::Result<()> {
        let markers = launches.iter().map(|(marker, _)| marker.0.clone()).collect();
        let roots =
            launches.iter().filter_map(|(marker, root)| Some((marker.0.clone(), root.clone()?)));
        let order = Order {
            deadline,
            markers,
            roots: roots.collect(),
            given: uptime(),
            bell: self.bell.clone(),
        };
        let draft = self.order.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&order)?)?;
        fs::rename(draft, &self.order)?;
        self.ring();
        if lock(&self.order)?.is_some() {
            let mut command = std::process::Command::new(&self.tote);
            command.arg("freeze").arg(&self.order).env_clear().envs(crate::env::current());
            command.current_dir("/").process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            tokio::process::Command::from(command).spawn()?;
        }
        Ok(())
    }

    /// Returns once the latest order has frozen the processes, and never if it does not.
    pub async fn frozen(&self) {
        let is_obeyed = |mark: Vec<u8>| {
            let latest = read(&self.order).ok().flatten();
            mark.is_empty() || (latest.is_some() && serde_json::from_slice(&mark).ok() == latest)
        };
        while !fs::read(frozen_mark(&self.order)).is_ok_and(is_obeyed) {
            tokio::time::sleep(FIRST_LOOK).await;
        }
    }

    /// When it stopped the processes that it keeps frozen. None if it found none.
    pub fn stopped_at(&self) -> Option<SystemTime> {
        stopped_mark(&self.order).metadata().and_then(|meta| meta.modified()).ok()
    }

    /// Thaws what is frozen, also if the freezer has died.
    pub fn dismiss(&self) {
        let Ok(Some(last)) = read(&self.order) else { return };
        let _ = fs::remove_file(&self.order);
        self.ring();
        if frozen_mark(&self.order).exists()
            && let Ok(Some(_alone)) = lock(&self.order)
        {
            let mut watch = Watch::new(&self.order);
            watch.survey(&last);
            watch.thaw();
        }
        let _ = fs::remove_file(stopped_mark(&self.order));
    }

    /// Unheard, an order is found at the next check.
    fn ring(&self) {
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(&[0], &self.bell)
        });
    }
}

fn frozen_mark(order: &Path) -> PathBuf {
    order.with_extension("frozen")
}

fn stopped_mark(order: &Path) -> PathBuf {
    order.with_extension("stopped")
}

/// None if a freezer has it.
fn lock(order: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(order.with_extension("lock"))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// `tote freeze`: obeys the file `order` until that is gone, or all that it has frozen is.
pub fn freeze(order: &Path) -> io::Result<()> {
    // ONE-OWNER: it does not end before the agent does, though it is asked to.
    let is_asked_to_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_asked_to_end.clone())?;
    }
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
        let last = Watch::new(order).obey(order, &is_asked_to_end)?;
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
    /// None while they run.
    frozen: Option<Frozen>,
}

struct Frozen {
    /// Until the next look.
    wait: Duration,
    bell: Option<Bell>,
}

impl Frozen {
    fn just_now() -> Frozen {
        Frozen { wait: FIRST_LOOK, bell: None }
    }

    /// Unlike the wait for a deadline, it may go on after the machine wakes.
    fn rest(&mut self) {
        match &self.bell {
            Some(Bell { socket, .. }) if socket.set_read_timeout(Some(self.wait)).is_ok() => {
                let _ = socket.recv(&mut [0]);
            }
            Some(_) | None => std::thread::sleep(self.wait),
        }
        self.wait = CHECK_FROZEN_EVERY.min(self.wait * 2);
    }
}

struct Bell {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Bell {
    fn at(path: &Path) -> Option<Bell> {
        let _ = fs::remove_file(path);
        UnixDatagram::bind(path).ok().map(|socket| Bell { socket, path: path.into() })
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Watch {
    /// It thaws what an earlier freezer has left frozen, when the time comes.
    fn new(order: &Path) -> Watch {
        let mark = frozen_mark(order);
        Watch { frozen: mark.exists().then(Frozen::just_now), mark, trees: BTreeMap::new() }
    }

    /// Returns the last order, unless it has been withdrawn.
    fn obey(mut self, file: &Path, is_asked_to_end: &AtomicBool) -> io::Result<Option<Order>> {
        let mut last = None;
        while let Some(order) = read(file)? {
            let is_new = last.as_ref() != Some(&order);
            let is_to_end = is_asked_to_end.load(Ordering::Relaxed);
            let deadline = order.deadline.filter(|deadline| uptime() < *deadline);
            if deadline.is_none() {
                self.keep_frozen(&order, is_new);
            } else {
                if is_new || is_to_end {
                    self.survey(&order);
                }
                self.thaw();
            }
            if self.trees.is_empty() && (is_to_end || self.frozen.is_some()) {
                return Ok(Some(order));
            }
            match (deadline, &mut self.frozen) {
                (Some(deadline), _) => sleep_until(deadline.min(uptime() + LOOK_EVERY)),
                (None, frozen) => frozen.get_or_insert_with(Frozen::just_now).rest(),
            }
            last = Some(order);
        }
        self.thaw();
        Ok(None)
    }

    fn keep_frozen(&mut self, order: &Order, is_new: bool) {
        let is_first = is_new || self.frozen.is_none();
        let mut frozen = self.frozen.take().filter(|_| !is_first).unwrap_or_else(Frozen::just_now);
        if frozen.wait < SETTLED_AFTER || !self.trees.values().all(Tree::is_all_stopped) {
            self.signal(Signal::STOP);
            self.survey(order);
            self.signal(Signal::STOP);
        }
        if is_first {
            frozen.bell = Bell::at(&order.bell);
            // A full disk must not end the freezer.
            if !self.trees.is_empty() {
                let _ = File::create_new(stopped_mark(&self.mark));
            }
            let draft = self.mark.with_extension("freezing");
            let _ = serde_json::to_vec(order).map(|bytes| fs::write(&draft, bytes));
            let _ = fs::rename(draft, &self.mark);
        }
        self.frozen = Some(frozen);
    }

    fn survey(&mut self, order: &Order) {
        for marker in &order.markers {
            let tree =
                self.trees.entry(marker.clone()).or_insert(Tree::new(Marker(marker.clone()), None));
            if let Some(root) = order.roots.get(marker) {
                tree.include(root);
            }
        }
        self.trees.values_mut().for_each(Tree::survey);
        self.trees.retain(|_, tree| !tree.is_empty());
    }

    fn thaw(&mut self) {
        if self.frozen.take().is_some() {
            let _ = fs::remove_file(&self.mark);
            let _ = fs::remove_file(stopped_mark(&self.mark));
            self.signal(Signal::CONT);
        }
    }

    fn signal(&self, signal: Signal) {
        for tree in self.trees.values() {
            tree.signal(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn order(given_at_second: u64) -> Vec<u8> {
        let given = Uptime(Duration::from_secs(given_at_second));
        let order = Order {
            deadline: None,
            markers: Vec::new(),
            roots: BTreeMap::new(),
            given,
            bell: PathBuf::new(),
        };
        serde_json::to_vec(&order).unwrap()
    }

    #[tokio::test]
    async fn an_empty_mark_shows_a_freeze_and_one_of_an_earlier_order_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let freezer = Freezer::new(folder.path().join("chat"), folder.path(), "tote".into());
        fs::write(&freezer.order, order(2)).unwrap();
        assert!(freezer.frozen().now_or_never().is_none());
        for (mark, is_frozen) in [(order(1), false), (order(2), true), (Vec::new(), true)] {
            fs::write(frozen_mark(&freezer.order), mark).unwrap();
            assert_eq!(freezer.frozen().now_or_never().is_some(), is_frozen);
        }
    }
}
