//! After a takeover, the old agent's last git work gives way, and the person's stays.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tote_folder::{LastRun, LateWrites};

use crate::{REPO, Side};

const COMMIT: &str = "echo $HOME >> w; git add w; git commit -qm \"work in $HOME\"";
/// The chat's folder is a linked worktree of `~/main`, on the branch `task`.
const WORKTREE: &str = "git branch -M main; git branch feat; cd; mv project main; cd main
    git worktree add -q -b task ../project";

impl Side {
    /// Returns a time that is after all changes so far, and before all later ones.
    fn pause(&self) -> SystemTime {
        let stamp = || {
            self.machine.write("~/clock", "tick");
            let meta = self.machine.path("~/clock").metadata().unwrap();
            UNIX_EPOCH + Duration::new(meta.ctime() as u64, meta.ctime_nsec() as u32)
        };
        let now = stamp();
        tote_testkit::until("the disk's clock to go on", || stamp() > now);
        now
    }

    fn give_way(&self, command: &str, until: SystemTime) -> LateWrites {
        let run = LastRun { until, was_alone: false, commands: vec![command.into()] };
        let records = self.records();
        records.note_late_writes(&records.base_ids()[0], &run, &self.includes).unwrap()
    }
}

#[test]
fn work_in_another_checkout_stays_whenever_it_was_done() {
    let elsewhere = "cd ~/main; git switch -q feat; git commit -q --allow-empty -m mine
        git branch newb; git switch -q main; git commit -q --allow-empty -m mine
        echo mine >> a; git stash -q; git tag v1";
    let others = "cd ~/main; git for-each-ref | grep -v 'task\\|refs/tote'; git stash list";
    for is_before_the_pause in [true, false] {
        let (laptop, server) = (Side::new(&format!("{REPO}{WORKTREE}")), Side::bare());
        laptop.carry(&server);
        laptop.sh(COMMIT);
        let mut until = laptop.pause();
        laptop.sh(elsewhere);
        if is_before_the_pause {
            until = laptop.pause();
        }
        let before = laptop.sh(others);

        let late = laptop.give_way(COMMIT, until);
        server.sh(COMMIT);
        server.carry(&laptop);

        assert_eq!(late.taken_back, ["w", "the commits on task"]);
        assert_eq!(laptop.sh(others), before);
        assert_eq!(laptop.sh("git rev-parse HEAD"), server.sh("git rev-parse HEAD"));
    }
}

#[test]
fn what_the_person_does_later_without_moving_head_stays() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    laptop.carry(&server);
    let command = format!("{COMMIT} # as on keep");
    laptop.sh(&command);
    laptop.sh("echo mine >> c");
    let until = laptop.pause();
    laptop.sh("git branch keep; git tag v1; echo mine >> b; git add b c");

    laptop.give_way(&command, until);
    server.sh(COMMIT);
    server.carry(&laptop);

    assert_eq!(laptop.sh("git rev-parse HEAD"), server.sh("git rev-parse HEAD"));
    assert_eq!(
        laptop.sh("git branch --list keep; git tag; git status -s"),
        "  keep\nv1\nM  b\nM  c\n"
    );
}

#[test]
fn a_branch_and_a_stash_that_the_agent_has_made_on_both_sides_are_no_conflict() {
    let command =
        format!("git switch -qc side; {COMMIT}; git switch -q -; echo $HOME >> a; git stash -q");
    let (laptop, server) = (Side::new(REPO), Side::bare());
    laptop.carry(&server);
    laptop.sh(&command);

    laptop.give_way(&command, laptop.pause());
    server.sh(&command);
    server.carry(&laptop);

    let work = "git rev-parse side stash; git stash list";
    assert_eq!(laptop.sh(work), server.sh(work));
}
