//! A symlink that points into its folder by an absolute path. A snapshot has it without the
//! folder's own path, so that it leads to the same file on every machine.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::snapshot::Value;

/// Stands for the folder. No real link can hold it.
const FOLDER: &[u8] = b"\0";

/// As a snapshot has it.
pub(crate) fn portable(value: Value, root: &Path) -> Value {
    let Value::Link(target) = &value else { return value };
    match target.strip_prefix(root.as_os_str().as_bytes()) {
        Some(rest @ ([] | [b'/', ..])) => Value::Link([FOLDER, rest].concat().into()),
        Some(_) | None => value,
    }
}

/// As it is on this disk.
pub(crate) fn local(value: Value, root: &Path) -> Value {
    let Value::Link(target) = &value else { return value };
    match target.strip_prefix(FOLDER) {
        Some(rest) => Value::Link([root.as_os_str().as_bytes(), rest].concat().into()),
        None => value,
    }
}
