//! Changing a file that belongs to an agent, while the agent or another chat may be changing it
//! too.
//!
//! Claude Code, Gemini and Pi each guard such a file by making the folder `FILE.lock`. Tote takes
//! the same lock: without it, one of two changes made at once is lost.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::{Value, json};

/// A holder renews its lock more often than this, so an older one is that of a dead process.
const STALE: Duration = Duration::from_secs(10);
const LOCK_WAIT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(10);

/// Null if it is missing or broken.
pub(super) fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

pub(super) fn set_json(path: &Path, keys: &[&str], value: Value) -> io::Result<()> {
    edit_json(path, |all| {
        let place = keys.iter().try_fold(all, |outer, key| {
            (outer.is_object() || outer.is_null()).then(|| &mut outer[key])
        });
        let unknown = || io::Error::other(format!("{} has an unknown shape", path.display()));
        *place.ok_or_else(unknown)? = value;
        Ok(())
    })
}

/// A file that cannot be understood is left alone.
pub(super) fn edit_json(
    path: &Path,
    change: impl FnOnce(&mut Value) -> io::Result<()>,
) -> io::Result<()> {
    rewrite(path, || {
        let before =
            if path.exists() { serde_json::from_slice(&fs::read(path)?)? } else { json!({}) };
        let mut after = before.clone();
        change(&mut after)?;
        Ok((after != before).then(|| format!("{after:#}")))
    })
}

/// Under the file's lock, replaces it in one step with what `new_text` gives, if anything.
pub(super) fn rewrite(
    path: &Path,
    new_text: impl FnOnce() -> io::Result<Option<String>>,
) -> io::Result<()> {
    let _lock = Lock::take(path)?;
    let Some(text) = new_text()? else { return Ok(()) };
    // People keep these files in a dotfiles repository, behind a symlink.
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    fs::write(&draft, text)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}

struct Lock(PathBuf);

impl Lock {
    fn take(file: &Path) -> io::Result<Lock> {
        fs::create_dir_all(file.parent().unwrap_or(file))?;
        let mut folder = file.as_os_str().to_owned();
        folder.push(".lock");
        let folder = PathBuf::from(folder);
        let began = Instant::now();
        while began.elapsed() < LOCK_WAIT {
            match fs::create_dir(&folder) {
                Ok(()) => return Ok(Lock(folder)),
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                Err(_) if is_stale(&folder) => drop(fs::remove_dir(&folder)),
                Err(_) => {}
            }
            std::thread::sleep(RETRY);
        }
        Err(io::Error::other(format!("another program has held {} for 30 s", folder.display())))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn is_stale(lock: &Path) -> bool {
    let renewed = fs::metadata(lock).and_then(|about| about.modified());
    renewed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STALE))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn changes_that_are_made_at_once_all_hold() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("state.json");
        std::thread::scope(|scope| {
            for writer in 0..16 {
                scope.spawn(move || set_json(path, &[&writer.to_string()], true.into()).unwrap());
            }
        });
        assert_eq!(read_json(path).as_object().unwrap().len(), 16);
    }

    #[test]
    fn the_lock_has_the_name_that_the_agents_use_and_a_dead_holders_is_taken_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.json");
        let lock = folder.path().join("a.json.lock");
        fs::create_dir(&lock).unwrap();
        fs::File::open(&lock).unwrap().set_modified(SystemTime::now() - STALE * 2).unwrap();

        rewrite(&path, || Ok(lock.is_dir().then(|| "held".into()))).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "held");
        assert!(!lock.exists());
    }
}
