//! The snapshots that a folder descends from, by whatever route its chats went. With it, any two
//! machines find their newest common snapshot, or learn that their folders are strangers.

/// After so many moves elsewhere, a machine meets the folder as if for the first time.
const MAX_ANCESTORS: usize = 256;
const MAX_ID_BYTES: usize = 64;
/// Begins an id that stands for the folder that this one came from, and for no snapshot.
pub(crate) const PLACE: &str = "from-";

/// Ids, each ahead of all that it descends from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage(Vec<String>);

impl Lineage {
    /// Leaves out whatever is no id, since the list may come from another machine.
    pub(crate) fn of<'a>(ids: impl IntoIterator<Item = &'a str>) -> Lineage {
        let is_id = |id: &&str| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        Lineage(ids.into_iter().filter(is_id).take(MAX_ANCESTORS).map(String::from).collect())
    }

    pub(crate) fn ids(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn contains(&self, id: &str) -> bool {
        self.0.iter().any(|known| known == id)
    }

    pub(crate) fn meets(&self, other: &Lineage) -> bool {
        self.0.iter().any(|id| other.contains(id))
    }

    /// What only we have goes first: it may descend from what `other` has, and never the reverse.
    pub(crate) fn joined(&self, other: &Lineage) -> Lineage {
        let only_ours = self.0.iter().filter(|id| !other.contains(id));
        Lineage::of(only_ours.chain(&other.0).map(String::as_str))
    }

    /// The earlier checkpoints of `id`'s series that no other snapshot has been taken of. The
    /// series is what precedes an id's last `-`.
    pub(crate) fn superseded_by(&self, id: &str) -> Vec<String> {
        let series = |id: &str| id.rsplit_once('-').map(|(series, _)| series.to_owned());
        let earlier = self.0.iter().skip_while(|known| *known != id).skip(1);
        let snapshots = earlier.filter(|known| !known.starts_with(PLACE));
        snapshots.take_while(|known| series(known) == series(id)).cloned().collect()
    }

    pub(crate) fn without(&self, ids: &[String]) -> Lineage {
        Lineage(self.0.iter().filter(|id| !ids.contains(id)).cloned().collect())
    }

    pub(crate) fn to_text(&self) -> String {
        self.0.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_keeps_each_snapshot_ahead_of_its_ancestors() {
        let ours = Lineage::of(["c", "a"]);
        let theirs = Lineage::of(["d", "b", "a"]);
        assert_eq!(ours.joined(&theirs).ids(), ["c", "d", "b", "a"]);
    }

    #[test]
    fn a_checkpoint_that_a_move_descends_from_is_not_superseded() {
        let lineage = Lineage::of(["s-4", "s-3", "from-laptop", "s-2", "move", "s-1"]);
        assert_eq!(lineage.superseded_by("s-4"), ["s-3", "s-2"]);
    }
}
