//! Which parts of a git directory travel. The receiver holds the sender to the same lists, so
//! hooks, filters, aliases and anything else that names a command never arrive.

use bstr::{BString, ByteSlice};

use crate::snapshot::{GitKey, Value};

pub(super) const META_FILES: [&str; 3] = ["shallow", "info/exclude", "info/sparse-checkout"];

pub(super) const OPERATION_FILES: [&str; 19] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_RR",
    "MERGE_AUTOSTASH",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "BISECT_HEAD",
    "BISECT_LOG",
    "BISECT_START",
    "BISECT_TERMS",
    "BISECT_NAMES",
    "BISECT_EXPECTED_REV",
    "BISECT_ANCESTORS_OK",
];

/// These decide what `git status` makes of the files, so they travel from any config file.
pub(super) const LINE_END_KEYS: [&str; 2] = ["core.autocrlf", "core.eol"];

pub(super) fn config_travels(key: &str, value: &[u8]) -> bool {
    let section = key.split('.').next();
    let name = key.rsplit('.').next();
    let listed = matches!(
        (section.unwrap_or_default(), name.unwrap_or_default()),
        ("core", "autocrlf" | "eol" | "sparsecheckout" | "sparsecheckoutcone")
            | ("branch", "remote" | "merge" | "pushremote")
            | ("remote", "url" | "pushurl" | "fetch")
            | ("submodule", "url" | "active")
    );
    // `helper::address` runs a helper program, and a leading dash makes an option.
    listed && !value.contains_str("::") && !value.starts_with(b"-") && !key.contains('\n')
}

/// SECRETS-STAY: `https://name:token@host/` loses what comes before the `@`.
pub(super) fn without_credentials(url: &[u8]) -> BString {
    let Some((scheme, rest)) = url.split_once_str("://") else { return url.into() };
    let authority = rest.split_str("/").next().unwrap_or_default();
    match authority.rfind_byte(b'@') {
        Some(at) if scheme != b"ssh" || authority[..at].contains(&b':') => {
            [scheme, b"://", &rest[at + 1..]].concat().into()
        }
        _ => url.into(),
    }
}

pub(super) fn is_object_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

fn is_ref_name(name: &[u8]) -> bool {
    name.starts_with(b"refs/") && !name.contains_str("..") && name.iter().all(|b| *b > b' ')
}

pub(crate) fn acceptable(key: &GitKey, value: Option<&Value>) -> bool {
    let key_is_known = match key {
        GitKey::Config(name) => config_travels(name, b""),
        GitKey::Meta(name) => META_FILES.contains(&name.as_str()),
        GitKey::Ref(name) => name == "HEAD" || is_ref_name(name),
        GitKey::Index(path) => !path.is_root(),
        GitKey::Format | GitKey::Stash | GitKey::Operation => true,
    };
    key_is_known
        && match (key, value) {
            (_, None) | (GitKey::Meta(_), Some(Value::Text(_))) => true,
            (GitKey::Format, Some(Value::Text(format))) => format == "sha1" || format == "sha256",
            (GitKey::Config(name), Some(Value::List(values))) => {
                values.iter().all(|value| config_travels(name, value))
            }
            (GitKey::Ref(_), Some(Value::Text(to))) => {
                to.strip_prefix(b"ref: ").map_or(is_object_id(to), is_ref_name)
            }
            (GitKey::Stash, Some(Value::List(stashes))) => stashes
                .iter()
                .all(|line| line.split_once_str(" ").is_some_and(|(id, _)| is_object_id(id))),
            (GitKey::Operation, Some(Value::Files(files))) => files.keys().all(|path| {
                let top = path.as_bytes().split_str("/").next().unwrap_or_default();
                OPERATION_FILES.iter().any(|name| name.as_bytes() == top)
            }),
            (GitKey::Index(_), Some(Value::Staged(entries))) => {
                entries.iter().all(|entry| is_object_id(entry.oid.as_bytes()) && entry.stage <= 3)
            }
            _ => false,
        }
}

/// Whether continuing this rebase would run something that the sender chose.
pub(crate) fn runs_commands(operation: &Value) -> bool {
    let Value::Files(files) = operation else { return false };
    files.iter().any(|(path, content)| {
        let is_exec = |line: &[u8]| {
            matches!(line.fields_with(char::is_whitespace).next(), Some(b"exec" | b"x"))
        };
        path.as_bytes().ends_with(b"/strategy")
            || (path.as_bytes().ends_with(b"todo") && content.lines().any(is_exec))
    })
}
