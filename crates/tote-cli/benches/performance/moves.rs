//! What a move costs in time, bytes and memory.

use tote_testkit::{Machine, Sshd, Wire};

use crate::{machine, median, memory, pair, repository, row, timed};

/// A laptop that reaches its server over ssh, directly or by the wire.
struct Rig {
    laptop: Machine,
    server: Machine,
    sshd: Sshd,
    wire: Wire,
}

/// What a copy took.
#[derive(Clone, Copy)]
struct Cost {
    ms: f64,
    megabytes: f64,
}

impl Rig {
    fn new() -> Rig {
        let (laptop, server) = (machine("laptop"), machine("server"));
        let sshd = Sshd::serving(&server);
        Rig { laptop, server, wire: Wire::to(&sshd), sshd }
    }

    fn cost<T>(&self, work: impl FnOnce() -> T) -> Cost {
        let before = self.wire.bytes();
        Cost { ms: timed(work), megabytes: (self.wire.bytes() - before) as f64 / 1e6 }
    }

    /// A first copy by tote, as the chat `name`. Only the wire counts bytes, and it costs some
    /// time.
    fn tote(&self, name: &str, by_wire: bool) -> Cost {
        let route = if by_wire { &self.wire.arguments } else { &self.sshd.arguments };
        self.laptop.sh(&format!("tote machine add cloud {route}; tote new {name}; sleep 3; sync"));
        self.cost(|| self.laptop.tote(&format!("move {name} cloud --cwd '~/tote-{name}'")))
    }

    fn rsync(&self, name: &str, by_wire: bool) -> Cost {
        let port = if by_wire { format!("-p {}", self.wire.port) } else { String::new() };
        let ssh = format!("ssh -F {} {port}", self.sshd.client_config.display());
        let to = self.server.home.join(format!("rsync-{name}"));
        self.laptop.sh("sleep 5; sync");
        self.cost(|| self.laptop.sh(&format!("rsync -az -e '{ssh}' ./ far:{}", to.display())))
    }
}

fn bytes_row(work: &str, ours: Cost, rsync: Cost, goal: f64) {
    let baseline = format!("{:.1} MB; `rsync -az` {:.1} MB", ours.megabytes, rsync.megabytes);
    row(work, ours.megabytes / rsync.megabytes, goal, "x", baseline);
}

pub(crate) fn first_copy_at_20_mbit() {
    let rig = Rig::new();
    repository(&rig.laptop, 50_000);
    rig.wire.limit_to_mbit(20);
    let (ours, rsync) = (rig.tote("c", true), rig.rsync("c", true));
    bytes_row("First copy of the repository: bytes", ours, rsync, 0.6);
    let baseline = format!("{:.1} s; `rsync -az` {:.1} s", ours.ms / 1000.0, rsync.ms / 1000.0);
    row("… time at 20 Mbit/s", ours.ms / rsync.ms, 0.65, "x", baseline);
}

/// `CLONE=PATH` measures a clone of that repository instead.
pub(crate) fn first_copy_of_a_long_history() {
    let (rig, origin) = (Rig::new(), tempfile::tempdir().unwrap());
    let origin = origin.path().join("origin.git").display().to_string();
    let source = std::env::var("CLONE").unwrap_or_else(|_| {
        repository(&rig.laptop, 2500);
        rig.laptop.sh("for n in $(seq 50); do head -c 1000000 /dev/urandom > old; git add old; \
                       git commit -qm $n; done");
        rig.laptop.sh("git rm -q old; git commit -qm last");
        ".".into()
    });
    rig.laptop.sh(&format!(
        "git clone -q --bare --no-local {source} {origin}; cd; rm -rf project; git clone -q \
         --no-local {origin} project"
    ));
    let (with_origin, rsync) = (rig.tote("c", true), rig.rsync("c", true));
    std::fs::remove_dir_all(origin).unwrap();
    bytes_row(
        "First copy where history outweighs the files: bytes",
        rig.tote("d", true),
        rsync,
        1.0,
    );
    bytes_row("… when the target can reach the origin", with_origin, rsync, 0.05);
}

pub(crate) fn small_edit_and_large_session() {
    let rig = Rig::new();
    rig.laptop.sh("head -c 100000000 /dev/urandom > large");
    rig.tote("c", true);
    rig.laptop.ask("c", "run: dd if=/dev/urandom of=large bs=1000 seek=50000 count=1 conv=notrunc");
    let back = rig.cost(|| rig.laptop.tote("move c here"));
    row("A 100 MB file with 1 KB changed in the middle", back.megabytes, 1.0, "MB", "");

    let (laptop, server) = pair();
    [&laptop, &server].iter().for_each(|machine| machine.keep_in_session("~/bulk.jsonl"));
    laptop.tote("new c");
    laptop.ask("c", "run: head -c 444000000 /dev/urandom | base64 > ~/bulk.jsonl");
    let took = timed(|| laptop.tote("move c cloud"));
    laptop.tote("export c ~/c.tote");
    let peak = memory(&laptop, "VmHWM").max(memory(&server, "VmHWM"));
    let note = format!("the move takes {:.0} s", took / 1000.0);
    row("Peak memory while a 600 MB session moves and is exported", peak, 100.0, "MB", note);
}

pub(crate) fn first_copy_and_return() {
    let rig = Rig::new();
    let laptop = &rig.laptop;
    repository(laptop, 50_000);
    let run = |name| [rig.tote(name, false).ms, rig.rsync(name, false).ms];
    let runs = ["c0", "c1", "c2"].map(run);
    let [ours, rsync] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
    let baseline = format!("{:.1} s; `rsync -az` {:.1} s", ours / 1000.0, rsync / 1000.0);
    row("First copy of the repository: time on loopback", ours / rsync, 1.0, "x", baseline);

    laptop.ask("c2", "run: echo line >> src/1/1.txt\nsay: done");
    row(
        "Bytes for a return after a one-line edit",
        laptop.tote("move c2 here")["bytesSent"].as_f64().unwrap() / 1000.0,
        100.0,
        "KB",
        "",
    );
}

pub(crate) fn large_file() {
    let (laptop, server) = pair();
    laptop.sh("head -c 2000000000 /dev/urandom > large; tote new c");
    let took = timed(|| laptop.tote("move c cloud"));
    row(
        "Peak memory while a 2 GB file moves",
        memory(&laptop, "VmHWM").max(memory(&server, "VmHWM")),
        100.0,
        "MB",
        format_args!("it takes {:.0} s", took / 1000.0),
    );
}

pub(crate) fn growth() {
    let first_move = |prepare: &dyn Fn(&tote_testkit::Machine)| {
        let (laptop, server) = pair();
        laptop.tote("new c");
        prepare(&laptop);
        [
            timed(|| laptop.tote("move c cloud")),
            memory(&laptop, "VmHWM").max(memory(&server, "VmHWM")),
        ]
    };
    let files = |count| first_move(&|laptop| repository(laptop, count));
    let log = |count| {
        first_move(&|laptop| {
            drop(laptop.sh(&format!("tote send c --no-wait 'flood: {count}'; tote wait c")))
        })
    };
    let chats = |count| {
        let laptop = crate::commands::with_chats(count, 0);
        laptop.tote("daemon stop");
        [timed(|| laptop.tote("ls")), memory(&laptop, "VmHWM")]
    };
    for (what, [small, large]) in [
        ("files (5,000 to 50,000), first move", [5000, 50_000].map(files)),
        ("log (10 to 100 MB), first move", [64_000, 640_000].map(log)),
        ("chats (100 to 1,000), start and `ls`", [100, 1000].map(chats)),
    ] {
        row(
            &format!("Ten times the {what}: time"),
            large[0] / small[0],
            12.0,
            "x",
            format_args!("{:.0} to {:.0} ms", small[0], large[0]),
        );
        row(
            "… memory",
            large[1] / small[1],
            12.0,
            "x",
            format_args!("{:.0} to {:.0} MB", small[1], large[1]),
        );
    }
}
