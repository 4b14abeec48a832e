//! The file stamps in a new repository's index. Without them the first `git status` would read
//! every file, and so would git to fill them in. A file that was built from its blob needs no
//! reading, but git has no command that takes our word for that.
//!
//! The layout is that of `gitformat-index`, versions 2 and 3.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

use bstr::ByteSlice;
use itertools::Itertools;

use super::Repo;
use super::blobs::hasher_for;
use crate::disk;
use crate::error::Result;
use crate::snapshot::RelPath;

const HEADER_BYTES: usize = 12;
const STAMP_BYTES: usize = 40;
/// In an entry's first byte of flags: two more bytes of them follow.
const HAS_MORE_FLAGS: u8 = 0x40;
/// With these attributes git changes a file on its way in, and so may find that it is not its blob.
const CONVERSIONS: [&[u8]; 6] =
    [b"text", b"crlf", b"eol", b"ident", b"filter", b"working-tree-encoding"];
/// So many files are soon read.
pub(crate) const FEW_FILES: usize = 1000;

impl Repo {
    /// Each of `built` is the blob that its entry names. Nobody else may be using the repository.
    pub(crate) fn fill_in_stamps(&self, mut built: HashSet<RelPath>, format: &str) -> Result<()> {
        let path = self.dirs()?.own.join("index");
        let Ok(mut index) = fs::read(&path) else { return Ok(()) };
        let mut checksum = hasher_for(format);
        let id_bytes = checksum.output_size();
        let mut unread = usize::MAX;
        if let Some(entries) = entries_of(&index, id_bytes) {
            // A split index has most of its entries in another file.
            unread = entries.len().max(built.len());
            for path in self.converted_among(&built)? {
                built.remove(&path);
            }
            for (start, name) in entries.iter().filter(|(_, name)| built.contains(name)) {
                if let Some(meta) = disk::stat(&name.under(&self.work_tree))? {
                    write_stamp(&mut index[*start..], &meta);
                    unread -= 1;
                }
            }
            index.truncate(index.len() - id_bytes);
            checksum.update(&index);
            index.extend(checksum.finalize());
            disk::replace(&path, &index)?;
        }
        if unread > FEW_FILES {
            self.ask(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"])?;
        }
        Ok(())
    }

    fn converted_among(&self, paths: &HashSet<RelPath>) -> Result<Vec<RelPath>> {
        let input = bstr::join("\0", paths.iter().map(RelPath::as_bytes).sorted_unstable());
        let attributes = self.feed(&["check-attr", "--all", "-z", "--stdin"], &input)?;
        // `text=auto` leaves alone a file whose blob has CRLF.
        let converts = |(_, name, value): &(&[u8], &[u8], &[u8])| {
            CONVERSIONS.contains(name)
                && *value != b"unset"
                && (*name, *value) != (b"text", b"auto")
        };
        let converted = attributes.split_str("\0").tuples().filter(converts);
        Ok(converted.map(|(path, ..)| RelPath::default().join(path)).collect())
    }
}

/// Where each entry starts, and its path. None for another version.
fn entries_of(index: &[u8], id_bytes: usize) -> Option<Vec<(usize, RelPath)>> {
    let [b'D', b'I', b'R', b'C', 0, 0, 0, 2 | 3, count @ ..] =
        index.first_chunk::<HEADER_BYTES>()?
    else {
        return None;
    };
    let mut entries = Vec::new();
    let mut start = HEADER_BYTES;
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = start + STAMP_BYTES + id_bytes;
        let name = flags + if index.get(flags)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let end = name + index.get(name..)?.find_byte(0)?;
        entries.push((start, RelPath::default().join(&index[name..end])));
        start += (end + 1 - start).next_multiple_of(8);
    }
    (start + id_bytes <= index.len()).then_some(entries)
}

fn write_stamp(entry: &mut [u8], meta: &Metadata) {
    // git keeps the low half of each. The seventh is the entry's own mode.
    let fields = [
        Some(meta.ctime() as u32),
        Some(meta.ctime_nsec() as u32),
        Some(meta.mtime() as u32),
        Some(meta.mtime_nsec() as u32),
        Some(meta.dev() as u32),
        Some(meta.ino() as u32),
        None,
        Some(meta.uid()),
        Some(meta.gid()),
        Some(meta.size() as u32),
    ];
    for (bytes, field) in entry.as_chunks_mut().0.iter_mut().zip(fields) {
        if let Some(field) = field {
            *bytes = field.to_be_bytes();
        }
    }
}
