//! Outages of every length, at any moment of a covered chat's work.

use std::time::Duration;

use tote_core::Status;
use tote_rpc::api::ChatView;

use super::{STAYS, pair_with_standby, pass, until};

#[tokio::test(start_paused = true)]
async fn an_idle_chat_works_with_its_standby_down_and_is_covered_once_that_is_back() {
    let (laptop, _server, wire) = pair_with_standby(STAYS).await;
    wire.take_down();
    assert_eq!(laptop.ask("c", "say: hello").await, "hello");
    laptop.start_turn("c").await;
    laptop.await_line("c", "uncovered: cannot reach cloud").await;
    wire.restore();
    laptop.await_cover("c").await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_chat_catches_up_once_its_standby_has_been_reached_for_any_reason() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    wire.take_down();
    laptop.ask("c", "run: touch made").await;
    laptop.await_line("c", "its next turn is uncovered").await;
    pass(60).await;
    wire.restore();

    laptop.list().await;

    laptop.await_line("c", "standby on cloud").await;
    until("its work", async || server.path("made").exists()).await;
}

/// ONE-OWNER, ACKED-IS-KEPT.
#[test]
fn whatever_the_outages_the_chat_ends_at_home_and_each_acknowledged_prompt_has_run_once() {
    let count = std::env::var("SEEDS").map_or(4, |count| count.parse().unwrap());
    let first = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + count {
        eprintln!("SEED={seed}");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(true).build().unwrap().block_on(walk(seed));
    }
}

async fn walk(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (laptop, server, wire) = pair_with_standby("").await;
    let mut acknowledged = Vec::new();
    for id in (0..6).map(|step| format!("p{step}")) {
        wire.set_round_trip(Duration::from_millis(random.u64(..400)));
        let prompt = format!("wait: {id}\nrun: touch {id}");
        if laptop.send("c", &id, &prompt).await.is_ok() {
            acknowledged.push(id.clone());
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..3000))).await;

        let is_lid_shut = random.u8(..3) == 0;
        if is_lid_shut {
            laptop.shut_lid().await;
        }
        if random.bool() {
            wire.take_down()
        } else {
            wire.silence()
        }
        pass(random.u64(..60)).await;
        for machine in [&laptop, &server] {
            machine.write(&format!("~/{id}"), "");
        }
        pass(random.u64(..20)).await;
        wire.restore();
        if is_lid_shut {
            laptop.open_lid().await;
        }
        pass(random.u64(..30)).await;
    }

    let is_done =
        |chat: &ChatView| chat.machine == "here" && chat.status == Status::Idle && !chat.has_work();
    laptop.await_view("c", "done at home", is_done).await;
    let log = laptop.log("c").await;
    let started = log.field("turn_started", "promptId");
    for id in acknowledged {
        assert_eq!(started.iter().filter(|it| **it == id).count(), 1, "{id} in {started:?}");
        assert!(laptop.path(&id).exists(), "the work of {id} is lost: {:?}", log.turns());
    }
}
