//! What the daemon and the commands ask about an agent's own UI.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tote_core::chat::{Cause, Failure};

use super::Agent;
use crate::env::Env;
use crate::failure;
use crate::terminal::Ui;

const CHECK_WAIT: Duration = Duration::from_secs(60);

impl Agent {
    pub(crate) fn ui(&self) -> Option<&dyn Ui> {
        self.ui.as_deref()
    }

    pub(crate) fn require_ui(&self) -> Result<Arc<dyn Ui>, Failure> {
        self.ui.clone().ok_or_else(|| {
            Failure::new(Cause::Refused, format!("tote cannot host the UI of {}", self.name))
                .hint("use it over ACP, or choose claude, codex, pi or cursor")
        })
    }

    pub fn ui_program(&self, env: &Env) -> Result<PathBuf, Failure> {
        self.locate(self.require_ui()?.habits().program, env, &self.ui_install_hint())
    }

    pub(super) fn ui_install_hint(&self) -> String {
        match self.ui().and_then(|ui| ui.habits().package) {
            Some(package) => format!(
                "run `tote agent install {} --with-ui`, or `npm install -g {package}`",
                self.name
            ),
            None => {
                format!("install {}'s own command-line program, as its makers describe", self.name)
            }
        }
    }

    /// Whether its program opens the UI with these arguments.
    pub fn is_conversation(&self, args: &[String]) -> bool {
        self.ui().is_some_and(|ui| ui.habits().is_conversation(args))
    }

    /// Takes the user's choice of model out of `args`, so that it can be the chat's and travel.
    pub fn take_model(&self, args: &mut Vec<String>) -> Option<String> {
        self.ui()?.habits().take_model(args)
    }

    /// Those of the user's arguments that every later launch gets too.
    pub fn lasting_arguments(&self, args: &[String]) -> Vec<String> {
        self.ui().map(|ui| ui.habits().lasting(args)).unwrap_or_default()
    }

    pub fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        self.ui().is_some_and(|ui| ui.trusts(env, cwd))
    }

    /// The one edit that tote makes to an agent's settings by itself.
    pub fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        self.ui().filter(|ui| !ui.trusts(env, cwd)).map_or(Ok(()), |ui| ui.trust(env, cwd))
    }

    pub fn install_hooks(&self, env: &Env, tote: &Path) -> io::Result<()> {
        self.ui()
            .map_or(Ok(()), |ui| ui.install_hooks(env, &format!("{} hook", crate::quoted(tote))))
    }

    /// Whether its UI would come up with no onboarding and no login.
    pub async fn check_ui(&self, env: &Env) -> Result<(), Failure> {
        let (ui, program, env) = (self.require_ui()?, self.ui_program(env)?, env.clone());
        let runtime = tokio::runtime::Handle::current();
        let ask = move || {
            ui.obstacle(&env, &|args| {
                let mut command = tokio::process::Command::new(&program);
                command
                    .args(args)
                    .env_clear()
                    .envs(&env)
                    .current_dir("/")
                    .stdin(Stdio::null())
                    .kill_on_drop(true);
                match runtime
                    .block_on(async { tokio::time::timeout(CHECK_WAIT, command.output()).await })
                {
                    Ok(Ok(output)) => (
                        output.status.success(),
                        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
                            .into_owned(),
                    ),
                    _ => (false, String::new()),
                }
            })
        };
        let obstacle = tokio::task::spawn_blocking(ask).await.unwrap_or_default();
        obstacle.map_or(Ok(()), |obstacle| Err(failure::signed_out(self, &obstacle)))
    }
}
