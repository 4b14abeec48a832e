//! A pool's engine, as its command-line program gives it to us.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tote_rpc::Result;
use tote_rpc::api::{Env, Pool, PoolKind};

use crate::process::run;
use crate::{Shell, container, kubernetes, with_path};

/// For a request that pulls no image.
pub(crate) const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// For an image to be pulled, and a cluster to grow.
pub(crate) const START_LIMIT: Duration = Duration::from_secs(15 * 60);
pub(crate) const OWNER_LABEL: &str = "tote/owner";
pub(crate) const NAME_LABEL: &str = "tote/name";

/// A container's first process. It collects orphans, and starts the daemon whenever there is none,
/// so that after a restart cut turns go on with nobody connected.
pub(crate) const FIRST_PROCESS: &str = r#"trap 'tote daemon stop; exit 0' TERM INT
while :; do
    if [ -x ~/.local/bin/tote ]; then tote link </dev/null >/dev/null; fi
    sleep 10 & wait $!
done"#;

/// One container, or one pod with its controller and its volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    /// Never used twice, and fit for any engine.
    name: String,
    /// The machine whose daemon has asked for it.
    owner: String,
}

impl Instance {
    /// `about` is for people who list them.
    pub fn new(owner: &str, about: &str, random: u32) -> Instance {
        let fit = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let about: String = about.chars().map(fit).take(30).collect();
        Instance { name: format!("tote-{about}-{random:08x}"), owner: owner.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn labels(&self) -> BTreeMap<&str, &str> {
        [
            ("app.kubernetes.io/managed-by", "tote"),
            (OWNER_LABEL, &self.owner),
            (NAME_LABEL, &self.name),
        ]
        .into()
    }
}

#[derive(Clone)]
pub struct Engine {
    pub(crate) pool: Pool,
    env: Env,
}

impl Engine {
    /// `env` is the user's, for the programs that sign in to a cluster.
    pub fn new(pool: Pool, env: Env) -> Engine {
        Engine { pool, env }
    }

    /// Finds what is wrong with the pool's settings, and makes nothing.
    pub async fn check(&self, owner: &str) -> Result<()> {
        if let PoolKind::Kubernetes(settings) = &self.pool.kind {
            kubernetes::pod(self, settings, &Instance::new(owner, "check", 0)).await?;
        }
        self.list(owner).await.map(drop)
    }

    /// Returns once it runs. After an error, some of it may be left for [`Engine::remove`].
    pub async fn start(&self, instance: &Instance, report: impl Fn(String)) -> Result<()> {
        match &self.pool.kind {
            PoolKind::Container { options } => container::start(self, options, instance).await,
            PoolKind::Kubernetes(settings) => {
                kubernetes::start(self, settings, instance, report).await
            }
        }
    }

    /// With all its files. It need not exist.
    pub async fn remove(&self, instance: &Instance) -> Result<()> {
        match &self.pool.kind {
            PoolKind::Container { .. } => container::remove(self, instance).await,
            PoolKind::Kubernetes(_) => kubernetes::remove(self, instance).await,
        }
    }

    /// The names of all instances that carry this owner's label.
    pub async fn list(&self, owner: &str) -> Result<Vec<String>> {
        let label = format!("{OWNER_LABEL}={owner}");
        match &self.pool.kind {
            PoolKind::Container { .. } => container::list(self, &label).await,
            PoolKind::Kubernetes(_) => kubernetes::list(self, &label).await,
        }
    }

    /// The whole command that runs `script` in it, with its input open.
    pub fn words_to_run(&self, instance: &Instance, script: &str) -> Vec<String> {
        let exec = match &self.pool.kind {
            PoolKind::Container { .. } => container::exec(instance),
            PoolKind::Kubernetes(_) => kubernetes::exec(instance),
        };
        [self.pool.program.clone(), exec, vec!["sh".into(), "-c".into(), with_path(script)]]
            .concat()
    }

    pub fn shell(&self, instance: &Instance) -> Shell {
        let engine = self.clone();
        let instance = instance.clone();
        Shell::new(move |script| engine.whole_command(&engine.words_to_run(&instance, script)))
    }

    fn whole_command(&self, words: &[String]) -> Command {
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).env_clear().envs(&self.env);
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.whole_command(&self.pool.program);
        command.args(arguments);
        command
    }

    pub(crate) async fn request(&self, arguments: &[&str]) -> Result<String> {
        Ok(run(self.command(arguments), Stdio::null(), REQUEST_LIMIT).await?.out)
    }
}
