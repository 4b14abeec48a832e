//! SQLite in WAL mode with full sync. One thread writes, and commits whatever is waiting together.

pub(crate) mod search;
pub(crate) mod tables;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;
use tote_rpc::{Code, Context, Error, Result};

use crate::{blocking, clock, lock};

/// `user_version` counts how many of these a store has had. Add to the end, and never edit one.
const MIGRATIONS: [&str; 5] = [
    include_str!("1-first.sql"),
    include_str!("2-takeovers.sql"),
    include_str!("3-pools.sql"),
    include_str!("4-standbys.sql"),
    include_str!("5-kept.sql"),
];
pub const STORE_VERSION: u32 = MIGRATIONS.len() as u32;
const MAX_BATCH: usize = 256;
const RESERVE_BYTES: usize = 1 << 20;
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
        let failure = |cause| failure(path, cause);
        match path.metadata() {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound && !path.is_symlink() => {
                create(path)?
            }
            Err(cause) => return Err(cause).context(path.display()),
            // SQLite would take it for a new store, and delete the journal beside it.
            Ok(meta) if meta.len() == 0 => return Err(damaged(path, "it is empty")),
            Ok(_) => {}
        }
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
        let path = Arc::new(path.to_owned());
        let same_path = path.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || write_batches(db, &same_path, &waiting))
            .context("the store's thread")?;
        Ok(Store { path, jobs, readers: Arc::default() })
    }

    /// All of `work` or none of it is on disk when this returns.
    pub(crate) async fn write(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send((Box::new(work), reply)).context("the store")?;
        clock::answer_of_thread(outcome).await.ok_or("it has stopped").context("the store")?
    }

    /// Sets room aside on the disk for [`Store::write_at_any_cost`], unless that has been done.
    pub(crate) async fn keep_reserve(&self) -> Result<()> {
        let reserve = self.reserve();
        if reserve.metadata().is_ok_and(|meta| meta.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        blocking(move || {
            tote_folder::ensure_space(&[(&reserve, 2 * RESERVE_BYTES as u64)])
                .context("its standby has no room")?;
            // A file system may store zeros in no room at all.
            let mut bytes = vec![0; RESERVE_BYTES];
            blake3::Hasher::new().finalize_xof().fill(&mut bytes);
            std::fs::write(&reserve, bytes).context(reserve.display())
        })
        .await
    }

    /// For a small write that must succeed on a full disk too.
    pub(crate) async fn write_at_any_cost(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        if self.write(work.clone()).await.is_ok() {
            return Ok(());
        }
        let _ = std::fs::remove_file(self.reserve());
        self.write(work).await
    }

    fn reserve(&self) -> PathBuf {
        self.path.with_file_name("reserve")
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || store.read_blocking(query)).await
    }

    /// Makes the store's own file whole, so that a copy of it alone loses nothing.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        self.read(|db| db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")).await
    }

    pub(crate) fn read_blocking<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let idle = lock(&self.readers).pop();
        let failure = |cause| failure(&self.path, cause);
        let db = idle.map_or_else(|| connect(&self.path), Ok).map_err(failure)?;
        let result = query(&db).map_err(failure);
        let mut readers = lock(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(db);
        }
        result
    }
}

/// It gets its name only once it is whole, so an empty store is always a damaged one.
fn create(path: &Path) -> Result<()> {
    let draft = path.with_extension("new");
    // A journal without its store belongs to one that has been deleted.
    for leftover in ["new", "new-journal", "db-wal", "db-shm"] {
        let _ = std::fs::remove_file(path.with_extension(leftover));
    }
    // SQLite gives its other files the mode of this one.
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)
        .context(draft.display())?;
    let made = Connection::open(&draft).and_then(|mut db| migrate(&mut db, &MIGRATIONS));
    made.map_err(|cause| failure(path, cause))?;
    std::fs::rename(draft, path).context(path.display())
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA \
         journal_size_limit = 16777216",
    )?;
    Ok(db)
}

fn migrate(db: &mut Connection, missing: &[&str]) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    missing.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    transaction.commit()
}

/// A job that fails leaves the others in its batch alone. A commit that fails takes them all.
fn write_batches(mut db: Connection, path: &Path, waiting: &mpsc::Receiver<Job>) {
    while let Ok(first) = waiting.recv() {
        let (works, replies): (Vec<_>, Vec<_>) =
            std::iter::once(first).chain(waiting.try_iter().take(MAX_BATCH)).unzip();
        let outcomes = db.transaction().and_then(|mut transaction| {
            let outcomes: Vec<_> =
                works.into_iter().map(|work| attempt(&mut transaction, work)).collect();
            transaction.commit().map(|()| outcomes)
        });
        let outcomes: Vec<Result<()>> = match outcomes {
            Ok(each) => {
                each.into_iter().map(|one| one.map_err(|cause| failure(path, cause))).collect()
            }
            Err(cause) => vec![Err(failure(path, cause)); replies.len()],
        };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            let _ = reply.send(outcome);
        }
    }
}

fn attempt(transaction: &mut rusqlite::Transaction, work: Work) -> rusqlite::Result<()> {
    // A full disk can roll the whole batch back, and what followed would then commit by itself.
    if transaction.is_autocommit() {
        return Err(rusqlite::Error::SqliteFailure(
            rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FULL),
            None,
        ));
    }
    let savepoint = transaction.savepoint()?;
    work(&savepoint)?;
    savepoint.commit()
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Code::Failed.error(format!("tote's store {} is damaged: {cause}", path.display())).hint(
        "run `tote daemon stop` and put a backup there, or move it away to start afresh; `tote \
         adopt` then finds the agents' own sessions",
    )
}

fn failure(path: &Path, cause: rusqlite::Error) -> Error {
    let error =
        Code::Failed.error(format!("tote's store {} cannot be used: {cause}", path.display()));
    match (cause.sqlite_error_code(), &cause) {
        (Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure), _) => {
            error.hint("the disk may be full: free some space and try again")
        }
        (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => damaged(path, cause),
        (_, rusqlite::Error::FromSqlConversionFailure(_, _, why)) => Code::Failed
            .error(format!("a row in tote's store {} is damaged: {why}", path.display()))
            .hint(
                "other chats are not affected; `tote rm` removes this one, and `tote adopt` finds \
                 its agent's own session",
            ),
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
