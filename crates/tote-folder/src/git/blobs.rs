//! Sending a byte once: a file that is, byte for byte, the blob in its index entry travels only in
//! the pack, and the target builds it from there.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};

use sha2::digest::DynDigest;

use super::Repo;
use super::streaming::Streaming;
use crate::error::{At, Error, Result};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Value};

/// A blob, and the repository that has it.
#[derive(Clone, Copy)]
pub(crate) struct Blob<'a> {
    pub repo: &'a RelPath,
    pub id: &'a str,
}

/// By file, the blobs that the index entries in `delta` name.
pub(crate) fn indexed_in(delta: &Delta) -> HashMap<RelPath, Blob<'_>> {
    let mut blobs = HashMap::new();
    for (key, value) in delta {
        if let (Key::Git(repo, GitKey::Index(path)), Some(Value::Staged(entries))) = (key, value)
            && let [entry] = &entries[..]
            && entry.is_blob()
            && !entry.intent_to_add
        {
            blobs.insert(repo.join(path.as_bytes()), Blob { repo, id: &entry.oid });
        }
    }
    blobs
}

/// The hash function that gives ids like this one, by git's name for it.
pub(crate) fn format_of(id: &str) -> &'static str {
    if id.len() == 64 { "sha256" } else { "sha1" }
}

pub(super) fn hasher_for(format: &str) -> Box<dyn DynDigest> {
    match format {
        "sha256" => Box::new(sha2::Sha256::default()),
        _ => Box::new(sha1::Sha1::default()),
    }
}

/// Tells whether some bytes are a blob's. With a filter or other line ends, a clean file's are not.
pub(crate) struct BlobCheck<'a> {
    id: &'a str,
    hasher: Box<dyn DynDigest>,
}

impl BlobCheck<'_> {
    pub(crate) fn new(id: &str, size: u64) -> BlobCheck<'_> {
        let mut hasher = hasher_for(format_of(id));
        hasher.update(format!("blob {size}\0").as_bytes());
        BlobCheck { id, hasher }
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    pub(crate) fn matches(self) -> bool {
        hex::encode(self.hasher.finalize()) == self.id
    }
}

impl Repo {
    /// Gives `read` each of these blobs in turn, with its place in `ids`. It must read all of it.
    pub(crate) fn each_blob(
        &self,
        ids: &[&str],
        mut read: impl FnMut(usize, u64, &mut dyn BufRead) -> Result<()>,
    ) -> Result<()> {
        let place = &self.work_tree;
        let command = self.command(&["cat-file", "--buffer", "--batch"]);
        let (_git, mut questions, answers) = Streaming::start(command).at(place)?;
        std::thread::scope(|scope| {
            scope.spawn(move || questions.write_all((ids.join("\n") + "\n").as_bytes()));
            // Dropped on a failure, which ends git and with it the thread.
            let mut answers = BufReader::with_capacity(256 << 10, answers);
            for (number, id) in ids.iter().enumerate() {
                let lacking = || Error::Invalid(format!("a file without its git object {id}"));
                let size = blob_size(&mut answers).at(place)?.ok_or_else(lacking)?;
                read(number, size, &mut (&mut answers).take(size))?;
                answers.skip_until(b'\n').at(place)?;
            }
            Ok(())
        })
    }
}

/// Reads the line before a blob's bytes.
fn blob_size(answers: &mut impl BufRead) -> io::Result<Option<u64>> {
    let mut line = String::new();
    answers.read_line(&mut line)?;
    Ok(line.trim_end().split_once(" blob ").and_then(|(_, size)| size.parse().ok()))
}
