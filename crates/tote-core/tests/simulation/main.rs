//! Three machines, their couriers and a chat, on the real core with a fake clock, store, link and
//! agent.
//!
//! `SEEDS=1000000` runs more, and `SEEDS=7..8` one again.

mod agent;
mod folder;
mod lid;
mod machine;
mod promises;
mod standby;
mod world;

use std::ops::Range;

use world::World;

const STEPS: usize = 500;

fn seeds() -> Range<u64> {
    let wanted = std::env::var("SEEDS").unwrap_or("20000".into());
    let (from, to) = wanted.split_once("..").unwrap_or(("0", &wanted));
    from.parse().unwrap()..to.parse().unwrap()
}

/// Counts landings, moves that were given up, agents that outlived a daemon, and takeovers.
fn run(seed: u64) -> [usize; 4] {
    let story = || {
        let mut world = World::new(seed);
        (0..STEPS).for_each(|_| world.step(true));
        world.heal_and_settle();
        let (landed, aborted) = promises::at_rest(&world);
        let survived = world.machines.iter().map(|machine| machine.survivals).sum();
        let taken_over = world.machines.iter().map(|machine| machine.takeovers.len()).sum();
        [landed - taken_over, aborted, survived, taken_over]
    };
    std::panic::catch_unwind(story)
        .unwrap_or_else(|_| panic!("seed {seed} failed: SEEDS={seed}..{}", seed + 1))
}

#[test]
fn every_promise_holds_through_every_fault_and_all_settles_afterwards() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let add = |a: [usize; 4], b: [usize; 4]| std::array::from_fn(|at| a[at] + b[at]);
    let [landed, aborted, survived, taken_over] = std::thread::scope(|scope| {
        let share = |first| {
            scope.spawn(move || seeds().skip(first).step_by(threads).map(run).fold([0; 4], add))
        };
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().map(|share| share.join().unwrap()).fold([0; 4], add)
    });
    println!(
        "seeds {:?}: {landed} moves landed, {aborted} were given up after the cut, {survived} \
         agents outlived a daemon, {taken_over} standbys took over",
        seeds()
    );
    let few = seeds().count() / 4;
    assert!(
        landed >= few && aborted >= few / 2 && survived >= few / 5 && taken_over >= few / 3,
        "the faults leave too little to check"
    );
}
