use clap::Subcommand;
use serde_json::json;
use tote_agents::env;
use tote_core::Name;
use tote_rpc::api::{self, AgentView};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::output::{say, table};

/// The agents that tote can run
#[derive(Subcommand)]
#[command(after_help = "Example:\n  tote agent ls")]
pub(crate) enum Agent {
    /// List the agents, and how each can run here
    #[command(after_help = "Example:\n  tote agent ls")]
    Ls,
    /// Install or update an agent's ACP adapter with npm, in tote's own folder; for Cursor, add
    /// tote's hooks
    #[command(after_help = "Example:\n  tote agent install claude")]
    Install {
        agent: Name,
        /// Install the agent's own program too, for its UI and its login
        #[arg(long)]
        with_ui: bool,
    },
    /// Run the agent's own login
    #[command(after_help = "Example:\n  tote agent login codex")]
    Login { agent: Name },
}

fn built_in(name: &Name) -> Result<tote_agents::Agent> {
    let unknown = || {
        Code::Usage
            .error(format!("{name} is not a built-in agent"))
            .hint(format!("those are {}", tote_agents::Agent::BUILT_IN.join(", ")))
    };
    name.as_str()
        .to_lowercase()
        .parse()
        .ok()
        .and_then(|name| tote_agents::Agent::find(&name, None))
        .ok_or_else(unknown)
}

/// Over ssh, only the login shell knows which Node the user means: the bare PATH may have an old
/// one.
async fn env_with_node(tote: &Tote) -> Result<env::Env> {
    let env = env::current();
    Ok(tote.home.with_packages(if !env::is_over_ssh() && env::find("npm", &env).is_some() {
        env
    } else {
        env::of_login_shell(&super::program()?).await
    }))
}

async fn login(tote: &Tote, name: &Name) -> Result<()> {
    let agent = built_in(name)?;
    let env = env_with_node(tote).await?;
    let words = agent.sign_in_command();
    let missing = || {
        Code::Failed
            .error(format!("`{}` is not on the PATH", words[0]))
            .hint(format!("run `tote agent install {name} --with-ui`"))
    };
    let program = env::find(words[0], &env).ok_or_else(missing)?;
    let run = |args: &[&str]| std::process::Command::new(&program).args(args).envs(&env).status();
    if agent.has_key(&env) {
        say(format_args!("{name} has a key in the environment, so it needs no sign-in."));
    } else {
        let status = run(&words[1..]).context(words[0])?;
        if !status.success() {
            std::process::exit(status.code().unwrap_or(1));
        }
    }
    agent.finish_sign_in(&env).context("the agent's settings")?;
    if words.len() > 1 && super::attach::has_terminal() && agent.check_ui(&env).await.is_err() {
        say(format_args!("{name} has a question of its own. Answer it, and then quit."));
        run(&[]).context(words[0])?;
    }
    Ok(())
}

async fn install(tote: &Tote, name: &Name, with_ui: bool) -> Result<()> {
    let agent = built_in(name)?;
    let env = env_with_node(tote).await?;
    agent.install_hooks(&env, &super::program()?).context("adding the hooks")?;
    let packages = agent.packages(with_ui);
    if packages.is_empty() {
        return Ok(());
    }
    let no_npm = || {
        Code::Failed
            .error("the agents come from npm, which is not on the PATH")
            .hint("install Node 22 or later: https://nodejs.org/en/download")
    };
    let mut npm = std::process::Command::new(env::find("npm", &env).ok_or_else(no_npm)?);
    let folder = tote.home.packages();
    tote.home.prepare()?;
    std::fs::create_dir_all(&folder).context(folder.display())?;
    if !folder.join("package.json").exists() {
        // npm skips install scripts unless it is told.
        let allowed: serde_json::Value =
            tote_agents::Agent::install_scripts().map(|package| (package, true)).collect();
        let manifest = json!({"private": true, "allowScripts": allowed});
        std::fs::write(folder.join("package.json"), manifest.to_string())
            .context(folder.display())?;
    }
    npm.args(["install", "--no-audit", "--no-fund", "--prefix"])
        .arg(&folder)
        // Or npm keeps to the range that it saved the last time.
        .args(packages.iter().map(|package| format!("{package}@latest")))
        .envs(env)
        .stdout(std::io::stderr());
    match npm.status().context("running npm")?.success() {
        true => Ok(()),
        false => Err(Code::Failed
            .error(format!("npm could not install {name}"))
            .hint("its output is above; the agents need Node 22 or later")),
    }
}

impl Agent {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        if let Agent::Login { agent } = &self {
            return login(tote, agent).await;
        } else if let Agent::Install { agent, with_ui } = self {
            install(tote, &agent, with_ui).await?;
            return tote.report(json!({"installed": agent}), |_| {
                say(format_args!("Installed {agent}. `tote doctor` checks its login."))
            });
        }
        let row = |agent: AgentView| {
            let hosts: Vec<String> = agent.hosts.iter().map(ToString::to_string).collect();
            let notes: Vec<String> = (!agent.verified)
                .then(|| "unverified".into())
                .into_iter()
                .chain(agent.install)
                .collect();
            [
                agent.name.to_string(),
                if hosts.is_empty() { "-".into() } else { hosts.join(", ") },
                notes.join("; "),
            ]
        };
        tote.report(tote.call(&api::Agents { env: super::env() }).await?, |agents| {
            table(["AGENT", "HOSTS", ""], agents.into_iter().map(row))
        })
    }
}
