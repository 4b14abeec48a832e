//! A throwaway machine: a home folder, an environment, and the daemon that the tests start in it.

use std::collections::BTreeMap;
use std::fs;
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::disk::Disk;
use crate::{Client, Records, Run, Signal, eventually, patience, quoted, until};

pub struct Machine {
    pub home: PathBuf,
    /// Where commands run.
    pub project: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) program: PathBuf,
    disk: Disk,
}

impl Machine {
    /// Its default agent is the scripted one. It cannot see the files of any other machine.
    pub fn new(program: impl AsRef<Path>, name: &str) -> Machine {
        let mut machine = Machine::on(Disk::separate(), program, name);
        // Node would compile each agent anew for every start.
        machine.set_env(
            "NODE_COMPILE_CACHE",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/compiled"),
        );
        machine
    }

    /// For benchmarks, whose commands must not pay for entering a view of the disk, and for tests
    /// that run no agent.
    pub fn on_the_shared_disk(program: impl AsRef<Path>, name: &str) -> Machine {
        Machine::on(Disk::shared(), program, name)
    }

    pub fn has_its_own_disk(&self) -> bool {
        self.disk.is_separate()
    }

    fn on(disk: Disk, program: impl AsRef<Path>, name: &str) -> Machine {
        let home = disk.path().join(name);
        let cache = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.cache");
        let system = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin";
        let path = format!(
            "{0}/.local/bin:{1}/node/bin:{1}/jj/bin:{1}/agents/node_modules/.bin:{system}",
            home.display(),
            cache.display()
        );
        let mut machine = Machine {
            project: home.join("project"),
            home,
            env: BTreeMap::new(),
            program: program.as_ref().into(),
            disk,
        };
        for folder in ["project", ".local/bin", ".tmp"] {
            fs::create_dir_all(machine.home.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(&machine.program, machine.home.join(".local/bin/tote")).unwrap();
        let inside =
            |path: &str| machine.home.join(path).to_string_lossy().trim_end_matches('/').to_owned();
        for (name, value) in [
            ("HOME", inside("")),
            ("TOTE_HOME", inside(".tote")),
            ("TMPDIR", inside(".tmp")),
            // Never the real one, where a daemon with a standby would hold up the machine's sleep.
            ("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}", inside(".tmp/bus"))),
            ("PATH", path),
        ] {
            machine.set_env(name, &value);
        }
        for (name, value) in [
            ("SHELL", "/bin/sh"),
            ("LANG", "C.UTF-8"),
            ("TERM", "xterm-256color"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
        ] {
            machine.set_env(name, value);
        }
        machine.write(
            "~/.gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = \
             main\n[protocol.file]\nallow = always\n",
        );
        machine.configure("");
        machine
    }

    /// As an upgrade does. A daemon that runs stays the old one.
    pub fn replace_program(&mut self, program: impl AsRef<Path>) {
        self.program = program.as_ref().into();
        let installed = self.home.join(".local/bin/tote");
        fs::remove_file(&installed).unwrap();
        std::os::unix::fs::symlink(&self.program, installed).unwrap();
    }

    /// Puts a shell script first on the PATH, outside the home.
    pub fn fake(&mut self, program: &str, script: &str) {
        self.write(&format!("~/../bin/{program}"), format!("#!/bin/sh\n{script}\n"));
        self.sh(&format!("chmod +x ~/../bin/{program}"));
        self.set_env(
            "PATH",
            &format!("{}:{}", self.home.with_file_name("bin").display(), self.env["PATH"]),
        );
    }

    /// Its calls are listed in `~/../systemctl`, and linger is off.
    pub fn fake_systemd(&mut self) {
        self.fake("systemctl", "echo \"$@\" >> ~/../systemctl");
        self.fake("loginctl", "echo Linger=no");
    }

    /// Runs a JavaScript module, which may import the packages that the tests install.
    #[track_caller]
    pub fn node(&self, source: &str, arguments: &str) -> String {
        self.write("~/../script.mjs", source);
        self.sh(&format!(
            "ln -sfn {}/../../.cache/agents/node_modules ~/..; node ~/../script.mjs {arguments}",
            env!("CARGO_MANIFEST_DIR")
        ))
    }

    /// For its commands, and for its login shell, which is where a far daemon looks.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
        self.write(
            "~/.profile",
            self.env
                .iter()
                .map(|(name, value)| format!("export {name}={}\n", quoted(value)))
                .collect::<String>(),
        );
    }

    pub fn configure(&self, settings: &str) {
        self.configure_agent(settings, &["tote", "scripted-agent"]);
    }

    pub fn configure_agent(&self, settings: &str, command: &[&str]) {
        let agent = format!(
            "[agents.scripted]\ncommand = {}\nsession_files = \
             [\"~/.scripted-agent/{{session}}.jsonl\"]",
            json!(command)
        );
        self.write(
            "~/.tote/config.toml",
            format!("default_agent = \"scripted\"\n{settings}\n{agent}\n"),
        );
    }

    /// Makes this file a part of every session of the scripted agent.
    pub fn keep_in_session(&self, file: &str) {
        let config = self.read("~/.tote/config.toml");
        self.write(
            "~/.tote/config.toml",
            config.replace(".jsonl\"]", &format!(".jsonl\", {file:?}]")),
        );
    }

    /// From the project, or from the home with `~/`.
    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.project.join(path), |rest| self.home.join(rest))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        let draft = tempfile::NamedTempFile::new_in(&self.home).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        draft.persist(path).unwrap();
    }

    /// Empty if it is missing.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// The number that some tool is about to write to this file.
    #[track_caller]
    pub fn pid_in(&self, path: &str) -> u64 {
        eventually(path, || self.read(path).trim().parse().ok())
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let cwd = if self.project.exists() { &self.project } else { &self.home };
        let mut words = self.disk.entry(cwd).into_iter().chain([program.as_ref().into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().envs(&self.env).current_dir(cwd);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let run = Run::of(self.command("sh").args(["-ec", script]).spawn().unwrap());
        assert_eq!(run.code, 0, "{script}: {run:?}");
        run.stdout
    }

    /// `line` is split as a shell would split it.
    pub fn spawn(&self, line: &str) -> Child {
        self.command("sh")
            .args(["-c", &format!("exec {} {line}", quoted(&self.program))])
            .spawn()
            .unwrap()
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(self.spawn(line))
    }

    /// Runs a command that must succeed, and gives its JSON.
    #[track_caller]
    pub fn tote(&self, line: &str) -> Value {
        let run = self.run(&format!("--json {line}"));
        assert_eq!(run.code, 0, "tote {line}: {run:?}");
        serde_json::from_str(&run.stdout).unwrap()
    }

    /// Runs a command that must fail with this exit code, and gives its error.
    #[track_caller]
    pub fn fails(&self, code: i32, line: &str) -> Value {
        let run = self.run(&format!("--json {line}"));
        assert_eq!(run.code, code, "tote {line}: {run:?}");
        serde_json::from_str::<Value>(&run.stderr).unwrap()["error"].take()
    }

    /// Sends a prompt and gives its reply.
    #[track_caller]
    pub fn ask(&self, chat: &str, text: &str) -> String {
        self.tote(&format!("send {chat} -- {}", quoted(text)))["reply"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn queue(&self, chat: &str, id: &str, text: &str) {
        self.tote(&format!("send {chat} --no-wait --prompt-id {id} -- {}", quoted(text)));
    }

    #[track_caller]
    pub fn log(&self, chat: &str) -> Records {
        let run = self.run(&format!("log {chat} --json"));
        assert_eq!(run.code, 0, "{run:?}");
        let records: Vec<Value> =
            run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            records.iter().zip(1..).all(|(record, seq)| record["seq"] == seq),
            "the log has a gap"
        );
        Records(records)
    }

    /// Waits for a record that has all of these fields.
    #[track_caller]
    pub fn await_record(&self, chat: &str, fields: Value) -> Value {
        let fits = |record: &Value| {
            fields.as_object().unwrap().iter().all(|(key, value)| record[key] == *value)
        };
        eventually(&fields.to_string(), || self.log(chat).0.into_iter().find(fits))
    }

    #[track_caller]
    pub fn await_status(&self, chat: &str, status: &str) -> Value {
        eventually(&format!("{chat} to be {status}"), || {
            Some(self.tote(&format!("show {chat}"))).filter(|view| view["status"] == status)
        })
    }

    /// The shell words with which another machine's command comes to see this one's files.
    pub fn entry(&self) -> String {
        self.disk.entry(&self.home).iter().map(quoted).collect::<Vec<_>>().join(" ")
    }

    /// A shell command that runs `tote link` here.
    pub fn link_command(&self) -> String {
        let variables = [
            "HOME",
            "TOTE_HOME",
            "TMPDIR",
            "PATH",
            "SHELL",
            "GIT_CONFIG_NOSYSTEM",
            "DBUS_SYSTEM_BUS_ADDRESS",
        ]
        .map(|name| quoted(format!("{name}={}", self.env[name])));

        let script = format!(
            "cd {} && test ! -e ../gone && exec env -i {} {} link",
            quoted(&self.home),
            variables.join(" "),
            quoted(self.home.join(".local/bin/tote"))
        );
        format!("exec {} sh -c {}", self.entry(), quoted(script))
    }

    pub fn add_machine(&self, name: &str, command: &str) {
        self.tote(&format!("machine add {name} --command {}", quoted(command)));
    }

    #[track_caller]
    pub fn agent_pid(&self, chat: &str) -> u64 {
        self.tote(&format!("show {chat}"))["pid"].as_u64().unwrap()
    }

    pub fn daemon_pid(&self) -> Option<u64> {
        serde_json::from_str::<Value>(&self.run("daemon status --json").stdout).ok()?["pid"]
            .as_u64()
    }

    pub fn kill_daemon(&self) {
        if let Some(pid) = self.daemon_pid() {
            crate::signal(pid, Signal::KILL);
            until("the daemon to die", || !crate::is_alive(pid));
            until("its socket to close", || self.run("daemon status").code == 0);
        }
    }

    pub fn holders(&self) -> Vec<u64> {
        self.processes(" hold ")
    }

    /// Leaves the ACP agents with nobody to speak to, for the next daemon to end.
    pub fn kill_daemon_and_holders(&self) {
        self.kill_daemon();
        for pid in self.holders() {
            crate::signal(pid, Signal::KILL);
        }
        until("the holders to die", || self.holders().is_empty());
    }

    /// Waits until no move of the chat is unsettled here or on `far`, and says whether it is here.
    #[track_caller]
    pub fn settled_with(&self, far: &Machine, chat: &str) -> bool {
        Machine::owner_among(&[self, far], chat) == 0
    }

    /// The same for any number of machines, of which the first has had the chat.
    #[track_caller]
    pub fn owner_among(machines: &[&Machine], chat: &str) -> usize {
        let status = |machine: &&Machine| {
            let view = machine.run(&format!("show --json here:{chat}")).stdout;
            Some(serde_json::from_str::<Value>(&view).ok()?["status"].as_str()?.to_owned())
        };
        eventually("the move to settle", || {
            let all: Vec<Option<String>> = machines.iter().map(status).collect();
            all[0].as_ref()?;
            let mut holders = all
                .iter()
                .enumerate()
                .filter_map(|(at, status)| Some((at, status.as_deref()?)))
                .filter(|(_, status)| *status != "unreachable");
            match (holders.next(), holders.next()) {
                (Some((owner, "running" | "idle")), None) => Some(owner),
                _ => None,
            }
        })
    }

    pub fn connect(&self) -> Client {
        let stream =
            UnixStream::connect(self.tote("daemon status")["socket"].as_str().unwrap()).unwrap();
        stream.set_read_timeout(Some(patience())).unwrap();
        Client(BufReader::new(stream))
    }

    /// Processes that have this machine's home in their environment, and `text` there or in their
    /// command.
    pub fn processes(&self, text: &str) -> Vec<u64> {
        let flags = if cfg!(target_os = "linux") { "axeww" } else { "-axEww" };
        let listing =
            Command::new("ps").args([flags, "-o", "pid=,command="]).output().unwrap().stdout;
        let home = format!("HOME={}", self.home.display());
        let listing = String::from_utf8_lossy(&listing);
        listing
            .lines()
            .filter(|line| line.contains(text) && line.split(' ').any(|word| word == home))
            .filter_map(|line| line.split_whitespace().next()?.parse().ok())
            .collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.home.display(), self.read("~/.tote/daemon.log"));
            let chats: Value =
                serde_json::from_str(&self.run("ls --json").stdout).unwrap_or_default();
            for chat in
                chats.as_array().into_iter().flatten().filter(|chat| chat["machine"] == "here")
            {
                let log = self.run(&format!("log --json {}", chat["id"])).stdout;
                let lines: Vec<String> = log
                    .lines()
                    .filter(|line| !line.contains(r#""kind":"update""#))
                    .map(|line| line.chars().take(400).collect())
                    .collect();
                eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
                if let Some(socket) = chat["tmux"]["socket"].as_str() {
                    eprintln!(
                        "{}",
                        Run::of(
                            self.command("tmux")
                                .args([
                                    "-N",
                                    "-S",
                                    socket,
                                    "capture-pane",
                                    "-p",
                                    ";",
                                    "display",
                                    "-p",
                                    "cursor #{cursor_x},#{cursor_y},#{cursor_flag} #{pane_title}"
                                ])
                                .spawn()
                                .unwrap()
                        )
                        .stdout
                        .trim_end()
                    );
                }
            }
        }
        // Or another machine's link would start its daemon again.
        let _ = fs::write(self.home.with_file_name("gone"), "");
        self.power_off();
    }
}

impl Machine {
    /// Stops all that runs on it, with no notice, and returns their ids for [`Machine::wake`].
    pub fn sleep(&self) -> Vec<u64> {
        let mut stopped = Vec::new();
        loop {
            let mut more = self.processes("");
            more.retain(|pid| !stopped.contains(pid));
            if more.is_empty() {
                return stopped;
            }
            for pid in &more {
                crate::signal(*pid, Signal::STOP);
            }
            stopped.extend(more);
        }
    }

    pub fn wake(&self, stopped: Vec<u64>) {
        for pid in stopped {
            crate::signal(pid, Signal::CONT);
        }
    }

    /// Waits until the chat's standby would take it over, with nothing missing.
    #[track_caller]
    pub fn await_cover(&self, chat: &str) -> Value {
        let is_current =
            |view: &Value| view["standby"]["covered"] == true && view["standby"]["behindMs"] == 0;
        eventually("a cover", || Some(self.tote(&format!("show {chat}"))).filter(is_current))
    }

    /// Waits until a session that tote holds here has a tool call that begins with `command`. A
    /// real agent writes that some time after it has run it, and an earlier takeover loses it.
    #[track_caller]
    pub fn await_saved_call(&self, command: &str) {
        let search = format!(r#"grep -rlsF '"{command}' ~/.tote/sessions || true"#);
        until("the session to hold the call", || !self.sh(&search).is_empty());
    }

    /// Waits until the chat is known here to be on `machine`.
    #[track_caller]
    pub fn await_owner(&self, chat: &str, machine: &str) -> Value {
        eventually(&format!("{chat} to be on {machine}"), || {
            let view =
                serde_json::from_str::<Value>(&self.run(&format!("show --json {chat}")).stdout);
            view.ok().filter(|view| view["machine"] == machine)
        })
    }

    /// Kills all that runs on it. A temporary home in its environment proves that a process is this
    /// test's.
    pub fn power_off(&self) {
        for _ in 0..100 {
            let left = self.processes("");
            // Frozen first, or one might see another die, and act on it.
            for pid in &left {
                crate::signal(*pid, Signal::STOP);
            }
            for pid in &left {
                crate::signal(*pid, Signal::KILL);
            }
            if left.is_empty() {
                break;
            }
        }
    }
}
