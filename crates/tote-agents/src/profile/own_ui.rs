//! What the daemon and the commands ask about an agent's own program and its UI.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tote_core::SessionId;
use tote_core::chat::{Cause, Failure};

use super::{Agent, Place, Run};
use crate::env::Env;
use crate::terminal::{Resuming, Ui};
use crate::{Additions, Checkout, failure};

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
        self.locate(self.require_ui()?.traits().program, env, &self.ui_install_hint())
    }

    pub(super) fn ui_install_hint(&self) -> String {
        match self.ui().and_then(|ui| ui.traits().package) {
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
        self.ui().is_some_and(|ui| ui.traits().is_conversation(args))
    }

    /// Takes the user's choice of model out of `args`, so that it can be the chat's and travel.
    pub fn take_model(&self, args: &mut Vec<String>) -> Option<String> {
        self.ui()?.traits().take_model(args)
    }

    /// Those of the user's arguments that every later launch gets too.
    pub fn lasting_arguments(&self, args: &[String]) -> Vec<String> {
        self.ui().map(|ui| ui.traits().lasting(args)).unwrap_or_default()
    }

    /// The session that the UI would open with these arguments, where that is known beforehand.
    pub fn session_to_resume(&self, env: &Env, cwd: &Path, args: &[String]) -> Option<SessionId> {
        match self.ui()?.traits().resuming(args)? {
            Resuming::Session(id) => Some(id),
            Resuming::Newest => {
                let sessions = self.sessions_in(env, cwd).into_iter();
                sessions.max_by_key(|(rank, _)| rank.changed).map(|(_, id)| id)
            }
        }
    }

    /// Trust in a repository covers its linked worktrees.
    pub fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let main = Checkout::around(cwd).filter(Checkout::is_linked).map(|linked| linked.main);
        self.ui()
            .is_some_and(|ui| ui.trusts(env, cwd) || main.is_some_and(|main| ui.trusts(env, &main)))
    }

    /// The one edit that tote makes to an agent's settings by itself.
    pub fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        self.ui().filter(|_| !self.trusts(env, cwd)).map_or(Ok(()), |ui| ui.trust(env, cwd))
    }

    pub fn has_key(&self, env: &Env) -> bool {
        self.ui().is_some_and(|ui| ui.has_key(env))
    }

    pub fn finish_sign_in(&self, env: &Env) -> io::Result<()> {
        self.ui().map_or(Ok(()), |ui| ui.finish_sign_in(env))
    }

    pub fn install_hooks(&self, env: &Env, tote: &Path) -> io::Result<()> {
        self.ui()
            .map_or(Ok(()), |ui| ui.install_hooks(env, &format!("{} hook", crate::quoted(tote))))
    }

    /// Whether its UI would come up with no onboarding and no login.
    pub async fn check_ui(&self, env: &Env) -> Result<(), Failure> {
        let ui = self.require_ui()?;
        let obstacle = self.with_own_program(env, move |env, run| ui.obstacle(env, run)).await;
        let Some(obstacle) = obstacle else { return Ok(()) };
        let hint = format!("run `tote agent login {}` on that machine", self.name);
        Err(failure::signed_out(self, &obstacle).hint(hint))
    }

    /// Whether it could work here in this mode, under either host.
    pub async fn check_mode(
        &self,
        env: &Env,
        mode: Option<String>,
        additions: &Additions,
    ) -> Result<(), Failure> {
        let mode = mode.or_else(|| additions.named_mode());
        let Some(profile) = self.built_in.clone() else { return Ok(()) };
        let check = move |env: &Env, run: Run| profile.mode_obstacle(env, mode.as_deref(), run);
        self.with_own_program(env, check).await.map_or(Ok(()), Err)
    }

    /// Has the agent's background server, if it has one, let go of a session that nobody uses.
    /// Returns whether there was such a server.
    pub async fn release_session(&self, place: Place<'_>) -> Result<bool, Failure> {
        let agent = self.clone();
        let cwd = place.cwd.to_owned();
        let session = place.session.clone();
        let release = move |env: &Env, run: Run| {
            let place = Place { env, cwd: &cwd, session: &session };
            let commands = agent.profile_of_its_kind().commands_to_release(place);
            let done = commands.iter().try_for_each(|words| {
                match run(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
                    (true, _) => Ok(()),
                    (false, said) => {
                        Err(format!("`{} {}` failed: {}", agent.name, words.join(" "), said.trim()))
                    }
                }
            });
            Some(done.map(|()| !commands.is_empty()))
        };
        let released = self.with_own_program(place.env, release).await.unwrap_or(Ok(false));
        released.map_err(|problem| Failure::new(Cause::Refused, problem))
    }

    /// Runs blocking `work` that may call the agent's own program. None if there is no such
    /// program.
    async fn with_own_program<T: Send + 'static>(
        &self,
        env: &Env,
        work: impl FnOnce(&Env, Run) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let through_adapter = || {
            let word = self.profile_of_its_kind().own_commands_over_acp();
            let (program, _) =
                self.acp_program(env).ok().filter(|_| self.custom.command.is_empty())?;
            Some((program, word))
        };
        let (program, first) =
            self.ui_program(env).ok().map(|ui| (ui, None)).or_else(through_adapter)?;
        let runtime = tokio::runtime::Handle::current();
        let env = env.clone();
        let work = move || {
            work(&env, &|args| {
                let mut command = tokio::process::Command::new(&program);
                command.args(first).args(args).env_clear().envs(&env);
                command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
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
        tokio::task::spawn_blocking(work).await.ok().flatten()
    }
}
