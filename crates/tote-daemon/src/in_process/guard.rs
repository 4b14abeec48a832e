//! FAR-SIDE-IS-A-GUEST: what the receiver allows does not depend on the other machine.

use serde_json::json;
use tote_core::Policy;

use super::{assert_has, pair};

#[tokio::test(start_paused = true)]
async fn a_fetched_chat_gets_no_wider_policy_or_mode_than_it_left_with() {
    let (laptop, server, _wire) = pair().await;
    laptop.set("c", json!({"policy": "reads", "mode": "plan"})).await;
    laptop.move_to("c", "cloud").await;
    server.set("c", json!({"policy": "all", "mode": "yolo"})).await;
    assert_has(laptop.move_to("c", "here").await.warnings, "its policy is reads here");
    let chat = laptop.show("c").await;
    assert_eq!((chat.policy, chat.mode.as_deref()), (Policy::Reads, Some("plan")));
}

#[tokio::test(start_paused = true)]
async fn a_push_is_held_to_the_receivers_roots_and_policy() {
    let (laptop, server, _wire) = pair().await;
    server.configure("[receive]\nroots = ['~/allowed']\nmax_policy = 'edits'");
    server.sh("mkdir ~/allowed; ln -s ~ ~/allowed/out");
    laptop.set("c", json!({"policy": "all"})).await;
    for (options, why) in [
        (json!({}), "outside `receive.roots`"),
        (json!({"cwd": "~/allowed/out/x"}), "outside `receive.roots`"),
        (json!({"cwd": "~/allowed/x"}), "no policy above edits"),
    ] {
        let refusal = laptop.move_with("c", "cloud", options).await.unwrap_err();
        assert_eq!(refusal.code.exit_status(), 1);
        assert_has(refusal, why);
    }
    let allowed = json!({"cwd": "~/allowed/x", "policy": "edits"});
    laptop.move_with("c", "cloud", allowed).await.unwrap();
}
