//! Each wait and limit at its default size.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;
use tote_core::Status;
use tote_rpc::api;

use super::{Machine, STAYS, assert_has, pair, pair_with_standby, pass, until};

const HOUR: u64 = 3600;

/// ONE-OWNER.
#[tokio::test(start_paused = true)]
async fn after_a_silence_the_agent_is_frozen_within_30_s_and_taken_over_within_45() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    laptop.start_turn("c").await;
    let chat = laptop.await_cover("c").await;
    wire.silence();
    let silent_since = Instant::now();

    pass(20).await;
    assert!(!laptop.has_a_frozen_agent(&chat));
    pass(10).await;
    assert!(laptop.has_a_frozen_agent(&chat) && !server.has_an_agent_in_a_turn(&chat));
    server.await_turn(&chat).await;
    assert!((35..=46).contains(&silent_since.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn the_silence_before_a_takeover_does_not_count_towards_a_time_limit() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    laptop.set("c", json!({"maxTime": "40s"})).await;
    laptop.start_turn("c").await;
    let chat = laptop.await_cover("c").await;
    wire.silence();
    server.await_turn(&chat).await;
    assert!(server.show("c").await.allowance.time_ms > Some(35_000));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_15_s_freezes_nothing_and_cuts_nothing() {
    let (laptop, _server, wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    let chat = laptop.await_cover("c").await;
    wire.take_down();
    pass(15).await;
    wire.restore();
    for _ in 0..60 {
        assert!(!laptop.has_a_frozen_agent(&chat));
        pass(1).await;
    }
    laptop.open_gate();
    laptop.await_idle_here("c").await;
    assert_eq!(laptop.log("c").await.turns(), ["p completed"]);
}

/// BUSY-NEVER-EXPIRES.
#[tokio::test(start_paused = true)]
async fn a_turn_outlasts_the_lease_of_3_hours_which_begins_at_its_end() {
    let laptop = Machine::laptop().await;
    let releases = async || laptop.log("c").await.field("agent_released", "reason").join(" ");
    laptop.start_turn("c").await;
    pass(4 * HOUR).await;
    assert_eq!(laptop.show("c").await.status, Status::Running);

    laptop.open_gate();
    laptop.await_idle_here("c").await;
    pass(3 * HOUR - 10).await;
    assert_eq!(releases().await, "");
    pass(20).await;
    assert_eq!(releases().await, "idle_expiry");
}

#[tokio::test(start_paused = true)]
async fn an_idle_daemon_closes_its_link_and_dials_no_more() {
    let (laptop, _server, wire) = pair().await;
    laptop.move_to("c", "cloud").await;
    laptop.move_to("c", "here").await;
    pass(150).await;
    let dials = wire.dials();
    pass(HOUR).await;
    assert_eq!((wire.connections(), wire.dials()), (0, dials));
}

#[tokio::test(start_paused = true)]
async fn ten_frozen_chats_dial_no_more_often_than_one() {
    let dials_in_ten_minutes = async |chats: u32| {
        let (laptop, _server, wire) = pair_with_standby(STAYS).await;
        wire.set_round_trip(Duration::from_millis(50));
        for chat in (0..chats).map(|number| format!("c{number}")) {
            laptop.new_chat(&chat, "").await;
            laptop.start_turn(&chat).await;
            laptop.await_cover(&chat).await;
        }
        wire.take_down();
        let is_frozen = async || laptop.show("c0").await.status == Status::InDoubt;
        until("the freeze", is_frozen).await;
        let before = wire.dials();
        pass(600).await;
        wire.dials() - before
    };
    let of_one = dials_in_ten_minutes(1).await;
    let of_ten = dials_in_ten_minutes(10).await;
    assert!(of_ten <= of_one * 2, "{of_ten} dials against {of_one}");
}

#[tokio::test(start_paused = true)]
async fn a_queue_has_1000_prompts() {
    let laptop = Machine::laptop().await;
    laptop.start_turn("c").await;
    for _ in 0..1000 {
        laptop.send("c", "", "x").await.unwrap();
    }
    let refusal = laptop.send("c", "", "x").await.unwrap_err();
    assert_eq!(refusal.code.exit_status(), 1);
    assert_has(refusal, "the queue is full");
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_the_persons_own_close_holds_is_worth_no_notice() {
    let laptop = Machine::laptop().await;
    laptop.start_turn("c").await;
    laptop.send("c", "next", "say: next").await.unwrap();

    laptop.call(api::Close { chat: "c".into() }).await.unwrap();

    laptop.await_status("c", Status::Held).await;
    pass(10).await;
    assert_eq!(laptop.notices(), "");
}
