//! Which of the user's instructions, skills and memory may go to another machine. SECRETS-STAY.

use std::path::{Path, PathBuf};

use tote_rpc::{Context, Result};

const MAX_FILE_BYTES: u64 = 8 << 20;

/// By its name alone, a file or folder that may hold a credential.
fn looks_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    (name.starts_with('.') && name != ".agents" && name != ".dotfiles")
        || name.starts_with("id_")
        || ["credential", "secret", "token", "auth.json"].iter().any(|word| name.contains(word))
        || [".pem", ".key", ".p12", ".env"].iter().any(|ending| name.ends_with(ending))
}

/// Copies the file or folder `from` to `to`, and returns what it passed over.
pub(crate) fn gather(from: &Path, to: &Path, home: &Path) -> Result<Vec<PathBuf>> {
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let mut passed_over = Vec::new();
    let mut entries = walkdir::WalkDir::new(from).follow_links(true).into_iter();
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let (path, target) = (entry.path(), real(entry.path()));
        let inside = path.strip_prefix(from).context("a path")?;
        // A symlink may lead anywhere, such as into ~/.ssh.
        let beyond = target.strip_prefix(real(from)).or(target.strip_prefix(real(home)));
        let mut names = inside.iter().chain(beyond.unwrap_or(&target));
        let too_large = entry.metadata().is_ok_and(|meta| meta.len() > MAX_FILE_BYTES);
        if too_large || names.any(|name| looks_secret(&name.to_string_lossy())) {
            passed_over.push(path.to_owned());
            entry.file_type().is_dir().then(|| entries.skip_current_dir());
        } else if entry.file_type().is_file() {
            let place: PathBuf = to.join(inside).components().collect();
            std::fs::create_dir_all(place.with_file_name(""))
                .and_then(|()| std::fs::copy(path, &place))
                .context(path.display())?;
        }
    }
    Ok(passed_over)
}
