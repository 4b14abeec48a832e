//! The files that a script finds by its own place: `$(dirname "$0")/words`, `import patterns`.

use std::path::{Path, PathBuf};

use super::shell::{self, Place};

/// After these, a word names a module.
const IMPORTS: [&str; 4] = ["import", "from", "require", "require_relative"];
/// What a module's name leaves out.
const MODULE_ENDINGS: [&str; 8] =
    [".py", "/__init__.py", ".js", ".mjs", ".cjs", ".ts", "/index.js", ".rb"];

/// Those that exist, each with how the script uses it.
pub(super) fn named_by(script: &Path, text: &str, is_shell: bool) -> Vec<(PathBuf, Place)> {
    let names = if is_shell { in_shell(text) } else { in_code(text) };
    let found = names.into_iter().map(|(name, place)| (beside(script, &name), place));
    found.filter(|(path, _)| path != script && path.is_file()).collect()
}

/// The rest of each path that begins with what only the running script knows.
fn in_shell(text: &str) -> Vec<(String, Place)> {
    let rest_of = |word: &str| {
        let after_substitution = word.rfind([')', '}']).map(|at| &word[at + 1..]);
        let after_variable = || Some(&word[word.strip_prefix('$').and(word.find('/'))?..]);
        let rest = after_substitution.or_else(after_variable).unwrap_or(word);
        rest.strip_prefix('/').map(String::from)
    };
    let words = shell::words(text).into_iter();
    words.filter_map(|word| Some((rest_of(&word.text)?, word.place))).collect()
}

fn in_code(text: &str) -> Vec<(String, Place)> {
    let is_part = |c: char| c.is_alphanumeric() || "._-/".contains(c);
    let mut names = Vec::new();
    let mut previous = "";
    for word in text.split(|c| !is_part(c)).filter(|word| !word.is_empty()) {
        if IMPORTS.contains(&previous) {
            // Python has dots for slashes.
            let module = if word.contains('/') { word.into() } else { word.replace('.', "/") };
            let module = module.trim_start_matches('/');
            names.extend(MODULE_ENDINGS.map(|end| (format!("{module}{end}"), Place::Input)));
        }
        if word.contains('.') {
            names.push((word.trim_start_matches('/').into(), Place::Argument));
        }
        previous = word;
    }
    names
}

/// With no `..` in it, and no link followed: the copies keep the layout that the script expects.
fn beside(script: &Path, name: &str) -> PathBuf {
    let mut path = script.with_file_name("");
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(path.pop()),
            part => path.push(part),
        }
    }
    path
}
