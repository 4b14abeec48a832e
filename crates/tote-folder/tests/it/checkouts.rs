//! Git work on both sides: switches, rebases, settings, shallow histories and worktrees.

use tote_folder::{Error, Resolution};
use tote_testkit::folder::contents;

use crate::{REPO, Side, apart};

const ON_FEATURE: &str = "git checkout -qb feat; echo f > f; git add f; git commit -qm f\n";
const DIVERGED: &str = "git checkout -qb feat; echo 1 > n; git add n; git commit -qm n; echo 1 > a
    git commit -qam feat; git checkout -q main; echo 2 > a; git commit -qam main";
const AGENT_COMMITS: &str = "echo there > b; git commit -qam there; echo wip > wip";
const REBASING: &str = "GIT_SEQUENCE_EDITOR='sed -i.bak s/^pick/edit/' git rebase -qi --root 2>&1";
const CHECKOUT: &str =
    "git status --long; git rev-parse HEAD; git ls-files -s; cat $(git ls-files)";

/// A setup, the user's work and the agent's.
fn clashing_checkouts() -> Vec<[String; 3]> {
    let cases = [
        [ON_FEATURE, "git checkout -q main", AGENT_COMMITS],
        ["", "git checkout -qb wip", AGENT_COMMITS],
        ["git branch old", "git checkout -q old", "git branch -qd old"],
        ["", REBASING, AGENT_COMMITS],
        [DIVERGED, "git merge -q feat || true", AGENT_COMMITS],
        ["echo draft > a", "git stash -q; git checkout -qb other", "git commit -qam draft"],
        [ON_FEATURE, "git branch -qf main feat", "git checkout -q main"],
        ["", "git checkout -qb fix", "git branch fix/parser"],
    ];
    cases.map(|[setup, here, there]| [[REPO, setup].concat(), here.into(), there.into()]).into()
}

#[test]
fn checkouts_that_both_sides_changed_conflict_as_a_whole() {
    for [setup, here, there] in clashing_checkouts() {
        let (laptop, server) = apart(&setup, &here, &there);
        let before = laptop.describe();
        let Err(Error::Conflict(found)) = server.carry_with(&laptop, Resolution::Stop) else {
            panic!("no conflict after {here}")
        };
        assert!(found.contains(&".git/HEAD".into()), "{here}: {found:?}");
        assert_eq!(laptop.describe(), before);
    }
}

#[test]
fn the_checkout_that_wins_is_whole_and_no_commit_is_lost() {
    for [setup, here, there] in clashing_checkouts() {
        for resolution in [Resolution::Theirs, Resolution::Ours] {
            let (laptop, server) = apart(&setup, &here, &there);
            let winner = if resolution == Resolution::Ours { &laptop } else { &server };
            let checkout = |side: &Side| side.sh(&format!("rm -f wip; {CHECKOUT}"));
            let expected = checkout(winner);
            let commits = [&laptop, &server].map(|side| side.sh("git rev-list --all")).concat();

            server.carry_with(&laptop, resolution).unwrap();
            assert_eq!(checkout(&laptop), expected, "{here}, {resolution:?}");
            let kept = laptop.sh("git rev-list --all");
            assert!(commits.lines().all(|id| kept.contains(id)), "{here}, {resolution:?}");
        }
    }
}

#[test]
fn a_chat_on_a_new_branch_comes_home_past_commits_made_meanwhile() {
    let here = "echo here > a; mkdir d; echo new > d/new; git add .; git rm -q c; git commit -qm \
                here; echo mine > mine";
    let (laptop, server) = apart(REPO, here, ON_FEATURE);
    let review = server.carry(&laptop);
    assert!(review.warnings[0].ends_with("made there meanwhile are on main"), "{review:?}");
    assert_eq!(
        laptop.sh("git status -sb; ls; head -1 a; git show main:a"),
        "## feat\n?? mine\na\nb\nc\nf\nmine\na1\nhere\n"
    );
}

#[test]
fn an_edit_on_top_of_such_a_commit_is_a_conflict() {
    for (staging, names) in [("", "a"), ("git add a", "a, a (staged)")] {
        let here = format!("echo here > a; git commit -qam here; echo more >> a; {staging}");
        let (laptop, server) = apart(REPO, &here, ON_FEATURE);
        let refusal = server.carry_with(&laptop, Resolution::Stop).unwrap_err();
        assert_eq!(refusal.to_string(), format!("changed on both machines: {names}"));
    }
}

#[test]
fn a_file_that_the_chat_now_ignores_is_not_deleted_with_such_a_commit() {
    let there = "git checkout -qb feat; git rm -q --cached a; echo a > .gitignore";
    let (laptop, server) = apart(REPO, "echo here > a; git commit -qam here", there);
    server.carry(&laptop);
    assert_eq!(laptop.read("a"), server.read("a"));
}

#[test]
fn a_commit_during_the_move_asks_for_another_move() {
    let (laptop, server) = apart(REPO, "", ON_FEATURE);
    let commit = || drop(laptop.sh("echo here > a; git commit -qam here"));
    assert!(matches!(server.apply_to(&laptop, Resolution::Theirs, commit), Err(Error::Shifted(_))));
    server.carry(&laptop);
}

#[test]
fn pulling_the_chats_own_commits_meanwhile_is_no_conflict() {
    let again = "echo 2 > a; git checkout -q HEAD~ b; git commit -qam 2; echo 3 > a";
    for (first, pull, then) in [
        ("", "git pull -q THERE main", again),
        ("", "git pull -q THERE main", "echo 2 > a"),
        ("", "git pull -q THERE main", &format!("{again}; git checkout -qb feat")),
        ("git checkout -qb feat", "git fetch -q THERE feat:feat; git checkout -q feat", again),
    ] {
        let (laptop, server) =
            apart(REPO, "", &format!("{first}\necho 1 | tee a b; git commit -qam 1"));
        laptop.sh(&pull.replace("THERE", &server.machine.project.to_string_lossy()));
        server.sh(then);
        server.carry_exactly(&laptop);
    }
}

#[test]
fn a_commit_that_was_taken_back_here_does_not_return_unasked() {
    let setup = [REPO, HISTORY].concat();
    let (laptop, server) = apart(&setup, "git reset -q --hard HEAD~", AGENT_COMMITS);
    assert!(matches!(server.carry_with(&laptop, Resolution::Stop), Err(Error::Conflict(_))));
}

#[test]
fn branch_names_that_git_cannot_both_hold_are_a_conflict_with_a_way_out() {
    for (resolution, refs) in [
        (Resolution::Theirs, "fix/parser\nmain\ntote/here/fix\n"),
        (Resolution::Ours, "fix\nmain\ntote/there/fix/parser\n"),
    ] {
        let (laptop, server) = apart(REPO, "git branch fix", "git branch fix/parser");
        assert!(matches!(server.carry_with(&laptop, Resolution::Stop), Err(Error::Conflict(_))));
        server.carry_with(&laptop, resolution).unwrap();
        assert_eq!(laptop.sh("git for-each-ref --format='%(refname:short)'"), refs);
    }
}

#[test]
fn staged_content_that_loses_is_kept() {
    let here = "cp a ~/a; echo staged > a; git add a; cp ~/a a";
    let (laptop, server) = apart(REPO, here, "echo there > a; git add a");
    server.carry_with(&laptop, Resolution::Theirs).unwrap();
    assert!(contents(&laptop.state()).values().any(|kept| kept == "staged\\n"));
}

#[test]
fn a_repository_that_was_deleted_here_comes_back_whole_if_the_chat_wins() {
    let setup = [REPO, "mkdir inner; cd inner\n", REPO].concat();
    let (laptop, server) = apart(&setup, "rm -rf inner", &format!("cd inner; {AGENT_COMMITS}"));
    server.carry_with(&laptop, Resolution::Theirs).unwrap();
    assert_eq!(laptop.describe(), server.describe());
}

#[test]
fn what_was_changed_only_on_the_target_is_named() {
    let setup = [REPO, "echo work > a; echo notes > notes"].concat();
    let (laptop, server) = apart(&setup, "git reset -q --hard; git clean -fdq", "echo there > b");
    assert_eq!(server.carry(&laptop).standing, ["a", "notes"]);
}

fn clone_of(laptop: &Side, options: &str) -> Side {
    let origin = laptop.machine.project.display();
    Side::new(&format!("git clone -q {options} file://{origin} ."))
}

#[test]
fn each_clone_keeps_its_own_settings_through_a_round_trip() {
    let laptop = Side::new(REPO);
    let server = clone_of(&laptop, "-c core.autocrlf=input");
    server.sh("git remote add backup /backup; echo logs >> .git/info/exclude");
    laptop.sh("git remote add origin /fork; git config core.autocrlf false; echo secret >> \
               .git/info/exclude");
    let settings = "cat .git/config .git/info/exclude";
    let before = laptop.sh(settings);
    laptop.carry(&server);
    server.carry(&laptop);
    assert_eq!(laptop.sh(settings), before);

    server.sh("echo far >> .git/info/exclude");
    server.carry(&laptop);
    laptop.sh("git check-ignore -q secret; git check-ignore -q far");
}

#[test]
fn an_exclusion_is_never_dropped() {
    let laptop = Side::new(REPO);
    let server = clone_of(&laptop, "");
    server.sh("echo secret >> .git/info/exclude");
    laptop.carry(&server);
    laptop.sh("echo logs >> .git/info/exclude");
    laptop.carry(&server);
    server.sh("git check-ignore -q secret; git check-ignore -q logs");
}

const HISTORY: &str = "for n in 2 3 4; do echo $n > a; git commit -qam $n; done\n";

#[test]
fn a_history_that_was_deepened_there_comes_home() {
    for deepen in ["--unshallow", "--deepen 1"] {
        let origin = Side::new(&[REPO, HISTORY].concat());
        let (laptop, server) = (clone_of(&origin, "--depth 1"), Side::bare());
        laptop.carry(&server);
        server.sh(&format!("git fetch -q {deepen}"));
        server.carry_exactly(&laptop);
    }
}

#[test]
fn a_shallow_clone_gets_the_older_commits_that_a_ref_needs() {
    let laptop = Side::new(&[REPO, HISTORY].concat());
    let server = clone_of(&laptop, "--depth 1");
    laptop.sh("git tag old HEAD~2");
    laptop.carry(&server);
    assert_eq!(server.sh("git fsck --no-progress; git log --format=%s old"), "2\nfirst\n");
    server.carry(&laptop);
    assert_eq!(laptop.sh("git rev-list --count HEAD"), "4\n");
}

#[test]
fn a_worktree_inside_the_folder_shares_its_refs_on_the_way_home() {
    let (laptop, server) =
        (Side::new(&[REPO, "git worktree add -qb feat wt"].concat()), Side::bare());
    assert_eq!(laptop.carry(&server).left_behind, [""; 0]);
    server.sh("git tag both; cd wt; echo there > b; git commit -qam there");
    server.carry(&laptop);
    assert_eq!(
        laptop.sh("git tag; git log -1 --format=%s feat; git -C wt status -s"),
        "both\nthere\n"
    );
}

#[test]
fn a_branch_is_refused_only_while_another_worktree_uses_it() {
    let setup = [REPO, "git branch topic"].concat();
    let there = "git checkout -q topic; git commit -q --allow-empty -m there";
    let (laptop, server) = apart(&setup, "git worktree add -q ~/other topic", there);
    for state in ["true", REBASING] {
        laptop.sh(&format!("cd ~/other; {state}"));
        let refusal = server.carry_with(&laptop, Resolution::Stop).unwrap_err();
        assert!(refusal.to_string().contains("another worktree"), "{refusal}");
    }
    laptop.sh("cd ~/other; git rebase --abort; rm -rf ~/other");
    server.carry(&laptop);
}

/// Returns a shell script, some of whose steps git may refuse. `peer` is the other side's folder.
fn random_git_work(rng: &mut fastrand::Rng, peer: &Side) -> String {
    let peer = peer.machine.project.display();
    let step = |_| {
        let (file, content) = (rng.choice(["a", "b", "n", "d/x"]).unwrap(), rng.u64(..));
        let branch = rng.choice(["main", "feat", "fix"]).unwrap();
        let edit = format!("mkdir -p d; echo {content} > {file}");
        let step = match rng.u8(..12) {
            0 => format!("{edit}; git add {file}"),
            1 => format!("git rm -f {file}; git commit -m {content}"),
            2 | 3 => format!("git checkout {branch} || git checkout -b {branch}"),
            4 => format!("git merge --no-edit {branch}"),
            5 => format!("git pull --ff-only {peer} HEAD"),
            6 => "git stash".into(),
            7 | 8 => edit,
            _ => format!("{edit}; git add -A; git commit -m {content}"),
        };
        format!("({step}) >/dev/null 2>&1 || true\n")
    };
    (0..3).map(step).collect()
}

/// NO-LOST-FILE, for commits, stashes and edits that no commit holds.
#[test]
fn whatever_git_work_both_sides_do_none_is_lost_and_each_conflict_has_a_way_out() {
    let commits = |side: &Side| side.sh("git rev-list --all $(git stash list --format=%H)");
    for seed in 0..std::env::var("SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut to, mut from) = apart(REPO, "", "");
        for _ in 0..4 {
            let shared = contents(&to.machine.project);
            from.sh(&random_git_work(&mut rng, &to));
            to.sh(&random_git_work(&mut rng, &from));
            let (before, made) = (to.describe(), commits(&to) + &commits(&from));
            let files = contents(&to.machine.project);

            if let Err(refusal) = from.carry_with(&to, Resolution::Stop) {
                assert!(matches!(refusal, Error::Conflict(_)), "seed {seed}: {refusal}");
                assert_eq!(to.describe(), before, "seed {seed}");
                let way = rng.choice([Resolution::Merge, Resolution::Theirs, Resolution::Ours]);
                from.carry_with(&to, way.unwrap()).unwrap_or_else(|e| panic!("seed {seed}: {e}"));
            } else {
                let kept =
                    to.sh("git log --all -p -m $(git stash list --format=%H)") + &to.describe();
                let is_new = |content: &&String| !shared.values().any(|old| old == *content);
                for content in files.values().filter(is_new) {
                    let first_line = content.split("\\n").next().unwrap();
                    assert!(kept.contains(first_line), "seed {seed}: {content} is lost");
                }
            }
            to.sh("git fsck --no-progress --no-dangling");
            let kept = commits(&to);
            assert!(made.lines().all(|id| kept.contains(id)), "seed {seed}: a commit is lost");
            (from, to) = (to, from);
        }
    }
}
