//! A sender's view of its folder.

use std::sync::{Arc, Mutex};

use tote_core::TransferId;
use tote_folder::{Holdings, Includes, Outgoing, Records, Scan};

use crate::error::{Error, Result};
use crate::{blocking, lock};

/// A folder that travels.
#[derive(Clone)]
pub struct Folder {
    /// What is sent is drafted as the snapshot of this name.
    pub draft: TransferId,
    pub records: Records,
    /// The ignored files that travel all the same.
    pub includes: Includes,
}

/// Sees a folder change. It may serve one [`crate::Sender`] after another, and then hashes no file
/// twice.
#[derive(Clone, Default)]
pub struct Tracker(Arc<Mutex<Option<(Outgoing, Includes)>>>);

impl Tracker {
    /// Whether the watcher has heard of anything that has not been sent or seen.
    pub async fn has_changed(&self) -> Result<bool> {
        self.ask(Outgoing::has_changed).await
    }

    /// The same, but at intervals it scans the whole folder.
    pub async fn has_changed_in_any_way(&self) -> Result<bool> {
        self.ask(Outgoing::has_changed_in_any_way).await
    }

    /// The files that differ, by a whole scan, from what was sent.
    pub async fn missed(&self) -> Result<Vec<String>> {
        self.ask(Outgoing::missed).await
    }

    /// The folder as it is now. None before a first look.
    pub async fn scan(&self) -> Result<Option<Scan>> {
        self.ask(|outgoing| outgoing.measure().map(|_| outgoing.last_scan())).await
    }

    /// Changes count from now. Returns what it has seen.
    pub async fn note_as_seen(&self, folder: Folder) -> Result<Option<Scan>> {
        let tracker = self.clone();
        blocking(move || {
            let mut known = lock(&tracker.0);
            let mut outgoing = match known.take().filter(|(_, known)| *known == folder.includes) {
                Some((outgoing, _)) => outgoing,
                None => folder.outgoing(folder.records.newest_as_held())?,
            };
            outgoing.skip_round()?;
            Ok(known.insert((outgoing, folder.includes)).0.last_scan())
        })
        .await
    }

    /// Scans the folder ahead of a sender, whose receiver is likely to have its newest snapshot.
    pub async fn look_ahead(&self, folder: Folder) -> Result<()> {
        let tracker = self.clone();
        blocking(move || {
            let mut known = lock(&tracker.0);
            if known.is_none() {
                let mut outgoing = folder.outgoing(folder.records.newest_as_held())?;
                outgoing.measure()?;
                *known = Some((outgoing, folder.includes));
            }
            Ok(())
        })
        .await
    }

    /// From now on, a change is whatever differs from `held`. It blocks.
    pub(crate) fn begin(&self, folder: &Folder, held: Holdings) -> Result<()> {
        let mut known = lock(&self.0);
        let outgoing = match known.take().filter(|(_, known)| *known == folder.includes) {
            Some((earlier, _)) => earlier.restart(folder.draft.as_str(), held)?,
            None => folder.outgoing(held)?,
        };
        *known = Some((outgoing, folder.includes.clone()));
        Ok(())
    }

    /// Work that fails may be half done, so all that is known is then forgotten. It blocks.
    pub(crate) fn change<T>(&self, work: impl FnOnce(&mut Outgoing) -> Result<T>) -> Result<T> {
        let mut known = lock(&self.0);
        let (outgoing, _) = known.as_mut().ok_or(Error::Closed)?;
        work(outgoing).inspect_err(|_| *known = None)
    }

    async fn ask<T: Default + Send + 'static>(
        &self,
        question: fn(&mut Outgoing) -> tote_folder::Result<T>,
    ) -> Result<T> {
        let tracker = self.clone();
        blocking(move || match lock(&tracker.0).as_mut() {
            Some((outgoing, _)) => Ok(question(outgoing)?),
            None => Ok(T::default()),
        })
        .await
    }
}

impl Folder {
    fn outgoing(&self, held: Holdings) -> Result<Outgoing> {
        Ok(Outgoing::new(self.draft.as_str(), self.records.clone(), &self.includes, held)?)
    }
}
