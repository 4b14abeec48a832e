//! What looks like an accident is not mirrored unasked, and ordinary work is.

use tote_folder::{Accident, Error, Resolution};
use tote_testkit::folder::contents;

use crate::{Side, apart};

const FILES: &str = "mkdir src; for n in $(seq 20); do echo $n > src/$n; done; echo x > README\n";
const COMMITTED: &str = "git init -q; git add .; git commit -qm first\n";

/// Nothing changes, unless the user agrees. If this side is to win, its files stay.
#[track_caller]
fn refused(mut laptop: Side, server: Side, keeps: bool) -> Accident {
    let before = (laptop.describe(), contents(&laptop.machine.project));
    let refusals = [Resolution::Stop, Resolution::Merge, Resolution::Theirs].map(|resolution| {
        match server.carry_with(&laptop, resolution) {
            Err(Error::Accident { kind, files }) if !files.is_empty() => kind,
            other => panic!("{other:?}"),
        }
    });
    assert_eq!(laptop.describe(), before.0);
    if keeps {
        server.carry_with(&laptop, Resolution::Ours).unwrap();
        laptop.carry(&server);
        assert_eq!(contents(&server.machine.project), before.1);
    } else {
        laptop.agrees = true;
        server.carry_exactly(&laptop);
    }
    refusals[0].clone()
}

#[test]
fn most_of_a_folder_does_not_go_unasked() {
    for (git, there) in [
        ("", "rm -r src"),
        ("", "rm -r *"),
        (COMMITTED, "rm -r *"),
        (COMMITTED, "git rm -qr .; git commit -qm gone"),
    ] {
        for keeps in [false, true] {
            let (laptop, server) = apart(&[FILES, git].concat(), "", there);
            assert!(matches!(refused(laptop, server, keeps), Accident::MostIsGone { of: 21, .. }));
        }
    }
}

#[test]
fn a_side_that_has_only_gone_back_does_not_take_the_other_along_unasked() {
    let work = "echo new | tee src/1 src/2 added";
    let restore = "find . -mindepth 1 -delete; cp -Rp ~/backup/. .";
    for (git, work, going_back) in [
        ("", work, restore),
        (COMMITTED, work, restore),
        (COMMITTED, "echo new > README; git commit -qam work", restore),
        (COMMITTED, "echo new > README; git commit -qam work", "git reset -q --hard HEAD~"),
    ] {
        for keeps in [false, true] {
            let there = format!("cp -Rp . ~/backup; {work}");
            let (laptop, server) = apart(&[FILES, git].concat(), "", &there);
            server.carry(&laptop);
            server.sh(going_back);
            assert_eq!(refused(laptop, server, keeps), Accident::WentBack);
        }
    }
}

#[test]
fn ordinary_work_passes() {
    let scratch = "for n in $(seq 50); do echo $n > scratch-$n; done";
    let edits = "echo new | tee src/1 src/2 src/3";
    for (first, then) in [
        (scratch, "git clean -qfd"),
        ("", "mv src lib; for f in lib/*; do echo moved >> $f; done"),
        ("", "git rm -q src/1?  src/2 src/3 src/4; git commit -qm less"),
        ("", "git checkout -q --orphan pages; git rm -qrf ."),
        ("", "git sparse-checkout set nothing"),
        (edits, "git stash -q"),
        (&format!("{edits}; git stash -q"), "git stash pop -q"),
        (&format!("git checkout -qb side; {edits}; git commit -qam side"), "git checkout -q main"),
        (&format!("{edits}; git commit -qam work"), "git reset -q --soft HEAD~"),
        (&format!("{edits}; git commit -qam work"), "git revert --no-edit HEAD"),
        ("echo new > README", "git checkout -q README"),
    ] {
        let (laptop, server) = apart(&[FILES, COMMITTED].concat(), "", first);
        server.carry(&laptop);
        server.sh(then);
        server.carry_exactly(&laptop);
    }
}

#[test]
fn an_undo_is_no_accident_where_it_goes_next() {
    let (laptop, server) = apart(FILES, "", "echo new | tee src/1 src/2 src/3");
    server.carry(&laptop);
    laptop.records().undo(&tote_folder::Undo::Last).unwrap();
    laptop.carry_exactly(&server);
}
