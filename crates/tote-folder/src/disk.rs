//! Small file-system operations, including all that differ between Linux and macOS.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode as RawMode, OFlags, RenameFlags};

use crate::error::{At, Error, Result};
use crate::snapshot::{Mode, Value};

/// Our own staging folder, when it has to be inside the user's. No scan sees it.
pub(crate) const STAGE_NAME: &str = ".tote-stage";
const PIECE_BYTES: u64 = 128 << 10;
/// Above this many files, syncing the whole file system is quicker than syncing each.
const MANY_FILES: usize = 200;

/// Whether git composes every name that it reads from the disk, if it is told to.
pub(crate) const GIT_COMPOSES_NAMES: bool = cfg!(target_os = "macos");

/// Never follows a final symlink. `None` if nothing is there.
pub(crate) fn stat(path: &Path) -> Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).at(path),
    }
}

/// Opens a file that may have become a symlink or a pipe since it was listed.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, RawMode::empty())?.into())
}

/// What is at `path`, given its metadata. Any folder reads as `Dir`; a socket or pipe as `None`.
pub(crate) fn read(path: &Path, meta: &Metadata) -> io::Result<Option<Value>> {
    Ok(if meta.is_file() {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(open(path)?)?;
        let mode = Mode(meta.mode() & 0o777);
        Some(Value::File { hash: hasher.finalize(), size: hasher.count(), mode })
    } else if meta.is_symlink() {
        Some(Value::Link(fs::read_link(path)?.into_os_string().into_vec().into()))
    } else {
        meta.is_dir().then_some(Value::Dir)
    })
}

/// [`read`], or `None` if nothing is there.
pub(crate) fn value_at(path: &Path) -> Result<Option<Value>> {
    stat(path)?.map_or(Ok(None), |meta| read(path, &meta).at(path))
}

/// Passes on all that `from`, which reads `path`, gives. The last piece is short, and may be empty.
pub(crate) fn each_piece(
    from: &mut dyn Read,
    path: &Path,
    mut take: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    loop {
        let mut piece = Vec::with_capacity(16 << 10);
        let count = from.take(PIECE_BYTES).read_to_end(&mut piece).at(path)?;
        take(piece)?;
        if (count as u64) < PIECE_BYTES {
            return Ok(());
        }
    }
}

/// Whether a volume is mounted on this folder.
#[cfg(target_os = "linux")]
pub(crate) fn is_mount_point(folder: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};
    // A bind mount may have the device of the folder around it.
    rustix::fs::statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_mount_point(folder: &Path) -> bool {
    let device = |path: &Path| fs::symlink_metadata(path).map(|meta| meta.dev()).ok();
    device(folder).is_some_and(|own| Some(own) != folder.parent().and_then(device))
}

/// On tmpfs, a write through a memory map may never change a file's times.
#[cfg(target_os = "linux")]
pub(crate) fn stamps_miss_mapped_writes(folder: &Path) -> bool {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    rustix::fs::statfs(folder).is_ok_and(|disk| disk.f_type == TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn stamps_miss_mapped_writes(_: &Path) -> bool {
    false
}

/// Moves a file, a link or a folder, to another file system too. Fails if `to` exists, which then
/// appears whole or not at all.
pub(crate) fn move_new(from: &Path, to: &Path) -> io::Result<()> {
    match rename_new(from, to) {
        Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {}
        outcome => return outcome,
    }
    let beside = to.with_file_name(STAGE_NAME);
    fs::create_dir_all(&beside)?;
    let moved = tempfile::tempdir_in(&beside).and_then(|scratch| {
        let copy = scratch.path().join("copy");
        copy_tree(from, &copy)?;
        rename_new(&copy, to)
    });
    let _ = fs::remove_dir(&beside);
    moved?;
    File::open(to.with_file_name(""))?.sync_all()?;
    if from.symlink_metadata()?.is_dir() { fs::remove_dir_all(from) } else { fs::remove_file(from) }
}

/// Copies a file, a link or a folder with all that is in it, and syncs the copy. Sockets are left
/// out.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut written = Vec::new();
    for entry in walkdir::WalkDir::new(from).follow_root_links(false) {
        let entry = entry?;
        let source = entry.path();
        let kind = entry.file_type();
        let inside = source.strip_prefix(from).map_err(io::Error::other)?;
        let copy: PathBuf = to.join(inside).components().collect();
        if kind.is_dir() {
            fs::create_dir(&copy)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(source)?, &copy)?;
        } else if kind.is_file() {
            fs::copy(source, &copy)?;
        }
        written.push(copy);
    }
    sync(&to.with_file_name(""), &written).map_err(io::Error::other)
}

/// What a file, or a folder with all that is in it, holds.
pub(crate) fn bytes_in(path: &Path) -> u64 {
    let all = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    all.filter_map(|entry| entry.metadata().ok()).map(|meta| meta.len()).sum()
}

/// Fails if `to` exists.
pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag.
        Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOTSUP) => match fs::symlink_metadata(to)
        {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => fs::rename(from, to),
        },
        other => Ok(other?),
    }
}

pub(crate) fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).at(parent))
}

pub(crate) fn remove_tree(path: &Path) -> Result<()> {
    match stat(path)? {
        Some(meta) if meta.is_dir() => fs::remove_dir_all(path).at(path),
        Some(_) => fs::remove_file(path).at(path),
        None => Ok(()),
    }
}

/// A crash leaves the old content or the new. One writer at a time may do this to a path.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft).at(&draft)?;
    file.write_all(bytes).at(&draft)?;
    file.sync_data().and_then(|()| fs::rename(&draft, path)).at(path)
}

/// Makes `paths`, and their names, survive a power cut. `anchor` is a folder on their file system.
pub(crate) fn sync(anchor: &Path, paths: &[PathBuf]) -> Result<()> {
    let folder = File::open(anchor).at(anchor)?;
    if paths.len() > MANY_FILES {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&folder).at(anchor)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
    } else {
        let parents = paths.iter().filter_map(|path| path.parent());
        let all: std::collections::BTreeSet<&Path> =
            parents.chain(paths.iter().map(|p| &**p)).collect();
        for path in all {
            // A symlink, or a path that is gone, is covered by its parent.
            if let Ok(file) = open(path) {
                rustix::fs::fsync(file).at(path)?;
            }
        }
    }
    // On macOS only this flushes the drive's own cache.
    folder.sync_all().at(anchor)
}

/// Fails unless the disks of these places, which need not exist yet, have room for all their bytes.
pub fn ensure_space(needs: &[(&Path, u64)]) -> Result<()> {
    let mut by_disk = std::collections::HashMap::new();
    for (path, bytes) in needs {
        let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
        let needed: &mut u64 = by_disk.entry(nearest.metadata().at(path)?.dev()).or_default();
        *needed = needed.saturating_add(*bytes);
        let space = rustix::fs::statvfs(nearest).at(path)?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if *needed > free {
            return Err(Error::NoSpace { path: nearest.to_owned(), needed: *needed, free });
        }
    }
    Ok(())
}

/// The link or file that stands where one of the folders between `root` and `path` should.
pub(crate) fn obstacle_between<'p>(root: &Path, path: &'p Path) -> Result<Option<&'p Path>> {
    let parents = path.ancestors().skip(1).take_while(|one| one.starts_with(root) && *one != root);
    for parent in Vec::from_iter(parents).into_iter().rev() {
        if stat(parent)?.is_some_and(|meta| !meta.is_dir()) {
            return Ok(Some(parent));
        }
    }
    Ok(None)
}
