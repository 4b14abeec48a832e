//! The programs that `scripts/portable` makes.

use tote_testkit::{Machine, quoted};

use crate::{assert_has, finish_and_fetch, laptop, model, start_turn, top};

/// The start of an arm64 program, and which of its bits count.
const MAGIC: &str = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00";
const MASK: &str =
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

/// Returns the program, and a system root with glibc 2.17 for it.
fn unpack(machine: &Machine, processor: &str) -> (String, String) {
    let archive = top(&format!("dist/tote-{processor}-unknown-linux-gnu.tar.gz"));
    machine
        .sh(&format!("mkdir ~/../{processor}; tar -xzf {} -C ~/../{processor}", quoted(archive)));
    let root = top(&format!(".cache/machines/old-glibc/{processor}-conda-linux-gnu/sysroot"));
    (
        machine.home.with_file_name(processor).join("tote").display().to_string(),
        root.display().to_string(),
    )
}

#[test]
fn both_programs_are_this_build_and_run_on_glibc_2_17() {
    let laptop = laptop(&model());
    let version = laptop.run("--version").stdout;
    let (program, root) = unpack(&laptop, "x86_64");
    let loader = format!("{root}/lib64/ld-linux-x86-64.so.2 --library-path {root}/lib64");
    assert_eq!(laptop.sh(&format!("{loader} {program} --version")), version);
    let (program, root) = unpack(&laptop, "aarch64");
    assert_eq!(laptop.sh(&format!("qemu-aarch64-static -L {root} {program} --version")), version);
}

#[test]
fn a_turn_moves_to_an_emulated_arm64_tote_and_back() {
    let model = model();
    let laptop = laptop(&model);
    let mut server = Machine::on_the_shared_disk(env!("CARGO_BIN_EXE_tote"), "server");
    server.install("claude", &model);
    let (program, root) = unpack(&server, "aarch64");
    server.sh(&format!("rmdir ~/project; ln -sf {program} ~/.local/bin/tote"));
    // Since Linux 6.7 a user namespace has its own table of emulators, so the machine's stays as it
    // is.
    let emulate = format!(
        "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc && printf %s \
         ':arm64:M::{MAGIC}:{MASK}:/usr/bin/qemu-aarch64-static:F' > \
         /proc/sys/fs/binfmt_misc/register && {}",
        server.link_command().replace("env -i", &format!("env -i QEMU_LD_PREFIX={root}"))
    );
    laptop
        .add_machine("arm", &format!("unshare --map-root-user --mount sh -c {}", quoted(emulate)));

    start_turn(&laptop, "");
    assert_eq!(laptop.tote("move c arm --interrupt")["resume"], "exact");
    assert_has(
        server.sh(&format!("readlink /proc/{}/exe", server.daemon_pid().unwrap())),
        "qemu-aarch64",
    );
    finish_and_fetch(&laptop, &model);
}
