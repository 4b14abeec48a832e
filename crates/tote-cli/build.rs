//! Packs the workspace's source into the program, so that a server of another platform can build
//! this very tote. A hash of that source is the build's id.

use std::io::Result;
use std::path::{Path, PathBuf};
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

fn main() -> Result<()> {
    let folder = |variable| PathBuf::from(env::var_os(variable).expect("cargo sets it"));
    let own = folder("CARGO_MANIFEST_DIR");
    let archive = folder("OUT_DIR").join("source.tar.gz");
    println!("cargo::rerun-if-changed=build.rs");
    // A package has only its own source, and a server gets the same from the registry.
    let id = match own.ends_with("crates/tote-cli") {
        true => pack(&own.join("../.."), &archive)?,
        false => fs::write(&archive, "").map(|()| "packaged".into())?,
    };
    println!("cargo::rustc-env=TOTE_BUILD={id}");
    Ok(())
}

/// Returns the id.
fn pack(workspace: &Path, archive: &Path) -> Result<String> {
    let mut tar =
        tar::Builder::new(GzEncoder::new(fs::File::create(archive)?, Compression::fast()));
    tar.mode(tar::HeaderMode::Deterministic);
    let mut hash = Sha256::new();
    for file in sources(workspace)? {
        let name = file.strip_prefix(workspace).expect("it was found there");
        hash.update(name.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(fs::read(&file)?));
        tar.append_path_with_name(&file, name)?;
    }
    tar.into_inner()?.finish()?;
    Ok(hex::encode(&hash.finalize()[..6]))
}

fn sources(workspace: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![workspace.join("Cargo.toml"), workspace.join("Cargo.lock")];
    files.iter().for_each(|file| println!("cargo::rerun-if-changed={}", file.display()));
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_tests = entry.depth() == 2 && name == "tests";
        !is_tests && !name.starts_with('.') && !name.ends_with('~')
    };
    let crates = WalkDir::new(workspace.join("crates")).sort_by_file_name();
    for entry in crates.into_iter().filter_entry(is_source) {
        let entry = entry?;
        // cargo watches all that is in a folder.
        if entry.depth() == 2 {
            println!("cargo::rerun-if-changed={}", entry.path().display());
        }
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
