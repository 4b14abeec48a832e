//! What a release has stored still opens, and what its manual showed still works. These tests run
//! the released programs, which `scripts/setup` builds from their commits.

use serde_json::{Value, json};
use tote_testkit::{Fate, Link, Machine, Sshd, is_alive, until};

use crate::homecoming::await_home;
use crate::{assert_has, machine, open_gate, start_turn};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/released");
const STORE_1: &str = "d054540";
const LATEST: &str = "a836d92";

macro_rules! for_each_release {
    ($($test:ident),+) => {$(
        mod $test {
            #[test] fn store_1() { super::$test(super::STORE_1) }
            #[test] fn latest() { super::$test(super::LATEST) }
        }
    )+};
}

for_each_release!(
    a_store_with_a_chat_mid_turn_opens_and_the_turn_goes_on,
    a_chat_that_is_away_comes_home_against_the_base_that_the_release_recorded,
    a_chat_in_doubt_settles_whichever_way_the_move_went,
    an_export_imports
);

fn released(commit: &str, name: &str) -> Machine {
    Machine::new(format!("{FOLDER}/{commit}/tote"), name)
}

fn upgrade(machine: &mut Machine) {
    machine.kill_daemon();
    machine.replace_program(env!("CARGO_BIN_EXE_tote"));
}

/// Gives the laptop a repository and the chat `c`, and the server as `cloud`.
fn connect(laptop: &Machine, server: &Machine) -> Link {
    let link = Link::to(server);
    std::fs::remove_dir(&server.project).unwrap();
    laptop.sh("git init -q; touch near far; git add .; git commit -qm first; echo loose > near");
    laptop.add_machine("cloud", &link.command());
    laptop.tote("new c");
    laptop.ask("c", "say: plum");
    link
}

#[test]
fn a_released_server_is_refused_with_the_fix_which_cuts_no_turn() {
    let (mut laptop, mut server) = (released(LATEST, "laptop"), released(LATEST, "server"));
    server.fake_systemd();
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.sh("tote new c; tote move c cloud");
    let tool = start_turn(&server);
    upgrade(&mut laptop);
    assert_has(&laptop.fails(1, "new d --on cloud --cwd '~'")["hint"], "tote machine setup cloud");

    laptop.tote("machine setup cloud --yes");
    assert!(is_alive(tool));
    open_gate(&server);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn what_the_release_had_kept_stays_and_is_listed() {
    let (mut laptop, server) = (released(LATEST, "laptop"), released(LATEST, "server"));
    let _link = connect(&laptop, &server);
    laptop.tote("move c cloud");
    server.sh("rm near");
    laptop.tote("move c here");
    upgrade(&mut laptop);
    laptop.tote("rm c");
    let kept = laptop.tote("undo --list")[0]["keptIn"].take();
    assert_eq!(laptop.sh(&format!("cat {kept}/old/*")), "loose\n");
}

#[test]
fn a_covered_chat_is_taken_over_from_the_replica_that_the_release_made() {
    let (mut laptop, mut server) = (released(LATEST, "laptop"), released(LATEST, "server"));
    let link = connect(&laptop, &server);
    laptop.configure("standby.takeover_after = '6s'");
    laptop.tote("standby c cloud");
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    upgrade(&mut laptop);
    upgrade(&mut server);

    open_gate(&server);
    until("the takeover", || server.tote("ls")[0]["replica"] == false);
    server.tote("wait c");
    server.write("far", "there\n");
    link.restore();
    await_home(&laptop);
    assert_eq!(laptop.log("c").turns()[1..], ["p cut", "p~resume-1 completed"]);
    assert_eq!(laptop.sh("cat near far"), "loose\nthere\n");
}

fn a_store_with_a_chat_mid_turn_opens_and_the_turn_goes_on(commit: &str) {
    let mut laptop = released(commit, "laptop");
    laptop.tote("new c --policy edits");
    start_turn(&laptop);
    laptop.queue("c", "next", "say: next");
    let before = laptop.log("c");
    laptop.kill_daemon_and_holders();
    upgrade(&mut laptop);
    open_gate(&laptop);

    assert_eq!(laptop.tote("wait c")["policy"], "edits");
    let log = laptop.log("c");
    assert_eq!(log[..before.len()], before[..]);
    assert_eq!(log.turns(), ["p cut", "p~resume-1 completed", "next completed"]);
}

fn a_chat_that_is_away_comes_home_against_the_base_that_the_release_recorded(commit: &str) {
    let (mut laptop, mut server) = (released(commit, "laptop"), released(commit, "server"));
    let _link = connect(&laptop, &server);
    laptop.tote("move c cloud");
    laptop.write("near", "meanwhile\n");
    server.sh("git rm -q far");
    [&mut laptop, &mut server].into_iter().for_each(upgrade);

    assert_eq!(laptop.tote("move c here")["resume"], "exact");
    assert_eq!(laptop.sh("cat near; git status --short"), "meanwhile\nD  far\n M near\n");
}

fn a_chat_in_doubt_settles_whichever_way_the_move_went(commit: &str) {
    for landed in [false, true] {
        let (mut laptop, mut server) = (released(commit, "laptop"), released(commit, "server"));
        let link = connect(&laptop, &server);
        link.meddle(move |message| {
            match message.method == "transfer_finish" && message.is_answer == landed {
                true => Fate::Down,
                false => Fate::Pass,
            }
        });
        laptop.fails(6, "move c cloud");
        [&mut laptop, &mut server].into_iter().for_each(upgrade);
        assert_eq!(laptop.tote("show c")["status"], "in_doubt");

        link.restore();
        assert_eq!(laptop.settled_with(&server, "c"), !landed);
        assert_has(laptop.ask("c", "recall:"), "plum");
    }
}

fn an_export_imports(commit: &str) {
    let (from, to) = (released(commit, "laptop"), machine("server"));
    from.tote("new c");
    from.ask("c", "say: plum");
    from.tote("export c ~/chat");
    to.write("chat", from.read("~/chat"));
    assert_eq!(to.tote("import chat")["name"], "c");
    assert_has(to.ask("c", "recall:"), "plum");
}

/// Two JSON Schemas, in which a shape may be a reference.
struct Schemas {
    old: Value,
    new: Value,
}

impl Schemas {
    /// Panics unless every field and word of `old` is in `new`. A caller is asked for no more than
    /// before, and a reader gets no less.
    fn assert_kept(&self, old: &Value, new: &Value, is_params: bool, place: &str) {
        let follow = |root: &Value, shape: &Value| {
            shape["$ref"].as_str().map_or(shape, |to| root.pointer(&to[1..]).unwrap()).clone()
        };
        let (old, new) = (follow(&self.old, old), follow(&self.new, new));
        let list = |shape: &Value, key: &str| shape[key].as_array().cloned().unwrap_or_default();
        assert_eq!([&old["type"], &old["const"]], [&new["type"], &new["const"]], "{place}");
        assert!(list(&old, "enum").iter().all(|word| list(&new, "enum").contains(word)), "{place}");
        let (fewer, more) = if is_params { (&new, &old) } else { (&old, &new) };
        assert!(
            list(fewer, "required").iter().all(|field| list(more, "required").contains(field)),
            "{place}"
        );

        for (name, field) in old["properties"].as_object().into_iter().flatten() {
            assert!(new["properties"].get(name).is_some(), "{place}.{name} is gone");
            self.assert_kept(
                field,
                &new["properties"][name],
                is_params,
                &format!("{place}.{name}"),
            );
        }
        if old["items"].is_object() {
            self.assert_kept(&old["items"], &new["items"], is_params, place);
        }
        for key in ["anyOf", "oneOf"] {
            let mark = |choice: &Value| {
                json!([
                    choice["type"],
                    choice["const"],
                    choice["$ref"],
                    choice["enum"][0],
                    choice["properties"]["kind"],
                    choice["required"][0]
                ])
            };
            for choice in list(&old, key) {
                let same = list(&new, key).into_iter().find(|other| mark(other) == mark(&choice));
                self.assert_kept(
                    &choice,
                    &same.unwrap_or_else(|| panic!("{place} lacks {choice}")),
                    is_params,
                    place,
                );
            }
        }
    }
}

#[test]
fn the_api_has_every_method_field_and_word_that_it_had() {
    let mut schemas = Schemas {
        old: serde_json::from_slice(
            &std::fs::read(format!("{FOLDER}/{LATEST}/api.schema.json")).unwrap(),
        )
        .unwrap(),
        new: serde_json::from_str(include_str!("../../../../docs/api.schema.json")).unwrap(),
    };
    // Of the steps between daemons, the manual shows only two, and not what a seal carries.
    let begun = schemas.old.pointer_mut("/$defs/results/$defs/Begun/properties").unwrap();
    begun.as_object_mut().unwrap().remove("sealing").unwrap();
    let is_public = |name: &str| {
        let kinds =
            ["transfer_", "standby_", "sync_", "changes", "try_push", "clean_folder", "use_frames"];
        ["_tote/transfer_begin", "_tote/transfer_abort"].contains(&name)
            || !kinds.iter().any(|kind| name.starts_with(&format!("_tote/{kind}")))
    };
    let methods = schemas.old["methods"].as_object().unwrap();
    for (name, method) in methods.iter().filter(|(name, _)| is_public(name)) {
        let now = schemas.new["methods"].get(name).expect(name);
        schemas.assert_kept(&method["params"], &now["params"], true, name);
        schemas.assert_kept(&method["result"], &now["result"], false, name);
    }
    for part in ["record", "error"] {
        schemas.assert_kept(&schemas.old[part], &schemas.new[part], false, part);
    }
}

#[test]
fn every_command_and_flag_is_still_there() {
    let (old, new) = (released(LATEST, "laptop"), machine("laptop"));
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let [was, is] = [&old, &new].map(|machine| machine.run(&format!("help {command}")));
        assert_eq!(is.code, 0, "{command}");
        let options = was.stdout.lines().filter(|line| line.trim_start().starts_with('-'));
        let flags =
            options.flat_map(|line| line.split([' ', ','])).filter(|word| word.starts_with("--"));
        flags.for_each(|flag| assert_has(&is.stdout, flag));
        let listed = was.stdout.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names =
            listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
    }
}
