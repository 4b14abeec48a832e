//! Which chats have a standby, and what switching it on and off does.

use std::time::Duration;

use serde_json::json;
use tote_core::{Name, Policy, Status};
use tote_rpc::{Code, api};

use super::{Machine, STAYS, assert_has, pair, pair_with_standby, until};

async fn standby_of(machine: &Machine, chat: &str) -> Option<String> {
    machine.show(chat).await.standby.map(|standby| standby.machine)
}

#[tokio::test(start_paused = true)]
async fn off_holds_for_later_chats_and_for_those_that_are_away_whatever_the_config_says() {
    let (laptop, _server, _wire) = pair_with_standby("standby.machine = 'cloud'").await;
    laptop.new_chat("d", "").await;
    laptop.move_to("c", "cloud").await;
    laptop.set_standby("d", None).await.unwrap();
    laptop.new_chat("e", "").await;
    laptop.move_to("c", "here").await;
    for chat in ["c", "d", "e"] {
        assert_eq!(standby_of(&laptop, chat).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_chat_that_comes_home_has_its_standby_again() {
    let (laptop, server, wire) = pair_with_standby("").await;
    wire.set_round_trip(Duration::from_millis(200));
    laptop.move_to("c", "cloud").await;
    laptop.move_to("c", "here").await;
    until("a replica", async || server.list().await.iter().any(|chat| chat.replica)).await;
    laptop.await_line("c", "standby on cloud").await;
}

#[tokio::test(start_paused = true)]
async fn each_chat_of_the_folder_is_checked_and_one_that_cannot_be_covered_is_named() {
    let (laptop, server, _wire) = pair().await;
    server.configure("receive.max_policy = 'edits'");
    laptop.new_chat("bold", "").await;
    laptop.set("bold", json!({"policy": "all"})).await;
    let set = laptop.set_standby("c", Some("cloud")).await.unwrap();
    assert_has(set.warnings, "bold is uncovered");
}

#[tokio::test(start_paused = true)]
async fn the_checks_are_made_again_when_a_setting_changes() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    server.configure("receive.max_policy = 'edits'");
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    laptop.set("c", json!({"policy": "all"})).await;
    laptop.await_line("c", "uncovered: cloud takes no policy above edits").await;
    laptop.set("c", json!({"policy": "edits"})).await;
    laptop.await_cover("c").await;
}

#[tokio::test(start_paused = true)]
async fn the_checks_are_made_again_though_the_setting_changed_while_checkpoints_were_failing() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    let began = tokio::time::Instant::now();
    server.sign_out();

    laptop.sh("dd if=/dev/null of=vast bs=1048576 seek=17000");
    laptop.await_line("c", "larger than 16 GiB").await;
    laptop.set("c", json!({"policy": "edits"})).await;
    laptop.sh("rm vast");

    laptop.await_line("c", "not signed in").await;
    assert!(began.elapsed().as_secs() < 300, "only the checks at intervals have found it");
}

#[tokio::test(start_paused = true)]
async fn a_longer_takeover_after_holds_for_a_turn_that_is_under_way() {
    let (laptop, _server, wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;

    laptop.configure("standby.takeover_after = '10m'");
    super::pass(10).await;
    let chat = laptop.await_cover("c").await;
    wire.take_down();
    super::pass(60).await;

    assert!(!laptop.has_a_frozen_agent(&chat));
    assert_eq!(laptop.show("c").await.status, tote_core::Status::Running);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_the_config_gains_during_a_tool_covers_that_turn_until_it_is_taken_out() {
    let (laptop, server, _wire) = pair().await;
    laptop.sh("git init -q");
    laptop.start_turn("c").await;
    laptop.configure("standby.machine = 'cloud'");
    laptop.await_cover("c").await;
    laptop.configure("");
    assert_eq!(standby_of(&laptop, "c").await, None);
    until("the replica to go", async || server.list().await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn an_off_that_the_standby_does_not_hear_leaves_the_cover_in_view() {
    let (laptop, _server, wire) = pair_with_standby("standby.takeover_after = '1h'").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    wire.take_down();
    assert_eq!(laptop.set_standby("c", None).await.unwrap_err().code, Code::InDoubt);
    assert!(laptop.show("c").await.standby.unwrap().covered);
}

#[tokio::test(start_paused = true)]
async fn removing_the_machine_ends_its_cover_first_and_the_turn_runs_on() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    let removal = api::MachineRetire { name: Name::like("cloud"), force: false, env: None };
    laptop.call(removal).await.unwrap();
    assert_eq!(server.list().await, []);
    laptop.open_gate();
    laptop.await_idle_here("c").await;
    assert_eq!(laptop.log("c").await.turns(), ["p completed"]);
    laptop.new_chat("d", "").await;
    assert_eq!(standby_of(&laptop, "d").await, None);
}

#[tokio::test(start_paused = true)]
async fn the_standby_cannot_take_back_a_chat_that_its_owner_is_running() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    assert_has(server.take_back("c").await.unwrap_err().message, "is not lost");
}

#[tokio::test(start_paused = true)]
async fn a_takeover_does_not_bring_back_a_wider_policy_of_an_earlier_trip() {
    let (laptop, server, wire) = pair().await;
    laptop.configure(STAYS);
    laptop.move_with("c", "cloud", json!({"policy": "all"})).await.unwrap();
    laptop.move_to("c", "here").await;
    laptop.set_standby("c", Some("cloud")).await.unwrap();
    laptop.send("c", "p", "ask: rm -rf data").await.unwrap();
    laptop.await_status("c", Status::Waiting).await;
    laptop.await_cover("c").await;
    wire.take_down();
    server.await_owner("c", "here").await;
    assert_eq!(server.await_status("c", Status::Waiting).await.policy, Policy::Ask);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_was_only_for_the_standby_ends_at_home_with_no_notice() {
    let (laptop, server, wire) = pair().await;
    let request = json!({"chat": "c", "machine": "cloud", "policy": "all"});
    laptop.set_standby_with(request).await.unwrap();
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    wire.silence();
    server.await_owner("c", "here").await;
    wire.restore();
    assert_eq!(laptop.await_owner("c", "cloud").await.policy, Policy::All);
    server.open_gate();
    assert_eq!(laptop.await_idle_here("c").await.policy, Policy::Ask);
    laptop.ask("c", "say: hello").await;
    assert!(!laptop.notices().contains("its policy is"));
}
