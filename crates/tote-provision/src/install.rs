//! Putting tote in `~/.local/bin` on a machine that has a shell, with no root.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tote_rpc::api::Prebuilt;
use tote_rpc::{Code, Context, Result};

use crate::process::run;
use crate::{Build, prebuilt};

/// Covers an upload on a slow link, and npm's installing an agent.
const SCRIPT_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Where this very build has been published, if it has.
const RELEASE: Option<&str> = option_env!("TOTE_RELEASE");

const PUT_IN_PLACE: &str = "mv ~/.local/bin/tote.new ~/.local/bin/tote";
const DISCARD: &str = "rm -f ~/.local/bin/tote.new";

/// Makes `script` find tote, whatever the PATH. The one that we install comes first.
pub fn with_path(script: &str) -> String {
    let path = "$HOME/.local/bin:$PATH:$HOME/.cargo/bin:/usr/local/bin:/opt/homebrew/bin";
    format!(r#"PATH="{path}"; {script}"#)
}

/// Runs scripts on a machine. Over ssh a login shell reads them first, and fish and csh look inside
/// quotes, so a script is one line with no `'`, `\` or `!`. Whatever varies goes in as its input.
pub struct Shell(Box<dyn Fn(&str) -> Command + Send + Sync>);

pub struct Survey {
    pub home: PathBuf,
    /// As `uname -sm` has it.
    pub platform: String,
    pub tote: Option<Build>,
}

impl Shell {
    pub fn new(command: impl Fn(&str) -> Command + Send + Sync + 'static) -> Shell {
        Shell(Box::new(command))
    }

    pub fn command(&self, script: &str) -> Command {
        self.0(script)
    }

    /// Returns what it printed, and what it complained of.
    pub async fn run(&self, script: &str, input: Stdio) -> Result<(String, String)> {
        let said = run(self.command(script), input, SCRIPT_LIMIT).await?;
        Ok((said.out, said.err))
    }

    pub async fn survey(&self) -> Result<Survey> {
        let script = r#"echo; echo "$HOME"; uname -sm; tote --version 2>/dev/null || echo none"#;
        let (said, _) = self.run(script, Stdio::null()).await?;
        // A login script may have printed anything before these.
        let [version, platform, home] = said.lines().rev().take(3).collect::<Vec<_>>()[..] else {
            return Err(Code::Failed.error("it gave no answer").hint("check that it has a shell"));
        };
        Ok(Survey { home: home.into(), platform: platform.into(), tote: Build::parse(version) })
    }

    /// The program that is there stays, unless this one has come whole and runs.
    async fn put(&self, program: &Path) -> Result<Build> {
        self.upload(program, PUT_IN_PLACE).await
    }

    /// It is `tote.new` when the script `then` runs.
    async fn upload(&self, program: &Path, then: &str) -> Result<Build> {
        let file = File::open(program).context(program.display())?;
        let bytes = file.metadata().context(program.display())?.len();
        let script = format!(
            "mkdir -p ~/.local/bin && cd ~/.local/bin && cat > tote.new && test $(wc -c < \
             tote.new) -eq {bytes} && chmod +x tote.new && echo && ./tote.new --version | grep \
             ^tote && {then} || {{ {DISCARD}; false; }}"
        );
        let (said, _) = self.run(&script, file.into()).await?;
        said.lines().next_back().and_then(Build::parse).ok_or(Code::Failed.error("it is not tote"))
    }
}

/// The programs that a machine can be given.
pub struct Supply {
    pub build: Build,
    /// This build, for this platform.
    pub program: PathBuf,
    pub prebuilt: Option<Prebuilt>,
}

pub enum Installed {
    /// It had this build.
    Already,
    Now(Build),
    /// We have no program that runs there, for this reason.
    Nothing(String),
}

impl Supply {
    /// An older tote could not open the machine's store.
    pub fn check_not_older(&self, machine: impl Display, survey: &Survey) -> Result<()> {
        let ours = &self.build;
        match survey.tote.as_ref().filter(|theirs| theirs.is_newer_than(ours)) {
            Some(theirs) => Err(Code::Refused
                .error(format!("{machine} has tote {theirs}, which is newer than this tote {ours}"))
                .hint("upgrade tote here")),
            None => Ok(()),
        }
    }

    pub async fn install(&self, shell: &Shell, survey: &Survey) -> Result<Installed> {
        if let Some(given) = &self.prebuilt {
            return put_prebuilt(given, shell, survey).await;
        } else if survey.tote.as_ref() == Some(&self.build) {
            return Ok(Installed::Already);
        }
        let mut why = format!("it is {}", survey.platform);
        if survey.platform == own_platform() {
            match shell.put(&self.program).await {
                Ok(build) => return Ok(Installed::Now(build)),
                Err(error) => why = error.message,
            }
        }
        let Some(address) = RELEASE else { return Ok(Installed::Nothing(why)) };
        let release = Prebuilt { address: address.into(), sha256: None };
        let outcome = put_prebuilt(&release, shell, survey).await;
        outcome.or_else(|error| Ok(Installed::Nothing(format!("{why}, and {}", error.message))))
    }
}

async fn put_prebuilt(prebuilt: &Prebuilt, shell: &Shell, survey: &Survey) -> Result<Installed> {
    let scratch = tempfile::tempdir().context("a temporary folder")?;
    let program = prebuilt::fetch(prebuilt, &survey.platform, scratch.path()).await?;
    // Only the machine can run it, to ask which build it is.
    let given = shell.upload(&program, "true").await.map_err(|error| {
        let problem = format!("{} does not run on {}: {error}", prebuilt.address, survey.platform);
        Code::Failed.error(problem).hint("`scripts/portable` makes programs for any Linux")
    })?;
    if let Some(theirs) = survey.tote.as_ref().filter(|theirs| theirs.is_newer_than(&given)) {
        shell.run(DISCARD, Stdio::null()).await?;
        return Err(Code::Refused
            .error(format!(
                "{} is tote {given}, which is older than the tote {theirs} there",
                prebuilt.address
            ))
            .hint("give a later one, since this could not open that machine's store"));
    }
    shell.run(PUT_IN_PLACE, Stdio::null()).await.map(|_| Installed::Now(given))
}

fn own_platform() -> String {
    let own = rustix::system::uname();
    format!("{} {}", own.sysname().to_string_lossy(), own.machine().to_string_lossy())
}
