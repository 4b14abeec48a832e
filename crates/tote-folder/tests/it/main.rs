//! Folders carried between two throwaway sides, with the real git.

mod accidents;
mod checkouts;
mod conflicts;
mod databases;
mod ignored;
mod kept;
mod late_writes;
mod layouts;
mod merges;
mod needs;
mod retries;
mod setups;
mod states;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use tote_folder::{
    Includes, Incoming, Journal, Offered, Outgoing, Placement, Records, Resolution, Result, Review,
};
use tote_testkit::Machine;
use tote_testkit::folder::{GIT_STATE, contents};

struct Side {
    machine: Machine,
    includes: Includes,
    /// To whatever looks like an accident.
    agrees: bool,
}

impl Side {
    fn new(script: &str) -> Side {
        let machine = Machine::on_the_shared_disk("/bin/false", "home");
        let side = Side { machine, includes: Includes::default(), agrees: false };
        side.sh(script);
        side
    }

    /// With no folder yet.
    fn bare() -> Side {
        Side::new("rmdir ~/project")
    }

    fn sh(&self, script: &str) -> String {
        self.machine.sh(script)
    }

    fn read(&self, path: &str) -> String {
        self.machine.read(path)
    }

    fn state(&self) -> PathBuf {
        self.machine.path("~/.tote/folders")
    }

    fn records(&self) -> Records {
        Records::new(&self.state(), &self.machine.project)
    }

    fn describe(&self) -> String {
        format!("{:#?}\n{}", contents(&self.machine.project), self.sh(GIT_STATE))
    }

    fn meet(&self, id: &str, to: &Side, resolution: Resolution) -> Result<(Incoming, Outgoing)> {
        let names = ["there", "here"].map(String::from);
        let offered = Offered { bases: self.records().base_ids(), ..Offered::default() };
        let placement = Placement { is_agreed: to.agrees, ..Placement::default() };
        let (incoming, held) =
            Incoming::meet(id, to.records(), &offered, placement, resolution, names)?;
        Ok((incoming, Outgoing::new(id, self.records(), &self.includes, held)?))
    }

    /// A first round, then `meanwhile`, the last round and the apply, which is left open.
    fn apply_to(
        &self,
        to: &Side,
        resolution: Resolution,
        meanwhile: impl FnOnce(),
    ) -> Result<(Review, Journal)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (mut incoming, mut outgoing) = self.meet(&id, to, resolution)?;
        outgoing.round(&mut |part| incoming.accept(part))?;
        meanwhile();
        outgoing.round(&mut |part| incoming.accept(part))?;
        self.records().confirm(&id)?;
        incoming.apply(&to.state(), |_| Ok(()), &|_| ())
    }

    fn carry_with(&self, to: &Side, resolution: Resolution) -> Result<Review> {
        let (review, journal) = self.apply_to(to, resolution, || ())?;
        journal.keep(&to.state())?.0.tidy()?;
        self.records().tidy()?;
        self.records().mark_as_delivered()?;
        Ok(review)
    }

    #[track_caller]
    fn carry(&self, to: &Side) -> Review {
        self.carry_with(to, Resolution::Stop).unwrap()
    }

    /// With `meanwhile` between its rounds, where only the watcher tells of changes.
    #[track_caller]
    fn carry_around(&self, to: &Side, meanwhile: &str) -> Review {
        let (review, journal) =
            self.apply_to(to, Resolution::Stop, || drop(self.sh(meanwhile))).unwrap();
        journal.keep(&to.state()).unwrap();
        review
    }

    /// The source is unaltered, and the target its equal.
    #[track_caller]
    fn carry_exactly(&self, to: &Side) {
        let before = self.describe();
        self.carry(to);
        for side in [self, to] {
            let after = side.describe();
            assert!(after == before, "--- expected\n{before}\n--- found\n{after}");
        }
    }
}

/// The folder has gone to the server, and each side has then done its work.
fn apart(setup: &str, here: &str, there: &str) -> (Side, Side) {
    let (laptop, server) = (Side::new(setup), Side::bare());
    laptop.carry(&server);
    laptop.sh(here);
    server.sh(there);
    (laptop, server)
}

const REPO: &str = "git init -q; for f in a b c; do printf '%s1\\n2\\n3\\n4\\n5\\n' $f > $f; \
                    done; git add .; git commit -qm first\n";
