//! `config.toml`. It is read again whenever it has changed, so no setting needs a restart.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use tote_agents::{Agent, Custom};
use tote_core::chat::Rules;
use tote_core::standby::TakeoverOn;
use tote_core::{Limits, Name, Policy};
use tote_rpc::{Code, Result};

use crate::lock;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub default_agent: Name,
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub job_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub holder_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub watchdog_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub stall_after: Duration,
    #[serde(alias = "autoResumeDelaysMs")]
    pub auto_resume_delays_ms: Vec<u64>,
    /// None is a desktop notice, and an empty list none at all.
    pub notify_command: Option<Vec<String>>,
    /// Whether a notice quotes the chat.
    pub notify_text: bool,
    /// Where the page is, as a phone reaches it.
    #[serde(deserialize_with = "origin")]
    pub notify_page: Option<String>,
    #[serde(deserialize_with = "agents")]
    pub agents: BTreeMap<Name, Custom>,
    pub folder: Folder,
    pub receive: Receive,
    pub standby: Standby,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Standby {
    pub machine: Option<Name>,
    #[serde(deserialize_with = "takeover_after")]
    pub takeover_after: Duration,
    #[serde(deserialize_with = "word")]
    pub takeover: TakeoverOn,
    pub come_home: bool,
    #[serde(deserialize_with = "some_duration")]
    max_time: Option<Duration>,
    #[serde(deserialize_with = "dollars")]
    max_cost: Option<f64>,
}

impl Standby {
    pub(crate) fn limits(&self) -> Limits {
        Limits::new(self.max_time, self.max_cost)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Folder {
    pub include: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Receive {
    pub roots: Vec<String>,
    pub max_policy: Policy,
    pub on_arrival: Vec<String>,
    #[serde(deserialize_with = "duration")]
    pub setup_timeout: Duration,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            default_agent: "claude".parse().expect("it is a name"),
            idle_timeout: Duration::from_secs(3 * 3600),
            job_timeout: Duration::from_secs(24 * 3600),
            holder_timeout: Duration::from_secs(3600),
            watchdog_interval: Duration::from_secs(5),
            stall_after: Duration::from_secs(10 * 60),
            auto_resume_delays_ms: vec![10_000, 60_000, 300_000, 1_200_000],
            notify_command: None,
            notify_text: true,
            notify_page: None,
            agents: BTreeMap::new(),
            folder: Folder::default(),
            receive: Receive::default(),
            standby: Standby::default(),
        }
    }
}

impl Default for Standby {
    fn default() -> Standby {
        Standby {
            machine: None,
            takeover_after: Duration::from_secs(45),
            takeover: TakeoverOn::Silence,
            come_home: true,
            max_time: None,
            max_cost: None,
        }
    }
}

impl Default for Receive {
    fn default() -> Receive {
        Receive {
            roots: vec!["~".into()],
            max_policy: Policy::All,
            on_arrival: Vec::new(),
            setup_timeout: Duration::from_secs(30 * 60),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer).unwrap_or_default();
    let span = humantime::parse_duration(&text.to_lowercase()).ok().filter(|span| !span.is_zero());
    span.ok_or_else(|| {
        serde::de::Error::custom(
            "expected a duration above zero, such as \"500ms\", \"30s\" or \"3h\"",
        )
    })
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let usd = f64::deserialize(deserializer).ok().filter(|usd| usd.is_finite() && *usd > 0.0);
    let expected = "expected a number of US dollars above zero, such as 50 or 2.5";
    usd.map(Some).ok_or_else(|| serde::de::Error::custom(expected))
}

/// One of some fixed words, in any letter case.
fn word<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(deserializer)?.to_lowercase().into_deserializer())
}

/// Without its path, which in the address that `tote web` prints is the token.
fn origin<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let address = String::deserialize(deserializer)?;
    let parts =
        address.trim().split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest));
    let (scheme, rest) =
        parts.filter(|(scheme, _)| ["http", "https"].contains(&scheme.as_str())).ok_or_else(
            || serde::de::Error::custom("expected an address such as \"https://box.example:8683\""),
        )?;
    Ok(Some(format!("{scheme}://{}", rest.split('/').next().unwrap_or_default())))
}

/// ONE-OWNER: a third of it is all the time that the owner has to freeze the agent.
fn takeover_after<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let span = Some(duration(deserializer)?).filter(|span| *span >= Duration::from_secs(3));
    span.ok_or_else(|| serde::de::Error::custom("expected a duration of at least \"3s\""))
}

/// `[agents.Claude]` means the built-in one.
fn agents<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Name, Custom>, D::Error> {
    let usual = |name: Name| {
        let built_in = Agent::BUILT_IN.iter().find(|own| own.eq_ignore_ascii_case(name.as_str()));
        built_in.and_then(|own| own.parse().ok()).unwrap_or(name)
    };
    let agents = BTreeMap::<Name, Custom>::deserialize(deserializer)?;
    Ok(agents.into_iter().map(|(name, custom)| (usual(name), custom)).collect())
}

impl Config {
    fn parse(path: &Path, text: &str) -> Result<Config> {
        toml::from_str(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let number = text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            // Only the key: the value may be a secret.
            let key = text
                .lines()
                .nth(number)
                .and_then(|line| line.split('=').next())
                .unwrap_or_default()
                .trim();
            let said = error.message().trim();
            let said =
                match said.rsplit_once(", expected ").filter(|_| said.starts_with("invalid ")) {
                    Some((_, "a sequence")) => r#"expected a list, such as ["a", "b"]"#.into(),
                    Some((_, "a map")) => r#"expected a table, such as { NAME = "value" }"#.into(),
                    Some((_, kind)) => format!("expected {kind}"),
                    None => said.to_owned(),
                };
            let problem = format!("{}, line {} (`{key}`): {said}", path.display(), number + 1);
            Code::Config.error(problem).hint("correct that line, or remove it to get the default")
        })
    }

    pub(crate) fn rules(&self) -> Rules {
        let resume_delays =
            self.auto_resume_delays_ms.iter().copied().map(Duration::from_millis).collect();
        Rules {
            idle_timeout: self.idle_timeout,
            job_timeout: self.job_timeout,
            stall_after: self.stall_after,
            resume_delays,
        }
    }

    pub(crate) fn agent_names(&self) -> Vec<Name> {
        let built_in = Agent::BUILT_IN.iter().filter_map(|name| name.parse().ok());
        let runnable = self.agents.iter().filter(|(_, custom)| !custom.command.is_empty());
        let own =
            runnable.map(|(name, _)| name).filter(|name| !Agent::BUILT_IN.contains(&name.as_str()));
        built_in.chain(own.cloned()).collect()
    }

    pub(crate) fn agent(&self, name: &Name) -> Result<Agent> {
        let known = self.agent_names();
        let found = known.iter().find(|known| *known == name);
        let found = found.or_else(|| {
            known.iter().find(|known| known.as_str().eq_ignore_ascii_case(name.as_str()))
        });
        found.and_then(|name| Agent::find(name, self.agents.get(name))).ok_or_else(|| {
            let known: Vec<&str> = known.iter().map(Name::as_str).collect();
            let hint = format!(
                "use one of {}, or give [agents.{name}] a `command` in config.toml",
                known.join(", ")
            );
            Code::Usage.error(format!("there is no agent called {name}")).hint(hint)
        })
    }
}

pub(crate) struct ConfigFile {
    path: PathBuf,
    last_good: Mutex<(String, Arc<Config>)>,
    /// For the one task that acts on a change. Others read the config each time.
    pub changed: tokio::sync::Notify,
}

impl ConfigFile {
    pub(crate) fn open(path: &Path) -> Result<ConfigFile> {
        let file = ConfigFile {
            path: path.to_owned(),
            last_good: Mutex::default(),
            changed: tokio::sync::Notify::new(),
        };
        file.refresh().map(|()| file)
    }

    pub(crate) fn refresh(&self) -> Result<()> {
        let text = match std::fs::read_to_string(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => String::new(),
            other => other.map_err(|cause| {
                Code::Config
                    .error(format!("{}: {cause}", self.path.display()))
                    .hint("save it as a readable UTF-8 file")
            })?,
        };
        let mut last_good = lock(&self.last_good);
        if last_good.0 != text {
            let config = Config::parse(&self.path, &text)?;
            *last_good = (text, Arc::new(config));
            self.changed.notify_one();
        }
        Ok(())
    }

    /// A typing mistake stops new commands, never the chats that run.
    pub(crate) fn get(&self) -> Arc<Config> {
        lock(&self.last_good).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(Path::new("config.toml"), text)
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let config = parse(
            "\u{feff}idle_timeout = \"2H\"\r\nautoResumeDelaysMs = [5]\r\n[receive]\r\nmax_policy \
             = \"Edits\"\r\n[agents.Claude]\r\n",
        )
        .unwrap();
        assert!(config.agents.keys().eq([&config.default_agent]));
        assert_eq!(config.idle_timeout, Duration::from_secs(7200));
        assert_eq!(config.auto_resume_delays_ms, [5]);
        assert_eq!(config.receive.max_policy, Policy::Edits);
    }

    #[test]
    fn an_error_names_the_file_the_line_and_the_key() {
        for (text, expected) in [
            (
                "\nidle_timeout = \"soon\"",
                "config.toml, line 2 (`idle_timeout`): expected a duration",
            ),
            ("idle_timeout = 3600", "config.toml, line 1 (`idle_timeout`): expected a duration"),
            ("[agents.a]\nenv = 'KEY=secret'", "config.toml, line 2 (`env`): expected a table"),
            (
                "[receive]\n\nRoots = []",
                "config.toml, line 3 (`Roots`): unknown field `Roots`, expected one of `roots`",
            ),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.starts_with(expected), "{error}");
        }
    }
}
