//! Moves of the scripted agent: each option, and each way in which one does not happen.

use serde_json::json;
use tote_testkit::{Fate, Link, Machine, Run, Signal, is_alive, signal, until};

use crate::{GATE, assert_has, laptop, machine, open_gate, pair, start_turn, text};

/// The turn `p` was cut, and goes on here ahead of the prompt `next`.
#[track_caller]
fn assert_goes_on_here(laptop: &Machine) {
    laptop.await_record("c", json!({"kind": "transfer_aborted"}));
    open_gate(laptop);
    assert_eq!(laptop.tote("wait c")["machine"], "here");
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed", "next completed"]);
    assert_has(laptop.ask("c", "recall:"), "The move did not happen");
}

fn start_turn_with_one_queued(laptop: &Machine) {
    start_turn(laptop);
    laptop.queue("c", "next", "say: hello");
}

#[test]
fn every_command_reaches_a_chat_that_has_moved() {
    let (laptop, server) = pair();
    laptop.ask("c", "say: the word is plum");
    let moved = laptop.tote("session move c cloud");
    assert_eq!(
        (&moved["machine"], &moved["resume"], &moved["continues"]),
        (&json!("cloud"), &json!("exact"), &json!(null))
    );
    assert_eq!(text(&moved["cwd"]), server.project.to_str().unwrap());
    assert_has(laptop.ask("cloud:c", "recall:"), "This chat has moved to the machine");
    assert_has(laptop.tote("last ."), "plum");
    laptop.tote("set c --name d");
    laptop.queue("d", "p", "ask: execute rm");
    assert_eq!(laptop.tote("wait d --until permission")["machine"], "cloud");
    for line in ["queue d", "allow d", "stop d", "close d"] {
        laptop.tote(line);
    }
    assert_eq!(laptop.log("d").0, server.log("d").0);
    assert_eq!(laptop.tote("ls")[0]["name"], "d");
    laptop.tote("rm d");
    assert_eq!((laptop.tote("ls"), server.tote("ls")), (json!([]), json!([])));
    laptop.fails(4, "show c");
}

#[test]
fn a_chat_that_began_far_away_is_found_and_fetched() {
    let (laptop, server) = pair();
    server.write("~/other/file", "far");
    laptop.tote("new far --on cloud --cwd '~/other'");
    server.tote("new c --cwd ~/other");
    laptop.tote("ls");
    assert_has(laptop.fails(2, "show c"), "here:c");
    assert_has(laptop.fails(1, "move cloud:c here"), "already has another chat called c");
    laptop.tote("move far here");
    assert_eq!(laptop.read("~/other/file"), "far");
    assert_has(server.fails(1, "send far hello"), "has moved");
}

#[test]
fn a_name_means_the_chat_that_has_it_now() {
    let (laptop, server) = pair();
    let id_of = |name: &str| laptop.tote(&format!("show {name}"))["id"].take();
    let moved = id_of("c");
    laptop.tote("move c cloud");
    let lookalike = &text(&moved)[..8];
    let other = server.tote(&format!("new {lookalike}"))["id"].take();
    assert_eq!(id_of(lookalike), other);

    server.tote("set c --name renamed");
    laptop.fails(4, "send c 'say: astray'");
    server.tote(&format!("set {lookalike} --name c"));
    assert_eq!([id_of("c"), id_of("renamed")], [other, moved]);

    server.tote("rm c");
    let successor = server.tote("new c")["id"].take();
    assert_eq!(id_of("cloud:c"), successor);
}

#[test]
fn a_waiting_send_follows_its_turn_there_and_back() {
    let (laptop, server) = pair();
    let waiting =
        laptop.spawn(&format!("--json send c --prompt-id p 'say: before\n{GATE}\nsay: after'"));
    let tool = laptop.pid_in("~/tool.pid");
    assert_eq!(laptop.tote("move c cloud --interrupt")["continues"], "p~resume-1");
    assert!(!is_alive(tool));
    server.pid_in("~/tool.pid");
    open_gate(&laptop);
    laptop.tote("move c here --interrupt");
    assert_has(Run::of(waiting).stdout, r#""outcome":"completed","reply":"before\n\nafter""#);
}

#[test]
fn a_working_turn_survives_ten_moves_and_still_quotes_its_prompt() {
    let (laptop, server) = pair();
    let steps: String = (1..=10)
        .map(|n| {
            format!(
                "run: echo {n} >> steps\nrun: echo $$ > ~/at-{n}; until [ -e ~/past-{n} ]; do \
                 sleep 0.02; done\n"
            )
        })
        .collect();
    laptop.queue("c", "p", &steps);
    for n in 1..=10 {
        let (from, to, name) =
            if n % 2 == 1 { (&laptop, &server, "cloud") } else { (&server, &laptop, "here") };
        from.pid_in(&format!("~/at-{n}"));
        to.write(&format!("~/past-{n}"), "");
        assert_eq!(
            laptop.tote(&format!("move c {name} --interrupt"))["continues"],
            format!("p~resume-{n}")
        );
    }
    laptop.tote("wait c");
    assert_eq!(laptop.read("steps"), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    let log = laptop.log("c");
    assert_has(log.text_of("p~resume-10"), &steps);
    assert_eq!(log.text_of("p~resume-10").matches("[tote]").count(), 1);
}

#[test]
fn with_continuations_off_or_used_up_a_move_warns_and_nothing_goes_on() {
    for (delays, moves) in [("[]", &["cloud"][..]), ("[1]", &["cloud", "here"])] {
        let (laptop, server) = pair();
        [&laptop, &server]
            .iter()
            .for_each(|machine| machine.configure(&format!("auto_resume_delays_ms = {delays}")));
        start_turn(&laptop);
        let moved = moves.iter().map(|to| {
            (*to == "here").then(|| server.pid_in("~/tool.pid"));
            laptop.tote(&format!("move c {to} --interrupt"))
        });
        let last = moved.collect::<Vec<_>>().pop().unwrap();
        assert_eq!(last["continues"], json!(null));
        assert_has(&last["warnings"], "will not go on");
        laptop.tote("wait c");
        assert_eq!(laptop.log("c").field("turn_started", "promptId").len(), moves.len());
    }
}

#[test]
fn by_default_a_move_waits_for_the_tool_and_with_after_turn_for_the_turn() {
    for (flag, turns) in
        [("", &["p cut", "p~resume-1 completed"][..]), ("--after-turn", &["p completed"])]
    {
        let (laptop, server) = (laptop(), machine("server"));
        let link = Link::to(&server);
        laptop.add_machine("cloud", &link.command());
        laptop.queue("c", "p", &format!("{GATE}; echo finished > tool\nask: execute more"));
        laptop.pid_in("~/tool.pid");
        let mut client = laptop.connect();
        let interrupt = if flag.is_empty() { "safe" } else { "after_turn" };
        let id = client
            .call("move", json!({"chat": "c", "to": "cloud", "interrupt": interrupt}))
            .unwrap();
        until("the copy", || {
            client.call("move_progress", json!({"transferId": id})).unwrap()["phase"]
                == "waiting_for_safe_point"
        });
        open_gate(&laptop);
        if flag.is_empty() {
            until("the move", || laptop.tote("show c")["machine"] == "cloud");
        }
        laptop.tote("wait c --until permission");
        laptop.tote("allow c");
        until("the move", || laptop.tote("wait c")["machine"] == "cloud");
        assert_eq!(server.read("tool"), "finished\n");
        assert_eq!(laptop.log("c").turns(), turns);
    }
}

#[test]
fn an_agent_can_move_its_own_chat() {
    let (laptop, server) = pair();
    laptop.queue("c", "p", "run: tote move $TOTE_CHAT cloud\nask: execute more\nrecall:");
    until("the move", || laptop.tote("show c")["machine"] == "cloud");
    server.tote("set c --policy all");
    laptop.tote("wait c");
    assert_has(laptop.tote("last c"), "The move that you asked for is done");
}

#[test]
fn a_dry_run_changes_nothing_and_no_sync_carries_no_files() {
    let (laptop, server) = pair();
    laptop.write("file", "content");
    let tool = start_turn(&laptop);
    assert_eq!(laptop.tote("move c cloud --dry-run")["filesChanged"], 1);
    assert!(is_alive(tool) && !server.project.exists());
    assert_eq!(server.tote("ls"), json!([]));

    open_gate(&server);
    laptop.tote("move c cloud --interrupt --no-sync --cwd '~/elsewhere'");
    laptop.tote("wait c");
    assert_has(laptop.ask("c", "run: touch new\nrecall:"), "Your files did not come along");
    assert_eq!(server.sh("ls ~/elsewhere"), "new\n");
    laptop.tote("move c here --no-sync");
    assert_eq!(laptop.sh("ls"), "file\n");
}

#[test]
fn move_all_takes_every_busy_chat() {
    let (laptop, _server) = pair();
    laptop.tote("new idle");
    start_turn(&laptop);
    assert_eq!(laptop.tote("move --all cloud --interrupt").as_array().unwrap().len(), 1);
    assert_eq!(
        ["c", "idle"].map(|chat| laptop.tote(&format!("show {chat}"))["machine"].clone()),
        ["cloud", "here"]
    );
}

#[test]
fn on_arrival_runs_in_a_new_folder_before_the_turn_goes_on() {
    let (laptop, server) = pair();
    server.configure("[receive]\non_arrival = ['sh', '-c', 'echo installed >> ~/order']");
    crate::open_gate(&server);
    laptop.queue("c", "p", &format!("{GATE}\nrun: echo continued >> ~/order"));
    laptop.pid_in("~/tool.pid");
    for line in ["move c cloud --interrupt", "wait c", "move c here", "move c cloud"] {
        laptop.tote(line);
    }
    assert_eq!(server.read("~/order"), "installed\ncontinued\n");
}

/// NO-SILENT-AMNESIA.
#[test]
fn an_agent_whose_session_cannot_travel_is_rehydrated_each_way() {
    let (laptop, server) = pair();
    [&laptop, &server].iter().for_each(|machine| {
        machine
            .write("~/.tote/config.toml", "[agents.scripted]\ncommand = ['tote', 'scripted-agent']")
    });
    for (word, to) in [("plum", "cloud"), ("pear", "here")] {
        laptop.ask("c", &format!("say: {word}"));
        let moved = laptop.tote(&format!("move c {to}"));
        assert_eq!(moved["resume"], "rehydrated");
        assert_has(&moved["warnings"], "could not be restored");
        assert_has(laptop.ask("c", "recall:"), &format!("You: {word}"));
    }
}

#[test]
fn a_target_that_cannot_take_the_chat_refuses_before_the_cut() {
    let (laptop, server) = pair();
    let tool = start_turn(&laptop);
    server.configure_agent("", &["tote", "scripted-agent", "--signed-out"]);
    assert_has(laptop.fails(1, "move c cloud --interrupt"), "not signed in");
    server.configure_agent("", &["no-such-agent"]);
    assert_has(laptop.fails(1, "move c cloud --interrupt"), "not on the PATH");
    laptop.fails(4, "move c mars");
    laptop.fails(2, "move c here");
    assert_has(
        laptop.fails(1, "machine add broken --command 'echo Permission denied >&2; exit 255'"),
        "Permission denied",
    );
    assert!(is_alive(tool));
}

#[test]
fn begin_refuses_a_running_turn_unless_told_how_and_abort_gives_it_back() {
    let laptop = laptop();
    start_turn_with_one_queued(&laptop);
    let mut courier = laptop.connect();
    assert_eq!(courier.call("transfer_begin", json!({"chat": "c"})).unwrap_err()["code"], "busy");
    let begun = courier.call("transfer_begin", json!({"chat": "c", "interrupt": true})).unwrap();
    assert_eq!(begun["continues"], "p~resume-1");
    assert!(courier.call("transfer_begin", json!({"chat": "c", "interrupt": true})).is_err());
    courier.call("transfer_abort", json!({"transferId": "stale"})).unwrap();
    assert_eq!(laptop.tote("show c")["status"], "moving");

    let log = laptop.log("c");
    let position = |kind: &str| log.iter().position(|record| record["kind"] == kind).unwrap();
    assert!(
        ["auto_resume_scheduled", "queue_order", "turn_ended", "agent_released", "transfer_out"]
            .map(position)
            .is_sorted()
    );
    courier.call("transfer_abort", json!({"transferId": begun["transferId"]})).unwrap();
    assert_goes_on_here(&laptop);
}

#[test]
fn a_courier_that_stalls_loses_the_chat_and_a_prompt_sent_meanwhile_waits() {
    let laptop = laptop();
    start_turn(&laptop);
    let mut courier = laptop.connect();
    courier.call("transfer_begin", json!({"chat": "c", "interrupt": true})).unwrap();
    laptop.queue("c", "next", "say: hello");
    assert_eq!(laptop.log("c").field("transfer_aborted", "kind").len(), 1);
    assert_goes_on_here(&laptop);
}

#[test]
fn a_begin_that_fails_after_the_stop_leaves_the_continuation_here() {
    let laptop = laptop();
    start_turn_with_one_queued(&laptop);
    let agent = laptop.agent_pid("c");
    signal(agent, Signal::STOP);
    let mut courier = laptop.connect();
    courier.send("transfer_begin", json!({"chat": "c", "interrupt": true, "transferId": "t"}));
    laptop.await_record("c", json!({"kind": "turn_stopping"}));
    laptop.connect().call("transfer_abort", json!({"transferId": "t"})).unwrap();
    assert_eq!(courier.answer().unwrap_err()["code"], "refused");
    signal(agent, Signal::CONT);
    assert_goes_on_here(&laptop);
}

#[test]
fn a_courier_that_leaves_gives_the_chat_back() {
    let laptop = laptop();
    start_turn_with_one_queued(&laptop);
    laptop.connect().call("transfer_begin", json!({"chat": "c", "interrupt": true})).unwrap();
    assert_goes_on_here(&laptop);
}

#[test]
fn a_sync_that_fails_in_the_pause_gives_the_chat_back() {
    let (laptop, server) = (laptop(), machine("server"));
    let (link, clash) = (Link::to(&server), server.path("file"));
    laptop.add_machine("cloud", &link.command());
    laptop.write("file", "ours");
    start_turn_with_one_queued(&laptop);
    link.meddle(move |message| {
        (message.method == "transfer_finish").then(|| std::fs::write(&clash, "theirs").unwrap());
        Fate::Pass
    });
    assert_eq!(laptop.fails(5, "move c cloud --interrupt")["files"], json!(["file"]));
    assert_eq!((server.read("file"), server.tote("ls")), ("theirs".into(), json!([])));
    assert_goes_on_here(&laptop);
}

/// SECRETS-STAY.
#[test]
fn no_environment_value_or_login_crosses_the_link_or_reaches_the_store() {
    let (mut laptop, server) = (machine("laptop"), machine("server"));
    laptop.set_env("API_KEY", "hunter2-value");
    laptop.sh("git init -q; git remote add origin https://me:hunter2-value@example.com/repo");
    let link = Link::to(&server);
    link.meddle(
        |message| {
            if message.json.to_string().contains("hunter2") { Fate::Down } else { Fate::Pass }
        },
    );
    laptop.add_machine("cloud", &link.command());
    for line in [
        "new c",
        "send c 'say: hello'",
        "move c cloud",
        "send c 'run: env > ~/env'",
        "new d --on cloud",
        "move c here",
    ] {
        laptop.tote(line);
    }
    assert_eq!(
        server.sh("grep -rl hunter2 ~ || true") + &laptop.sh("grep -rl hunter2 ~/.tote || true"),
        ""
    );
}

#[test]
fn a_session_file_that_is_gone_does_not_come_back_and_one_changed_outside_is_kept() {
    let (laptop, server) = pair();
    for machine in [&laptop, &server] {
        machine.write(
            "~/.tote/config.toml",
            machine.read("~/.tote/config.toml").replace(".jsonl\"]", ".jsonl\", \"~/db\"]"),
        );
    }
    laptop.ask("c", "run: mkdir ~/db; echo old > ~/db/main; echo old > ~/db/journal");
    laptop.tote("move c cloud");
    laptop.ask("c", "run: echo new > ~/db/main; rm ~/db/journal");
    laptop.write("~/db/main", "outside\n");
    laptop.tote("move c here");
    assert_eq!(
        laptop.sh("cd ~/db; test ! -e journal; cat main main.*.displaced"),
        "new\noutside\n"
    );
}

#[test]
fn a_move_reports_a_turn_that_fails_as_it_arrives() {
    let (laptop, server, link) = crate::linked_pair();
    let (failed, failure) = std::sync::mpsc::channel::<()>();
    link.meddle(move |message| {
        (message.method == "transfer_at_work").then(|| failure.recv());
        Fate::Pass
    });
    laptop.queue("c", "p", &format!("{GATE}\nfail: the key was refused"));
    laptop.await_record("c", json!({"kind": "tool_began"}));
    open_gate(&server);
    let moving = laptop.spawn("move c cloud --interrupt");
    until("the failure", || server.run("log c --json").stdout.contains("\"failed\""));
    drop(failed);
    let run = Run::of(moving);
    assert_eq!(run.code, 8);
    assert_has(run.stderr, "failed as it arrived: the key was refused");
}
