//! One machine goes on from a copy, and the two meet again.

use tote_rpc::Code;

use super::{STAYS, assert_has, pair_with_standby};

#[tokio::test(start_paused = true)]
async fn a_copy_that_has_done_nothing_gives_way_and_the_next_takeover_works() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    laptop.ask("c", "say: plum").await;
    laptop.await_replica("c").await;
    server.take_back("c").await.unwrap();
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    wire.take_down();
    server.open_gate();
    server.await_idle_here("c").await;
    assert_eq!(server.names().await, ["c"]);
    assert_eq!(server.last_reply("c").await, "through");
}

#[tokio::test(start_paused = true)]
async fn when_both_have_worked_the_copy_is_stopped_and_kept_with_its_files() {
    let (laptop, server, wire) = pair_with_standby("").await;
    laptop.ask("c", "say: plum").await;
    laptop.await_replica("c").await;
    wire.take_down();
    let copy = server.take_back("c").await.unwrap();
    server.ask("c", "run: echo phone > file\nsay: edited").await;
    server.start_turn("c").await;
    laptop.ask("c", "run: echo laptop > file").await;
    wire.restore();
    laptop.ask("c", "say: back").await;

    laptop.await_notice("where it is stopped and kept as c-away").await;
    assert!(!server.has_an_agent_in_a_turn(&copy));
    assert_eq!([laptop.read("file"), server.read("file")], ["laptop\n", "phone\n"]);
    laptop.await_line("c", "tote rm cloud:c-away").await;
}

#[tokio::test(start_paused = true)]
async fn a_take_back_here_stops_the_run_there_as_soon_as_the_link_is_back() {
    let (laptop, server, wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    let original = laptop.await_cover("c").await;
    wire.take_down();
    server.await_turn(&original).await;
    laptop.take_back("c").await.unwrap();
    wire.restore();
    laptop.await_notice("where it is stopped and kept as c-away").await;
    assert!(!server.has_an_agent_in_a_turn(&original));
    laptop.open_gate();
    laptop.await_idle_here("c").await;
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_the_standby_never_got_is_kept_in_a_fork() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    wire.take_down();
    assert_eq!(laptop.send("c", "mine", "say: precious").await.unwrap_err().code, Code::InDoubt);
    server.await_owner("c", "here").await;
    wire.restore();
    laptop.await_notice("is in the chat c-unsent").await;
    assert_has(laptop.log("c-unsent").await.field("warning", "text"), "say: precious");
}
