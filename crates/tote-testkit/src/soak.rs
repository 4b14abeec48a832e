//! Moves one working chat among three machines, killing daemons and cutting links at random
//! moments.

use std::fs::read_to_string;
use std::time::Duration;

use crate::{Link, Machine, Run, quoted, until};

const NAMES: [&str; 3] = ["here", "cloud", "attic"];

#[derive(Debug, Default)]
pub struct Soak {
    pub moves_landed: u64,
    pub moves_given_up: u64,
    pub daemons_killed: u64,
    pub daemons_killed_between_moves: u64,
    pub links_cut: u64,
    pub numbers_written: usize,
    pub prompts_run_once: usize,
}

/// Panics if a number is lost, a prompt runs twice or a process is left.
pub fn soak(program: &str, moves: u64, seed: u64) -> Soak {
    let machines = NAMES.map(|name| Machine::new(program, name));
    let laptop = &machines[0];
    let all = machines.each_ref();
    let links = [Link::to(&machines[1]), Link::to(&machines[2])];
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut tally = Soak::default();
    for machine in &all {
        machine.configure(&format!("auto_resume_delays_ms = {:?}", [1; 5000]));
    }

    // The witness is outside the folder, so a number that a move loses is written there twice.
    let seen_by_both = tempfile::tempdir().unwrap();
    let [witness_file, runs_file] = ["witness", "runs"].map(|name| seen_by_both.path().join(name));
    let witness = quoted(&witness_file);
    laptop.sh("git init -q; git commit -q --allow-empty -m first; mkdir numbers");
    laptop.write(
        "count.sh",
        format!(
            "n=$(ls numbers | wc -l); until [ -e ~/done ]; do n=$((n + 1)); echo $n > numbers/$n; \
             echo $n >> {witness}; sleep 0.05; done"
        ),
    );
    for (name, link) in NAMES[1..].iter().zip(&links) {
        laptop.add_machine(name, &link.command());
    }
    laptop.tote("new c");
    laptop.queue("c", "count", "run: sh count.sh");

    laptop.await_record("c", serde_json::json!({"kind": "tool_began"}));
    let mut owner = 0;
    let mut prompts = Vec::new();
    let mut usual = Duration::from_millis(200);
    while tally.moves_landed < moves {
        let id = format!("p{}", prompts.len());
        if prompts.len() < 900
            && laptop
                .run(&format!(
                    "send c --no-wait --prompt-id {id} 'run: echo {id} >> {}'",
                    runs_file.display()
                ))
                .code
                == 0
        {
            prompts.push(id);
        }
        if rng.u8(..6) == 0 {
            kill_owner_alone(&machines[owner]);
            tally.daemons_killed_between_moves += 1;
        }
        let target = (owner + rng.usize(1..3)) % 3;
        let began = std::time::Instant::now();
        let moving = laptop.spawn(&format!("move c {} --interrupt", NAMES[target]));
        let fault = rng.u8(..6);
        if fault < 3 {
            std::thread::sleep(usual.mul_f64(rng.f64()));
            match fault {
                0 => links.iter().for_each(Link::cut),
                1 => laptop.kill_daemon(),
                _ => machines[if rng.bool() { owner } else { target }].kill_daemon(),
            }
            *(if fault == 0 { &mut tally.links_cut } else { &mut tally.daemons_killed }) += 1;
        }
        let run = Run::of(moving);
        if fault >= 3 && run.code == 0 {
            usual = began.elapsed();
        }
        owner = Machine::owner_among(&all, "c");
        assert!(run.code != 0 || owner == target, "a move reported success and did not happen");
        assert!(run.code != 5, "a move met a conflict with the chat's own work: {run:?}");
        *(if owner != target { &mut tally.moves_given_up } else { &mut tally.moves_landed }) += 1;
    }

    for machine in &all {
        machine.write("~/done", "");
    }
    laptop.tote("wait c");
    laptop.tote("close c");
    let owner = &machines[owner];
    let witnessed: Vec<u64> =
        read_to_string(witness_file).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(witnessed.is_sorted_by(|a, b| a < b), "a number was written twice");
    assert!(
        witnessed.iter().all(|n| owner.read(&format!("numbers/{n}")) == format!("{n}\n")),
        "a number is lost"
    );
    assert_eq!(read_to_string(runs_file).unwrap().lines().collect::<Vec<_>>(), prompts);
    until("every process to be gone", || {
        all.iter().all(|machine| machine.processes("TOTE_LAUNCH").is_empty())
    });
    Soak { numbers_written: witnessed.len(), prompts_run_once: prompts.len(), ..tally }
}

/// With no move under way, that cuts no turn.
fn kill_owner_alone(owner: &Machine) {
    let at_work = |view: &serde_json::Value| view["turn"].is_string() && view["resume"].is_string();
    let before = crate::eventually("the agent", || Some(owner.tote("show here:c")).filter(at_work));
    owner.kill_daemon();
    let after = crate::eventually("the agent", || {
        Some(owner.tote("show here:c"))
            .filter(|view| view["pid"].is_u64() && !owner.holders().is_empty())
    });
    assert_eq!(
        (&after["turn"], &after["pid"]),
        (&before["turn"], &before["pid"]),
        "a turn was cut"
    );
}
