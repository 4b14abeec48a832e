//! SQLite databases, which a program may be writing while they are read.
//!
//! SQLite recovers from a crash at any moment, so a database is consistent if it and its journal
//! are copied as they were at one moment. They are never rewritten, and so compare like any other
//! file.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::snapshot::{RelPath, Value};

const MAGIC: &[u8] = b"SQLite format 3\0";
/// The endings of its files' names, in the order in which they must be copied.
const PARTS: [&str; 3] = ["", "-journal", "-wal"];
/// An index of the write-ahead log, which SQLite makes again.
const SHARED_MEMORY: &str = "-shm";
const SMALLEST_PAGE_BYTES: u64 = 512;
/// A lock may delay the writer, so these come first.
const TRIES_WITHOUT_A_LOCK: u32 = 2;
const LOCK_WAIT: Duration = Duration::from_millis(200);
const CAPTURE_WAIT: Duration = Duration::from_secs(10);

/// The database that `path` would belong to, by its name.
pub(crate) fn main_file_of(path: &RelPath) -> Option<RelPath> {
    PARTS[1..].iter().chain([&SHARED_MEMORY]).find_map(|ending| path.without_ending(ending))
}

/// The database that an entry may be a part of. It costs no read.
pub(crate) fn candidate(path: &RelPath, value: Option<&Value>) -> Option<RelPath> {
    let is_whole_pages = |size: u64| size > 0 && size.is_multiple_of(SMALLEST_PAGE_BYTES);
    let fits = matches!(value, Some(Value::File { size, .. }) if is_whole_pages(*size));
    main_file_of(path).or_else(|| fits.then(|| path.clone()))
}

pub(crate) fn parts(main: &RelPath) -> [RelPath; 3] {
    PARTS.map(|ending| main.with_ending(ending))
}

pub(crate) fn shared_memory(main: &RelPath) -> RelPath {
    main.with_ending(SHARED_MEMORY)
}

pub(crate) fn is_shared_memory(path: &RelPath) -> bool {
    path.without_ending(SHARED_MEMORY).is_some()
}

pub(crate) fn is_at(path: &Path) -> bool {
    start_of(path, MAGIC.len() as u64) == MAGIC
}

/// Copies the database into the folder `to`. Gives the copy of each of its [`parts`] that exists.
pub(crate) fn capture(main: &Path, to: &Path) -> Result<[Option<PathBuf>; 3]> {
    let files = PARTS.map(|ending| {
        let mut name = main.as_os_str().to_owned();
        name.push(ending);
        (PathBuf::from(name), to.join(format!("database{ending}")))
    });
    let began = Instant::now();
    for tries in 0.. {
        let reader = if tries < TRIES_WITHOUT_A_LOCK { None } else { begin_reading(main) };
        let is_consistent = match reader {
            Some(_reader) => copy_under_lock(&files)?,
            None => copy_if_still(&files)?,
        };
        if is_consistent {
            return Ok(files.map(|(_, copy)| copy.exists().then_some(copy)));
        } else if tries > TRIES_WITHOUT_A_LOCK && began.elapsed() > CAPTURE_WAIT {
            break;
        }
    }
    Err(Error::DatabaseInUse(main.to_owned()))
}

/// Each of a database's files, with the place for its copy.
type Files = [(PathBuf, PathBuf); 3];

/// True if nothing has changed meanwhile.
fn copy_if_still(files: &Files) -> Result<bool> {
    for (original, copy) in files {
        copy_if_there(original, copy)?;
    }
    for (original, copy) in files {
        match disk::value_at(original) {
            Ok(now) if now == disk::value_at(copy)? => {}
            Ok(_) | Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

/// A reader keeps a rollback journal's writer out of the database, and a write-ahead log from
/// losing any page that a checkpoint writes meanwhile. The headers show if the log has begun again
/// all the same.
fn copy_under_lock([database, (_, journal_copy), log]: &Files) -> Result<bool> {
    const HEADER_BYTES: u64 = 32;
    let log_header = start_of(&log.0, HEADER_BYTES);
    copy_if_there(&database.0, &database.1)?;
    copy_if_there(&log.0, &log.1)?;
    disk::remove_tree(journal_copy)?;
    Ok([&log.0, &log.1].iter().all(|file| start_of(file, HEADER_BYTES) == log_header))
}

/// None if a writer keeps readers out.
fn begin_reading(main: &Path) -> Option<Connection> {
    let reader = Connection::open_with_flags(main, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    reader.busy_timeout(LOCK_WAIT).ok()?;
    reader.execute_batch("BEGIN").ok()?;
    reader.pragma_query_value(None, "schema_version", |row| row.get::<_, i64>(0)).ok()?;
    Some(reader)
}

fn copy_if_there(original: &Path, copy: &Path) -> Result<()> {
    disk::remove_tree(copy)?;
    let copy_it = || {
        let mut from = disk::open(original)?;
        io::copy(&mut from, &mut fs::File::create(copy)?)?;
        fs::set_permissions(copy, from.metadata()?.permissions())
    };
    match copy_it() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.at(original),
    }
}

/// Empty if the file cannot be read.
fn start_of(path: &Path, bytes: u64) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = disk::open(path).and_then(|file| file.take(bytes).read_to_end(&mut start));
    start
}
