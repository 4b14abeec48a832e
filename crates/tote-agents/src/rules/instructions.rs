//! Keeping the copies of the person's instructions and skills current, in this machine's home
//! folder.
//!
//! A copy is known by its date, which any edit changes. Every other file is this machine's own, and
//! is never overwritten.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use super::received::{below, put};
use super::{File, Received, Role, Rules, Site};
use crate::vault::files_below;

/// 2000-01-01, from 1970.
pub const COPY_DATE: Duration = Duration::from_secs(946_684_800);

fn is_a_copy(about: &fs::Metadata) -> bool {
    about.is_file() && about.modified().is_ok_and(|date| date == UNIX_EPOCH + COPY_DATE)
}

fn instructions(rules: &Rules) -> impl Iterator<Item = (&File, &Path)> {
    rules.files.iter().filter_map(|file| match &file.role {
        Role::Instruction(name) => Some((file, name.as_path())),
        Role::Tool(_) => None,
    })
}

impl Site<'_> {
    /// None if the agent would not read it there, or it is no instruction: the name is the
    /// sender's.
    fn place_of(&self, rules: &Rules, file: &File, name: &Path) -> Option<PathBuf> {
        let basics = self.agent.basics();
        let root = rules.root_at(self.cwd);
        let place = self.agent.personal_path(
            self.env,
            &below(PathBuf::new(), name).ok().filter(|_| name.is_relative())?,
        );
        if basics.personal.iter().any(|own| name.starts_with(own)) {
            return Some(place);
        }
        let is_above = |file: &Path, root: &Path| {
            let folders = || root.ancestors().skip(1);
            basics.read_above.iter().any(|name| folders().any(|folder| folder.join(name) == file))
        };
        let is_read = !is_above(&file.path, &rules.root) || is_above(&place, root);
        let is_prose = name.extension().is_some_and(|end| end == "md");
        (is_read && is_prose && !place.starts_with(root)).then_some(place)
    }
}

impl Received {
    /// Puts the instructions where the agent reads them, and removes copies of those that are gone.
    pub fn install_instructions(&self, site: Site) -> io::Result<()> {
        let layers = self.layers_for(site.agent)?;
        let mut wanted = BTreeSet::new();
        for rules in &layers {
            for (file, name) in instructions(rules) {
                let Some(place) = site.place_of(rules, file, name) else { continue };
                install(&self.copy_of(rules, file)?, &place, file)?;
                wanted.insert(place);
            }
        }
        let Some(root) = layers.first().map(|rules| rules.root_at(site.cwd)) else { return Ok(()) };
        let basics = site.agent.basics();
        let own =
            basics.personal.iter().map(|name| site.agent.personal_path(site.env, name.as_ref()));
        let above = root
            .ancestors()
            .skip(1)
            .flat_map(|folder| basics.read_above.iter().map(|name| folder.join(name)));
        let all = own.chain(above).flat_map(|place| files_below(&place)).map(|(_, path)| path);
        for stale in all.filter(|path| !wanted.contains(path)) {
            if stale.symlink_metadata().is_ok_and(|about| is_a_copy(&about)) {
                fs::remove_file(&stale)?;
                let _ = fs::remove_dir(stale.with_file_name(""));
            }
        }
        Ok(())
    }

    /// Those that have no place here, each with the chat's own copy.
    pub(super) fn displaced_instructions(
        &self,
        rules: &Rules,
        site: Site,
    ) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let mut displaced = Vec::new();
        for (file, name) in instructions(rules) {
            let copy = below(self.tools(rules)?, &file.path)?;
            let is_taken = |place: PathBuf| {
                place.symlink_metadata().is_ok_and(|about| !is_a_copy(&about))
                    && fs::read(place).ok() != fs::read(&copy).ok()
            };
            if site.place_of(rules, file, name).is_none_or(is_taken) {
                displaced.push((Path::new("~").join(name), copy));
            }
        }
        Ok(displaced)
    }
}

fn install(copy: &Path, place: &Path, file: &File) -> io::Result<()> {
    if let Ok(there) = place.symlink_metadata() {
        let came = copy.metadata()?;
        let is_current = there.len() == came.len()
            && (there.ctime(), there.ctime_nsec()) > (came.ctime(), came.ctime_nsec());
        if is_current || !is_a_copy(&there) {
            return Ok(());
        }
    }
    put(place, &fs::read(copy)?, file.is_executable)?.set_modified(UNIX_EPOCH + COPY_DATE)
}
