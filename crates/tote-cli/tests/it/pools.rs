//! A pool's rules, against a stand-in engine. `scripts/check-machines` has the real ones.

use serde_json::json;
use tote_testkit::{Machine, until};

use crate::{assert_has, machine, start_turn, text};

/// A laptop with the chat `c` and the pool `boxes`.
struct WithPool(Machine);

impl std::ops::Deref for WithPool {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl WithPool {
    fn new() -> WithPool {
        let mut laptop = machine("laptop").with_only(&[]);
        laptop.tote("new c");
        laptop.fake("docker", include_str!("docker.sh"));
        laptop.write(".gitignore", "node_modules\n.env\n");
        laptop.sh("git init -q; git add .; git commit -qm first; cd ~/..
            mkdir -p images/bare/home/.config/tote; cp ~/.tote/config.toml \
                   images/bare/home/.config/tote
            echo /usr/bin:/bin > images/bare/path
            cp -R images/bare images/full; echo ~/.local/bin:/usr/bin:/bin > images/full/path");
        laptop.tote("machine add boxes --container full");
        WithPool(laptop)
    }

    fn containers(&self) -> usize {
        std::fs::read_dir(self.path("~/../containers")).map_or(0, Iterator::count)
    }

    #[track_caller]
    fn await_no_member(&self) {
        until("the containers to go", || self.containers() == 0);
        assert_eq!(self.tote("machine ls").as_array().unwrap().len(), 1);
    }
}

impl Drop for WithPool {
    fn drop(&mut self) {
        self.run("machine rm boxes --force");
    }
}

#[test]
fn a_turn_goes_on_in_a_new_container_which_goes_once_its_last_chat_has_left() {
    let laptop = WithPool::new();
    laptop.tote("machine add boxes --container bare");
    start_turn(&laptop);
    let moved = laptop.tote("move c boxes --interrupt");
    assert_eq!([&moved["machine"], &moved["continues"]], ["boxes-project", "p~resume-1"]);
    assert_has(laptop.fails(2, "move c boxes"), "already on boxes-project");
    assert_eq!(laptop.run("exec c -- tote --version").stdout, laptop.run("--version").stdout);
    laptop.run(
        "exec c -- sh -c 'mkdir node_modules; touch node_modules/x edit ~/open; git add edit; git \
         commit -qm far'",
    );
    laptop.tote("wait c");
    assert_eq!(laptop.tote("new second --on boxes")["machine"], "boxes-project");
    assert_eq!(laptop.tote("machine setup boxes")["upgraded"], json!(["boxes-project"]));
    laptop.run("exec c -- sh -c 'rm ~/open ~/tool.pid'");

    laptop.tote("move c here");
    assert_eq!(
        (laptop.containers(), laptop.sh("git log -1 --format='%s %an'")),
        (1, "far Test\n".into())
    );
    laptop.tote("rm second");
    assert_eq!(laptop.containers(), 0);
}

#[test]
fn a_container_stays_while_it_holds_the_only_copy_of_anything() {
    let laptop = WithPool::new();
    laptop.write("build/source", "");
    laptop.tote("move c boxes");
    laptop.ask("c", "run: echo work > edit; echo secret > .env; echo notes > ~/notes");
    assert_has(laptop.fails(1, "machine rm boxes"), "it has a chat");
    assert_has(laptop.run("rm c").stderr, "boxes-project stays, because ~/");

    let only = |make: &str, reason: &str| {
        laptop.tote("new rescue --on boxes-project");
        laptop.ask("rescue", &format!("run: {make}"));
        assert_has(laptop.run("rm rescue").stderr, reason);
        assert_has(laptop.run("machine ls").stdout, reason);
        assert_has(laptop.fails(1, "machine rm boxes-project"), reason);
    };
    only("rm ~/notes", "changes that have not come back, such as edit");
    only("mv edit ~/.edit", "ignored files, such as .env");
    only("rm .env; mkdir ~/other; touch ~/other/file", "~/other/file exists only there");

    only("rm -r ~/other; touch build/.env", "ignored files, such as build/.env");
    only("rm build/.env; git worktree add -q --detach ~/.hidden", "~/.hidden there has");

    laptop.tote("new rescue --on boxes-project");
    laptop.ask("rescue", "run: git worktree remove ~/.hidden; mv ~/.edit edit");
    laptop.tote("move rescue here");
    assert_eq!((laptop.read("edit"), laptop.containers()), ("work\n".into(), 0));
}

#[test]
fn an_included_file_keeps_no_container_but_the_loser_of_a_conflict_does() {
    let laptop = WithPool::new();
    laptop.write(".env", "mine");
    laptop.tote("move c boxes --include .env");
    laptop.tote("move c here");
    assert_eq!(laptop.containers(), 0);

    laptop.tote("move c boxes");
    laptop.ask("c", "run: echo far > .env");
    laptop.write(".env", "changed");
    laptop.tote("new second");
    laptop.tote("move second boxes --on-conflict source");
    assert_has(laptop.run("move --all here").stderr, "the files that lost a conflict");
    assert_eq!(laptop.containers(), 1);
}

#[test]
fn each_worktree_and_each_folder_outside_the_home_gets_its_own_container() {
    let laptop = WithPool::new();
    laptop.sh("mkdir -p ~/../elsewhere/app; echo mine > ~/../elsewhere/app/file");
    let first = laptop.tote("new w --worktree --on boxes");
    let second = laptop.tote("new far --cwd ~/../elsewhere/app --on boxes");
    assert_eq!([&first["machine"], &second["machine"]], ["boxes-project-w", "boxes-app"]);
    assert!(text(&second["cwd"]).ends_with("/home/app"));
    assert_eq!(laptop.run("exec far -- cat file").stdout, "mine\n");
    assert_has(laptop.fails(2, "move c boxes --cwd /srv/app"), "keeps only its home");
    laptop.fails(2, "run --on boxes hello");

    laptop.ask("w", "run: echo work > edit");
    laptop.tote("move --all here");
    assert_eq!(laptop.read("../project-w/edit"), "work\n");
    laptop.await_no_member();
}

#[test]
fn a_standby_keeps_its_container_until_it_is_switched_off() {
    let laptop = WithPool::new();
    laptop.tote("standby c boxes");
    laptop.ask("c", "run: echo work > edit");
    until("the replica", || {
        !laptop.sh("cat ~/../containers/*/home/project/edit || true").is_empty()
    });
    laptop.tote("daemon restart");
    assert_has(laptop.fails(1, "machine rm boxes-project"), "standby");
    laptop.tote("machine rm boxes-project --force");
    laptop.ask("c", "run: echo more > second");
    until("another replica", || {
        !laptop.sh("cat ~/../containers/*/home/project/second || true").is_empty()
    });
    laptop.tote("standby c off");
    laptop.await_no_member();
}

#[test]
fn a_start_that_fails_or_is_cut_off_by_a_crash_leaves_nothing() {
    let laptop = WithPool::new();
    start_turn(&laptop);
    laptop.write("~/.tote/crash-at", "member-started");
    laptop.fails(1, "move c boxes --interrupt");
    assert_eq!(laptop.tote("show c")["turn"], "p");
    laptop.await_no_member();
    assert_has(laptop.run("doctor --on boxes").stdout, "boxes-doctor");
    laptop.tote("move c boxes --dry-run");
    laptop.await_no_member();

    laptop.tote("machine add boxes --container missing");
    assert_has(laptop.fails(1, "move c boxes --interrupt"), "pull access denied for missing");
    laptop.fails(1, "new w --worktree --on boxes");
    assert_eq!(
        (laptop.tote("ls").as_array().unwrap().len(), laptop.path("../project-w").exists()),
        (1, false)
    );
    assert_eq!(laptop.tote("show c")["turn"], "p");
    laptop.await_no_member();
}

#[test]
fn doctor_finds_by_its_label_a_container_that_is_not_on_record() {
    let laptop = WithPool::new();
    let id = laptop.tote("daemon status")["id"].take();
    laptop.write("~/../containers/tote-lost/labels", format!(" tote/owner={} ", text(&id)));
    assert_has(laptop.run("doctor").stdout, "are not on record: tote-lost");
}

#[test]
fn a_container_that_is_gone_is_retired_by_force_and_its_chat_taken_back() {
    let laptop = WithPool::new();
    laptop.tote("move c boxes");
    laptop.sh("docker rm --force --volumes $(ls ~/../containers)");
    assert_has(laptop.fails(1, "machine rm boxes"), "--force");
    assert_eq!(laptop.tote("machine rm boxes-project --force")["stranded"], json!(["c"]));
    laptop.tote("move c here --take-back");
    assert_eq!(laptop.ask("c", "say: back"), "back");
}

#[test]
fn a_terminal_is_attached_over_any_route() {
    let model = tote_testkit::Model::start();
    let (laptop, _server) = crate::real_agents::pair_with("pi", &model);
    laptop.tote("new c --agent pi --terminal");
    laptop.tote("move c cloud");
    laptop.ask("c", "say: from afar");
    let viewer = laptop.terminal((100, 30), "tote attach c; sleep 600");
    viewer.await_text("from afar");
    viewer.press("C-z");
    viewer.await_text("c goes on");
}
