//! Copying the agents' instructions, skills and memory to a machine.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use tote_agents::{Agent, env};
use tote_rpc::{Context, Result};

use super::far::Far;
use crate::output::{brief, warn, with_tilde};

/// File by file, since a folder there may be a symlink, and `cp -n` differs between systems.
const UNPACK: &str = concat!(
    concat!(
        r#"d=$(mktemp -d) || exit; tar -xf - -C "$d" && cd "$d" && find . -type f | while IFS= "#,
        r#"read -r f; do "#,
    ),
    concat!(
        r#"test -e ~/"$f" || test -L ~/"$f" || { mkdir -p ~/"${f%/*}" && cp -p "$f" ~/"$f"; "#,
        r#"} || exit; "#,
    ),
    r#"done; status=$?; rm -rf "$d"; exit $status"#
);

/// A file that exists there is left as it is.
pub(super) async fn copy(far: &Far<'_>, agents: &[Agent], far_home: &Path) -> Result<()> {
    far.step("Copying instructions, skills and memory");
    let parcel = tempfile::tempdir().context("a temporary folder")?;
    let env = env::current();
    let mut passed_over = Vec::new();
    for (from, to) in agents.iter().flat_map(|agent| agent.personal_files(&env, far_home)) {
        let listing = tote_agents::personal_files(&from, &env);
        for file in &listing.files {
            let inside = file.strip_prefix(&from).context("a path")?;
            let place: PathBuf = parcel.path().join(&to).join(inside).components().collect();
            copy_dated(file, &place).context(file.display())?;
        }
        passed_over.extend(listing.passed_over);
    }
    if !passed_over.is_empty() {
        let names: Vec<_> =
            passed_over.iter().map(|path| with_tilde(&path.to_string_lossy())).collect();
        let names = brief(&names.join(", "), 2000);
        warn(format_args!("not copied, as too large or possibly secret: {names}"));
    }
    let mut tar = Command::new("tar")
        .args(["-cf", "-", "."])
        .current_dir(&parcel)
        .env("COPYFILE_DISABLE", "1")
        .stdout(Stdio::piped())
        .spawn()
        .context("tar")?;
    let copied = far.run(UNPACK, tar.stdout.take().expect("it is piped").into()).await;
    tar.wait().context("tar").and(copied).map(drop)
}

/// With the date by which a move knows a copy that it may renew.
fn copy_dated(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(UNIX_EPOCH + tote_agents::COPY_DATE)
}
