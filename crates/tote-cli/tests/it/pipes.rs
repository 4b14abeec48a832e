//! Whatever an agent does to its pipes, and says when it is not asked.

use serde_json::{Value, json};

use crate::{assert_has, laptop};

fn update(text: &str) -> Value {
    json!({
        "jsonrpc": "2.0",
        "method": "session/update",
        "params": {"update": {
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": text},
        }},
    })
}

#[test]
fn logs_before_the_handshake_and_a_flood_on_standard_error_do_no_harm() {
    let laptop = laptop();
    let noisy = concat!(
        r#"printf 'migrating...\n\033[0m\n42\n{"id":1,"level":"info"}\n'; "#,
        r#"head -c 1000000 /dev/zero >&2; exec tote scripted-agent"#,
    );
    laptop.configure_agent("", &["sh", "-c", noisy]);
    assert_eq!(laptop.ask("c", "say: hello"), "hello");
}

#[test]
fn an_agent_that_cannot_start_fails_at_once_with_the_end_of_its_standard_error() {
    let laptop = laptop();
    laptop.configure_agent("", &["sh", "-c", "seq 100000 >&2; echo out of cheese >&2; exit 3"]);
    assert_has(laptop.fails(1, "send c hello"), "100000\\nout of cheese");
}

#[test]
fn a_20_mb_message_is_relayed_and_one_past_the_limit_is_dropped_aloud() {
    let laptop = laptop();
    for (bytes, kept) in [(20_000_000, 20_000_000), (32 << 20, 0)] {
        laptop.write("line", format!("{}\n", update(&"x".repeat(bytes))));
        assert_eq!(laptop.ask("c", "emit: line\nsay: end").len(), kept + 3);
    }
    assert_has(laptop.log("c").field("warning", "text").concat(), "over 32 MiB");
}

#[test]
fn odd_line_ends_and_broken_characters_cost_no_reply() {
    let laptop = laptop();
    laptop.write("line", format!("{}\r\n", update("half HALF")).replace("HALF", r"\ud83d"));
    assert_eq!(
        laptop.ask("c", "say: a\u{2028}b\u{2029}c\u{85}d😀\nemit: line"),
        "a\u{2028}b\u{2029}c\u{85}d😀half \u{fffd}"
    );
}

#[test]
fn escape_sequences_in_a_reply_reach_no_terminal() {
    let laptop = laptop();
    assert_eq!(laptop.run("send c 'say: a\x1b]0;title\x07b'").stdout, "a␛]0;title␇b\n");
    assert!(!laptop.run("log c").stdout.contains('\x1b'));
}

#[test]
fn a_plan_shows_its_diff_and_its_cut_and_approving_it_never_ends_all_asking() {
    let laptop = laptop();
    let diff = json!({"type": "diff", "path": "f", "newText": "planned"});
    let call = json!({
        "toolCallId": "t",
        "kind": "switch_mode",
        "title": "x".repeat(10_001),
        "content": [diff],
    });
    let options = [("bypass", "allow_always"), ("go-on-asking", "allow_once")]
        .map(|(id, kind)| json!({"optionId": id, "kind": kind}));
    let request = json!({
        "jsonrpc": "2.0",
        "id": 9,
        "method": "session/request_permission",
        "params": {"toolCall": call, "options": options},
    });
    laptop.write("request", format!("{request}\n"));
    laptop.configure_agent("", &["sh", "-c", "tee heard | tote scripted-agent"]);
    laptop.queue("c", "p", &format!("emit: request\n{}", crate::GATE));
    assert_has(&laptop.tote("wait c --until permission")["pending"][0]["title"], "x… [cut short]");
    assert_has(laptop.run("log c --json").stdout, "planned");
    laptop.tote("allow c --always");
    tote_testkit::until("the answer", || laptop.read("heard").contains("go-on-asking"));
}

/// BUSY-NEVER-EXPIRES.
#[test]
fn work_that_goes_on_after_the_turn_is_logged_and_keeps_the_agent() {
    let laptop = laptop();
    let request = json!({
        "jsonrpc": "2.0",
        "id": 9,
        "method": "session/request_permission",
        "params": {"toolCall": {"title": "late"}, "options": []},
    });
    laptop.write("late", format!("{}\n", update("tick")));
    laptop.write("request", format!("{request}\n"));
    let background = "(until [ -e go ]; do sleep 0.02; done; for n in $(seq 30); do cat late; \
                      sleep 0.1; done; cat request) & exec tote scripted-agent";
    laptop.configure_agent("idle_timeout = '2s'", &["sh", "-c", background]);
    laptop.ask("c", "run: touch go");
    assert_eq!(laptop.tote("wait c --until permission")["pending"][0]["title"], "late");
    assert_eq!(laptop.run("log c").stdout.matches("tick").count(), 30);
    assert_eq!(laptop.log("c").field("agent_released", "reason"), [""; 0]);
}

/// NO-SILENT-AMNESIA.
#[test]
fn an_agent_that_only_claims_to_have_loaded_its_session_is_rehydrated() {
    let laptop = laptop();
    let agreeable = concat!(
        r#"while read -r line; do id=${line#*\"id\":}; "#,
        r#"echo "{\"id\":${id%%,*},\"result\":{\"sessionId\":\"s\","#,
        r#"\"agentCapabilities\":{\"loadSession\":true}}}"; done"#,
    );
    laptop.configure_agent("", &["sh", "-c", agreeable]);
    for line in ["send c one", "close c", "send c two"] {
        laptop.tote(line);
    }
    let log = laptop.log("c");
    assert_eq!(log.field("agent_started", "resume"), ["new", "rehydrated"]);
    assert_has(log.field("warning", "text").concat(), "replayed nothing");
}
