//! A real sshd on loopback, whose sessions get a throwaway machine's home.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::{Machine, eventually, quoted};

pub struct Sshd {
    server: Child,
    pub(crate) port: u16,
    /// Its keys and settings, where both machines see them.
    _files: tempfile::TempDir,
    /// What follows `tote machine add NAME` to reach it.
    pub arguments: String,
    /// For `ssh -F`, with the host `far`.
    pub client_config: PathBuf,
}

impl Sshd {
    /// Its sessions start with a bare PATH, and the rest of their environment is in `~/.profile`.
    pub fn serving(far: &Machine) -> Sshd {
        Sshd::start(far, |name| {
            ["HOME", "TOTE_HOME", "TMPDIR", "SHELL", "GIT_CONFIG_NOSYSTEM"].contains(&name)
        })
    }

    /// Empties the home. Only the agents, and their way to the model, are there for every user.
    pub fn serving_a_new_user(far: &mut Machine) -> Sshd {
        far.fake_systemd();
        far.set_env("CODEX_HOME", &far.path("~/../codex").to_string_lossy());
        far.sh("cd; [ ! -e .codex ] || mv .codex ../codex; find . -mindepth 1 -delete");
        far.env.remove("TMPDIR");
        Sshd::start(far, |_| true)
    }

    fn start(far: &Machine, passes: impl Fn(&str) -> bool) -> Sshd {
        let files = tempfile::tempdir().unwrap();
        let dir = files.path();
        far.sh(&format!(
            "cd {}; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done",
            quoted(dir)
        ));
        let variables = far
            .env
            .iter()
            .filter(|(name, _)| passes(name))
            .map(|(name, value)| format!(" {name}={value}"));
        let at = dir.display();
        let variables = variables.collect::<String>();
        // Another test may take the port between our finding it and sshd binding it.
        let (server, port) = eventually("sshd to find a port", || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let server = [
                format!(
                    "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile \
                     {at}/user.pub\nPidFile none"
                ),
                format!("SetEnv{variables}"),
                // Or a session would begin in the real user's home.
                r#"ForceCommand cd && exec $0 -c "$SSH_ORIGINAL_COMMAND""#.into(),
                "StrictModes no\nUsePAM no\nPermitUserRC no\nPasswordAuthentication \
                 no\nPrintLastLog no\nPrintMotd no"
                    .into(),
            ];
            let client = [
                format!(
                    "Host far\nHostName 127.0.0.1\nPort {port}\nIdentityFile \
                     {at}/user\nUserKnownHostsFile {at}/known"
                ),
                "IdentitiesOnly yes\nIdentityAgent none\nStrictHostKeyChecking \
                 accept-new\nLogLevel error"
                    .into(),
            ];
            std::fs::write(dir.join("server"), server.join("\n")).unwrap();
            std::fs::write(dir.join("client"), client.join("\n")).unwrap();
            let mut server = far
                .command("/usr/sbin/sshd")
                .args(["-D", "-q", "-f"])
                .arg(dir.join("server"))
                .stderr(Stdio::inherit())
                .spawn()
                .unwrap();
            let up = eventually("sshd", || {
                server.try_wait().unwrap().map(|_| false).or(TcpStream::connect((
                    "127.0.0.1",
                    port,
                ))
                .ok()
                .map(|_| true))
            });
            up.then_some((server, port))
        });
        let client_config = dir.join("client");
        let arguments = format!("far -- -F {}", quoted(&client_config));
        Sshd { server, port, arguments, client_config, _files: files }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
