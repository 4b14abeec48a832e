//! Describing a folder, so that two can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Every file's bytes and exec bit and every link's target, outside `.git`.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, String> {
    let entries = walkdir::WalkDir::new(root)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git")
        .map(Result::unwrap);
    let described = entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| {
        let what = match fs::read_link(entry.path()) {
            Ok(target) => format!("-> {}", target.display()),
            Err(_) if entry.metadata().unwrap().permissions().mode() & 0o100 != 0 => {
                format!("exec {}", fs::read(entry.path()).unwrap().escape_ascii())
            }
            Err(_) => fs::read(entry.path()).unwrap().escape_ascii().to_string(),
        };
        (entry.path().strip_prefix(root).unwrap().to_owned(), what)
    });
    described.collect()
}

/// A script that prints the status, index, refs and stashes of every repository below where it
/// runs.
pub const GIT_STATE: &str = r#"find . -name .git -prune | sort | while read -r dot_git; do (
    cd "$(dirname "$dot_git")"; echo "== $dot_git"
    git --no-optional-locks status --long --untracked-files=all |
        grep -v -e '^HEAD detached' -e '^Not currently'
    git rev-parse -q --verify HEAD || true
    git ls-files --stage -v
    git for-each-ref
    git stash list --format='%H %gs'
    git log --all --format='%H %s'
    git fsck --no-dangling --no-progress 2>&1 | grep -v '^notice' || true
) done"#;
