//! Putting tote on a server of another platform, upgrading it, and what `doctor` finds there.

use tote_testkit::{Machine, Sshd, is_alive, quoted};

use crate::{assert_has, machine, open_gate, start_turn};

const TOTE: &str = env!("CARGO_BIN_EXE_tote");

/// `prepare` gives the server its stand-in programs.
fn bare_server(platform: &str, prepare: impl FnOnce(&mut Machine)) -> (Machine, Machine, Sshd) {
    let (laptop, mut server) = (machine("laptop"), machine("server").with_only(&[]));
    server.fake("uname", &format!("echo {platform}"));
    prepare(&mut server);
    let sshd = Sshd::serving_a_new_user(&mut server);
    (laptop, server, sshd)
}

fn cargo_of(version: &str) -> String {
    format!(
        "[ $1 = --version ] && exec echo cargo {version}
        echo \"$@\" > ~/cargo; echo Compiling tote >&2; mkdir -p ~/.local/bin; ln -sf {TOTE} \
         ~/.local/bin"
    )
}

#[test]
fn a_server_of_another_platform_builds_this_source_in_view() {
    let (laptop, server, sshd) = bare_server("Plan9 mips", |server| {
        server.fake("cargo", &cargo_of("1.95.0"));
        server.fake("cc", "");
    });
    let added = laptop.run(&format!("machine add cloud --yes {}", sshd.arguments));
    assert_has(added.stderr, "Compiling tote");
    assert_has(server.read("~/cargo"), "--path source/crates/tote-cli");
    let top = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    server.sh(&format!(
        "cd ~/.cache/tote/source; cmp Cargo.lock {top}/Cargo.lock; diff -r -x tests -x '.*' -x \
         '*~' crates {top}/crates"
    ));

    server.sh("rm ~/.local/bin/tote");
    laptop.tote("machine setup cloud --yes --git 'file:///a b'");
    assert_has(server.read("~/cargo"), "--git file:///a b tote-cli");
}

#[test]
fn an_old_rust_is_replaced_only_with_consent_and_otherwise_named_with_its_fix() {
    let (laptop, server, sshd) = bare_server("Plan9 mips", |server| {
        server.fake("cargo", &cargo_of("1.63.0"));
        server.fake("cc", "");
        server.fake("new-cargo", &cargo_of("1.99.0"));
        server
            .fake("curl", "echo 'mkdir -p ~/.cargo/bin; cp ~/../bin/new-cargo ~/.cargo/bin/cargo'");
    });
    let add = format!("tote machine add cloud {}; sleep 600", sshd.arguments);
    let person = laptop.terminal((200, 30), &add);
    person.await_text("Set up cloud");
    person.press("y Enter");
    person.await_text("Install Rust there with rustup");
    person.press("n Enter");
    assert_has(person.await_text("needs Rust 1.95"), "cannot run this tote (it is Plan9 mips)");
    person.await_text("curl -fsS https://sh.rustup.rs");
    assert_eq!(server.sh("ls -A ~"), "");

    laptop.tote(&format!("machine add cloud --yes {}", sshd.arguments));
}

#[test]
fn a_prebuilt_program_is_installed_only_if_its_checksum_is_right_and_it_runs() {
    let (laptop, server, sshd) = bare_server("Linux aarch64", |_| ());
    let archive = "tote-aarch64-unknown-linux-gnu.tar.gz";
    laptop.write("tote", format!("#!/bin/sh\nexec {TOTE} \"$@\"\n"));
    laptop.sh(&format!("echo text > other; mkdir dist; tar -czf dist/{archive} ./tote"));
    let add =
        |binary: &str| format!("machine add cloud --yes --binary {binary} {}", sshd.arguments);
    let url = quoted(format!("file://{}/", laptop.path("dist").display()));

    assert_has(laptop.fails(2, &add("missing")), "--binary missing");
    assert_has(laptop.fails(1, &add(&url)), "--sha256");
    laptop.write("dist/SHA256SUMS", format!("0123  {archive}\n"));
    assert_has(laptop.fails(1, &add("dist")), "should have 0123");
    assert_has(laptop.fails(1, &add("tote --sha256 4567")), "should have 4567");
    assert_has(laptop.fails(1, &add("other")), "does not run on Linux aarch64");
    assert_eq!(server.sh("ls -A ~/.local/bin"), "");

    laptop.sh(&format!("cd dist; shasum -a 256 {archive} > SHA256SUMS"));
    let added = laptop.tote(&add(&url));
    assert_eq!(added["identity"]["build"], laptop.tote("daemon status")["build"]);
    assert_eq!(server.read("~/.local/bin/tote"), laptop.read("tote"));
}

#[test]
fn setup_replaces_another_build_without_cutting_its_turn_and_never_a_newer_one() {
    let (laptop, mut server) = (machine("laptop"), machine("server").with_only(&[]));
    server.fake_systemd();
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.tote("new c --on cloud");
    let (tool, daemon) = (start_turn(&server), server.daemon_pid());
    let pretend = |version: &str| {
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] && exec echo tote {version}\nexec {TOTE} \"$@\""
        );
        server.write("~/.local/bin/tote", script);
        server.sh("chmod +x ~/.local/bin/tote");
    };

    pretend("0.1.0 build 0123456789ab store 99");
    assert_has(laptop.fails(1, "machine setup cloud"), "which is newer");
    pretend("0.1.0 build 0123456789ab store 2");
    laptop.sh("printf '#!/bin/sh\\necho tote 0.1.0' > old; chmod +x old");
    assert_has(laptop.fails(1, "machine setup cloud --binary old"), "which is older");
    assert_eq!(server.sh("ls -A ~/.local/bin"), "tote\n");
    laptop.fails(2, "machine add other --command true --binary old");
    laptop.tote("machine setup cloud");
    assert_eq!(server.sh("~/.local/bin/tote --version"), laptop.run("--version").stdout);
    assert!(is_alive(tool) && server.daemon_pid() != daemon);
    open_gate(&server);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn doctor_checks_versions_there_and_sees_a_node_that_was_installed_later() {
    let (laptop, mut server) = (machine("laptop"), machine("server").with_only(&[]));
    for (program, version) in
        [("node", "v18.19.0"), ("tmux", "tmux 3.1c"), ("git", "git version 2.25.1")]
    {
        server.fake(program, &format!("echo {version}"));
    }
    server.fake("npm", "touch ~/old-npm");
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    let said = laptop.run("doctor --on cloud");
    assert_eq!(said.code, 1);
    for part in
        ["v18.19.0; an agent from npm needs 22", "3.1c; an agent's own UI needs 3.2", "needs 2.32"]
    {
        assert_has(&said.stdout, part);
    }

    server.write("~/nvm/node", "#!/bin/sh\necho v24.1.0");
    server.write("~/nvm/npm", "#!/bin/sh\ntouch ~/new-npm");
    server.sh("chmod +x ~/nvm/*; echo 'PATH=~/nvm:$PATH' >> ~/.profile");
    assert_has(laptop.run("doctor --on cloud").stdout, "nvm/node, v24.1.0");
    let ssh = format!("ssh -F {} far", quoted(&sshd.client_config));
    laptop.sh(&format!("{ssh} 'PATH=~/../bin:$PATH ~/.local/bin/tote agent install claude'"));
    assert_eq!(server.sh("cd; ls *-npm"), "new-npm\n");
}
