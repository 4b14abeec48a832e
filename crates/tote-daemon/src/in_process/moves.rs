//! Moves whose machines go quiet, and chats that are not where they were left.

use serde_json::json;
use tote_rpc::api;

use super::{assert_has, pair, until};

#[tokio::test(start_paused = true)]
async fn a_chat_is_found_past_a_machine_that_it_has_left_and_that_is_down() {
    let (laptop, _server, wire) = pair().await;
    let _attic = laptop.add_server("attic").await;
    laptop.move_to("c", "cloud").await;
    laptop.move_to("c", "attic").await;
    wire.take_down();
    until("the link to be down", async || {
        let machines = laptop.call(api::MachineList {}).await.unwrap();
        machines.iter().any(|machine| machine.identity.is_none())
    })
    .await;
    assert_eq!(laptop.ask("c", "say: found").await, "found");
    assert_has(laptop.take_back("c").await.unwrap_err(), "is not lost");
}

#[tokio::test(start_paused = true)]
async fn a_link_that_hangs_during_the_wait_leaves_the_chat_here_and_the_user_is_told() {
    let (laptop, _server, wire) = pair().await;
    laptop.start_turn("c").await;
    laptop.start_waiting_move("c", "cloud").await;
    // Longer than a wait after which the source seals at once.
    super::pass(3).await;
    wire.silence();
    laptop.open_gate();
    laptop.await_notice("c did not move").await;
    assert_has(laptop.log("c").await.field("warning", "text"), "stopped answering");
    assert_eq!(laptop.ask("c", "say: still here").await, "still here");
}

#[tokio::test(start_paused = true)]
async fn a_move_whose_link_falls_silent_says_that_the_chat_is_where_it_was() {
    let (laptop, _server, wire) = pair().await;
    wire.silence();

    let error = laptop.move_with("c", "cloud", json!({})).await.unwrap_err();

    assert_has(error.in_one_line(), "silent for 30 s, so nothing was moved");
    assert_has(error.in_one_line(), "the chat is where it was");
    assert_eq!(laptop.ask("c", "say: still here").await, "still here");
}

#[tokio::test(start_paused = true)]
async fn a_chat_that_was_removed_there_can_be_taken_back() {
    let (laptop, server, _wire) = pair().await;
    laptop.move_to("c", "cloud").await;
    server.remove("c").await;
    let sending = laptop.send("c", "p", "hello").await.unwrap_err();
    let fetching = laptop.move_with("c", "here", json!({})).await.unwrap_err();
    for refusal in [sending, fetching] {
        assert_eq!(refusal.code.exit_status(), 1);
        assert_has(refusal, "no known one has it");
    }
    laptop.take_back("c").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn included_files_that_are_made_there_come_home() {
    let (laptop, _server, _wire) = pair().await;
    laptop.sh("echo data/ > .gitignore; mkdir data; touch data/one");
    laptop.move_with("c", "cloud", json!({"include": ["data/"]})).await.unwrap();
    laptop.ask("c", "run: touch data/two").await;
    laptop.move_to("c", "here").await;
    assert_eq!(laptop.sh("ls data"), "one\ntwo\n");
}

#[tokio::test(start_paused = true)]
async fn the_user_and_the_agent_hear_what_was_changed_at_home_meanwhile() {
    let (laptop, _server, _wire) = pair().await;
    laptop.sh("touch notes other");
    laptop.move_to("c", "cloud").await;
    laptop.sh("rm notes");
    assert_has(laptop.move_to("c", "here").await.warnings, "meanwhile, and kept so: notes");
    assert_has(laptop.ask("c", "recall:").await, "so look again: notes");
}
