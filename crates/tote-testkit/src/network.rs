//! A network of a machine's own, with nothing in it but its loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// Keeps the namespace. None where the system gives this user none.
pub struct Network(Option<Child>);

impl Network {
    pub fn separate() -> Network {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "ip link set lo up && echo ready && exec cat"]);
        command.env_clear().env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut network = Network(command.spawn().ok());
        let said = network
            .0
            .as_mut()
            .and_then(|keeper| BufReader::new(keeper.stdout.take()?).lines().next());
        if said.is_none() {
            assert!(std::env::var_os("CI").is_none(), "in CI, run the tests as root, on Linux");
            return Network(None);
        }
        network
    }

    pub fn is_separate(&self) -> bool {
        self.0.is_some()
    }

    /// What `work` listens on or starts is in this network.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            #[cfg(target_os = "linux")]
            if let Some(keeper) = &self.0 {
                use std::os::fd::AsFd;
                let namespace =
                    std::fs::File::open(format!("/proc/{}/ns/net", keeper.id())).unwrap();
                rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }

    /// The option with which ssh reaches an sshd inside.
    pub fn ssh_option(&self) -> String {
        let Some(keeper) = &self.0 else { return String::new() };
        let relay = "exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3";
        crate::quoted(format!(
            "-oProxyCommand=nsenter --net=/proc/{}/ns/net bash -c '{relay}'",
            keeper.id()
        ))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.0 {
            let _ = keeper.kill().and_then(|()| keeper.wait());
        }
    }
}
