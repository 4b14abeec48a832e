//! Commits on both sides, with `Resolution::Merge`.

use tote_folder::Resolution;

use crate::{REPO, Side, apart};

const HERE: &str =
    "printf 'top\\n2\\n3\\n4\\n5\\n' > a; echo here > n; git add .; git commit -qm here\n";
const THERE: &str = "echo end >> a; git rm -q c; git commit -qam there\n";
const RESULT: &str = "git log --format=%s --topo-order main | sort; git status --short; ls";

fn merged(setup: &str, here: &str, there: &str) -> (Side, Side) {
    let (laptop, server) = apart(&[REPO, setup].concat(), here, there);
    server.carry_with(&laptop, Resolution::Merge).unwrap();
    (laptop, server)
}

#[test]
fn they_give_a_merge_commit_and_what_is_uncommitted_stays_so() {
    let here = [HERE, "echo staged >> b; git add b"].concat();
    let (laptop, server) = merged("", &here, &[THERE, "echo loose > wip"].concat());
    assert_eq!(
        laptop.sh(RESULT),
        "Merge the work on there into main\nfirst\nhere\nthere\nM  b\n?? wip\na\nb\nn\nwip\n"
    );
    assert_eq!(laptop.read("a"), "top\n2\n3\n4\n5\nend\n");
    assert_eq!(laptop.sh("git for-each-ref refs/tote"), "");
    laptop.carry_exactly(&server);
}

#[test]
fn an_edit_follows_a_rename_and_an_uncommitted_line_is_merged_too() {
    let (laptop, _server) = merged("", HERE, "git mv a z; git commit -qm there");
    assert_eq!(laptop.sh("git status --short; ls; head -1 z"), "b\nc\nn\nz\ntop\n");

    let (laptop, _server) = merged("", HERE, &[THERE, "echo loose >> a"].concat());
    assert_eq!(laptop.sh("git status --short; git diff | grep '^[+-][a-z0-9]'"), " M a\n+loose\n");
}

#[test]
fn lines_that_clash_leave_a_merge_under_way_that_a_commit_ends() {
    let (laptop, server) = merged("", HERE, "echo other > a; git rm -q c; git commit -qam there");
    assert_eq!(laptop.sh("git status --short"), "UU a\nD  c\n");
    assert!(laptop.read("a").starts_with("<<<<<<<"));
    laptop.carry_exactly(&server);
    laptop.sh("echo settled > a; git commit -qa --no-edit");
    assert_eq!(
        laptop.sh(RESULT),
        "Merge the work on there into main\nfirst\nhere\nthere\na\nb\nn\n"
    );
}

#[test]
fn the_branch_is_merged_whichever_side_has_left_it() {
    let away = "git checkout -q side\n";
    for (here, there) in [(away, ""), ("", away), (away, away)] {
        let (laptop, _server) =
            merged("git branch side", &[HERE, here].concat(), &[THERE, there].concat());
        assert_eq!(laptop.sh("git status --short; git rev-list --count main"), "4\n");
        laptop.sh("git checkout -q main");
        assert_eq!(laptop.sh("ls; head -1 a; tail -1 a"), "a\nb\nn\ntop\nend\n");
    }
}

#[test]
fn a_worktrees_branch_is_merged_once_and_in_that_worktree() {
    let in_it = |work: &str| format!("cd wt; {work}");
    let (laptop, _server) = merged("git worktree add -qb side wt", &in_it(HERE), &in_it(THERE));
    assert_eq!(
        laptop.sh("cd wt; git status --short; git rev-list --count HEAD; ls"),
        "4\na\nb\nn\n"
    );
}
