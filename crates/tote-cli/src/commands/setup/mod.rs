//! Getting a machine ready over ssh, with no root. SECRETS-STAY: each agent signs in there by
//! itself.

mod far;
mod from_source;
mod personal_files;

use std::process::Stdio;

use clap::Args;
use far::Far;
use tote_agents::{Agent, env};
use tote_core::Name;
use tote_provision::{Installed, SET_GIT_IDENTITY, Supply, Survey, git_identity, text_input};
use tote_rpc::api::{self, Finding, Health, MachineView, Prebuilt, Route};
use tote_rpc::{Code, Context, Reason, Result};

use crate::build_info::this_build;
use crate::connection::Tote;
use crate::output::{agree, warn};

#[derive(Args)]
pub(crate) struct Choices {
    /// Answer yes to every question
    #[arg(long, short)]
    yes: bool,
    /// Install this tote there: a program, a release's archive, or a release's folder (a URL ends
    /// in /)
    #[arg(long, value_name = "FILE|URL", conflicts_with = "git")]
    binary: Option<String>,
    /// The checksum of --binary [default for a URL or a release: from the SHA256SUMS beside it]
    #[arg(long, value_name = "HEX", requires = "binary")]
    sha256: Option<String>,
    /// If the machine has to build tote, take the source from here, and not from this program
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

impl Choices {
    fn agree(&self, question: impl std::fmt::Display) -> bool {
        self.yes || agree(question, true) == Some(true)
    }

    pub(super) fn prebuilt(&self) -> Result<Option<Prebuilt>> {
        let Some(given) = &self.binary else { return Ok(None) };
        let address = match given.contains("://") {
            true => given.clone(),
            false => std::fs::canonicalize(given)
                .map_err(|cause| Code::Usage.error(format!("--binary {given}: {cause}")))?
                .to_string_lossy()
                .into(),
        };
        Ok(Some(Prebuilt { address, sha256: self.sha256.clone() }))
    }

    pub(super) async fn add(&self, tote: &Tote, name: Name, route: Route) -> Result<MachineView> {
        if matches!(route, Route::Command(_)) && (self.binary.is_some() || self.git.is_some()) {
            return Err(Code::Usage
                .error("tote cannot install itself through a --command")
                .hint("put it there yourself, and leave out --binary and --git"));
        }
        let added = tote
            .call(&api::MachineAdd { name: name.clone(), route: route.clone(), env: super::env() })
            .await;
        let reached = match &added {
            Ok(_) => true,
            Err(error) => error.is(Reason::NeedsSetup),
        };
        if reached
            && matches!(route, Route::Ssh { .. })
            && self.agree(format_args!("Set up {name} for your chats now?"))
        {
            return self.set_up(tote, name, route).await;
        }
        added
    }

    pub(super) async fn set_up(
        &self,
        tote: &Tote,
        name: Name,
        route: Route,
    ) -> Result<MachineView> {
        let Route::Ssh { target, options } = &route else {
            return Err(Code::Usage
                .error(format!("{name} is not reached over ssh"))
                .hint(format!("`tote doctor --on {name}` says what to run there")));
        };
        let far = Far::new(tote, name.clone(), target, options);
        let survey = far.shell.survey().await.map_err(|error| far.located(error))?;
        self.install_tote(&far, &survey).await?;
        // Its daemon may be older than its program. Agents and their turns go on.
        far.run("tote daemon restart", Stdio::null()).await?;
        let added =
            tote.call(&api::MachineAdd { name: name.clone(), route, env: super::env() }).await?;

        let agents = agents_in_use();
        self.ready_agents(&far, &agents).await?;
        far.step("Installing the service");
        if let Err(error) = far.run("tote daemon install", Stdio::null()).await {
            warn(format_args!("no service was installed: {error}"));
        }
        if self.agree(format_args!(
            "Copy your agents' instructions, skills and project memory, and your git name and \
             email, to {name}?"
        )) {
            personal_files::copy(&far, &agents, &survey.home).await?;
            let identity = text_input(git_identity(&env::current()).await)?;
            far.run(SET_GIT_IDENTITY, identity).await.map_or_else(warn, drop);
        }
        Ok(added)
    }

    async fn install_tote(&self, far: &Far<'_>, survey: &Survey) -> Result<()> {
        let name = &far.name;
        let ours = this_build();
        let supply =
            Supply { build: ours.clone(), program: super::program()?, prebuilt: self.prebuilt()? };
        supply.check_not_older(name, survey)?;
        far.step("Installing tote");
        match supply.install(&far.shell, survey).await? {
            Installed::Nothing(why) => self.build_there(far, &why).await?,
            Installed::Now(theirs) if theirs != ours => {
                warn(format_args!("{name} now has tote {theirs}, and this is tote {ours}"));
            }
            Installed::Now(_) | Installed::Already => {}
        }
        Ok(())
    }

    async fn ready_agents(&self, far: &Far<'_>, agents: &[Agent]) -> Result<()> {
        let mut findings = examine(far).await?;
        let has_node = findings.iter().any(|one| one.subject == "node" && one.health == Health::Ok);
        for agent in agents {
            let name = agent.name.as_str();
            let ours = agent.versions(&env::current(), &agent.hosts()).await;
            let older = |findings: &[Finding]| {
                let own = findings.iter().filter(|finding| finding.subject == name);
                own.flat_map(|finding| tote_agents::older(&finding.versions, &ours))
                    .collect::<Vec<_>>()
                    .join(" and ")
            };
            let missing =
                findings.iter().any(|finding| finding.subject == name && finding.lacks_program);
            let question = match older(&findings) {
                _ if missing => Some(format!("Install {name} on {} with npm?", far.name)),
                older if older.is_empty() => None,
                older => Some(format!("{} has {older}. Update it with npm?", far.name)),
            };
            if has_node && question.is_some_and(|question| self.agree(question)) {
                far.step(&format!("Installing {name}"));
                let install = format!("tote agent install {name} --with-ui");
                far.run(&install, Stdio::null()).await.map_or_else(warn, drop);
                findings = examine(far).await?;
            }
            let still_older = older(&findings);
            if !still_older.is_empty() {
                warn(format_args!(
                    "{} has {still_older}: update it there in the way that it was installed",
                    far.name
                ));
            }
            let signed_out = findings
                .iter()
                .any(|finding| finding.subject == name && finding.health == Health::SignedOut);
            if signed_out
                && super::attach::has_terminal()
                && self.agree(format_args!("Sign {name} in on {} now?", far.name))
            {
                let login = format!("exec tote agent login {name}");
                far.interactive.command(&login).status().context("ssh")?;
                findings = examine(far).await?;
            }
        }
        let wanted = |subject: &str| {
            ["git", "tmux", "node"].contains(&subject)
                || agents.iter().any(|agent| agent.name.as_str() == subject)
        };
        for Finding { subject, detail, fix, .. } in findings
            .iter()
            .filter(|finding| finding.health != Health::Ok && wanted(&finding.subject))
        {
            let fix = fix.as_deref().unwrap_or_default();
            warn(format_args!("on {}, {subject}: {detail}; {fix}", far.name));
        }
        Ok(())
    }
}

async fn examine(far: &Far<'_>) -> Result<Vec<Finding>> {
    far.step("Checking the agents");
    far.tote.call(&api::Doctor { on: Some(far.name.clone()), cwd: None, env: super::env() }).await
}

/// Those that are installed here, and that the user has run.
fn agents_in_use() -> Vec<Agent> {
    let env = env::current();
    Agent::built_in().filter(|agent| agent.is_in_use(&env)).collect()
}
