//! Merging notes that two machines may both have edited. No line that either side added is lost.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use bstr::ByteSlice;
use similar::{ChangeTag, TextDiff};

use super::{Content, displace};

/// Merges `theirs` into the file at `path`. `base` holds what that file was when the chat last
/// left here, and is brought up to date.
pub(super) fn into(path: &Path, base: &Path, theirs: &[u8]) -> io::Result<()> {
    let ours = fs::read(path).ok();
    let was = fs::read(base).ok();
    match ours {
        _ if was.as_deref() == Some(theirs) || ours.as_deref() == Some(theirs) => {}
        Some(ours) if was.as_ref() != Some(&ours) => {
            let was = String::from_utf8_lossy(was.as_deref().unwrap_or_default());
            let texts = str::from_utf8(&ours).ok().zip(str::from_utf8(theirs).ok());
            let merged = texts.map(|(ours, theirs)| lines(&was, ours, theirs));
            displace(path)?;
            write_changed(path, merged.as_ref().map_or(theirs, String::as_bytes))?;
        }
        Some(ours) if drops_a_line(&ours, theirs) => {
            displace(path)?;
            write_changed(path, theirs)?;
        }
        Some(_) | None => write_changed(path, theirs)?,
    }
    write_changed(base, theirs)
}

fn drops_a_line(old: &[u8], new: &[u8]) -> bool {
    let kept: HashSet<&[u8]> = new.lines().collect();
    old.lines().any(|line| !kept.contains(line))
}

fn write_changed(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Content::from(bytes.to_vec()).write_to(path)
}

/// The lines of both sides in order, without those of the base that one side has dropped.
fn lines(base: &str, ours: &str, theirs: &str) -> String {
    let [base, our_lines, their_lines] =
        [base, ours, theirs].map(|text| text.lines().collect::<HashSet<_>>());
    let [ours, theirs] = [ours, theirs].map(|text| text.lines().collect::<Vec<_>>());
    let diff = TextDiff::from_slices(&ours, &theirs);
    let kept = diff.iter_all_changes().filter(|change| {
        let line = change.value();
        let on_both_sides = our_lines.contains(line) && their_lines.contains(line);
        change.tag() == ChangeTag::Equal || on_both_sides || !base.contains(line)
    });
    kept.flat_map(|change| [change.value(), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_comes_back_with_less_is_kept_beside_it() {
        for (theirs, files) in [("one\ntwo\n", 2), ("", 3)] {
            let folder = tempfile::tempdir().unwrap();
            let [path, base] = ["notes", "base"].map(|name| folder.path().join(name));
            fs::write(&path, "one\n").and_then(|()| fs::write(&base, "one\n")).unwrap();
            into(&path, &base, theirs.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), files);
        }
    }

    #[test]
    fn what_either_side_added_stays_and_what_one_dropped_goes() {
        assert_eq!(lines("a\nb\nc", "a\nb\nc\nours", "a\nc\ntheirs\n"), "a\nc\nours\ntheirs\n");
        assert_eq!(lines("", "one\n", "two\n"), "one\ntwo\n");
    }
}
