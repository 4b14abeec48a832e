//! A commit on the other machine is what it would have been here: filters, author, hooks, links.

use tote_folder::{Error, Resolution};

use crate::{REPO, Side, apart};

const CRYPT: &str = "git-crypt init >/dev/null 2>&1; echo '*.key filter=git-crypt' > \
                     .gitattributes
    echo hunter2 > a.key; git add .; git commit -qm secret\n";

#[test]
fn files_under_a_filter_that_the_target_lacks_are_refused_before_they_are_copied() {
    let (laptop, server) = (Side::new(&[REPO, CRYPT].concat()), Side::bare());
    let Err(Error::NoFilter { name, paths, .. }) = laptop.carry_with(&server, Resolution::Stop)
    else {
        panic!("it was not refused for its filter");
    };
    assert_eq!((&*name, &*paths.join(" ")), ("git-crypt", "a.key"));
    assert_eq!(server.sh("grep -rl hunter2 ~ || true"), "");

    let key = laptop.machine.path("~/key").display().to_string();
    laptop.sh(&format!("git-crypt export-key {key}"));
    let origin = laptop.machine.project.display().to_string();
    server.sh(&format!("git clone -q {origin} project; cd project; git-crypt unlock {key}"));
    laptop.carry(&server);
    let blob = server.sh("echo hunter3 > a.key; git commit -qam new; git cat-file blob HEAD:a.key");
    assert!(blob.starts_with("\0GITCRYPT"), "{blob:?}");
}

#[test]
fn a_filter_that_matches_nothing_yet_stops_the_first_file_that_it_would() {
    let filter =
        "git config filter.strip.clean cat; echo '*.ipynb filter=strip' > .git/info/attributes";
    let (_laptop, server) =
        apart(&[REPO, filter].concat(), "", "echo far >> a; git commit -qam far");
    let refusal = server.sh("echo output > new.ipynb; git add . 2>&1 || true");
    assert!(refusal.contains("clean filter 'strip' failed"), "{refusal}");
    assert_eq!(server.sh("git config filter.strip.clean || true"), "");
}

#[test]
fn lfs_that_is_set_up_for_one_repository_works_there_and_its_versions_come_home() {
    let setup = "git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null
        for v in one two; do echo $v > big.bin; git add .; git commit -qm $v; done";
    let there = "test -z \"$(git status --porcelain)\"
        for v in three four; do echo $v > big.bin; git commit -qam $v; done";
    let (laptop, server) = apart(&[REPO, setup].concat(), "", there);
    assert!(server.sh("git cat-file blob HEAD:big.bin").starts_with("version https://git-lfs"));

    assert_eq!(server.carry(&laptop).warnings, [""; 0]);
    let versions = "for n in 3 2 1 0; do git cat-file --filters HEAD~$n:big.bin; done";
    assert_eq!([&laptop, &server].map(|side| side.sh(versions)), ["one\ntwo\nthree\nfour\n"; 2]);
}

#[test]
fn commits_there_have_this_repositorys_author_unless_that_clone_has_its_own() {
    let author = "git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'";
    let setup = "git config user.name Work; git config user.email work@example.com";
    let (laptop, server) = apart(&[REPO, setup].concat(), "", "");
    assert_eq!(server.sh(author), "Work <work@example.com>\n");

    server.carry(&laptop);
    laptop.sh("git config user.email new@example.com");
    laptop.carry(&server);
    assert_eq!(server.sh(author), "Work <new@example.com>\n");

    let clone = Side::new(&format!(
        "git clone -q {} .; git config user.email own@example.com",
        laptop.machine.project.display()
    ));
    laptop.carry(&clone);
    assert_eq!(clone.sh(author), "Work <own@example.com>\n");
}

#[test]
fn the_hooks_that_stay_behind_are_named() {
    for (place, setting) in [(".git/hooks", ""), (".husky", "git config core.hooksPath .husky")] {
        let hook = format!(
            "mkdir -p {place}; echo false > {place}/pre-commit; chmod +x {place}/pre-commit; \
             {setting}"
        );
        let (laptop, server) = (Side::new(&[REPO, &hook].concat()), Side::bare());
        let expected = "these hooks of .git stay behind, and no longer run: pre-commit";
        assert_eq!(laptop.carry(&server).warnings, [expected]);
        assert_eq!(server.carry(&laptop).warnings, [""; 0]);
    }
}

#[test]
fn a_name_that_is_stored_decomposed_arrives_as_git_has_it() {
    // As on a Mac: the index has the composed names, and the disk the decomposed ones.
    let setup = "git config core.precomposeunicode true; mkdir caf\u{e9}; echo x > \
                 caf\u{e9}/r\u{e9}sum\u{e9}
        git add .; git commit -qm names; mv caf\u{e9}/r\u{e9}sum\u{e9} \
                 caf\u{e9}/re\u{301}sume\u{301}; mv caf\u{e9} cafe\u{301}";
    let (_laptop, server) = apart(&[REPO, setup].concat(), "", "");
    assert_eq!(server.sh("git status --porcelain"), "");
    assert_eq!(server.read("caf\u{e9}/r\u{e9}sum\u{e9}"), "x\n");
}

#[test]
fn a_partial_clone_goes_there_and_back_without_its_remote() {
    for filter in ["blob:none", "tree:0"] {
        let clone = format!(
            "git config uploadpack.allowFilter true; echo two > a; git commit -qam two
            git \
             clone -q --filter={filter} file://$PWD ~/project; mv ~/origin ~/offline; cd ~/project
            echo near > c; git commit -qam near"
        );
        let there = "git fsck --no-progress; git gc -q; echo far >> b; git commit -qam far";
        let (laptop, server) =
            apart(&["mkdir ~/origin; cd ~/origin\n", REPO, &clone].concat(), "", there);
        server.carry(&laptop);
        assert_eq!(
            laptop.sh("git fsck --no-progress; git status --porcelain; git log -2 --format=%s"),
            "far\nnear\n"
        );
        laptop.sh("mv ~/offline ~/origin");
        assert_eq!(server.sh("git show HEAD~3:a | head -1"), "a1\n");
    }
}

#[test]
fn a_colocated_jujutsu_repository_works_on_arrival_and_on_return() {
    let jj = "export JJ_USER=Test JJ_EMAIL=test@example.com\n";
    let setup = "jj git init --colocate; echo near > a; jj commit -m near; echo loose > b; jj \
                 describe -m loose
        echo 'aliases.x = [\"util\", \"exec\", \"evil\"]' > .jj/repo/config.toml";
    let log = "jj log --no-graph -r 'all() ~ root()' -T 'change_id ++ \" \" ++ description'; jj \
               diff --summary";
    let (laptop, server) = apart(&[REPO, jj, setup].concat(), "", "");
    assert_eq!(server.sh("grep -rl evil .jj || true"), "");
    assert_eq!(server.sh(log), laptop.sh(log));

    server.sh(&format!("{jj}jj new -m far; echo far > c; jj status"));
    laptop.sh("touch a; jj status");
    assert_eq!(server.carry(&laptop).standing, [""; 0]);
    assert_eq!(laptop.sh(log), server.sh(log));
    assert_eq!(laptop.sh("jj log --no-graph -r @ -T description; jj diff --summary"), "far\nM c\n");
}

#[test]
fn worktrees_inside_the_folder_stay_linked_both_ways() {
    let setup = "git worktree add -qb feat wt; cd wt; echo staged > a; git add a; echo more >> a; \
                 touch new; git add -N new";
    let (laptop, server) = (Side::new(&[REPO, setup].concat()), Side::bare());
    laptop.carry_exactly(&server);
    server.sh("git -C wt commit -qam far; git worktree add -qb other wt2; git -C wt2 commit -q \
               --allow-empty -m other");
    server.carry_exactly(&laptop);

    let linked = "git worktree prune; git worktree list | wc -l | tr -d ' '; git log -1 \
                  --format=%s feat; git log -1 --format=%s other";
    assert_eq!([&server, &laptop].map(|side| side.sh(linked)), ["3\nfar\nother\n"; 2]);
    server.sh("git worktree remove wt2; git branch -qD other");
    server.carry(&laptop);
    assert!(!laptop.machine.path("wt2").exists());
}

#[test]
fn a_worktree_leaves_the_branch_that_its_main_worktree_has_on_both_machines() {
    let worktree = "git worktree add -qb topic ~/project";
    let laptop = Side::new(&["mkdir ~/main; cd ~/main\n", REPO, worktree].concat());
    let origin = laptop.machine.path("~/main").display().to_string();
    let server = Side::new(&format!("git clone -q {origin} ~/main; cd ~/main; {worktree}"));
    laptop.sh(
        "git commit -q --allow-empty -m mine; git -C ~/main commit -q --allow-empty -m sibling",
    );

    assert!(laptop.carry(&server).warnings.concat().contains("main is left as it was"));
    server.carry(&laptop);
    let tips = "git log -1 --format=%s topic; git log -1 --format=%s main";
    assert_eq!([&laptop, &server].map(|side| side.sh(tips)), ["mine\nsibling\n", "mine\nfirst\n"]);
}
