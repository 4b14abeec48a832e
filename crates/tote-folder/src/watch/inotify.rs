//! Linux queues an event as part of the change itself, so none can still be on its way.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::snapshot::RelPath;

/// Runs the scan that checks on the watcher, behind whatever else wants the processor.
pub(crate) fn second_look<T: Send>(scan: impl FnOnce() -> T + Send) -> Option<T> {
    // Here a priority belongs to one thread, and cannot be raised again.
    let gently = || {
        let _ = rustix::process::nice(19);
        scan()
    };
    std::thread::scope(|scope| scope.spawn(gently).join().ok())
}

pub(crate) struct Watcher {
    /// None once it has missed a folder.
    events: Option<OwnedFd>,
    folders: HashMap<i32, Option<RelPath>>,
}

impl Watcher {
    pub(crate) fn new() -> Watcher {
        Watcher {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            folders: HashMap::new(),
        }
    }

    /// Before the folder is read. One with no name is git's, where any change calls for a whole
    /// scan.
    pub(crate) fn add(&mut self, path: &Path, name: Option<RelPath>) {
        // A write through a memory map shows only as the close.
        let changes = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE;
        match self.events.as_ref().map(|events| inotify::add_watch(events, path, changes)) {
            Some(Ok(id)) => drop(self.folders.insert(id, name)),
            Some(Err(Errno::NOENT)) | None => {}
            Some(Err(_)) => self.events = None,
        }
    }

    /// [`Watcher::changes`] costs as little, and says more.
    pub(crate) fn has_heard_nothing(&self) -> bool {
        false
    }

    /// The folder and name of each change since the last call, and whether that is all that
    /// happened.
    pub(crate) fn changes(&mut self) -> (BTreeSet<(RelPath, Vec<u8>)>, bool) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut changes = BTreeSet::new();
        let mut whole = true;
        let Some(events) = &self.events else { return (changes, false) };
        let mut reader = inotify::Reader::new(events, &mut buffer);
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(cause) => return (changes, whole && cause == Errno::AGAIN),
            };
            match (self.folders.get(&event.wd()), event.file_name().map(|name| name.to_bytes())) {
                (Some(Some(folder)), Some(name))
                    if !event.events().contains(ReadFlags::ISDIR | ReadFlags::MOVED_FROM) =>
                {
                    _ = changes.insert((folder.clone(), name.to_vec()))
                }
                // Its parent has the same news.
                (Some(Some(_)), None) => {}
                // `git status` takes the lock even when it changes nothing.
                (Some(None), Some(name)) if name.ends_with(b".lock") => {}
                // Also an overflow, and a renamed folder, whose watches now have the wrong names.
                _ => whole = false,
            }
        }
    }
}
