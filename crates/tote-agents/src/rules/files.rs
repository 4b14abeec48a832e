//! Which files of a folder of instructions or tools may go to another machine. SECRETS-STAY.

use std::fs;
use std::path::{Path, PathBuf};

use super::secrets::{Secrets, is_secret_file, is_secret_place, lists_a_key, sets_a_key};
use crate::env::{self, Env};

pub(super) const MAX_FILE_BYTES: u64 = 8 << 20;
/// Nobody misses these. `.system` holds the skills that Codex brings itself.
const CLUTTER: [&str; 8] =
    [".git", ".github", ".gitignore", ".gitkeep", ".DS_Store", ".system", ".bin", "__pycache__"];
const DATA_ENDINGS: [&str; 7] = ["json", "yaml", "yml", "toml", "ini", "conf", "cfg"];

#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    /// Too large, or possibly secret.
    pub passed_over: Vec<PathBuf>,
    pub(super) folders: Vec<PathBuf>,
}

/// The file `from`, or the files below it.
pub fn personal_files(from: &Path, env: &Env) -> Listing {
    list(from, &env::home(env), &Secrets::of(env))
}

pub(super) fn list(from: &Path, home: &Path, secrets: &Secrets) -> Listing {
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let real_from = real(from);
    let real_home = real(home);
    let mut listing = Listing::default();
    let mut entries = walkdir::WalkDir::new(from)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !CLUTTER.iter().any(|name| entry.file_name() == *name));
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let path = entry.path();
        let is_folder = entry.file_type().is_dir();
        // A symlink may lead anywhere, such as into ~/.ssh.
        let target =
            if entry.path_is_symlink() { real(path) } else { real_from.join(entry.file_name()) };
        let beyond = target.strip_prefix(&real_from).or(target.strip_prefix(&real_home));
        let mut places = beyond.unwrap_or(&target).iter().chain([entry.file_name()]);
        let is_hidden =
            entry.depth() > 0 && places.any(|name| is_secret_place(&name.to_string_lossy()));
        if is_hidden || (entry.file_type().is_file() && must_stay(path, &target, secrets)) {
            listing.passed_over.push(path.to_owned());
            is_folder.then(|| entries.skip_current_dir());
        } else if is_folder {
            listing.folders.push(path.to_owned());
        } else if entry.file_type().is_file() {
            listing.files.push(path.to_owned());
        }
    }
    listing
}

fn must_stay(path: &Path, target: &Path, secrets: &Secrets) -> bool {
    let is_named_so =
        |path: &Path| path.file_name().is_some_and(|name| is_secret_file(&name.to_string_lossy()));
    if path.to_str().is_none() || path.metadata().map_or(true, |about| about.len() > MAX_FILE_BYTES)
    {
        return true;
    }
    // Published packages hold nothing of the person's.
    if path.iter().any(|part| part == "node_modules") {
        return false;
    }
    let holds_one = |bytes: Vec<u8>| {
        let text = String::from_utf8_lossy(&bytes);
        secrets.are_in_file(&text) || gives_a_key_its_value(path, &text)
    };
    is_named_so(path) || is_named_so(target) || fs::read(path).map_or(true, holds_one)
}

/// In instructions and in plugins, which are published with their tests, such lines are examples.
fn gives_a_key_its_value(path: &Path, text: &str) -> bool {
    let is_a_plugin =
        |folder: &Path| folder.ends_with("plugins") || folder.join(".claude-plugin").exists();
    let ending = path.extension().unwrap_or_default();
    let is_data = DATA_ENDINGS.iter().any(|known| ending == *known);
    ending != "md"
        && text.lines().any(if is_data { lists_a_key } else { sets_a_key })
        && !path.ancestors().any(is_a_plugin)
}
