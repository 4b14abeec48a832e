//! Folders carried between two throwaway sides, with the real git.

mod checkouts;
mod conflicts;
mod setups;
mod states;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use tote_folder::{Incoming, Journal, Outgoing, Records, Resolution, Result, Review};
use tote_testkit::Machine;
use tote_testkit::folder::{GIT_STATE, contents};

struct Side {
    machine: Machine,
}

impl Side {
    fn new(script: &str) -> Side {
        let side = Side { machine: Machine::on_the_shared_disk("/bin/false", "home") };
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

    /// A first round, then `meanwhile`, the last round and the apply, which is left open.
    fn apply_to(
        &self,
        to: &Side,
        resolution: Resolution,
        meanwhile: impl FnOnce(),
    ) -> Result<(Review, Journal)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let names = ["there", "here"].map(String::from);
        let (mut incoming, held) =
            Incoming::new(&id, to.records(), &self.records().base_ids(), resolution, names)?;
        let mut outgoing = Outgoing::new(&id, self.records(), &[], held)?;
        outgoing.round(&mut |part| incoming.accept(part))?;
        meanwhile();
        outgoing.round(&mut |part| incoming.accept(part))?;
        self.records().confirm(&id)?;
        incoming.apply(&to.state(), |_| Ok(()), &|_| ())
    }

    fn carry_with(&self, to: &Side, resolution: Resolution) -> Result<Review> {
        let (review, journal) = self.apply_to(to, resolution, || ())?;
        journal.keep(&to.state())?.tidy()?;
        self.records().tidy()?;
        Ok(review)
    }

    #[track_caller]
    fn carry(&self, to: &Side) -> Review {
        self.carry_with(to, Resolution::Stop).unwrap()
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

const REPO: &str = "git init -q; for f in a b c; do printf '%s1\\n2\\n3\\n4\\n5\\n' $f > $f; done; git add .; git commit -qm first\n";
