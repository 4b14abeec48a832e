//! How long a move keeps the agent from its work.

use std::time::{Duration, SystemTime};

use tote_testkit::{Link, Machine, Model, eventually, until};

use crate::bare::{self, Way};
use crate::{machine, median, ms, pair, repository, row};

pub(crate) const CONTINUATION: &str = "[tote] Your last turn";
const RUNS: usize = 9;
/// Lets the agents finish starting, so that their own work is not in the way.
const SETTLING: Duration = Duration::from_secs(2);

pub(crate) fn await_stream(model: &Model, mark: &str) {
    until("the stream", || !model.turns_with(mark).is_empty());
    std::thread::sleep(SETTLING);
}

/// From the cut of the source's stream to the target's first request, in its four stages.
#[derive(Clone, Copy)]
pub(crate) struct Pause([f64; 4]);

impl Pause {
    /// `between` is when the source's agent was done, the chat had arrived, and its session was
    /// open.
    pub(crate) fn seen_by(model: &Model, mark: &str, between: [SystemTime; 3]) -> Pause {
        let [cut, asked] = eventually("the continuation", || {
            let requests = model.turns_with(mark);
            let next = requests.iter().find(|request| request.prompt.contains(CONTINUATION))?;
            Some([requests[0].hung_up?, next.at].map(|at| SystemTime::now() - at.elapsed()))
        });
        let [stopped, arrived, resumed] = between;
        let since_cut = [cut, stopped, arrived, resumed, asked]
            .map(|at| ms(at.duration_since(cut).unwrap_or_default()));
        Pause(std::array::from_fn(|stage| since_cut[stage + 1] - since_cut[stage]))
    }

    fn total(self) -> f64 {
        self.0.iter().sum()
    }

    fn median(runs: impl IntoIterator<Item = Pause>) -> Pause {
        let mut runs: Vec<Pause> = runs.into_iter().collect();
        runs.sort_by(|a, b| a.total().total_cmp(&b.total()));
        runs[runs.len() / 2]
    }
}

fn last_move(machine: &Machine) -> [SystemTime; 3] {
    let log = machine.log("c");
    ["agent_released", "transferred_in", "agent_started"]
        .map(|kind| humantime::parse_rfc3339(log.field(kind, "at").last().unwrap()).unwrap())
}

fn with_agent(agent: &str, model: &Model) -> [Machine; 2] {
    ["laptop", "server"].map(|name| {
        let mut machine = machine(name);
        machine.install(agent, model);
        machine
    })
}

pub(crate) fn with_real_agent(agent: &str) {
    let model = Model::start();
    model.allow_edits();
    let ([laptop, server], [bare_from, bare_to]) =
        (with_agent(agent, &model), with_agent(agent, &model));
    repository(&laptop, 50_000);
    std::fs::remove_dir(&server.project).unwrap();
    let link = Link::to(&server);
    laptop.add_machine("cloud", &link.command());
    [&format!("new c --agent {agent}"), "send c hello", "move c cloud", "move c here"]
        .iter()
        .for_each(|line| drop(laptop.tote(line)));

    let carry = |from: &Machine, to: &str| {
        let mark = format!("stream: {}", fastrand::u64(..));
        from.sh("for n in $(seq 20); do echo $$ >> src/$n/0.txt; done");
        laptop.queue("c", &mark[8..], &mark);
        await_stream(&model, &mark);
        laptop.tote(&format!("move c {to} --interrupt"));
        laptop.tote("wait c");
        Pause::seen_by(&model, &mark, last_move(&laptop))
    };
    let there_and_back = |round_trip| {
        link.set_round_trip(Duration::from_millis(round_trip));
        [carry(&laptop, "cloud"), carry(&server, "here")]
    };
    // What is compared takes turns, so that all meet the same noise.
    let runs: Vec<_> = (0..RUNS)
        .map(|_| {
            let floor = bare::pause([&bare_from, &bare_to], agent, &model, Way::Floor);
            let ([out, back], [slow_out, slow_back]) = (there_and_back(0), there_and_back(100));
            [floor, out, back, slow_out, slow_back]
        })
        .collect();
    let [floor, out, back, slow_out, slow_back] =
        std::array::from_fn(|at| Pause::median(runs.iter().map(|run| run[at])));

    laptop.tote("close c");
    laptop.sh("rsync -a ./ ~/../mirror/");
    std::os::unix::fs::symlink(laptop.path("~/../mirror"), server.path("~/mirror")).unwrap();
    let [script, in_repository] = [Way::Script, Way::Floor].map(|way| {
        Pause::median((0..RUNS).map(|_| bare::pause([&laptop, &server], agent, &model, way)))
    });

    let stages = [
        ("out", out),
        ("back", back),
        ("out, slow link", slow_out),
        ("back, slow link", slow_back),
        ("floor", floor),
        ("floor in the repository", in_repository),
    ];
    for (what, Pause(stages)) in stages {
        eprintln!("{agent}, {what}: stop, carry, resume and prompt take {stages:.0?} ms");
    }
    let [out, back, slow_out, slow_back, floor, in_repository, script] =
        [out, back, slow_out, slow_back, floor, in_repository, script].map(Pause::total);
    let baseline = format!(
        "floor {floor:.0} ms ({in_repository:.0} ms in the repository); script {script:.0} ms"
    );
    row(&format!("Pause, {agent}, out"), out, in_repository * 1.1 + 30.0, "ms", &baseline);
    row(&format!("Pause, {agent}, back"), back, in_repository * 1.1 + 30.0, "ms", &baseline);
    row(
        "… out, 100 ms round trip",
        slow_out,
        out + 150.0,
        "ms",
        format_args!("{out:.0} ms with none"),
    );
    row(
        "… back, 100 ms round trip",
        slow_back,
        back + 150.0,
        "ms",
        format_args!("{back:.0} ms with none"),
    );
}

/// Whether the provider's cache would still serve the conversation after a move, out and back.
pub(crate) fn share_that_is_repeated() {
    for agent in ["claude", "codex", "pi"] {
        let model = Model::start();
        model.allow_edits();
        let [laptop, server] = with_agent(agent, &model);
        std::fs::remove_dir(&server.project).unwrap();
        laptop.add_machine("cloud", &server.link_command());
        laptop.sh(&format!("git init -q; tote new c --agent {agent} --policy all"));
        for to in ["cloud", "here"] {
            laptop.ask("c", "run: pwd");
            let mark = format!("stream: to {to}");
            laptop.queue("c", to, &mark);
            await_stream(&model, &mark);
            laptop.sh(&format!("tote move c {to} --interrupt --policy all; tote wait c"));
        }
        let shares: Vec<f64> = model.arrivals().iter().map(|it| it.repeated * 100.0).collect();
        assert_eq!(shares.len(), 2);
        let least = shares[0].min(shares[1]);
        let verdict = if least == 100.0 { "met" } else { "**missed**" };
        println!(
            "| Share of {agent}'s last request that the next repeats | {least:.1}% | 100% | | \
             {verdict} |"
        );
    }
}

/// The session grows while the turn runs, as a real one does.
fn instant(large: bool) -> f64 {
    let (laptop, server) = pair();
    for machine in [&laptop, &server] {
        machine.keep_in_session("~/bulk.jsonl");
        let config = machine.read("~/.tote/config.toml");
        machine.write(
            "~/.tote/config.toml",
            format!("auto_resume_delays_ms = {:?}\n{config}", [1; 100]),
        );
    }
    laptop.tote("new c");
    if large {
        laptop.tote(
            "send c --no-wait 'flood: 640000\nrun: head -c 15000000 /dev/urandom | base64 > \
             ~/bulk.jsonl'",
        );
        laptop.tote("wait c");
    }
    laptop.queue("c", "p", "run: while :; do echo more >> ~/bulk.jsonl; sleep 0.05; done");
    let pause = |to| {
        std::thread::sleep(Duration::from_millis(500));
        laptop.tote(&format!("move c {to} --interrupt"))["pauseMs"].as_f64().unwrap()
    };
    median(["cloud", "here"].repeat(11).into_iter().map(pause))
}

pub(crate) fn with_instant_agent() {
    let (new, large) = (instant(false), instant(true));
    row(
        "Pause, instant agent, 100 MB log and 20 MB session",
        large,
        (new * 1.2).min(100.0),
        "ms",
        format_args!("{new:.0} ms for a new chat"),
    );
}
