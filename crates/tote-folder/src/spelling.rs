//! macOS may store a name decomposed, as `e` and an accent, where git has it composed. It opens
//! the file by either name, and Linux does not, so a snapshot has the name that git has.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::snapshot::RelPath;

/// None if `name` is composed already.
pub(crate) fn composed(name: &[u8]) -> Option<String> {
    str::from_utf8(name).ok().filter(|name| !is_nfc(name)).map(|name| name.nfc().collect())
}

/// Where the paths are that a snapshot spells differently from the disk.
#[derive(Default)]
pub(crate) struct Spellings(HashMap<RelPath, PathBuf>);

impl Spellings {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn note(&mut self, path: RelPath, on_disk: PathBuf) {
        self.0.insert(path, on_disk);
    }

    pub(crate) fn on_disk(&self, path: &RelPath, root: &Path) -> PathBuf {
        if self.is_empty() {
            return path.under(root);
        }
        let in_folder = |folder: RelPath| Some(path.strip(&folder)?.under(self.0.get(&folder)?));
        let known =
            self.0.get(path).cloned().or_else(|| path.parents().filter_map(in_folder).last());
        known.unwrap_or_else(|| path.under(root))
    }
}
