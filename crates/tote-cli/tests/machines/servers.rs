//! A minimal Debian with sshd, git, tmux, Node and Claude Code, and a user who is not root.

use std::process::Command;

use tote_testkit::{Machine, quoted, until};

use crate::{assert_has, finish_and_fetch, laptop, model, podman, start_turn, top};

/// So that the server has no use for the laptop's own program.
const ANOTHER_PLATFORM: &str = concat!(
    r#"printf '#!/bin/sh\n[ "$1" = -sm ] && echo Linux riscv64 || /bin/uname "$@"\n' > "#,
    r#"/usr/local/bin/uname; chmod +x /usr/local/bin/uname"#,
);
const OFFLINE_CRATES: &str = concat!(
    r#"printf '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "#,
    r#""/opt/crates"\n'"#,
);

struct Server<'a> {
    laptop: &'a Machine,
    container: String,
}

impl Server<'_> {
    fn start<'a>(laptop: &'a Machine, image: &str, flags: &str, port: u16) -> Server<'a> {
        laptop.sh("mkdir ~/skeleton/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/key; cp ~/key.pub \
                   ~/skeleton/.ssh/authorized_keys
            sed 's/^/export /' ~/keys > ~/skeleton/.profile");
        laptop.write(
            "~/ssh",
            format!(
                "Host far\nHostName 127.0.0.1\nPort {port}\nUser me\nIdentityFile \
                 {}\nIdentityAgent none\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking \
                 no\nLogLevel error",
                laptop.path("~/key").display()
            ),
        );
        let boot = format!(
            "useradd -m -s /bin/bash -p '*' me; mkdir -p /run/sshd; /usr/sbin/sshd -D -o \
             UsePAM=no -o ListenAddress=127.0.0.1:{port} & wait"
        );
        let run = format!(
            "podman run --detach --cap-add SYS_CHROOT,AUDIT_WRITE {flags} {image} sh -c {}",
            quoted(boot)
        );
        let server = Server { laptop, container: laptop.sh(&run).trim().into() };
        until("sshd", || laptop.sh("ssh -F ~/ssh far id -un 2>/dev/null || true") == "me\n");
        server
    }

    fn as_root(&self, script: &str) {
        self.laptop.sh(&format!("podman exec {} sh -ec {}", self.container, quoted(script)));
    }

    fn as_user(&self, script: &str) -> String {
        self.laptop.sh(&format!("ssh -F ~/ssh far {}", quoted(script)))
    }

    fn has_this_build(&self) -> bool {
        self.as_user(".local/bin/tote --version") == self.laptop.run("--version").stdout
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.laptop.sh(&format!("podman rm --force --time 0 {}", self.container));
    }
}

#[test]
fn a_bare_server_gets_a_prebuilt_program_and_then_a_turn() {
    let model = model();
    let mut laptop = laptop(&model);
    let flags = podman::install(&mut laptop);
    let server = Server::start(&laptop, "localhost/server:test", &flags, 2201);
    start_turn(&laptop, "--terminal");

    let release = format!("file://{}/", top("dist").display());
    laptop.tote(&format!("machine add cloud far --yes --binary {} -- -F ~/ssh", quoted(release)));
    assert!(server.has_this_build());
    assert_eq!(laptop.tote("move c cloud --interrupt")["cwd"], "/home/me/project");
    finish_and_fetch(&laptop, &model);
}

#[test]
fn a_bare_server_of_another_platform_builds_this_very_tote_and_then_gets_a_turn() {
    let model = model();
    let mut laptop = laptop(&model);
    let flags = podman::install(&mut laptop);
    let rust = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let (rust, crates) = (String::from_utf8(rust).unwrap(), top("target/vendor"));
    let flags = format!(
        "{flags} -v {}:/opt/rust:ro -v {}:/opt/crates:ro",
        quoted(rust.trim()),
        quoted(crates)
    );
    let server = Server::start(&laptop, "localhost/server-with-cc:test", &flags, 2202);
    server.as_root(ANOTHER_PLATFORM);
    let add = "machine add cloud far --yes -- -F ~/ssh";

    server.as_root("mv /usr/bin/cc /usr/bin/hidden");
    assert_has(&laptop.fails(1, add)["hint"], "`sudo apt-get install gcc libc6-dev`");
    server.as_root("mv /usr/bin/hidden /usr/bin/cc");
    server.as_user(&format!(
        "mkdir .cargo; ln -s /opt/rust/bin .cargo; {OFFLINE_CRATES} > .cargo/config.toml"
    ));
    let added = laptop.run(add);
    assert_eq!(added.code, 0, "{added:?}");
    assert_has(added.stderr, "Compiling tote-daemon");
    assert!(server.has_this_build());

    start_turn(&laptop, "");
    laptop.tote("move c cloud --interrupt");
    finish_and_fetch(&laptop, &model);
}
