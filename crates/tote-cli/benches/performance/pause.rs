//! How long a move keeps the agent from its work.

use std::time::Duration;

use tote_testkit::{Link, Machine, Model, eventually, until};

use crate::{bare, machine, median, ms, pair, repository, row};

pub(crate) const CONTINUATION: &str = "[tote] Your last turn";
const RUNS: usize = 5;

/// And lets the agents finish starting, so that their own work is not in the way.
pub(crate) fn await_stream(model: &Model, mark: &str) {
    until("the stream", || !model.turns_with(mark).is_empty());
    std::thread::sleep(Duration::from_secs(2));
}

/// From the cut of the source's stream to the target's first request.
pub(crate) fn gap(model: &Model, mark: &str) -> f64 {
    eventually("the continuation", || {
        let requests = model.turns_with(mark);
        Some(ms(requests.iter().find(|request| request.prompt.contains(CONTINUATION))?.at
            - requests[0].hung_up?))
    })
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
    let ([laptop, server], [bare_from, bare_to]) =
        (with_agent(agent, &model), with_agent(agent, &model));
    repository(&laptop, 50_000);
    std::fs::remove_dir(&server.project).unwrap();
    laptop.add_machine("cloud", &server.link_command());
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
        gap(&model, &mark)
    };
    // The floor takes turns with tote, so that both meet the same noise.
    let runs: Vec<_> = (0..RUNS)
        .map(|_| {
            [
                carry(&laptop, "cloud"),
                carry(&server, "here"),
                bare::pause(&bare_from, &bare_to, agent, &model, false),
            ]
        })
        .collect();
    let [out, back, floor] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));

    let link = Link::to(&server);
    link.set_round_trip(Duration::from_millis(100));
    laptop.add_machine("cloud", &link.command());
    let runs: Vec<_> =
        (0..RUNS).map(|_| [carry(&laptop, "cloud"), carry(&server, "here")]).collect();
    let [slow_out, slow_back] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));

    laptop.tote("close c");
    laptop.sh("rsync -a ./ ~/../mirror/");
    std::os::unix::fs::symlink(laptop.path("~/../mirror"), server.path("~/mirror")).unwrap();
    let script = median((0..3).map(|_| bare::pause(&laptop, &server, agent, &model, true)));
    let in_repository = median((0..3).map(|_| bare::pause(&laptop, &server, agent, &model, false)));

    let baseline = format!(
        "floor {floor:.0} ms ({in_repository:.0} ms in the repository); script {script:.0} ms"
    );
    row(&format!("Pause, {agent}, out"), out, floor * 1.25 + 50.0, "ms", &baseline);
    row(&format!("Pause, {agent}, back"), back, floor * 1.25 + 50.0, "ms", &baseline);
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

/// The session grows while the turn runs, as a real one does.
fn instant(large: bool) -> f64 {
    let (laptop, server) = pair();
    for machine in [&laptop, &server] {
        let config =
            machine.read("~/.tote/config.toml").replace(".jsonl\"]", ".jsonl\", \"~/bulk.jsonl\"]");
        machine.write(
            "~/.tote/config.toml",
            format!("auto_resume_delays_ms = {:?}\n{config}", [1; 100]),
        );
    }
    laptop.tote("new c");
    if large {
        laptop.tote("send c --no-wait 'flood: 640000\nrun: head -c 15000000 /dev/urandom | base64 > ~/bulk.jsonl'");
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
