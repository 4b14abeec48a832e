//! "Covered" is true of the standby's copy, whatever happens to that.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::{STAYS, assert_has, pair_with_standby, until};

const WORK: &str =
    "git init -q; echo 1 > tracked; git add .; git commit -qm first; echo mine > notes";

#[tokio::test(start_paused = true)]
async fn a_change_that_no_record_tells_of_counts_as_lag_until_the_standby_has_it() {
    let (laptop, server, wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    wire.set_round_trip(Duration::from_secs(4));
    laptop.write("built", "by a long tool");
    laptop.await_line("c", "catching up with cloud").await;
    wire.set_round_trip(Duration::ZERO);
    laptop.await_cover("c").await;
    assert_eq!(server.read("built"), "by a long tool");
}

#[tokio::test(start_paused = true)]
async fn the_prompt_after_a_large_write_waits_for_one_round_trip_and_not_for_two() {
    let (laptop, server, wire) = pair_with_standby("standby.takeover_after = '1h'").await;
    laptop.start_turn("c").await;
    laptop.send("c", "next", "run: touch ~/next\nwait: never").await.unwrap();
    laptop.await_cover("c").await;
    wire.set_round_trip(Duration::from_secs(8));
    // No more than is packed ahead, since the clock stands still while a thread waits.
    laptop.sh("head -c 1900000 /dev/urandom > large");
    let has_some = async || !server.sh("find ~/.tote/folders -name spool -size +300k").is_empty();
    until("a part of it", has_some).await;
    let ending_the_turn = async {
        super::pass(2).await;
        let began = tokio::time::Instant::now();
        laptop.open_gate();
        until("the next turn", async || laptop.path("~/next").exists()).await;
        began.elapsed()
    };

    let (_, waited) = tokio::join!(laptop.send("c", "on-its-way", "say: third"), ending_the_turn);

    assert!(waited < Duration::from_secs(12), "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn what_an_agent_writes_to_its_session_late_reaches_the_standby_within_a_second() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    for word in ["plum", "pear", "quince"] {
        laptop.sh(&format!(r#"for file in ~/.sessions/*; do echo '"{word}"' >> $file; done"#));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_has(server.sh("cat $(find ~/.tote/sessions -type f)"), word);
    }
}

#[tokio::test(start_paused = true)]
async fn many_chats_of_one_folder_catch_up_over_a_slow_link() {
    let (laptop, _server, wire) = pair_with_standby("").await;
    wire.set_round_trip(Duration::from_millis(200));
    let chats: Vec<String> = (1..=8).map(|number| format!("c{number}")).collect();
    join_all(chats.iter().map(async |chat| {
        laptop.new_chat(chat, "").await;
        laptop.set_standby(chat, Some("cloud")).await.unwrap();
    }))
    .await;
    laptop.start_turn("c").await;
    laptop.await_cover("c").await;
    for chat in &chats {
        laptop.await_replica(chat).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_takeover_that_cannot_land_bars_the_cover_and_says_so() {
    for damage in ["cd; mv project elsewhere", "rm notes"] {
        let (laptop, server, wire) = pair_with_standby(STAYS).await;
        laptop.write("notes", "mine");
        laptop.start_turn("c").await;
        laptop.await_cover("c").await;
        wire.take_down();
        server.sh(damage);
        server.await_notice("c could not be taken over").await;
        wire.restore();
        laptop.open_gate();
        laptop.await_idle_here("c").await;
        assert_eq!(laptop.log("c").await.turns(), ["p completed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_deleted_from_the_standbys_copy_is_sent_again() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.sh(WORK);
    laptop.start_turn("c").await;
    let is_whole = async || {
        server.read("notes") == "mine\n"
            && server.sh("cd; git -C project status --short 2>&1 || true") == "?? notes\n"
    };
    for tidying in ["git clean -fdq", "cd; mv project gone", "mv .git ~/git"] {
        until("a whole copy", is_whole).await;
        laptop.await_cover("c").await;
        server.sh(tidying);
    }
    until("a whole copy", is_whole).await;
    laptop.await_cover("c").await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_standbys_copy_is_named_and_never_passes_for_the_chats_work() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    laptop.sh(WORK);
    laptop.start_turn("c").await;
    until("the copy", async || server.read("notes") == "mine\n").await;
    server.write("notes", "theirs\n");
    laptop.await_line("c", "notes").await;
    assert_eq!([laptop.read("notes"), server.read("notes")], ["mine\n", "theirs\n"]);
}

#[tokio::test(start_paused = true)]
async fn a_chat_in_a_nested_repository_is_taken_over_though_the_outer_one_was_copied_there() {
    let (laptop, server, wire) = pair_with_standby(STAYS).await;
    laptop.sh("git init -q sub; echo 1 > sub/s");
    laptop.ask("c", "say: ready").await;
    laptop.new_chat("inner", "sub").await;
    laptop.set_standby("inner", Some("cloud")).await.unwrap();
    laptop.start_turn("inner").await;
    laptop.await_cover("inner").await;
    laptop.ask("c", "run: echo 2 > sub/s").await;
    until("the edit to be copied", async || server.read("sub/s") == "2\n").await;
    wire.take_down();
    server.await_owner("inner", "here").await;
}

#[tokio::test(start_paused = true)]
async fn a_covered_chat_moves_as_any_other_and_is_covered_again_at_home() {
    let (laptop, server, _wire) = pair_with_standby("").await;
    let _attic = laptop.add_server("attic").await;
    laptop.start_turn("c").await;
    for machine in ["cloud", "attic"] {
        laptop.await_cover("c").await;
        laptop.write(machine, "");
        laptop.move_with("c", machine, json!({"interrupt": true})).await.unwrap();
        until("the replica to go", async || !server.list().await.iter().any(|it| it.replica)).await;
        laptop.move_with("c", "here", json!({"interrupt": true})).await.unwrap();
    }
    laptop.await_cover("c").await;
    assert!(server.path("attic").exists());
    laptop.remove("c").await;
    assert_eq!(server.list().await, []);
}

#[tokio::test(start_paused = true)]
async fn at_the_notice_of_sleep_every_busy_chat_goes_with_the_latest_edits_and_later_comes_home() {
    let (laptop, server, wire) = pair_with_standby("").await;
    laptop.new_chat("d", "").await;
    for chat in ["c", "d"] {
        laptop.start_turn(chat).await;
        laptop.await_cover(chat).await;
    }
    laptop.write("latest", "edit");
    laptop.shut_lid().await;
    wire.silence();
    server.open_gate();
    for chat in ["c", "d"] {
        server.await_idle_here(chat).await;
    }
    assert_eq!(server.read("latest"), "edit");

    wire.restore();
    laptop.open_lid().await;
    for chat in ["c", "d"] {
        laptop.await_notice(&format!("{chat} went on on cloud")).await;
        laptop.await_idle_here(chat).await;
        assert_has(laptop.last_reply(chat).await, "through");
    }
}
