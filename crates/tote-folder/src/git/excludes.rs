//! IGNORED-STAYS: what git ignores on the person's machine, it ignores on the other.
//!
//! Some rules do not travel with the files: the user's own ignore file, a `.gitignore` that ignores
//! itself, and the other letter cases that `core.ignorecase` gives every rule. They go at the top
//! of `info/exclude` there, between two marks. That part is in no snapshot, so it never comes home.

use std::collections::BTreeSet;
use std::fs;

use bstr::{BString, ByteSlice, ByteVec};

use super::{Config, Repo};
use crate::error::Result;
use crate::scan::{RuleFile, RuleFiles, RuleSource};
use crate::snapshot::{Key, RelPath, Snapshot};

pub(super) const EXCLUDE: &str = "info/exclude";
const BEGIN: &str = "# tote: what git ignores on the machine that this folder came from\n";
const END: &str = "# tote: end\n";

/// `info/exclude`, in its two parts.
#[derive(Default, PartialEq)]
struct Excludes {
    carried: BString,
    own: Option<BString>,
}

impl Excludes {
    fn parse(text: &[u8]) -> Excludes {
        let marked = text.split_once_str(BEGIN).and_then(|(before, rest)| {
            let (carried, after) = rest.split_once_str(END)?;
            Some((carried, [before, after].concat()))
        });
        match marked {
            Some((carried, own)) => {
                Excludes { carried: carried.into(), own: (!own.is_empty()).then(|| own.into()) }
            }
            None => Excludes { carried: BString::default(), own: Some(text.into()) },
        }
    }

    fn to_text(&self) -> Option<BString> {
        if self.carried.is_empty() {
            return self.own.clone();
        }
        let own = self.own.clone().unwrap_or_default();
        Some([BEGIN.as_bytes(), &self.carried, END.as_bytes(), &own].concat().into())
    }
}

impl Repo {
    fn excludes(&self) -> Result<Excludes> {
        let text = fs::read(self.dirs()?.meta(EXCLUDE));
        Ok(text.map(|text| Excludes::parse(&text)).unwrap_or_default())
    }

    fn write_excludes(&self, excludes: &Excludes) -> Result<()> {
        self.write_file(&self.dirs()?.meta(EXCLUDE), excludes.to_text().as_ref())
    }

    pub(super) fn own_excludes(&self) -> Result<Option<BString>> {
        Ok(self.excludes()?.own)
    }

    pub(super) fn write_own_excludes(&self, own: Option<&BString>) -> Result<()> {
        self.write_excludes(&Excludes { own: own.cloned(), ..self.excludes()? })
    }

    pub(super) fn write_carried_excludes(&self, patterns: &[BString]) -> Result<()> {
        let lines = patterns.iter().flat_map(|pattern| pattern.lines());
        let patterns = lines.filter(|line| !line.starts_with(b"#"));
        let carried = patterns.flat_map(|line| [line, b"\n"].concat()).collect();
        let before = self.excludes()?;
        if before.carried == carried {
            return Ok(());
        }
        self.write_excludes(&Excludes { carried, ..before })
    }

    fn users_excludes(&self, config: &Config) -> Result<Vec<u8>> {
        let named = self.path_setting(config, "core.excludesfile")?;
        let file = named.or_else(ignore::gitignore::gitconfig_excludes_path);
        Ok(file.and_then(|file| fs::read(file).ok()).unwrap_or_default())
    }

    /// The rules that are not in the work tree.
    pub(crate) fn own_ignore_rules(&self, config: &Config) -> Result<RuleFile> {
        let own = fs::read(self.dirs()?.meta(EXCLUDE)).unwrap_or_default();
        let text = [self.users_excludes(config)?, own].join(&b'\n').into();
        Ok(RuleFile { text, ignores_case: config.is_true("core.ignorecase") })
    }

    /// The patterns that a copy of the repository at `at` would lack.
    pub(super) fn rules_to_carry(
        &self,
        at: &RelPath,
        config: &Config,
        snapshot: &Snapshot,
        rules: &RuleFiles,
    ) -> Result<Vec<BString>> {
        let is_inner_repo = |folder: &RelPath| {
            let is_a_repo = rules.contains_key(&RuleSource::Repository(folder.clone()));
            is_a_repo && folder != at && folder.is_within(at)
        };
        let outside = [self.users_excludes(config)?, self.excludes()?.carried.into()].join(&b'\n');
        let outside = RuleFile { text: outside.into(), ignores_case: false };
        let mut patterns = Vec::new();
        for (source, file) in rules {
            let (folder, lacking) = match source {
                RuleSource::Repository(repo) if repo == at => (at, Some(&outside)),
                RuleSource::Folder(folder)
                    if folder.is_within(at)
                        && !is_inner_repo(folder)
                        && !folder.parents().any(|parent| is_inner_repo(&parent)) =>
                {
                    let travels = snapshot.contains_key(&Key::File(folder.join(b".gitignore")));
                    (folder, (!travels).then_some(file))
                }
                RuleSource::Repository(_) | RuleSource::Folder(_) => continue,
            };
            let inside = folder.strip(at).unwrap_or_default();
            let lines = if file.ignores_case { Some(file) } else { lacking };
            for line in lines.into_iter().flat_map(RuleFile::lines).filter(|line| is_pattern(line))
            {
                let pattern = from_the_top(&inside, line);
                patterns.push(if file.ignores_case { in_any_case(&pattern) } else { pattern });
            }
        }
        // The last of equal patterns decides, and a folder that goes round would gather them.
        let mut seen = BTreeSet::new();
        patterns.reverse();
        patterns.retain(|pattern| seen.insert(pattern.clone()));
        patterns.reverse();
        Ok(patterns)
    }

    pub(crate) fn ignores_any(&self, paths: &BTreeSet<RelPath>) -> Result<bool> {
        let args = ["check-ignore", "--no-index", "-z", "--stdin"];
        let input = paths.iter().flat_map(|path| [b"./", path.as_bytes(), b"\0"].concat());
        let mut command = self.command(&args);
        command.env_remove("GIT_LITERAL_PATHSPECS");
        Ok(!self.output(command, &args, &Vec::from_iter(input))?.stdout.is_empty())
    }
}

fn is_pattern(line: &[u8]) -> bool {
    !line.trim_ascii().is_empty() && !line.starts_with(b"#")
}

/// What a line of the `.gitignore` in `folder` says, as seen from the top of its repository.
fn from_the_top(folder: &RelPath, line: &[u8]) -> BString {
    if folder.is_root() {
        return line.into();
    }
    let pattern = line.strip_prefix(b"!").unwrap_or(line);
    let mut whole = BString::from(if pattern.len() < line.len() { "!/" } else { "/" });
    for byte in folder.as_bytes() {
        if b"*?[\\".contains(byte) {
            whole.push(b'\\');
        }
        whole.push(*byte);
    }
    let name = pattern.trim_ascii_end();
    let is_anchored = name.strip_suffix(b"/").unwrap_or(name).contains(&b'/');
    whole.push_str(if is_anchored { "/" } else { "/**/" });
    whole.push_str(pattern.strip_prefix(b"/").unwrap_or(pattern));
    whole
}

/// git folds only ASCII letters.
fn in_any_case(pattern: &[u8]) -> BString {
    let other_case = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let mut folded = BString::default();
    let mut rest = pattern;
    loop {
        rest = match rest {
            [] => return folded,
            [b'\\', escaped, rest @ ..] if !escaped.is_ascii_alphabetic() => {
                folded.extend([b'\\', *escaped]);
                rest
            }
            [b'\\', letter, rest @ ..] | [letter, rest @ ..] if letter.is_ascii_alphabetic() => {
                folded.extend([b'[', *letter, other_case(letter), b']']);
                rest
            }
            [b'[', inner @ ..] if let Some((set, rest)) = inner.split_once_str("]") => {
                folded.push(b'[');
                folded.push_str(set);
                // A named class, such as `[:digit:]`, goes on to a second bracket.
                if !set.contains_str("[:") {
                    let members = set.strip_prefix(b"!").or(set.strip_prefix(b"^")).unwrap_or(set);
                    folded.extend(members.trim_with(|c| c == '-').iter().map(other_case));
                }
                folded.push(b']');
                rest
            }
            [other, rest @ ..] => {
                folded.push(*other);
                rest
            }
        };
    }
}
