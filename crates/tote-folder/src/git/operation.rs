//! A merge, rebase, cherry-pick or bisect under way. A snapshot has it as the files that git keeps
//! for it in the usual format. A reftable repository keeps some of those as refs.

use std::collections::BTreeMap;
use std::fs;

use bstr::{BString, ByteSlice};

use super::rules::{OPERATION_FILES, is_object_id};
use super::{Dirs, Repo};
use crate::disk;
use crate::error::{At, Result};
use crate::snapshot::{RelPath, Value};

const OPERATION_REFS: [&str; 6] = [
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "BISECT_HEAD",
    "BISECT_EXPECTED_REV",
];

impl Dirs {
    /// The names among the operation's files that are refs here.
    fn operation_refs(&self) -> &'static [&'static str] {
        if self.common.join("reftable").is_dir() { &OPERATION_REFS } else { &[] }
    }
}

impl Repo {
    pub(super) fn read_operation(&self, dirs: &Dirs) -> Result<Option<Value>> {
        let mut files = BTreeMap::<RelPath, BString>::new();
        for top in OPERATION_FILES.map(|name| dirs.own.join(name)) {
            if disk::stat(&top)?.is_none() {
                continue;
            }
            for entry in walkdir::WalkDir::new(&top) {
                let entry = entry.at(&top)?;
                let path = entry.path();
                if entry.file_type().is_file() && path.extension().is_none_or(|end| end != "lock") {
                    let name = path.strip_prefix(&dirs.own).unwrap_or(path).as_os_str();
                    let name = RelPath::default().join(name.as_encoded_bytes());
                    files.insert(name, fs::read(path).at(path)?.into());
                }
            }
        }
        let refs = dirs.operation_refs();
        for (name, id) in refs.iter().zip(self.ids_of(refs.iter().map(|name| name.as_bytes()))?) {
            let name = RelPath::default().join(name.as_bytes());
            files.extend(id.map(|id| (name, format!("{id}\n").into())));
        }
        Ok((!files.is_empty()).then_some(Value::Files(files)))
    }

    pub(super) fn write_operation(&self, operation: &Option<Value>) -> Result<()> {
        let dirs = self.dirs()?;
        let refs = dirs.operation_refs();
        OPERATION_FILES.iter().try_for_each(|name| disk::remove_tree(&dirs.own.join(name)))?;
        for name in refs {
            self.run(&["update-ref", "--no-deref", "-d", name])?;
        }
        let Some(Value::Files(files)) = operation else { return Ok(()) };
        for (path, content) in files {
            let id = content.trim_ascii_end();
            match refs.iter().find(|name| name.as_bytes() == path.as_bytes()) {
                Some(name) if is_object_id(id) => {
                    self.run(&["update-ref", "--no-deref", name, &id.to_str_lossy()])?;
                }
                Some(_) | None => self.write_file(&path.under(&dirs.own), Some(content))?,
            }
        }
        Ok(())
    }
}
