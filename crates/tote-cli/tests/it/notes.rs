//! The agent hears that the person has changed its files, once, and never as a turn of its own.

use serde_json::json;
use tote_testkit::{Model, until};

use crate::real_agents::pair_with;
use crate::{assert_has, pair};

const NOTE: &str = "The user has changed these files in your folder";

#[test]
fn the_note_outlasts_a_move() {
    let (laptop, _server) = pair();
    laptop.ask("c", "say: hello");
    laptop.sh("tote move c cloud; echo mine > edited; tote sync c; tote move c here");
    assert_has(laptop.ask("c", "recall:"), NOTE);
}

fn the_notes_go_with_a_prompt_that_is_typed_into_the_ui(agent: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with(agent, &model);
    laptop.tote(&format!("new c --agent {agent} --terminal"));
    laptop.ask("c", "say: hello");
    laptop.sh("tote move c cloud; echo mine > edited; tote sync c");
    until("the note", || server.sh("cat ~/.tote/panes/*/notes || true").contains(NOTE));
    let pane = server.pane_of("c");
    for (word, turns) in [("plum", 2), ("fig", 3)] {
        pane.submit(&format!("say: {word}"));
        until("its end", || server.log("c").field("turn_ended", "outcome").len() == turns);
    }
    server.await_record("c", json!({"kind": "notes_told"}));
    let last = model.turns_with("say: fig").pop().unwrap().body;
    assert_eq!([last.matches(NOTE).count(), last.matches("This chat has moved").count()], [1, 1]);
}

for_each_agent!(the_notes_go_with_a_prompt_that_is_typed_into_the_ui);
