//! Holds the daemon's imports to one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each module uses only those in the rows above its own.
const LAYERS: [&[&str]; 19] = [
    &["clock", "platform"],
    &["outside"],
    &["home"],
    &["failpoint"],
    &["config"],
    &["store"],
    &["chats"],
    &["links"],
    &["pools"],
    &["route"],
    &["protocol"],
    &["replicas"],
    &["admit"],
    &["landing"],
    &["moves", "standby", "sync", "undo"],
    &["homecoming", "web"],
    &["requests"],
    &["server"],
    &["daemon"],
];

/// Each file's path in `src`, without `.rs`, and its text without its tests.
fn files() -> Vec<(Vec<String>, String)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let entries = walkdir::WalkDir::new(&source).into_iter().flatten();
    let read = |entry: walkdir::DirEntry| {
        let path = entry.path().strip_prefix(&source).unwrap().with_extension("");
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned()).collect();
        (names, text.split("#[cfg(test)]").next().unwrap().to_owned())
    };
    entries.filter(|entry| entry.file_type().is_file()).map(read).collect()
}

/// The first name of each path that follows `prefix`.
fn named_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    text.split(prefix).skip(1).flat_map(move |path| match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(first_name).collect(),
        None => vec![first_name(path)],
    })
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

#[test]
fn each_module_uses_only_those_before_it_and_no_driver_uses_another() {
    let is_a_layer = |name: &str| !["lib", "layers", "in_process"].contains(&name);
    for (path, text) in files().iter().filter(|(path, _)| is_a_layer(&path[0])) {
        let own = layer_of(&path[0]).unwrap_or_else(|| panic!("{path:?} is in no layer"));
        for used in named_after("crate::", text).filter(|used| *used != path[0]) {
            assert!(layer_of(used).is_none_or(|layer| layer < own), "{path:?} uses {used}");
        }
    }
}

#[test]
fn the_files_of_a_move_a_standby_and_a_sync_can_be_read_in_one_direction() {
    let files = files();
    for module in ["replicas", "admit", "landing", "moves", "standby", "sync"] {
        let mut unread = BTreeMap::<&str, BTreeSet<&str>>::new();
        let by_full_path = format!("crate::{module}::");
        for (path, text) in files.iter().filter(|(path, _)| path[0] == module && path[1] != "mod") {
            // A folder inside counts as one file, in which `super` mostly means that folder.
            let is_deeper = path.get(2).is_some_and(|name| name != "mod");
            let siblings = named_after("super::", text).filter(|_| !is_deeper);
            unread
                .entry(&path[1])
                .or_default()
                .extend(siblings.chain(named_after(&by_full_path, text)));
        }
        // What `mod.rs` passes on is never read, so no import can hide behind it.
        let mut read = BTreeSet::new();
        while let Some((next, _)) = unread.iter().find(|(_, used)| used.is_subset(&read)) {
            let next = *next;
            read.insert(next);
            unread.remove(next);
        }
        assert!(unread.is_empty(), "in {module}, these use each other or mod.rs: {unread:?}");
    }
}
