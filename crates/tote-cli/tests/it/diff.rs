//! `tote diff`.

use serde_json::json;

use crate::{assert_has, laptop, pair};

#[test]
fn it_lists_what_has_changed_since_the_chat_left_a_plain_folder() {
    let (laptop, _server) = pair();
    laptop.sh("touch edited same; echo old > gone");
    laptop.tote("move c cloud");
    laptop.ask("c", "run: echo x > edited; rm gone; printf '\\0' > new");
    insta::assert_snapshot!(laptop.run("diff c").stdout, @r"
    changed  edited  +1 -0
    deleted  gone    +0 -1
    added    new   
    3 files, +1 -1
    ");
    assert_eq!(
        laptop.tote("diff c")[0],
        json!({"path": "edited", "change": "changed", "added": 1, "removed": 0})
    );
}

#[test]
fn a_patch_that_is_past_its_limit_is_not_passed_to_a_program_as_if_it_were_whole() {
    let laptop = laptop();
    laptop.sh("git init -q; git commit -q --allow-empty -m first; tote new big");
    laptop.ask("big", "run: for n in $(seq 20); do yes $n$PWD | head -c 900000 > $n; done");

    let run = laptop.run("diff big --patch");

    assert_eq!((run.code, &*run.stdout), (1, ""));
    assert_has(run.stderr, "the patch has over 16 MiB");
    assert_eq!(laptop.tote("diff big --patch")["patchIsCut"], true);
}

#[test]
fn it_shows_commits_and_untracked_files_and_not_what_was_there_before() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo 1 > a; echo build > .gitignore; git add .; git commit -qm \
               first; echo mine > draft");
    laptop.ask("c", "run: echo early > early");
    laptop.tote("move c cloud");
    laptop.ask(
        "c",
        "run: git switch -qc w1; echo 2 >> a; git commit -qam 'Add two'; printf 'caf\\351\\r\\n' \
         > new; touch build",
    );
    let (status, objects) = (
        "git status --porcelain; git count-objects",
        server.sh("git status --porcelain; git count-objects"),
    );

    let review = laptop.tote("diff c --stat");
    assert_eq!([&review["branch"], &review["commits"][0]["subject"]], ["w1", "Add two"]);
    let paths = |review: &serde_json::Value| {
        review["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|file| file["path"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(paths(&review), ["a", "new"]);
    assert_eq!(server.sh(status), objects, "the repository was altered");
    laptop.sh("tote diff c --patch > ~/patch; git apply ~/patch");
    assert_eq!(std::fs::read(laptop.path("new")).unwrap(), b"caf\xe9\r\n");

    laptop.sh("git apply -R ~/patch; tote move c here");
    assert_eq!(paths(&laptop.tote("diff c --stat")), ["a", "early", "new"]);
}

#[test]
fn on_a_terminal_the_patch_is_coloured_and_paged_and_stays_text() {
    let laptop = laptop();
    laptop.ask("c", "run: printf 'one\\033]2;owned\\007\\n' > file");
    let screen = laptop.terminal((80, 24), "PAGER='cat > ~/paged; echo shown' tote diff c --patch");
    screen.await_text("shown");
    assert_has(laptop.read("~/paged"), "\x1b[32m+one␛]2;owned");
}

#[test]
fn work_that_comes_home_shows_though_the_chat_left_before_its_first_prompt() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q; echo 1 > a; git add .; git commit -qm first; tote move c cloud");
    laptop.ask("c", "run: echo 2 >> a; git commit -qam work; touch new");
    laptop.tote("move c here");
    let review = laptop.tote("diff c --stat");
    assert_eq!(review["commits"][0]["subject"], "work");
    assert_eq!([&review["files"][0]["path"], &review["files"][1]["path"]], ["a", "new"]);
}

#[test]
fn it_shows_work_in_submodules_and_nested_repositories_and_not_in_other_worktrees() {
    let laptop = laptop();
    laptop.sh("git init -q ~/lib; cd ~/lib; echo 1 > a; git add .; git commit -qm first");
    laptop.sh("git init -q; git -c protocol.file.allow=always submodule -q add ~/lib; git commit \
               -qm lib; touch lib/mine");
    laptop.ask(
        "c",
        "run: echo 2 >> lib/a; git init -q app; echo go > app/main; git worktree add -q other",
    );
    insta::assert_snapshot!(laptop.run("diff c").stdout, @r"
    changed  lib/a     +1 -0
    added    app/main  +1 -0
    2 files, +2 -0
    ");
    assert_has(laptop.run("diff c --patch").stdout, "+++ b/lib/a");

    laptop.sh("git clone -q ~/lib clone; cd clone; echo w > w; git add w; git commit -qm more; \
               echo broken > ../app/.git/index");
    let said = laptop.run("diff c").stdout;
    for part in ["more", "added    clone/w", "changed  app/ ", "changed  lib/a"] {
        assert_has(&said, part);
    }
}

#[test]
fn what_is_left_out_for_its_size_is_named_and_counted() {
    let laptop = crate::laptop();
    laptop.sh("git init -q; git commit -q --allow-empty -m first");
    laptop.ask(
        "c",
        "run: for n in $(seq 205); do git commit -q --allow-empty -m $n; done; head -c 9000000 \
         /dev/zero > large",
    );
    let shown = laptop.run("diff c").stdout;
    ["205 commits on main", "and 5 older", "added    large"]
        .iter()
        .for_each(|part| crate::assert_has(&shown, part));
    crate::assert_has(laptop.run("diff c --patch").stderr, "for their size: large");
}
