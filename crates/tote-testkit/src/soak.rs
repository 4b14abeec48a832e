//! Moves one working chat back and forth, killing daemons and cutting the link at random moments.

use std::fs::read_to_string;
use std::time::Duration;

use crate::{Link, Machine, Run, quoted, until};

#[derive(Debug, Default)]
pub struct Soak {
    pub moves_landed: u64,
    pub moves_given_up: u64,
    pub daemons_killed: u64,
    pub links_cut: u64,
    pub numbers_written: usize,
    pub prompts_run_once: usize,
}

/// Panics if a number is lost, a prompt runs twice or a process is left.
pub fn soak(program: &str, moves: u64, seed: u64) -> Soak {
    let (laptop, server) = (Machine::new(program, "laptop"), Machine::new(program, "server"));
    let (link, mut rng, mut tally) =
        (Link::to(&server), fastrand::Rng::with_seed(seed), Soak::default());
    [&laptop, &server]
        .iter()
        .for_each(|machine| machine.configure(&format!("auto_resume_delays_ms = {:?}", [1; 5000])));

    // The witness is outside the folder, so a number that a move loses is written there twice.
    let seen_by_both = tempfile::tempdir().unwrap();
    let [witness_file, runs_file] = ["witness", "runs"].map(|name| seen_by_both.path().join(name));
    let witness = quoted(&witness_file);
    laptop.sh("git init -q; git commit -q --allow-empty -m first; mkdir numbers");
    laptop.write("count.sh", format!("n=$(ls numbers | wc -l); until [ -e ~/done ]; do n=$((n + 1)); echo $n > numbers/$n; echo $n >> {witness}; sleep 0.05; done"));
    laptop.add_machine("cloud", &link.command());
    laptop.tote("new c");
    laptop.queue("c", "count", "run: sh count.sh");

    let (mut here, mut prompts) = (true, Vec::new());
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
        let (began, moving) = (
            std::time::Instant::now(),
            laptop.spawn(&format!("move c {} --interrupt", if here { "cloud" } else { "here" })),
        );
        let fault = rng.u8(..6);
        if fault < 3 {
            std::thread::sleep(usual.mul_f64(rng.f64()));
            match fault {
                0 => link.cut(),
                1 => laptop.kill_daemon(),
                _ => server.kill_daemon(),
            }
            *(if fault == 0 { &mut tally.links_cut } else { &mut tally.daemons_killed }) += 1;
        }
        let run = Run::of(moving);
        if fault >= 3 && run.code == 0 {
            usual = began.elapsed();
        }
        let was_here = std::mem::replace(&mut here, laptop.settled_with(&server, "c"));
        assert!(run.code != 0 || here != was_here, "a move reported success and did not happen");
        *(if here == was_here { &mut tally.moves_given_up } else { &mut tally.moves_landed }) += 1;
    }

    [&laptop, &server].iter().for_each(|machine| machine.write("~/done", ""));
    laptop.tote("wait c");
    laptop.tote("close c");
    let owner = if here { &laptop } else { &server };
    let witnessed: Vec<u64> =
        read_to_string(witness_file).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(witnessed.is_sorted_by(|a, b| a < b), "a number was written twice");
    assert!(
        witnessed.iter().all(|n| owner.read(&format!("numbers/{n}")) == format!("{n}\n")),
        "a number is lost"
    );
    assert_eq!(read_to_string(runs_file).unwrap().lines().collect::<Vec<_>>(), prompts);
    until("every process to be gone", || {
        [&laptop, &server].iter().all(|machine| machine.processes("TOTE_LAUNCH").is_empty())
    });
    Soak { numbers_written: witnessed.len(), prompts_run_once: prompts.len(), ..tally }
}
