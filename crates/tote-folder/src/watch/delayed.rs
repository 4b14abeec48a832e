//! On macOS an event comes some time after its change, so events cannot stand in for a scan. They
//! spare whoever waits for a change from scanning a folder in which nothing happens.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::snapshot::RelPath;

pub(crate) struct Watcher {
    /// None once it has missed a folder.
    events: Option<RecommendedWatcher>,
    /// Each is watched with all that is below it.
    trees: Vec<PathBuf>,
    has_heard: Arc<AtomicBool>,
}

impl Watcher {
    pub(crate) fn new() -> Watcher {
        let has_heard = Arc::new(AtomicBool::new(true));
        let flag = has_heard.clone();
        let hear = move |event: notify::Result<Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                flag.store(true, Ordering::SeqCst);
            }
        };
        Watcher { events: notify::recommended_watcher(hear).ok(), trees: Vec::new(), has_heard }
    }

    /// Before the folder is read.
    pub(crate) fn add(&mut self, path: &Path, _: Option<RelPath>) {
        let is_new = !self.trees.iter().any(|tree| path.starts_with(tree));
        let Some(events) = self.events.as_mut().filter(|_| is_new && path.exists()) else { return };
        match events.watch(path, RecursiveMode::Recursive) {
            Ok(()) => self.trees.push(path.to_owned()),
            Err(_) => self.events = None,
        }
        // FSEvents starts its stream again for a new tree, and may drop an event meanwhile.
        self.has_heard.store(true, Ordering::SeqCst);
    }

    /// Since the last call of [`Watcher::changes`].
    pub(crate) fn has_heard_nothing(&self) -> bool {
        self.events.is_some() && !self.has_heard.load(Ordering::SeqCst)
    }

    /// Never all that happened, so a scan follows.
    pub(crate) fn changes(&mut self) -> (BTreeSet<(RelPath, Vec<u8>)>, bool) {
        self.has_heard.store(false, Ordering::SeqCst);
        (BTreeSet::new(), false)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_write_at_any_depth_is_heard_and_never_stands_in_for_the_scan() {
        let folder = tempfile::tempdir().unwrap();
        let mut watcher = Watcher::new();
        let deep = folder.path().join("a/b");
        fs::create_dir_all(&deep).unwrap();
        watcher.add(folder.path(), None);
        watcher.add(&deep, None);
        assert_eq!(watcher.trees, [folder.path()]);
        tote_testkit::until("silence", || {
            watcher.changes();
            watcher.has_heard_nothing()
        });

        fs::write(deep.join("file"), "new").unwrap();
        tote_testkit::until("the event", || !watcher.has_heard_nothing());
        assert_eq!(watcher.changes(), (BTreeSet::new(), false));
    }
}
