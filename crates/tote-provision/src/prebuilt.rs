//! Getting a program that was built elsewhere, and checking it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tote_rpc::api::Prebuilt;
use tote_rpc::{Code, Context, Result};

use crate::process::run;

const DOWNLOAD_LIMIT: Duration = Duration::from_secs(15 * 60);
const MAX_DOWNLOAD_BYTES: &str = "512M";
/// Beside a release's archives, in the format of `sha256sum`.
const CHECKSUMS: &str = "SHA256SUMS";

/// Returns the program for `platform`, which may be in `scratch`.
pub(crate) async fn fetch(prebuilt: &Prebuilt, platform: &str, scratch: &Path) -> Result<PathBuf> {
    let given = &prebuilt.address;
    let is_release = given.ends_with('/') || Path::new(given).is_dir();
    let address = match is_release {
        true => format!("{}/tote-{}.tar.gz", given.trim_end_matches('/'), target(platform)?),
        false => given.clone(),
    };
    let file = get(&address, &scratch.join("download")).await?;
    let expected = match &prebuilt.sha256 {
        Some(sum) => Some(sum.to_lowercase()),
        None if is_release || is_url(&address) => Some(listed_checksum(&address, scratch).await?),
        None => None,
    };
    if let Some(expected) = expected {
        let bytes = tokio::fs::read(&file).await.context(&address)?;
        let found = hex::encode(Sha256::digest(bytes));
        if found != expected {
            return Err(Code::Refused
                .error(format!("{address} has the checksum {found}, and should have {expected}"))
                .hint("nothing was installed; get the file and its checksum again"));
        }
    }
    if !address.ends_with(".tar.gz") {
        return Ok(file);
    }
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(&file).arg("-C").arg(scratch).arg("./tote");
    run(tar, Stdio::null(), DOWNLOAD_LIMIT).await.context(&address)?;
    Ok(scratch.join("tote"))
}

/// Rust's name for what `uname -sm` has said.
fn target(platform: &str) -> Result<&'static str> {
    match platform {
        "Linux x86_64" => Ok("x86_64-unknown-linux-gnu"),
        "Linux aarch64" => Ok("aarch64-unknown-linux-gnu"),
        "Darwin x86_64" => Ok("x86_64-apple-darwin"),
        "Darwin arm64" => Ok("aarch64-apple-darwin"),
        _ => Err(Code::Failed
            .error(format!("a release has no program for {platform}"))
            .hint("without --binary, tote builds itself on a server")),
    }
}

fn is_url(address: &str) -> bool {
    address.contains("://")
}

/// Only a URL is copied, to `to`.
async fn get(address: &str, to: &Path) -> Result<PathBuf> {
    if !is_url(address) {
        return fs::metadata(address).map(|_| address.into()).context(address);
    }
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
    curl.args(["--max-filesize", MAX_DOWNLOAD_BYTES, "--url", address, "--output"]).arg(to);
    run(curl, Stdio::null(), DOWNLOAD_LIMIT).await.context(address).map(|_| to.into())
}

async fn listed_checksum(address: &str, scratch: &Path) -> Result<String> {
    let (folder, name) = address.rsplit_once('/').unwrap_or((".", address));
    let hint = format!("give its checksum with --sha256, or put a {CHECKSUMS} beside it");
    let list = get(&format!("{folder}/{CHECKSUMS}"), &scratch.join(CHECKSUMS)).await;
    let list = fs::read_to_string(list.map_err(|error| error.hint(&hint))?).context(CHECKSUMS)?;
    checksum_in(&list, name).ok_or_else(|| {
        Code::Refused.error(format!("{folder}/{CHECKSUMS} does not list {name}")).hint(hint)
    })
}

fn checksum_in(list: &str, name: &str) -> Option<String> {
    let mut lines = list.trim_start_matches('\u{feff}').lines();
    lines.find_map(|line| {
        let (sum, listed) = line.split_once(' ')?;
        // A star marks a file that was read as binary.
        (listed.trim().trim_start_matches('*') == name).then(|| sum.to_lowercase())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_checksums_is_read_as_people_save_it() {
        for list in ["ab  tote\ncd  other\n", "\u{feff}AB *tote\r\n", "cd  tote.old\nab  tote"] {
            assert_eq!(super::checksum_in(list, "tote").as_deref(), Some("ab"), "{list:?}");
        }
    }
}
