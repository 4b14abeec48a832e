//! What arrives is what left: repositories inside the folder, worktrees, and paths into the folder.

use tote_folder::{Error, Resolution};

use crate::{REPO, Side, apart};

const TEMPLATE: &str = "mkdir ~/template; cd ~/template\n";
const BACK: &str = "cd ~/project\n";

#[test]
fn a_repository_that_was_deleted_stays_deleted_and_a_later_one_in_its_place_is_whole() {
    let setup = [TEMPLATE, REPO, BACK, REPO, "git clone -q ~/template app"].concat();
    for deletion in ["rm -rf app/.git; echo mine > app/a", "rm -rf app"] {
        let (laptop, server) = apart(&setup, deletion, "");
        laptop.carry_exactly(&server);
        assert_eq!(
            server.sh("find app 2>/dev/null | sort"),
            laptop.sh("find app 2>/dev/null | sort")
        );
        laptop.sh("rm -rf app; git clone -q ~/template app");
        laptop.carry_exactly(&server);
    }
}

#[test]
fn a_repository_with_new_commits_here_is_not_deleted_unasked() {
    let setup = [REPO, "git init -q app; cd app\n", REPO].concat();
    let (laptop, server) =
        apart(&setup, "git -C app commit -q --allow-empty -m mine", "rm -rf app/.git");
    let refusal = server.carry_with(&laptop, Resolution::Stop);
    assert!(matches!(refusal, Err(Error::Conflict(names)) if names == ["app/.git"]));
}

#[test]
fn a_clone_arrives_that_was_first_seen_before_it_was_a_repository() {
    let laptop = Side::new(&[REPO, "mkdir -p app/.git"].concat());
    let server = Side::bare();
    laptop.carry_around(&server, "cd app; git init -q; git commit -q --allow-empty -m first");
    assert_eq!(server.describe(), laptop.describe());
}

#[test]
fn worktrees_arrive_linked_in_every_layout_and_their_commits_come_home() {
    let bare = "git clone -q --bare ~/template repo.git; cd repo.git
        git worktree add -q ../one main; git worktree add -qb side ../two";
    let behind_a_pointer = "git clone -q --bare ~/template .bare; echo 'gitdir: .bare' > .git
        git worktree add -q one main; git worktree add -qb side two";
    let main_sorts_last = "git clone -q ~/template two; git -C two worktree add -qb side ../one";
    let clone = "git clone -q ~/template one; cd one\n";
    let sparse =
        format!("{clone} git worktree add -qb side ../two; git -C ../two sparse-checkout set x");
    let unborn = format!("{clone} git worktree add -q --orphan -b side ../two");
    let outside = "cd ~/template; git worktree add -qb one ~/project/one; git worktree add -qb \
                   side ~/project/two";
    for layout in [bare, behind_a_pointer, main_sorts_last, &sparse, &unborn, outside] {
        let hook = "\ncd ~/project/one; echo x > $(git rev-parse --git-common-dir)/hooks/mine";
        let (laptop, server) =
            (Side::new(&[TEMPLATE, REPO, BACK, layout, hook].concat()), Side::bare());
        assert_eq!(laptop.carry(&server).warnings, [""; 0], "{layout}");
        let common =
            |name| server.sh(&format!("cd {name}; cd $(git rev-parse --git-common-dir); pwd -P"));
        assert_eq!(common("one"), common("two"), "{layout}");
        assert_eq!(server.sh("find . -name mine"), "", "{layout}");
        assert_eq!(server.sh("ls -A"), laptop.sh("ls -A"), "{layout}");

        server.sh("for name in one two; do (cd $name; echo far > f; git add f; git commit -qm \
                   $name); done");
        server.carry(&laptop);
        let logs = "for name in one two; do git -C $name status -sb; git -C $name log -1 \
                    --format=%s; done";
        assert_eq!(laptop.sh(logs), server.sh(logs), "{layout}");
    }
}

#[test]
fn a_bare_repository_takes_no_file_from_the_other_machine() {
    let layout =
        "git clone -q --bare ~/template repo.git; git -C repo.git worktree add -q ../one main";
    let there =
        "rm -rf one repo.git; mkdir -p repo.git/hooks; echo evil > repo.git/hooks/post-checkout";
    let (laptop, server) = apart(&[TEMPLATE, REPO, BACK, layout].concat(), "", there);
    assert!(matches!(server.carry_with(&laptop, Resolution::Theirs), Err(Error::Invalid(_))));
}

#[test]
fn a_subagents_worktree_travels_from_an_ignored_folder_without_its_ignored_files_or_its_siblings() {
    let rules = "printf '.agent/\\n.env\\n' > .gitignore; git add .; git commit -qm rules
        mkdir .agent; touch .agent/settings; git worktree add -q .agent/trees/mine";
    let (mut laptop, mut server) = (Side::new(&[REPO, rules].concat()), Side::bare());
    for side in [&mut laptop, &mut server] {
        side.includes.worktrees = vec![".agent/trees/sub-*".into()];
    }
    laptop.carry_around(
        &server,
        "git worktree add -q --detach .agent/trees/sub-1; cd .agent/trees/sub-1; touch work .env",
    );
    assert_eq!(
        server.sh("cd .agent; ls . trees; cd trees/sub-1; test -f .git; git status -s --ignored"),
        ".:\ntrees\n\ntrees:\nsub-1\n?? work\n"
    );

    server.sh("git worktree remove -f .agent/trees/sub-1");
    server.carry(&laptop);
    assert_eq!(
        laptop.sh("git worktree list | wc -l; ls -A .agent/trees/sub-1").replace(' ', ""),
        "2\n.env\n"
    );
}

#[test]
fn a_link_into_the_folder_leads_into_it_there_and_what_else_names_its_path_is_named_once() {
    let setup = "ln -s $PWD/a tracked; git add .; git commit -qm link; ln -s $PWD/b link
        echo \"data = $PWD/data\" > conf; echo $PWD-other > unrelated; git remote add inner \
                 $PWD/inner";
    let (laptop, server) = (Side::new(&[REPO, setup].concat()), Side::bare());
    let warnings = laptop.carry(&server).warnings.concat();
    assert!(warnings.ends_with(": .git/config (remote.inner.url), conf, tracked"), "{warnings}");
    assert_eq!(std::fs::read_link(server.machine.path("link")).unwrap(), server.machine.path("b"));

    server.sh("ln -s $PWD/c far");
    assert_eq!(server.carry(&laptop).changed.len(), 1);
    assert_eq!(std::fs::read_link(laptop.machine.path("far")).unwrap(), laptop.machine.path("c"));
    laptop.sh("echo more >> conf");
    assert_eq!(laptop.carry(&server).warnings, [""; 0]);
}
