//! `tote acp` with real clients in front of it and real Claude Code behind it.

use tote_testkit::{Machine, Model, Run, until};

use crate::assert_has;
use crate::real_agents::{WORK, with_agent};

fn pair(model: &Model) -> (Machine, Machine) {
    let (laptop, server) =
        (with_agent("laptop", "claude", model), with_agent("server", "claude", model));
    laptop.add_machine("cloud", &server.link_command());
    (laptop, server)
}

#[test]
fn a_client_on_the_official_sdk_holds_a_conversation_across_a_move() {
    let model = Model::start();
    let (laptop, server) = pair(&model);
    laptop.node(include_str!("editor.mjs"), "");
    assert_eq!(server.sh("ls"), "far\nlater\nmcp-started\nnear\n");
    assert_has(&model.turns_with("say: last")[0].body, "Remember plum");
}

#[test]
fn acpx_holds_a_conversation_across_a_move() {
    let model = Model::start();
    let (laptop, server) = pair(&model);
    let acpx = "acpx --agent 'tote acp --agent claude' --approve-all";
    laptop.write("work.sh", WORK);
    assert_has(
        laptop.sh(&format!("{acpx} sessions new; {acpx} 'Remember plum.\nsay: noted'")),
        "noted",
    );

    let in_flight = laptop
        .command("sh")
        .args(["-c", &format!("{acpx} 'run: sh work.sh\nsay: finished'")])
        .spawn()
        .unwrap();
    until("the tool to run", || laptop.path("edit.txt").exists());
    laptop.tote("move project cloud --interrupt");
    let said = Run::of(in_flight).stdout;
    ["Moved to", "finished", "end_turn"].iter().for_each(|part| assert_has(&said, part));
    assert_has(server.read("found.txt"), "found before-the-cut");
    assert_has(&model.turns_with("[tote] Your last turn")[0].body, "Remember plum");
}
