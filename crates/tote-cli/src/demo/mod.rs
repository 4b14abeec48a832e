//! `tote demo`: two real daemons and one chat, there and back in the middle of a turn. Then the
//! laptop's lid is shut on it.

mod lid;
mod scripted;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
pub(crate) use scripted::ScriptedAgent;
use serde_json::{Value, json};
use tote_agents::env::{self, Env};
use tote_agents::quoted;
use tote_core::Name;
use tote_daemon::Home;
use tote_rpc::{Code, Context, Error, Result};

use crate::commands::{daemon, program};
use crate::connection::{Tote, patiently};
use crate::output::{Stream, Style};

const LIMIT: Duration = Duration::from_secs(600);
const PROMPT: &str = "Run the shell command below. If it is interrupted, run it again: it goes on \
                      where it was.\nrun: sh count.sh\nsay: The count is finished.";
/// It ends only once it has counted on the laptop, on the server and on the laptop again.
const COUNT: &str = r#"touch count.txt
until [ "$(cut -d' ' -f2 count.txt | uniq | wc -l)" -ge 3 ]; do
    echo "$(($(wc -l < count.txt) + 1)) $(basename "$(dirname "$PWD")")" >> count.txt
    sleep 0.2
done
"#;

/// Move a chat between two throwaway daemons in the middle of a turn, then shut the lid on it
#[derive(Args)]
#[command(after_help = "Example:\n  tote demo\n  tote demo --agent claude")]
pub(crate) struct Demo {
    /// Use this real agent, with your login, in place of the built-in scripted one
    #[arg(long)]
    agent: Option<Name>,
}

struct Machine {
    dir: PathBuf,
    env: Env,
}

impl Machine {
    fn new(dir: PathBuf, real_agent: bool, user_config: &str) -> Result<Machine> {
        let mut env = env::current();
        let state = dir.join(".tote");
        env.insert("TOTE_HOME".into(), state.to_string_lossy().into());
        if !real_agent {
            env.insert("HOME".into(), dir.to_string_lossy().into());
        }
        let user_config: Value = toml::from_str(user_config).unwrap_or_default();
        let mut agents =
            user_config["agents"].as_object().filter(|_| real_agent).cloned().unwrap_or_default();
        let session_file = format!("~/{}/{{session}}.jsonl", scripted::SESSIONS);
        agents.insert(
            "scripted".into(),
            json!({"command": [program()?, "scripted-agent"], "session_files": [session_file]}),
        );
        let config = toml::to_string(&json!({
            "notify_command": [],
            "receive": {"roots": [dir]},
            "standby": {"takeover_after": lid::TAKEOVER_AFTER},
            "agents": agents,
        }))
        .context("the demo's config")?;
        std::fs::create_dir_all(&state)
            .and_then(|()| std::fs::write(state.join("config.toml"), config))
            .context(state.display())?;
        Ok(Machine { dir, env })
    }

    fn project(&self) -> PathBuf {
        self.dir.join("project")
    }

    /// Runs a command as a user would.
    async fn tote(&self, args: &[&str]) -> Result<Value> {
        let mut command = tokio::process::Command::new(program()?);
        command
            .arg("--json")
            .args(args)
            .env_clear()
            .envs(&self.env)
            .current_dir(self.project())
            .kill_on_drop(true);
        let output = command.output().await.context("running tote")?;
        let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).context("tote's output");
        match output.status.success() {
            true => parse(&output.stdout),
            false => Err(serde_json::from_value::<Error>(parse(&output.stderr)?["error"].take())
                .context("tote's output")?),
        }
    }

    fn counted(&self) -> Vec<String> {
        std::fs::read_to_string(self.project().join("count.txt"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }
}

impl Demo {
    pub(crate) async fn run(self, tote: &Tote) -> Result<()> {
        let scratch = tempfile::Builder::new()
            .prefix("tote-demo-")
            .tempdir()
            .context("a temporary folder")?;
        let root = scratch.path().canonicalize().context("a temporary folder")?;
        let config = std::fs::read_to_string(&tote.home.config).unwrap_or_default();
        let machine = |name| Machine::new(root.join(name), self.agent.is_some(), &config);
        let show =
            Show { laptop: machine("laptop")?, server: machine("server")?, quiet: tote.json };
        let outcome = patiently(
            Some(LIMIT),
            "the demo has cleaned up after itself",
            show.play(self.agent.as_ref().map_or("scripted", Name::as_str)),
        )
        .await;
        for state in [&show.laptop, &show.server].map(|machine| machine.dir.join(".tote")) {
            daemon::stop(&Tote::at(Home { config: state.join("config.toml"), state }, false))
                .await?;
        }
        tote.report(outcome?, |_| show.tell("Both daemons are stopped and their folders removed."))
    }
}

struct Show {
    laptop: Machine,
    server: Machine,
    quiet: bool,
}

impl Show {
    fn tell(&self, text: &str) {
        (!self.quiet).then(|| Stream::Out.line(Style::Normal, text));
    }

    fn typed(&self, command: &str) {
        (!self.quiet).then(|| Stream::Out.line(Style::Bold, format_args!("\n$ tote {command}")));
    }

    async fn play(&self, agent: &str) -> Result<Value> {
        let laptop = &self.laptop;
        let server = &self.server;
        std::fs::create_dir(laptop.project())
            .and_then(|()| std::fs::write(laptop.project().join("count.sh"), COUNT))
            .context("the project")?;
        self.tell(&format!(
            "Two daemons in temporary homes stand for a laptop and a server. The agent is {}.",
            if agent == "scripted" { "the built-in scripted agent" } else { agent }
        ));

        self.typed("machine add server --command '… tote link'");
        let link = format!(
            "HOME={} TOTE_HOME={} exec {} link",
            quoted(env::home(&server.env)),
            quoted(server.dir.join(".tote")),
            quoted(program()?)
        );
        laptop.tote(&["machine", "add", "server", "--command", &link]).await?;
        self.typed(&format!("new counter --agent {agent} --policy all"));
        laptop.tote(&["new", "counter", "--agent", agent, "--policy", "all"]).await?;
        self.typed("send counter --no-wait --prompt-id count 'Run count.sh'");
        laptop.tote(&["send", "counter", "--no-wait", "--prompt-id", "count", PROMPT]).await?;
        self.watch(laptop, "laptop").await?;

        let out = self.carry("server", &["--cwd", &server.project().to_string_lossy()]).await?;
        self.watch(server, "server").await?;
        let back = self.carry("here", &[]).await?;

        self.typed("wait counter");
        let chat = laptop.tote(&["wait", "counter"]).await?;
        let lines = laptop.counted();
        let numbered =
            lines.iter().zip(1..).all(|(line, number)| line.starts_with(&format!("{number} ")));
        let mut places: Vec<&str> =
            lines.iter().filter_map(|line| line.split(' ').nth(1)).collect();
        places.dedup();
        if !(numbered
            && places == ["laptop", "server", "laptop"]
            && chat["lastOutcome"] == "completed")
        {
            return Err(Code::Failed
                .error(format!("the turn did not finish its count: {}", lines.join(", "))));
        }
        self.tell(&format!(
            "  The one turn has completed. count.txt holds 1 to {} with no gap or repeat, written \
             on: {}.",
            lines.len(),
            places.join(", ")
        ));
        self.shut_the_lid().await?;
        Ok(json!({"agent": agent, "moves": [out, back], "counted": lines.len(), "takenOver": true}))
    }

    /// Waits until the agent has counted a little on this machine.
    async fn watch(&self, machine: &Machine, name: &str) -> Result<()> {
        loop {
            let lines: Vec<String> =
                machine.counted().into_iter().filter(|line| line.ends_with(name)).collect();
            if lines.len() >= 3 {
                self.tell(&format!(
                    "  The agent's tool is writing count.txt: {} …",
                    lines[..3].join(", ")
                ));
                return Ok(());
            } else if self.laptop.tote(&["show", "counter"]).await?["busy"] == false {
                let reply =
                    self.laptop.tote(&["send", "counter", "--prompt-id", "count", PROMPT]).await?;
                return Err(Code::Failed
                    .error(format!("the agent ended its turn early: {}", reply["reply"])));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn carry(&self, to: &str, more: &[&str]) -> Result<Value> {
        self.typed(&format!("move counter {to} --interrupt"));
        let moved =
            self.laptop.tote(&[&["move", "counter", to, "--interrupt"], more].concat()).await?;
        let word = |key: &str| moved[key].as_str().unwrap_or("none");
        self.tell(&format!(
            "  Paused for {} ms. The turn goes on as {}, in {} (resume: {}).",
            moved["pauseMs"],
            word("continues"),
            word("cwd"),
            word("resume")
        ));
        Ok(moved)
    }
}
