//! Files that a prompt brings along. Every agent can read one from the disk.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use tote_core::Attachment;

/// Saves `file` below `dir`, and returns what to add to the prompt.
pub(crate) fn save(file: &Attachment, dir: &Path) -> io::Result<String> {
    let own = dir.join(crate::ports::request_id().as_str());
    let path = own.join(file.name.as_str());
    fs::DirBuilder::new().recursive(true).mode(0o700).create(own)?;
    fs::write(&path, BASE64_STANDARD.decode(&*file.data).map_err(io::Error::other)?)?;
    Ok(format!("\n\nThe user attached the file {}", path.display()))
}
