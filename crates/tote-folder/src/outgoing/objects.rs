//! Sending the git objects that a round's refs and index entries name.

use std::collections::{BTreeMap, HashSet};

use super::Outgoing;
use crate::disk;
use crate::error::{At, Result};
use crate::git::{Packing, Repo, Setup, format_of, object_ids};
use crate::partial::Partial;
use crate::parts::{Part, Sink};
use crate::snapshot::{Delta, GitKey, Key, RelPath};

impl Outgoing {
    pub(super) fn packing_for(&self, at: &RelPath) -> Packing {
        let from_partial = self.setups_sent.iter().any(|it| it.at == *at && it.is_partial());
        Packing { thin: !from_partial && !self.partial_clones.contains(at), from_partial }
    }

    /// Returns the blobs that the target can now build files from.
    pub(super) fn send_objects(&mut self, delta: &Delta, sink: Sink) -> Result<HashSet<String>> {
        let mut packed = HashSet::new();
        let mut named: BTreeMap<&RelPath, (Vec<String>, Vec<String>, bool)> = BTreeMap::new();
        for (key, value) in delta {
            let Key::Git(repo, key) = key else { continue };
            let (tips, blobs, deepened) = named.entry(repo).or_default();
            let ids = value.iter().flat_map(object_ids);
            match key {
                GitKey::Ref(_) | GitKey::Stash | GitKey::Operation => tips.extend(ids),
                GitKey::Index(_) => blobs.extend(ids),
                GitKey::Meta(name) => *deepened |= name == "shallow",
                // The target deletes its copy too, so a later one in this place begins with
                // nothing.
                GitKey::Format if value.is_none() => drop(self.histories.remove(repo)),
                GitKey::Format | GitKey::Config(_) => {}
            }
        }
        for (at, (tips, blobs, deepened)) in named {
            let Some(repo) = Repo::at(&at.under(&self.records.root)) else { continue };
            let mut tips = repo.present(&tips)?;
            let packing = self.packing_for(at);
            let held = self.histories.entry(at.clone()).or_default();
            if deepened {
                tips.extend(repo.parents(&held.ends)?);
            }
            let blobs = repo.present(&blobs)?;
            let wanted = [&tips[..], &blobs].concat();
            let Some(format) = wanted.first().map(|id| format_of(id)) else { continue };
            let setup = self.setups_sent.iter().find(|setup| setup.at == *at);
            if setup.is_some_and(Setup::uses_lfs) {
                for path in repo.unpushed_large_files(&wanted, held)? {
                    let mut file = disk::open(&path).at(&path)?;
                    Partial::File.send(&mut file, &path, &self.salvaged, sink)?;
                    sink(Part::LargeFile { repo: at.clone(), format: format.into() })?;
                }
            }
            sink(Part::Pack { repo: at.clone(), format: format.into() })?;
            repo.pack(&wanted, held, packing, |pack| {
                Partial::Pack.send(pack, &repo.dot_git, &self.salvaged, sink)
            })?;
            held.tips.extend(tips);
            if packing.thin {
                packed.extend(blobs);
            }
        }
        Ok(packed)
    }
}
