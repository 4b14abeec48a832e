//! tote beside its baselines, in one run: `scripts/bench`. Words after it choose among the parts.

mod bare;
mod commands;
mod far;
mod huge;
mod moves;
mod pause;
mod pod;
mod standby;

use std::time::{Duration, Instant};

use tote_testkit::Machine;

fn main() {
    // The disk stays busy after the later parts, which would slow the short commands' syncs.
    let parts: [(&str, fn()); 25] = [
        ("acpx", commands::beside_acpx),
        ("live", commands::live_chats),
        ("restart", commands::restart_with_busy_chats),
        ("start", commands::large_store),
        ("claude", || pause::with_real_agent("claude")),
        ("codex", || pause::with_real_agent("codex")),
        ("share", pause::share_that_is_repeated),
        ("instant", pause::with_instant_agent),
        ("standby", standby::lag_and_hand_over),
        ("covered", standby::cost_of_a_cover),
        ("window", standby::window_after_a_wake),
        ("home", standby::way_home),
        ("setup", standby::cost_of_a_setup),
        ("frozen", standby::frozen_chats),
        ("next", standby::prompt_after_a_large_write),
        ("port", far::forwarded_port),
        ("watch", far::watch_lag),
        ("prompt", far::prompt_during_a_copy),
        ("copy", moves::first_copy_and_return),
        ("slow", moves::first_copy_at_20_mbit),
        ("history", moves::first_copy_of_a_long_history),
        ("edit", moves::small_edit_and_large_session),
        ("growth", moves::growth),
        ("large", moves::large_file),
        ("huge", huge::covered_turn_and_sync),
    ];
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    parts
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
        .for_each(|(_, run)| run());
    // Only by name, since it needs a cluster, which would slow the others.
    if wanted.iter().any(|word| word == "pod") {
        pod::move_into_a_new_pod();
    }
}

/// `PROGRAM=FILE` measures another build, such as a portable one.
fn machine(name: &str) -> Machine {
    Machine::on_the_shared_disk(
        std::env::var("PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_tote").into()),
        name,
    )
}

/// A laptop, and a server with no folder yet that it knows as `cloud`.
fn pair() -> (Machine, Machine) {
    let (laptop, server) = (machine("laptop"), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    laptop.add_machine("cloud", &server.link_command());
    (laptop, server)
}

fn ms(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    ms(began.elapsed())
}

fn await_closely(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn at_most(values: &[f64]) -> String {
    format!("at most {:.0} ms", values.iter().copied().fold(0.0, f64::max))
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn row(work: &str, measured: f64, limit: f64, unit: &str, baseline: impl std::fmt::Display) {
    let figure = |value: f64| {
        format!("{value:.*} {unit}", if value < 1.0 { 2 } else { usize::from(value < 20.0) })
    };
    println!(
        "| {work} | {} | {} | {baseline} | {} |",
        figure(measured),
        figure(limit),
        if measured <= limit { "met" } else { "**missed**" }
    );
}

/// `VmRSS` or `VmHWM` of the daemon, in MB.
fn memory(machine: &Machine, field: &str) -> f64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", machine.daemon_pid().unwrap())).unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
        * 1024.0
        / 1e6
}

/// The daemon's share of one core over 30 s, in percent.
fn idle_cpu(machine: &Machine) -> f64 {
    let pid = machine.daemon_pid().unwrap();
    let busy_ns = || {
        let threads = machine.sh(&format!("cat /proc/{pid}/task/*/schedstat"));
        threads
            .lines()
            .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    // Until its spare threads have ended, or their time would vanish from the sum.
    std::thread::sleep(Duration::from_secs(12));
    let before = busy_ns();
    std::thread::sleep(Duration::from_secs(30));
    (busy_ns() - before) / 30e9 * 100.0
}

/// Files of about 2 KB of words, 100 to a folder, in 21 commits, packed as a clone would be.
fn repository(machine: &Machine, files: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let words: Vec<String> =
        (0..3000).map(|_| (0..rng.usize(2..10)).map(|_| rng.lowercase()).collect()).collect();
    for number in 0..files {
        let text: String = (0..300)
            .map(|at| {
                format!(
                    "{}{}",
                    words[rng.usize(..3000).min(rng.usize(..3000))],
                    if at % 8 == 7 { '\n' } else { ' ' }
                )
            })
            .collect();
        let path = machine.path(&format!("src/{}/{}.txt", number / 100, number % 100));
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, text))
            .unwrap();
    }
    machine.sh("git init -q; git config gc.auto 0; git add .; git commit -qm first");
    machine.sh("for n in $(seq 20); do for f in src/$n/*; do echo $n >> $f; done; git commit -qm \
                $n src/$n; done; git gc -q; sync; sleep 3");
}
