//! What worked with the first release keeps working, and what it stored still opens. These tests
//! run that release's own program, which `scripts/setup` builds from its commit.

use serde_json::{Value, json};
use tote_testkit::{Fate, Link, Machine, Model};

use crate::{assert_has, machine, open_gate, start_turn};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/released");

fn released(name: &str) -> Machine {
    Machine::new(format!("{FOLDER}/tote"), name)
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

fn either_end() -> [(Machine, Machine); 2] {
    [(released("laptop"), machine("server")), (machine("laptop"), released("server"))]
}

#[test]
fn a_chat_moves_mid_turn_and_back_with_the_release_at_either_end() {
    for (laptop, server) in either_end() {
        let _link = connect(&laptop, &server);
        start_turn(&laptop);
        laptop.queue("c", "next", "run: echo there > far; git commit -qm far far");
        open_gate(&server);
        assert_eq!(laptop.tote("move c cloud --interrupt")["continues"], "p~resume-1");
        laptop.tote("wait c");
        assert_eq!(
            laptop.log("c").turns()[1..],
            ["p cut", "p~resume-1 completed", "next completed"]
        );

        laptop.write("near", "meanwhile\n");
        assert_eq!(laptop.tote("move c here")["resume"], "exact");
        assert_eq!(laptop.sh("cat near far; git log -1 --format=%s"), "meanwhile\nthere\nfar\n");
        assert_has(laptop.ask("c", "recall:"), "plum");
    }
}

#[test]
fn claude_code_keeps_its_session_and_its_plan_on_a_trip_with_the_release_at_either_end() {
    for (mut laptop, mut server) in either_end() {
        let model = Model::start();
        [&mut laptop, &mut server]
            .into_iter()
            .for_each(|machine| machine.install("claude", &model));
        let _link = connect(&laptop, &server);
        laptop.tote("new d --agent claude --policy all");
        let plan = format!("~/{}", crate::memory::write_a_plan(&laptop, &model, "d"));
        for place in ["cloud", "here", "cloud", "here"] {
            assert_eq!(laptop.tote(&format!("move d {place}"))["resume"], "exact");
            laptop.ask("d", &format!("say: {place}"));
        }
        assert_eq!(laptop.read(&plan), "the plan");
        assert_has(&model.requests().pop().unwrap().body, "say: cloud");
    }
}

#[test]
fn the_release_runs_the_continuation_of_a_job_and_is_sent_no_file_that_it_would_mishandle() {
    let (laptop, server) = (machine("laptop"), released("server"));
    let _link = connect(&laptop, &server);
    laptop.sh("git config filter.hide.clean rev; echo 'near filter=hide' > .gitattributes");
    assert_has(&laptop.fails(1, "move c cloud")["message"], "too old");

    laptop.sh("rm .gitattributes");
    laptop.tote("send c --prompt-id p 'run: nohup sleep 600 >/dev/null 2>&1 &'");
    assert_eq!(laptop.tote("move c cloud")["continues"], "p~resume-1");
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns()[1..], ["p completed", "p~resume-1 completed"]);
}

#[test]
fn a_store_with_a_chat_mid_turn_opens_and_the_turn_goes_on() {
    let mut laptop = released("laptop");
    laptop.tote("new c --policy edits");
    start_turn(&laptop);
    laptop.queue("c", "next", "say: next");
    let before = laptop.log("c");
    upgrade(&mut laptop);
    open_gate(&laptop);

    assert_eq!(laptop.tote("wait c")["policy"], "edits");
    let log = laptop.log("c");
    assert_eq!(log[..before.len()], before[..]);
    assert_eq!(log.turns(), ["p cut", "p~resume-1 completed", "next completed"]);
}

#[test]
fn a_chat_that_is_away_comes_home_against_the_base_that_the_release_recorded() {
    let (mut laptop, mut server) = (released("laptop"), released("server"));
    let _link = connect(&laptop, &server);
    laptop.tote("move c cloud");
    laptop.write("near", "meanwhile\n");
    server.sh("git rm -q far");
    [&mut laptop, &mut server].into_iter().for_each(upgrade);

    assert_eq!(laptop.tote("move c here")["resume"], "exact");
    assert_eq!(laptop.sh("cat near; git status --short"), "meanwhile\nD  far\n M near\n");
}

#[test]
fn a_chat_in_doubt_settles_whichever_way_the_move_went() {
    for landed in [false, true] {
        let (mut laptop, mut server) = (released("laptop"), released("server"));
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

#[test]
fn an_export_of_either_release_imports_in_the_other() {
    for (from, to) in either_end() {
        from.tote("new c");
        from.ask("c", "say: plum");
        from.tote("export c ~/chat");
        to.write("chat", from.read("~/chat"));
        assert_eq!(to.tote("import chat")["name"], "c");
        assert_has(to.ask("c", "recall:"), "plum");
    }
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
    let schemas = Schemas {
        old: serde_json::from_slice(&std::fs::read(format!("{FOLDER}/api.schema.json")).unwrap())
            .unwrap(),
        new: serde_json::from_str(include_str!("../../../../docs/api.schema.json")).unwrap(),
    };
    for (name, method) in schemas.old["methods"].as_object().unwrap() {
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
    let (old, new) = (released("laptop"), machine("laptop"));
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let [was, is] = [&old, &new].map(|machine| machine.run(&format!("help {command}")));
        assert_eq!(is.code, 0, "{command}");
        let flags = was.stdout.split([' ', '\n', ',']).filter(|word| word.starts_with("--"));
        flags.for_each(|flag| assert_has(&is.stdout, flag));
        let listed = was.stdout.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names =
            listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
    }
}
