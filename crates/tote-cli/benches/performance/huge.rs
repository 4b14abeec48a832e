//! A folder of half a million files.

use tote_testkit::{Machine, until};

use crate::{median, memory, pair, row, timed};

const FILES: usize = 500_000;

/// The chat `c`, in a repository of small files, of which only the number matters.
fn pair_with(files: usize) -> (Machine, Machine) {
    let (laptop, server) = pair();
    for number in 0..files {
        let folder = laptop.path(&format!("src/{}", number / 100));
        if number % 100 == 0 {
            std::fs::create_dir_all(&folder).unwrap();
        }
        std::fs::write(folder.join((number % 100).to_string()), format!("{}\n", number % 997))
            .unwrap();
    }
    laptop.sh("git init -q; git config gc.auto 0; git add .; git commit -qm first; sleep 3");
    laptop.sh("tote new c; tote send c hello; tote standby c cloud");
    (laptop, server)
}

fn trivial_covered_turn(laptop: &Machine) -> f64 {
    laptop.queue("c", "first", "run: until [ -e ~/open ]; do sleep 0.2; done");
    laptop.await_cover("c");
    laptop.sh("touch ~/open; tote wait c");
    let turn = |_| {
        until("a current replica", || laptop.tote("show c")["standby"]["behindMs"] == 0);
        timed(|| laptop.ask("c", "run: sleep 1; date +%N > src/1/1"))
    };
    median((0..5).map(turn))
}

pub(crate) fn covered_turn_and_sync() {
    let small = trivial_covered_turn(&pair_with(5000).0);
    let (laptop, server) = pair_with(FILES);
    let large = trivial_covered_turn(&laptop);
    let baseline = format!("{large:.0} ms; {small:.0} ms among 5,000");
    row("500,000 files: a covered turn of one second", large / small, 1.2, "x", baseline);

    // The hash of a file that is under 90 s old does not serve the next command.
    laptop.sh("tote standby c off; tote move c cloud; sleep 60; tote daemon restart");
    server.sh("tote daemon restart; git status -s");
    let status = median((0..3).map(|_| timed(|| server.sh("git status -s"))));
    let sync = |number: u32| {
        laptop.write("src/2/2", number.to_string());
        server.write("src/3/3", number.to_string());
        timed(|| laptop.tote("sync c"))
    };
    let (first, took) = (sync(0) / 1000.0, median((1..=3).map(sync)));
    let baseline = format!("`git status` {:.1} s; the first takes {first:.1} s", status / 1000.0);
    row("… a sync of two files", took / 1000.0, status / 500.0, "s", baseline);
    let peak = memory(&laptop, "VmHWM").max(memory(&server, "VmHWM"));
    row("… its peak memory", peak, 500.0, "MB", "");
}
