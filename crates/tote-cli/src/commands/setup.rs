//! Getting a machine ready over ssh, with no root. SECRETS-STAY: each agent signs in there by itself.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use clap::Args;
use tote_agents::{Agent, env};
use tote_core::Name;
use tote_rpc::api::{self, Health, MachineView, Route};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::output::{Stream, Style, ask, brief, warn, with_tilde};
use crate::personal;

const VERSION: &str = concat!("tote ", env!("CARGO_PKG_VERSION"));

#[derive(Args)]
pub(crate) struct Choices {
    /// Answer yes to every question
    #[arg(long, short)]
    yes: bool,
    /// Where cargo gets tote's source, for a machine that cannot run this binary
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

struct Far<'a> {
    tote: &'a Tote,
    name: Name,
    target: String,
    options: Vec<String>,
}

impl Choices {
    fn agree(&self, question: impl std::fmt::Display) -> bool {
        self.yes
            || ask(format_args!("{question} [Y/n]"))
                .is_some_and(|answer| matches!(answer.as_str(), "" | "y" | "yes"))
    }

    pub(super) async fn add(&self, tote: &Tote, name: Name, route: Route) -> Result<MachineView> {
        let added = tote
            .call(&api::MachineAdd { name: name.clone(), route: route.clone(), env: super::env() })
            .await;
        let reached = added
            .as_ref()
            .map_or_else(|error| error.message.ends_with(tote_daemon::NO_TOTE), |_| true);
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
        let Route::Ssh { target, options } = route.clone() else {
            return Err(Code::Usage
                .error(format!("{name} is not reached over ssh"))
                .hint(format!("`tote doctor --on {name}` says what to run there")));
        };
        let far = Far { tote, name: name.clone(), target, options };
        let said = far.run(
            "echo; echo \"$HOME\"; uname -sm; tote --version 2>/dev/null || echo none",
            Stdio::null(),
        )?;
        let [version, platform, home] = said.lines().rev().take(3).collect::<Vec<_>>()[..] else {
            return Err(Code::Failed
                .error(format!("{name} gave no answer"))
                .hint("check that ssh gives a shell there"));
        };
        let numbers = |version: &str| {
            version
                .split([' ', '.', '-'])
                .filter_map(|part| part.parse::<u32>().ok())
                .collect::<Vec<_>>()
        };
        if numbers(version) > numbers(VERSION) {
            return Err(Code::Refused
                .error(format!("{name} has {version}, which is newer than this {VERSION}"))
                .hint("upgrade tote here"));
        } else if version != VERSION {
            far.install_tote(platform, self.git.as_deref())?;
            if version != "none" {
                far.run("tote daemon restart", Stdio::null())?;
            }
        }
        let added =
            tote.call(&api::MachineAdd { name: name.clone(), route, env: super::env() }).await?;

        let agents = agents_in_use();
        self.ready_agents(&far, &agents).await?;
        far.step("Installing the service");
        far.run("tote daemon install", Stdio::null())
            .map_or_else(|error| warn(format_args!("no service was installed: {error}")), drop);
        if self.agree(format_args!("Copy your agents' instructions, skills and project memory, and your git name and email, to {name}?")) {
            far.copy_personal_files(&agents, Path::new(home))?;
            far.copy_git_identity()?;
        }
        Ok(added)
    }

    async fn ready_agents(&self, far: &Far<'_>, agents: &[Agent]) -> Result<()> {
        let mut findings = far.examine().await?;
        for name in agents.iter().map(|agent| agent.name.as_str()) {
            let missing = findings.iter().any(|finding| {
                finding.subject == name && finding.detail.contains("not on the PATH")
            });
            if missing && self.agree(format_args!("Install {name} on {} with npm?", far.name)) {
                far.step(&format!("Installing {name}"));
                far.run(&format!("tote agent install {name} --with-ui"), Stdio::null())
                    .map_or_else(warn, drop);
                findings = far.examine().await?;
            }
            let signed_out = findings
                .iter()
                .any(|finding| finding.subject == name && finding.health == Health::SignedOut);
            if signed_out
                && super::attach::has_terminal()
                && self.agree(format_args!("Sign {name} in on {} now?", far.name))
            {
                tote_daemon::ssh(
                    &far.target,
                    &far.options,
                    &["-t"],
                    &format!("exec tote agent login {name}"),
                )
                .status()
                .context("ssh")?;
                findings = far.examine().await?;
            }
        }
        let wanted = |subject: &str| {
            ["git", "tmux"].contains(&subject)
                || agents.iter().any(|agent| agent.name.as_str() == subject)
        };
        for finding in findings
            .iter()
            .filter(|finding| finding.health != Health::Ok && wanted(&finding.subject))
        {
            warn(format_args!(
                "on {}, {}: {}; {}",
                far.name,
                finding.subject,
                finding.detail,
                finding.fix.as_deref().unwrap_or_default()
            ));
        }
        Ok(())
    }
}

/// Those that are installed here, and that the user has run.
fn agents_in_use() -> Vec<Agent> {
    let env = env::current();
    let built_in = Agent::BUILT_IN.iter().filter_map(|name| Agent::find(&name.parse().ok()?, None));
    built_in.filter(|agent| agent.is_in_use(&env)).collect()
}

fn text_input(text: &str) -> Result<Stdio> {
    let mut file = tempfile::tempfile().context("a temporary file")?;
    file.write_all(text.as_bytes()).and_then(|()| file.rewind()).context("a temporary file")?;
    Ok(file.into())
}

impl Far<'_> {
    fn step(&self, doing: &str) {
        (!self.tote.json)
            .then(|| Stream::Err.line(Style::Dim, format_args!("{doing} on {}", self.name)));
    }

    /// Whatever varies goes in on standard input, so the far shell never parses it.
    fn run(&self, script: &str, input: Stdio) -> Result<String> {
        let output = tote_daemon::ssh(&self.target, &self.options, &["-T"], script)
            .stdin(input)
            .output()
            .context("running ssh")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            return Err(Code::Failed.error(format!("on {}: {}", self.name, complaint.trim())));
        }
        complaint.lines().filter_map(|line| line.strip_prefix("warning: ")).for_each(warn);
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    async fn examine(&self) -> Result<Vec<api::Finding>> {
        self.step("Checking the agents");
        self.tote
            .call(&api::Doctor { on: Some(self.name.clone()), cwd: None, env: super::env() })
            .await
    }

    fn install_tote(&self, platform: &str, source: Option<&str>) -> Result<()> {
        self.step("Installing tote");
        let own = rustix::system::uname();
        let mut why = format!("it is {platform}");
        if platform
            == format!("{} {}", own.sysname().to_string_lossy(), own.machine().to_string_lossy())
        {
            let copy = "mkdir -p ~/.local/bin && cd ~/.local/bin && cat > tote.new && chmod +x tote.new && ./tote.new --version && mv tote.new tote || { rm -f ~/.local/bin/tote.new; false; }";
            match self.run(
                copy,
                std::fs::File::open(super::program()?).context("the tote program")?.into(),
            ) {
                Ok(_) => return Ok(()),
                Err(error) => why = error.message,
            }
        }
        let hint = "put a release of tote for it in ~/.local/bin there, or repeat this with --git URL to have its cargo build one";
        let source = source.ok_or_else(|| {
            Code::Failed.error(format!("{} cannot run this tote: {why}", self.name)).hint(hint)
        })?;
        self.run(
            "read -r url && cargo install --locked --root ~/.local --git \"$url\" tote-cli",
            text_input(&format!("{source}\n"))?,
        )
        .map(drop)
    }

    /// A file that exists there is left as it is.
    fn copy_personal_files(&self, agents: &[Agent], far_home: &Path) -> Result<()> {
        self.step("Copying instructions, skills and memory");
        let parcel = tempfile::tempdir().context("a temporary folder")?;
        let home = env::home(&env::current());
        let mut passed_over = Vec::new();
        for (from, to) in agents.iter().flat_map(|agent| agent.personal_files(&home, far_home)) {
            passed_over.extend(personal::gather(&from, &parcel.path().join(to), &home)?);
        }
        if !passed_over.is_empty() {
            let names: Vec<_> =
                passed_over.iter().map(|path| with_tilde(&path.to_string_lossy())).collect();
            let names = brief(&names.join(", "), 2000);
            warn(format_args!("not copied, as too large or possibly secret: {names}"));
        }
        let mut tar = Command::new("tar")
            .args(["-cf", "-", "."])
            .current_dir(&parcel)
            .env("COPYFILE_DISABLE", "1")
            .stdout(Stdio::piped())
            .spawn()
            .context("tar")?;
        // File by file, since a folder there may be a symlink, and `cp -n` differs between systems.
        let unpack = concat!(
            r#"d=$(mktemp -d) || exit; tar -xf - -C "$d" && cd "$d" && find . -type f | while IFS= read -r f; do "#,
            r#"test -e ~/"$f" || test -L ~/"$f" || { mkdir -p ~/"${f%/*}" && cp -p "$f" ~/"$f"; } || exit; "#,
            r#"done; status=$?; rm -rf "$d"; exit $status"#
        );
        let copied = self.run(unpack, tar.stdout.take().expect("it is piped").into());
        tar.wait().context("tar").and(copied).map(drop)
    }

    fn copy_git_identity(&self) -> Result<()> {
        let value = |key| {
            Command::new("git")
                .args(["config", "--global", "--includes", key])
                .output()
                .ok()
                .filter(|output| output.status.success())
        };
        let lines = ["user.name", "user.email"].map(|key| {
            value(key).map(|output| format!("{key} {}", String::from_utf8_lossy(&output.stdout)))
        });
        let set = "while read -r key value; do git config --global --includes \"$key\" || git config --global \"$key\" \"$value\"; done";
        self.run(set, text_input(&lines.into_iter().flatten().collect::<String>())?).map(drop)
    }
}
