//! What a move costs in time, bytes and memory.

use tote_testkit::Sshd;

use crate::{machine, median, memory, pair, repository, row, timed};

pub(crate) fn first_copy_and_return() {
    let (laptop, server) = (machine("laptop"), machine("server"));
    let sshd = Sshd::serving(&server);
    repository(&laptop, 50_000);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    let ssh = format!("ssh -F {}", sshd.client_config.display());
    let run = |number| {
        laptop.sh(&format!("tote new c{number}; sleep 5; sync"));
        let ours = timed(|| laptop.tote(&format!("move c{number} cloud --cwd '~/tote{number}'")));
        laptop.sh("sleep 6; sync");
        let theirs = timed(|| {
            laptop
                .sh(&format!("rsync -az -e '{ssh}' ./ far:{}/rsync{number}", server.home.display()))
        });
        [ours, theirs, theirs + timed(|| laptop.sh("sync"))]
    };
    let runs: Vec<_> = (0..3).map(run).collect();
    let [ours, rsync, synced] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
    row(
        "First copy of the repository, over ssh",
        ours,
        rsync,
        "ms",
        format_args!("`rsync -az` {rsync:.0} ms; {synced:.0} ms with `sync`"),
    );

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
