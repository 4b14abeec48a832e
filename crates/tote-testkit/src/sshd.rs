//! A real sshd on loopback, whose sessions get a throwaway machine's home.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::{Machine, eventually, quoted};

pub struct Sshd {
    server: Child,
    /// What follows `tote machine add NAME` to reach it.
    pub arguments: String,
}

impl Sshd {
    pub fn serving(far: &Machine) -> Sshd {
        let dir = far.path("~/.sshd");
        far.sh("mkdir ~/.sshd; cd ~/.sshd; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
        let (at, home) = (dir.display(), far.home.display());
        // Another test may take the port between our finding it and sshd binding it.
        let server = eventually("sshd to find a port", || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let server = [
                format!("ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none"),
                format!("SetEnv HOME={home} TOTE_HOME={home}/.tote TMPDIR={home}/.tmp SHELL=/bin/sh GIT_CONFIG_NOSYSTEM=1"),
                "StrictModes no\nUsePAM no\nPermitUserRC no\nPasswordAuthentication no\nPrintLastLog no\nPrintMotd no".into(),
            ];
            let client = [
                format!("Host far\nHostName 127.0.0.1\nPort {port}\nIdentityFile {at}/user\nUserKnownHostsFile {at}/known"),
                "IdentitiesOnly yes\nIdentityAgent none\nStrictHostKeyChecking accept-new\nLogLevel error".into(),
            ];
            far.write("~/.sshd/server", server.join("\n"));
            far.write("~/.sshd/client", client.join("\n"));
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
            up.then_some(server)
        });
        Sshd { server, arguments: format!("far -- -F {}", quoted(dir.join("client"))) }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
