//! SECRETS-STAY: telling what may hold a credential, by its name or by its text.

use std::path::Path;

use crate::env::Env;

const SECRET_WORDS: [&str; 7] =
    ["credential", "secret", "token", "password", "passwd", "api_key", "api-key"];
/// How providers' keys begin.
const KEY_PREFIXES: [&str; 11] = [
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "eyJ",
];
const HIDDEN_AND_HARMLESS: [&str; 4] = [".agents", ".dotfiles", ".claude-plugin", ".mcp.json"];
/// Prose and code, whose names say what they are about: `block-secrets.sh` holds none.
const SOURCE_ENDINGS: [&str; 12] =
    ["md", "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "rules"];
/// A variable whose name ends so is a key, and not just about keys.
const KEY_NAME_ENDINGS: [&str; 8] =
    ["PASSWORD", "PASSWD", "_PASS", "SECRET", "TOKEN", "API_KEY", "ACCESS_KEY", "SECRET_KEY"];
const PLACEHOLDER_WORDS: [&str; 4] = ["your", "example", "placeholder", "xxx"];
/// A shorter value would be found in any text.
const MIN_VALUE_CHARS: usize = 8;
const MIN_KEY_CHARS: usize = 20;

fn is_about_secrets(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || ["_key", "-key", "apikey", "authorization", "bearer"]
            .iter()
            .any(|end| name.ends_with(end))
}

pub(super) fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|end| SOURCE_ENDINGS.iter().any(|known| end == *known))
}

/// For a folder, and for each part of where a link leads.
pub(super) fn is_secret_place(name: &str) -> bool {
    let name = name.to_lowercase();
    (name.starts_with('.') && !HIDDEN_AND_HARMLESS.contains(&name.as_str()))
        || ["secrets", "credentials"].contains(&name.as_str())
}

pub(super) fn is_secret_file(name: &str) -> bool {
    is_secret_place(name)
        || is_key_file(name)
        || (is_about_secrets(name) && !is_source(name.as_ref()))
}

/// Whether files of that name are where keys are kept.
pub(super) fn is_key_file(name: &str) -> bool {
    let name = name.to_lowercase();
    ["id_", ".env.", ".envrc"].iter().any(|start| name.starts_with(start))
        || ["auth.json", ".pem", ".key", ".p12", ".env"].iter().any(|end| name.ends_with(end))
        || ["credentials", "credentials.json", ".netrc", ".npmrc", ".pgpass", "env.sh"]
            .contains(&&*name)
}

/// Whether a line of a script gives a variable a key, or an address with a password.
pub(super) fn sets_a_key(line: &str) -> bool {
    let Some((name, value)) = line.split_once('=') else { return false };
    // Only a shell takes a bare word for text, and it allows no space before that.
    if value.starts_with(' ') && !value.trim_start().starts_with(['"', '\'']) {
        return false;
    }
    let name = name.split_whitespace().last().unwrap_or_default();
    let value = value.trim().trim_end_matches(';').trim_matches(['"', '\'']);
    let is_a_variable =
        name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    // Anything else is a pattern, a path, a number, or worked out as the script runs.
    let is_literal = !value.contains([' ', '$', '|', '(', '[', '{', '<', '`'])
        && !value.starts_with(['/', '~', '.'])
        && value.contains(|c: char| c.is_ascii_alphabetic())
        && !["None", "null", "true", "false"].contains(&value)
        && !PLACEHOLDER_WORDS.iter().any(|word| value.to_lowercase().starts_with(word));
    let names_a_key = KEY_NAME_ENDINGS.iter().any(|end| name.ends_with(end));
    is_a_variable && is_literal && (names_a_key || has_password_in_address(value))
}

/// The same for a line of JSON, YAML, TOML or the like.
pub(super) fn lists_a_key(line: &str) -> bool {
    line.split([',', '{', '}']).filter_map(|field| field.split_once([':', '='])).any(
        |(name, value)| {
            let name = name.trim().trim_matches(['"', '\'']).to_uppercase().replace('-', "_");
            sets_a_key(&format!("{}={}", name.replace("APIKEY", "API_KEY"), value.trim()))
        },
    )
}

/// The values that this machine's variables and settings give to keys.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(env: &Env) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in env {
            secrets.learn(name, value);
        }
        secrets
    }

    pub(super) fn learn(&mut self, name: &str, value: &str) {
        if is_about_secrets(name)
            && value.len() >= MIN_VALUE_CHARS
            && !value.starts_with(['/', '$'])
        {
            self.0.push(value.into());
        }
    }

    /// For a file, in which words about keys are common.
    pub(super) fn are_in_file(&self, text: &str) -> bool {
        self.0.iter().any(|value| text.contains(value)) || words(text).any(is_a_key)
    }

    /// For a command, an address or a rule, which may also give a short value to a key's name.
    pub(super) fn are_in_line(&self, text: &str) -> bool {
        let words: Vec<&str> = words(text).collect();
        let names_one = |pair: &[&str]| {
            is_about_secrets(pair[0]) && !pair[0].contains('.') && is_a_value(pair[1])
        };
        self.are_in_file(text) || words.windows(2).any(names_one) || has_password_in_address(text)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-_$.".contains(c);
    text.split(move |c| !is_part(c)).filter(|word| !word.is_empty())
}

fn is_a_value(word: &str) -> bool {
    let is_a_name = word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    word.len() >= MIN_VALUE_CHARS
        && !word.starts_with(['$', '-'])
        && !is_a_name
        && !is_source(word.as_ref())
}

/// Examples in documentation repeat a few letters, or have no digit.
fn is_a_key(word: &str) -> bool {
    let variety = || word.chars().collect::<std::collections::BTreeSet<_>>().len();
    word.len() >= MIN_KEY_CHARS
        && KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.contains(|c: char| c.is_ascii_digit())
        && !word.contains("EXAMPLE")
        && variety() > 12
}

fn has_password_in_address(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        authority.split_once('@').is_some_and(|(user, _)| user.contains(':') && !user.contains('$'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_by_its_value_its_shape_or_the_name_before_it() {
        let secrets = Secrets::of(&Env::from([("MY_TOKEN".into(), "open-sesame".into())]));
        for line in [
            "notify open-sesame",
            "curl -H 'Authorization: Bearer abcdefgh'",
            "server --api-key=abcdefgh",
            "https://example.com/mcp?token=abcdefgh",
            "postgres://me:pw@localhost/db",
            "x ghp_a1B2c3D4e5F6g7H8i9J0k1L2",
        ] {
            assert!(secrets.are_in_line(line), "{line}");
        }
        for line in [
            "~/.claude/hooks/block-secrets.sh arguments",
            "curl -H \"Authorization: Bearer ${MY_TOKEN}\"",
            "Read(./secrets/**)",
            "sk-xxxxxxxxxxxxxxxxxxxxxxxx1",
            "ssh://git@example.com/repo",
        ] {
            assert!(!secrets.are_in_line(line), "{line}");
        }
    }

    #[test]
    fn a_script_that_sets_a_key_is_told_from_one_that_looks_for_keys() {
        for line in [
            "export DB_PASSWORD=hunter2",
            "API_TOKEN = 'a1b2c3'",
            "const SLACK_SECRET = \"a1b2c3\";",
            "export DATABASE_URL=postgres://app:pw@db.internal/prod",
        ] {
            assert!(sets_a_key(line), "{line}");
        }
        for line in [
            "SECRET_PATTERNS='password'",
            "TOKEN=$(cat ~/token)",
            "API_TOKEN = os.environ['API_TOKEN']",
            "const TOKEN = process.env.TOKEN;",
            "SECRET='ghp_|sk-'",
            "MAX_TOKEN=4096",
            "REQUIRE_TOKEN = True",
            "API_KEY=your-key-here",
            "    password=password,",
        ] {
            assert!(!sets_a_key(line), "{line}");
        }
        assert!(
            [r#"{"user": "me", "password": "hunter2"}"#, "  apiKey: a1b2"]
                .into_iter()
                .all(lists_a_key)
        );
        assert!(!lists_a_key(r#"{"blocked": ["password", "token"], "token": null}"#));
    }

    #[test]
    fn prose_and_code_about_secrets_are_none() {
        let secret = [".env", "credentials.json", "id_ed25519", "token.txt", "site.PEM"];
        assert!(secret.into_iter().all(is_secret_file));
        assert!(!["block-secrets.sh", "design-tokens.md", "guard"].into_iter().any(is_secret_file));
    }
}
