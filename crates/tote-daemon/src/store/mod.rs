//! SQLite in WAL mode with full sync. One thread writes, and commits whatever is waiting together.

pub(crate) mod search;
pub(crate) mod tables;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;
use tote_rpc::{Code, Context, Error, Result};

use crate::{blocking, lock};

/// `user_version` counts how many of these a store has had. Add to the end, and never edit one.
const MIGRATIONS: [&str; 1] = [include_str!("1-first.sql")];
const MAX_BATCH: usize = 256;
const IDLE_READERS: usize = 2;

type Work = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;
type Job = (Work, oneshot::Sender<Result<()>>);

#[derive(Clone)]
pub(crate) struct Store {
    path: Arc<PathBuf>,
    /// Bounded by its senders, who each wait for their answer.
    jobs: mpsc::Sender<Job>,
    readers: Arc<Mutex<Vec<Connection>>>,
}

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Store> {
        let mut db = connect(path).map_err(failure)?;
        let version: u32 =
            db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
        let Some(missing) = MIGRATIONS.get(version as usize..) else {
            let problem = format!("{} was written by a later version of tote", path.display());
            return Err(Code::Config.error(problem).hint("install that version again"));
        };
        if !missing.is_empty() {
            migrate(&mut db, missing).map_err(failure)?;
        }
        let (jobs, waiting) = mpsc::channel();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || write_batches(db, &waiting))
            .context("the store's thread")?;
        Ok(Store { path: Arc::new(path.to_owned()), jobs, readers: Arc::default() })
    }

    /// All of `work` or none of it is on disk when this returns.
    pub(crate) async fn write(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send((Box::new(work), reply)).context("the store")?;
        outcome.await.context("the store")?
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || store.read_blocking(query)).await
    }

    pub(crate) fn read_blocking<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let idle = lock(&self.readers).pop();
        let db = idle.map_or_else(|| connect(&self.path), Ok).map_err(failure)?;
        let result = query(&db).map_err(failure);
        let mut readers = lock(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(db);
        }
        result
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216")?;
    Ok(db)
}

fn migrate(db: &mut Connection, missing: &[&str]) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    missing.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    transaction.commit()
}

/// A batch fails as a whole, which for a full or broken disk is no loss.
fn write_batches(mut db: Connection, waiting: &mpsc::Receiver<Job>) {
    while let Ok(first) = waiting.recv() {
        let (works, replies): (Vec<_>, Vec<_>) =
            std::iter::once(first).chain(waiting.try_iter().take(MAX_BATCH)).unzip();
        let outcome = db.transaction().and_then(|transaction| {
            works.into_iter().try_for_each(|work| work(&transaction))?;
            transaction.commit()
        });
        let outcome = outcome.map_err(failure);
        replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
    }
}

fn failure(cause: rusqlite::Error) -> Error {
    let error = Code::Failed.error(format!("tote's store cannot be used: {cause}"));
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            error.hint("the disk may be full: free some space and try again")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_later_version_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tote.db");
        connect(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(Store::open(&path).err().unwrap().message.contains("later version"));
    }
}
