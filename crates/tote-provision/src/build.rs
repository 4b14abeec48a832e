//! What `tote --version` says, which tells one build from another.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub version: String,
    /// A hash of its source. A program that writes store 1 gives none.
    pub id: Option<String>,
    /// The version of the store that it writes, which no earlier build can open.
    pub store: u32,
}

impl Build {
    /// Reads a line such as `tote 0.1.0 build 3f2a9c1d2e4b store 2`.
    pub fn parse(line: &str) -> Option<Build> {
        let words: Vec<&str> = line.strip_prefix("tote ")?.split_whitespace().collect();
        let after = |name| words.iter().skip_while(|word| **word != name).nth(1);
        Some(Build {
            version: (*words.first()?).into(),
            id: after("build").map(|id| (*id).into()),
            store: after("store").and_then(|store| store.parse().ok()).unwrap_or(1),
        })
    }

    /// Two builds of one version and store can replace each other.
    pub fn is_newer_than(&self, other: &Build) -> bool {
        let numbers = |version: &str| -> Vec<u32> {
            version.split(['.', '-']).filter_map(|part| part.parse().ok()).collect()
        };
        (numbers(&self.version), self.store) > (numbers(&other.version), other.store)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            Some(id) => write!(f, "{} build {id} store {}", self.version, self.store),
            None => f.write_str(&self.version),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Build;

    #[test]
    fn builds_of_one_version_differ_and_only_a_later_store_or_version_is_newer() {
        let lines = [
            "tote 0.1.0",
            "tote 0.1.0 build ff store 2",
            "tote 0.1.0 build 00 store 2",
            "tote 0.10.0 build 00 store 2",
        ];
        let [first, ours, sibling, later] = lines.map(|line| Build::parse(line).unwrap());
        assert_eq!([&first, &ours].map(|build| format!("tote {build}")), lines[..2]);
        assert_ne!(ours, sibling);
        assert!(ours.is_newer_than(&first) && later.is_newer_than(&ours));
        assert!(!ours.is_newer_than(&sibling) && !sibling.is_newer_than(&ours));
        assert_eq!(Build::parse("sh: tote: not found"), None);
    }
}
