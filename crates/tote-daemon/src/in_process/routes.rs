//! Folders that travel between more than two machines.

use serde_json::json;
use tote_rpc::Code;

use super::{Machine, assert_has, pair};

#[tokio::test(start_paused = true)]
async fn what_was_undone_on_the_way_stays_undone_by_whatever_route_the_chat_returns() {
    for setup in ["", "git init -q; git add .; git commit -qm first"] {
        let laptop = Machine::laptop().await;
        let (attic, _) = laptop.add_server("attic").await;
        let (cloud, _) = laptop.add_server("cloud").await;
        laptop.sh(&format!("echo v0 > f; {setup}"));
        laptop.move_to("c", "cloud").await;
        laptop.move_to("c", "here").await;

        laptop.sh("echo v1 > f; touch scratch");
        laptop.move_to("c", "attic").await;
        attic.sh("echo v0 > f; rm scratch");
        laptop.move_to("c", "cloud").await;
        cloud.sh("touch from-cloud");
        laptop.move_to("c", "here").await;
        assert_eq!(laptop.sh("cat f; ls"), "v0\nf\nfrom-cloud\n");

        laptop.sh("rm from-cloud");
        laptop.move_to("c", "attic").await;
        assert_eq!(attic.sh("cat f; ls"), "v0\nf\n");
    }
}

#[tokio::test(start_paused = true)]
async fn two_laptops_with_a_folder_of_the_same_name_never_get_each_others_files() {
    const CLONE: &str = "git init -q; touch shared; git add .; GIT_AUTHOR_DATE='1700000000 +0000' \
                         GIT_COMMITTER_DATE='1700000000 +0000' git commit -qm first;";
    for (setup, firsts_work) in [("", "touch first"), (CLONE, "touch first"), (CLONE, "true")] {
        let (first, server, _wire) = pair().await;
        let second = first.another("second").await;
        second.add_machine("cloud", &server).await;
        second.new_chat("d", "").await;
        first.sh(&format!("{setup} {firsts_work}"));
        second.sh(&format!("{setup} touch second"));
        let before = [&first, &second].map(|laptop| laptop.sh("ls"));

        first.move_to("c", "cloud").await;
        let refusal = second.move_with("d", "cloud", json!({})).await.unwrap_err();
        assert_eq!(refusal.code, Code::Conflict);
        assert_has(refusal.message, "is the copy of another folder");
        assert_has(refusal.hint, "--cwd");
        second.move_with("d", "cloud", json!({"cwd": "~/second"})).await.unwrap();
        first.move_to("c", "here").await;
        second.move_to("d", "here").await;
        assert_eq!([&first, &second].map(|laptop| laptop.sh("ls")), before);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unrelated_folder_is_not_blended_unless_the_user_says_so() {
    let (laptop, server, _wire) = pair().await;
    laptop.write("mine", "");
    server.write("theirs", "");
    let refusal = laptop.move_with("c", "cloud", json!({})).await.unwrap_err();
    assert_eq!((refusal.code, refusal.files), (Code::Conflict, vec!["theirs".into()]));
    assert_eq!(server.sh("ls"), "theirs\n");
    let moved = laptop.move_with("c", "cloud", json!({"onConflict": "merge"})).await.unwrap();
    assert_has(moved.warnings, "such as theirs");
    assert_eq!(server.sh("ls"), "mine\ntheirs\n");
}

#[tokio::test(start_paused = true)]
async fn a_fresh_clone_in_the_same_place_may_use_the_folder_that_the_last_one_had() {
    let (laptop, server, _wire) = pair().await;
    laptop.sh("git init -q; touch a; git add .; git commit -qm first");
    laptop.move_to("c", "cloud").await;
    laptop.remove("c").await;
    laptop.sh("cd; mv project old; git clone -q old project; touch project/b");
    laptop.new_chat("d", "").await;
    laptop.move_to("d", "cloud").await;
    assert_eq!(server.sh("ls"), "a\nb\n");
}

#[tokio::test(start_paused = true)]
async fn a_chat_goes_from_one_far_machine_to_another() {
    let (laptop, server, _wire) = pair().await;
    let (attic, _) = laptop.add_server("attic").await;
    laptop.move_to("c", "cloud").await;
    laptop.ask("c", "run: echo far > file").await;
    laptop.move_to("c", "attic").await;
    assert_eq!((attic.read("file"), server.list().await), ("far\n".into(), vec![]));
    laptop.move_to("c", "here").await;
    assert_eq!(laptop.read("file"), "far\n");
}
