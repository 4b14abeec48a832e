//! Several chats of one folder, with their owner and their standby, each doing just what the core
//! says.
//!
//! The other simulation takes and ends covers at random, to show that no order of them gives two
//! owners. This one shows that the order which the daemon follows keeps the rest of the promises.

mod laptop;
mod server;

use std::time::Duration;

use fastrand::Rng;
use laptop::Laptop;
use server::Server;
use tote_core::folder_use::{FolderUse, Precedence};
use tote_core::standby::TakeoverOn;
use tote_core::{Moment, Uptime};

const STEPS: usize = 150;
const TAKEOVER_AFTER: Duration = Duration::from_secs(45);
const MAX_QUIET_STEPS: usize = 1000;

#[derive(Clone, Copy, Default)]
struct Clock {
    now: Moment,
    uptime: Uptime,
}

struct World {
    rng: Rng,
    clock: Clock,
    laptop: Laptop,
    server: Server,
}

impl World {
    fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let chats = rng.usize(1..=3);
        let takeover_on = if rng.u8(..4) == 0 { TakeoverOn::Sleep } else { TakeoverOn::Silence };
        World {
            laptop: Laptop::new(chats, takeover_on),
            server: Server::new(chats),
            clock: Clock::default(),
            rng,
        }
    }

    /// Anything that may happen while the lid is open.
    fn step(&mut self) {
        let (at, clock) = (self.rng.usize(..self.laptop.chats.len()), self.clock);
        match self.rng.u8(..40) {
            0..=2 => self.laptop.request(at, &mut self.rng, clock),
            3..=14 => self.laptop.hear_agent(at, &mut self.rng, clock),
            15 => self.laptop.write_unrecorded(at, clock),
            16..=17 => self.laptop.look(at, clock),
            18..=19 => {
                let span = Duration::from_millis(self.rng.u64(..1500));
                self.pass(span);
            }
            20 if self.rng.u8(..4) == 0 => self.sync(),
            21 if self.rng.u8(..4) == 0 => self.laptop.lose_link(),
            22 if self.rng.u8(..4) == 0 => self.laptop.chats[at].freezer.is_dead = true,
            _ => drop(self.work(at)),
        }
    }

    /// A sync of the folder begins, or ends.
    fn sync(&mut self) {
        let displaces = FolderUse::Leaving.meets(&FolderUse::SendingCheckpoints, true);
        self.laptop.other_use = self.laptop.other_use.is_none().then_some(FolderUse::Leaving);
        if self.laptop.other_use.is_some() && displaces == Precedence::Displaces {
            self.laptop.drop_checkpoint();
        }
    }

    /// Time passes, and each deadline is kept.
    fn pass(&mut self, span: Duration) {
        self.clock = Clock { now: self.clock.now + span, uptime: self.clock.uptime + span };
        self.laptop.keep_deadlines(self.clock);
        self.server.end_waits(&self.laptop, self.clock);
    }

    /// One step of tote's own work for a chat. False if there is none to do.
    fn work(&mut self, at: usize) -> bool {
        let first = self.rng.usize(..4);
        (first..first + 4).any(|part| match part % 4 {
            0 => self.laptop.checkpoint(at, &mut self.server, self.clock),
            1 => self.laptop.exchange(at, &mut self.server, &mut self.rng, self.clock),
            2 => self.laptop.hand_over(self.clock),
            _ => self.laptop.run_freezer(at),
        })
    }

    /// tote does all that it has to, in any order. Agents go on for as long as they can.
    fn catch_up(&mut self, agents_work: bool) {
        for _ in 0..MAX_QUIET_STEPS {
            let mut order: Vec<usize> = (0..self.laptop.chats.len()).collect();
            self.rng.shuffle(&mut order);
            if agents_work {
                self.laptop.write_unrecorded(order[0], self.clock);
            }
            if !order.into_iter().any(|at| self.work(at)) {
                return;
            }
        }
        panic!("its work for the standby has no end");
    }

    fn recover(&mut self) {
        self.laptop.other_use = None;
        for _ in 0..2 {
            self.laptop.retry();
            self.catch_up(false);
        }
    }

    fn sleep_with_notice(&mut self) {
        self.recover();
        let at_work = self.laptop.at_work();
        self.laptop.is_going_to_sleep = true;
        self.catch_up(true);
        for at in at_work {
            let (ours, theirs) = (&self.laptop.chats[at], &self.server.replicas[at]);
            assert!(theirs.has_landed, "ALL-TOGETHER: a chat stays behind");
            assert_eq!(
                theirs.session, ours.session,
                "ALL-TOGETHER: a chat lacks its last checkpoint"
            );
            assert_eq!(
                self.server.edits,
                self.laptop.edits.len(),
                "ALL-TOGETHER: an edit stays behind"
            );
        }
    }

    fn fall_silent(&mut self) {
        self.laptop.lose_link();
        self.pass(TAKEOVER_AFTER);
    }

    /// The link holds throughout, so no chat may have to pause, then or once the standby is gone.
    fn lose_the_standby(&mut self, is_full: bool) {
        self.recover();
        if is_full {
            self.server.is_full = true;
        } else {
            self.server.waits.close();
        }
        for _ in 0..12 {
            if is_full {
                self.laptop.request(0, &mut self.rng, self.clock);
            }
            self.pass(TAKEOVER_AFTER / 9);
            self.catch_up(false);
            assert!(!self.laptop.has_a_frozen_chat(), "ALWAYS-BARS: a chat has to pause");
        }
        assert!(is_full || self.server.waits.is_empty(), "ALWAYS-BARS: it stops with a cover");
    }
}

/// Returns how many chats were taken over.
fn run(seed: u64) -> usize {
    let mut world = World::new(seed);
    (0..STEPS).for_each(|_| world.step());
    match world.rng.u8(..5) {
        _ if world.server.has_taken_any() => {}
        0 | 1 => world.sleep_with_notice(),
        2 => world.fall_silent(),
        ending => world.lose_the_standby(ending == 3),
    }
    world.server.replicas.iter().filter(|replica| replica.has_landed).count()
}

#[test]
fn a_folders_chats_are_truly_covered_go_together_and_never_wait_for_a_standby_that_answers() {
    let run = |seed| {
        std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed: SEEDS={seed}..{}", seed + 1))
    };
    let taken_over: usize = crate::seeds().map(run).sum();
    println!("seeds {:?}: {taken_over} chats of shared folders were taken over", crate::seeds());
    assert!(taken_over >= crate::seeds().count() / 4, "the faults leave too little to check");
}
