//! Finding what names the folder by its absolute path, and so leads nowhere on the target.

use std::fmt::Display;
use std::path::Path;

use memchr::memmem::Finder;

use crate::remarks::MAX_NAMED;
use crate::snapshot::{Delta, GitKey, Key, Value};

#[derive(Clone)]
pub(super) struct OldPlace {
    /// None if the folder has the same path on the target.
    path: Option<Finder<'static>>,
    named_by: Vec<String>,
}

impl OldPlace {
    pub(super) fn new(root: &Path, root_there: &[u8]) -> OldPlace {
        let root = root.as_os_str().as_encoded_bytes();
        let path = (root != root_there).then(|| Finder::new(root).into_owned());
        OldPlace { path, named_by: Vec::new() }
    }

    pub(super) fn look_in(&mut self, name: impl Display, bytes: &[u8]) {
        let Some(path) = self.path.as_ref().filter(|_| self.named_by.len() < MAX_NAMED) else {
            return;
        };
        let goes_on = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
        };
        let is_whole = |at: usize| {
            !goes_on(bytes[..at].last()) && !goes_on(bytes.get(at + path.needle().len()))
        };
        if path.find_iter(bytes).any(is_whole) {
            self.named_by.push(name.to_string());
        }
    }

    /// For tracked links, and for remotes.
    pub(super) fn look_in_entries(&mut self, delta: &Delta) {
        for (key, value) in delta {
            match (key, value) {
                (Key::File(_), Some(Value::Link(target))) => self.look_in(key, target),
                (Key::Git(_, GitKey::Config(_)), Some(Value::List(values))) => {
                    self.look_in(key, &bstr::join("\n", values));
                }
                _ => {}
            }
        }
    }

    pub(super) fn take_names(&mut self) -> Vec<String> {
        std::mem::take(&mut self.named_by)
    }
}
