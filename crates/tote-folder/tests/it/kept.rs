//! NO-LOST-FILE: whatever an apply takes away can be had back.

use tote_folder::{Cause, Includes, Resolution, Restored, Undo};

use crate::{REPO, Side, apart};

const HISTORY: &str = "for n in 2 3 4; do echo $n > a; git commit -qam $n; done\n";
const LOOSE_WORK: &str = "echo staged > b; git add b; echo edited > b; mkdir -p notes/empty
    echo mine > notes/today; chmod 750 notes/today; ln -s a link\n";
const PRUNE: &str = "find .git/logs -type f ! -name stash -delete; git gc -q --prune=now";

impl Side {
    #[track_caller]
    fn undo(&self, what: Undo) -> Restored {
        let restored = self.records().undo(&what).unwrap().expect("there is something to undo");
        self.records().compact_kept().unwrap();
        restored
    }

    /// With its empty folders and all its permission bits.
    fn describe_fully(&self) -> String {
        self.describe()
            + &self
                .sh("find . -name .git -prune -o -exec ls -ld {} + | awk '{print $1, $9}' | sort")
    }

    fn kept_kilobytes(&self) -> u64 {
        self.sh("du -sk ~/.tote/folders/*/kept | cut -f1").trim().parse().unwrap()
    }
}

#[test]
fn an_undo_gives_the_folder_back_whatever_came_and_a_redo_reverses_it() {
    let inner = ["git init -q inner; cd inner\n", REPO, "echo loose > a"].concat();
    for (setup, there) in [
        ("", "git reset -q --hard HEAD~3; git clean -qfdx"),
        ("", "git checkout -qb far; git add -A; git commit -qm far; git branch -qD main"),
        ("", "rm -r notes link a; echo file > notes; mkdir -p a/b link; touch a/b/c link/x"),
        ("", "rm -r notes; ln -s /tmp notes"),
        ("git stash -q; git tag -am note v1", "git stash drop -q; git tag -d v1; git stash -qu"),
        (&inner, "rm -rf inner"),
        ("", &inner),
        ("git worktree add -qb side wt", "git worktree remove wt; git branch -qD side"),
        ("", "git worktree add -qb side wt; touch wt/new"),
    ] {
        let (mut laptop, server) = apart(&[REPO, HISTORY, LOOSE_WORK, setup].concat(), "", there);
        let before = laptop.describe_fully();
        laptop.agrees = true;
        server.carry_exactly(&laptop);
        let after = laptop.describe_fully();
        laptop.sh(PRUNE);

        let restored = laptop.undo(Undo::Last);
        assert_eq!(laptop.describe_fully(), before, "{there}");
        assert_eq!([restored.changed_since, restored.missing], [[""; 0]; 2], "{there}");
        laptop.sh(PRUNE);
        laptop.undo(Undo::Redo);
        assert_eq!(laptop.describe_fully(), after, "{there}");
    }
}

#[test]
fn each_undo_goes_further_back_also_after_the_last_chat_has_gone() {
    let (laptop, server) = apart("echo 0 > file; touch stays", "", "");
    for version in 1..=3 {
        server.sh(&format!("echo {version} > file"));
        server.carry(&laptop);
    }
    laptop.records().release().unwrap();
    laptop.records().expire().unwrap();
    let steps = [Undo::Last, Undo::Last, Undo::Redo, Undo::Last, Undo::Last];
    let versions = steps.map(|step| (laptop.undo(step), laptop.read("file")).1);
    assert_eq!(versions, ["2\n", "1\n", "2\n", "1\n", "0\n"]);
    assert!(laptop.records().undo(&Undo::Last).unwrap().is_none());
}

#[test]
fn work_done_since_is_named_and_kept_and_other_files_are_left_alone() {
    let (laptop, server) =
        apart(REPO, "", "echo there > a; mkdir d; touch d/new; git commit -qam there");
    server.carry(&laptop);
    laptop.sh("echo later > a; git commit -qam later; echo mine | tee b d/mine");
    assert_eq!(laptop.undo(Undo::Last).changed_since, ["a", "main"]);
    assert_eq!(laptop.sh("head -1 a; cat b d/*; git log --format=%s"), "a1\nmine\nmine\nfirst\n");

    laptop.sh(PRUNE);
    laptop.undo(Undo::Redo);
    assert_eq!(laptop.sh("cat a; git log -1 --format=%s"), "later\nlater\n");
}

#[test]
fn an_undo_gets_past_whatever_stands_in_a_files_place_since() {
    for (there, since) in [
        ("rm -r d; echo file > d", "rm d; mkdir d; echo later > d/x"),
        ("rm d/x", "rm -rf d; ln -s .. d"),
        ("rm d/x", "mkdir -p d/x; echo later > d/x/y"),
    ] {
        let (laptop, server) = apart("mkdir d; echo first > d/x; touch stays", "", there);
        server.carry(&laptop);
        laptop.sh(since);
        let later = laptop.describe();
        laptop.undo(Undo::Last);
        assert_eq!(laptop.read("d/x"), "first\n", "{since}");
        laptop.undo(Undo::Redo);
        assert_eq!(laptop.describe(), later, "{since}");
    }
}

#[test]
fn one_file_is_restored_past_later_changes_and_then_its_version_before() {
    let (laptop, server) = apart("echo 1 > notes; touch other", "", "");
    for work in ["echo 2 > notes", "rm notes", "echo new > other"] {
        server.sh(work);
        server.carry(&laptop);
    }
    for version in ["2\n", "1\n"] {
        laptop.undo(Undo::Path(laptop.machine.path("notes")));
        assert_eq!([laptop.read("notes"), laptop.read("other")], [version, "new\n"]);
    }
}

#[test]
fn nothing_is_kept_twice_or_beside_git() {
    let noise = |name: &str| format!("head -c 3000000 /dev/urandom > {name}\n");
    let setup = [REPO, &noise("tracked"), "git add .; git commit -qm more\n", &noise("log")];
    let (laptop, server) =
        apart(&setup.concat(), "cp tracked ~/tracked; cp log ~/log", "rm tracked");
    for _ in 0..5 {
        server.sh("echo line >> log");
        server.carry(&laptop);
    }
    assert!(laptop.kept_kilobytes() < 4600, "{}", laptop.kept_kilobytes());
    for _ in 0..5 {
        laptop.undo(Undo::Last);
    }
    laptop.sh("cmp tracked ~/tracked; cmp log ~/log");
}

#[test]
fn what_is_kept_goes_after_seven_days_and_no_sooner() {
    let (laptop, server) = apart("echo old > file", "", "echo new > file");
    server.carry(&laptop);
    for (days, count) in [(6.9, 1), (7.1, 0)] {
        let then =
            std::time::SystemTime::now() - std::time::Duration::from_secs_f64(days * 86400.0);
        for path in laptop.sh("find ~/.tote/folders/*/kept").lines() {
            std::fs::File::open(path).unwrap().set_modified(then).unwrap();
        }
        laptop.records().expire().unwrap();
        assert_eq!(laptop.records().restorable().unwrap().len(), count);
    }
}

#[test]
fn the_branches_that_lose_commits_are_named() {
    let setup = [
        REPO,
        HISTORY,
        "git branch merged HEAD~; git branch ahead; git checkout -qb own; git commit -q \
         --allow-empty -m own; git checkout -q main",
    ];
    let there = "git commit -q --amend -m other; git branch -qD merged own
        git checkout -q ahead; git commit -q --allow-empty -m on";
    let (laptop, server) = apart(&setup.concat(), "", there);
    assert_eq!(server.carry(&laptop).rewound, ["main", "own"]);
}

#[test]
fn a_folder_that_is_cleaned_away_can_be_had_back_without_its_dependencies() {
    let setup = [REPO, "echo node_modules > .gitignore"].concat();
    let there = "echo work > work; git commit -q --allow-empty -m lost; git reset -q HEAD~";
    let (laptop, server) = apart(&setup, "", there);
    server.carry(&laptop);
    let before = server.describe() + &server.sh("git reflog");
    server.sh("mkdir node_modules; touch node_modules/x");
    server.records().remove_folder(&laptop.records().lineage(), &Includes::default()).unwrap();
    server.records().release().unwrap();
    assert!(!server.machine.project.exists());

    assert_eq!(server.undo(Undo::Last).cause, Cause::Clean);
    assert_eq!(server.describe() + &server.sh("git reflog"), before);
}

#[test]
fn an_apply_that_did_not_stand_leaves_nothing_to_undo() {
    let (laptop, server) = apart(REPO, "", "echo there > a");
    let (_, journal) = server.apply_to(&laptop, Resolution::Stop, || ()).unwrap();
    journal.undo(&laptop.state()).unwrap();
    assert!(laptop.records().restorable().unwrap().is_empty());
}
