//! The set-up command that a folder's lockfiles imply.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Found, quoted};

const MAX_DEPTH: usize = 4;
const MAX_LOCKFILES: usize = 40;
/// What is in these is no part of the project's own build.
const PASSED_OVER: [&str; 10] = [
    "node_modules",
    "vendor",
    "third_party",
    "target",
    "fixtures",
    "__fixtures__",
    "testdata",
    "examples",
    "example",
    "templates",
];
const MISE: [&str; 2] = ["mise.toml", ".mise.toml"];

/// Each with its language. Of one language's, the first in a folder counts.
const LOCKFILES: [(&str, &str, &str); 11] = [
    ("pnpm-lock.yaml", "js", "pnpm install --frozen-lockfile"),
    ("bun.lock", "js", "bun install --frozen-lockfile"),
    ("bun.lockb", "js", "bun install --frozen-lockfile"),
    ("yarn.lock", "js", "yarn install --frozen-lockfile"),
    ("package-lock.json", "js", "npm ci"),
    ("npm-shrinkwrap.json", "js", "npm ci"),
    ("uv.lock", "python", "uv sync --frozen"),
    ("poetry.lock", "python", "poetry install --no-interaction"),
    ("Cargo.lock", "rust", "cargo fetch"),
    ("go.sum", "go", "go mod download"),
    ("Gemfile.lock", "ruby", "bundle install"),
];

pub fn is_lockfile(path: &Path) -> bool {
    let mut names = LOCKFILES.iter().map(|(name, ..)| name).chain(&MISE);
    path.file_name().is_some_and(|own| names.any(|name| own == *name))
}

/// Those that git does not ignore, from the top down.
pub(super) fn all_in(root: &Path) -> Vec<PathBuf> {
    let is_own = |entry: &ignore::DirEntry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let name = entry.file_name().to_string_lossy();
        !is_folder || !(name.starts_with('.') || PASSED_OVER.contains(&&*name))
    };
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).ignore(false).max_depth(Some(MAX_DEPTH)).filter_entry(is_own);
    let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
    let mut found: Vec<PathBuf> = paths.filter(|path| is_lockfile(path)).collect();
    found.sort_by_key(|path| (path.components().count(), path.clone()));
    found.truncate(MAX_LOCKFILES);
    found
}

pub(super) fn command(root: &Path) -> Option<Found> {
    let all = all_in(root);
    let mise = MISE.iter().find(|name| all.contains(&root.join(name)));
    let mut sources: Vec<String> = mise.iter().map(ToString::to_string).collect();
    let mut commands: Vec<String> =
        mise.iter().flat_map(|_| ["mise trust".into(), "mise install".into()]).collect();
    let mut done = BTreeSet::new();
    for folder in all.iter().filter_map(|file| file.parent()) {
        for (name, language, install) in LOCKFILES {
            if !all.contains(&folder.join(name)) || !done.insert((folder, language)) {
                continue;
            }
            let inside = folder.strip_prefix(root).ok()?;
            // From its second version on, Yarn has another flag for the same.
            let is_new_yarn = name == "yarn.lock" && folder.join(".yarnrc.yml").exists();
            let install = if is_new_yarn { "yarn install --immutable" } else { install };
            let install = mise.map_or(install.into(), |_| format!("mise exec -- {install}"));
            commands.push(match inside.to_string_lossy() {
                top if top.is_empty() => install,
                below => format!("(cd {} && {install})", quoted(&format!("./{below}"))),
            });
            sources.push(inside.join(name).display().to_string());
        }
    }
    (!commands.is_empty())
        .then(|| Found { command: commands.join(" && "), source: sources.join(", ") })
}
