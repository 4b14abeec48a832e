//! Small facts about a folder that several threads and transfers add to. Each kind has a file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk;
use crate::error::{At, Result};
use crate::records::Records;

pub(crate) trait Note: Clone + Default + PartialEq + Serialize + DeserializeOwned {
    /// It ends in the version of its format.
    const FILE: &str;
}

impl Records {
    pub(crate) fn note<N: Note>(&self) -> Result<N> {
        let path = self.dir.join(N::FILE);
        match fs::read(&path) {
            Ok(bytes) => postcard::from_bytes(&bytes).map_err(io::Error::other).at(&path),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(N::default()),
            Err(cause) => Err(cause).at(&path),
        }
    }

    /// Writes only if `change` has made a difference.
    pub(crate) fn change_note<N: Note>(&self, change: impl FnOnce(&mut N)) -> Result<()> {
        let _alone = self.lock(N::FILE)?;
        let before: N = self.note()?;
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(());
        }
        let bytes = postcard::to_stdvec(&after).expect("notes serialise");
        disk::replace(&self.dir.join(N::FILE), &bytes)
    }

    /// Waits for the lock with this name, which is held until the file is dropped.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let path = self.dir.join(name).with_added_extension("lock");
        fs::create_dir_all(&self.dir).at(&self.dir)?;
        let file = File::create(&path).at(&path)?;
        file.lock().at(&path)?;
        Ok(file)
    }
}
