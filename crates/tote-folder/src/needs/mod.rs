//! What a folder needs before its tests can run in another place: a command, and some ignored
//! files.

mod declared;
mod local_files;
mod lockfiles;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use local_files::{
    copy_worktree_includes, local_files, pattern_for, stand_in_for_main_checkout,
};
pub use lockfiles::is_lockfile;

use crate::disk;
use crate::error::Result;
use crate::records::Records;
use crate::snapshot::{RelPath, Value};
use crate::yielding::Yielding;

/// Where set-ups put what they install, beside a lockfile.
const INSTALLED: [&str; 4] = ["node_modules", ".venv", "venv", "vendor/bundle"];

/// The variables under which other tools' set-up scripts look for the main checkout.
pub const MAIN_CHECKOUT_VARIABLES: [&str; 3] =
    ["ROOT_WORKTREE_PATH", "CONDUCTOR_ROOT_PATH", "CODEX_SOURCE_TREE_PATH"];
/// And those for the folder that is being set up.
pub const FOLDER_VARIABLES: [&str; 2] = ["CONDUCTOR_WORKSPACE_PATH", "CODEX_WORKTREE_PATH"];

/// A set-up command that a folder declares or implies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// For a shell, at the top of the folder.
    pub command: String,
    /// The files that it comes from.
    pub source: String,
}

/// Fails if the file that declares it cannot be understood.
pub fn setup_command(root: &Path) -> Result<Option<Found>> {
    Ok(declared::command(root)?.or_else(|| lockfiles::command(root)))
}

/// Whether a change to this file may call for another set-up.
pub fn bears_on_setup(path: &RelPath) -> bool {
    is_lockfile(path.as_path()) || declared::is_declaration(path.as_path())
}

impl Records {
    /// Differs once a set-up has to run again: for other lockfiles, or in a folder that was made
    /// anew.
    pub fn setup_fingerprint(&self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        let yielding = self.note::<Yielding>()?;
        hasher.update(self.bases().unwrap_or_default().as_os_str().as_encoded_bytes());
        for file in lockfiles::all_in(&self.root) {
            let Some(path) = RelPath::from_root(&self.root, &file) else { continue };
            let on_disk = disk::value_at(&file)?;
            if let Some(Value::File { hash, .. }) = yielding.before_setup(&path, on_disk) {
                hasher.update(path.as_bytes()).update(hash.as_bytes());
            }
        }
        Ok(hasher.finalize().to_string())
    }

    /// The folders of dependencies that it has now. A set-up is undone once one of its own is gone,
    /// as after `git clean -x`.
    pub fn installed(&self) -> BTreeSet<PathBuf> {
        let lockfiles = lockfiles::all_in(&self.root);
        let folders = lockfiles.iter().filter_map(|file| file.parent()).chain([&*self.root]);
        let places = folders.flat_map(|folder| INSTALLED.map(|name| folder.join(name)));
        places.filter(|place| place.is_dir()).collect()
    }
}

/// Runs them in order, and stops at the first that fails.
fn all_of(commands: Vec<String>) -> Option<String> {
    let is_alone = commands.len() == 1;
    let apart = |command: String| match command.contains([';', '&', '|', '\n', '#']) {
        true if !is_alone => format!("({command}\n)"),
        false if !is_alone && command.starts_with("cd ") => format!("({command})"),
        _ => command,
    };
    commands.into_iter().map(apart).reduce(|all, next| format!("{all} && {next}"))
}

/// As one word of a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    match word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
