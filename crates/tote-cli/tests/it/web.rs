//! The page, in headless Chromium, and its door.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tote_testkit::{Machine, Model, until};

use crate::real_agents::{call, with_agent};
use crate::{GATE, NOTICES, assert_has, await_notice, laptop, pair, text};

const PHONE: &str = "390";

/// Runs a script of `page/` in a browser. `SHOTS=FOLDER` keeps a picture of each screen.
fn browse(laptop: &Machine, script: &str, arguments: &str) {
    browse_with(laptop, "", script, arguments);
}

fn browse_with(laptop: &Machine, config: &str, script: &str, arguments: &str) {
    let served = laptop.tote("web --listen 127.0.0.1:0");
    laptop.configure(&format!("{NOTICES}\n{config}\nnotify_page = {}", served["url"]));
    laptop.write("~/../person.mjs", include_str!("page/person.mjs"));
    let passed_on = ["SHOTS", "PATIENCE"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let settings: String =
        passed_on.map(|(name, value)| format!("process.env.{name} = {value:?};")).collect();
    laptop.write("~/../steps.mjs", script);
    laptop.node(
        &format!("{settings} await import('./steps.mjs');"),
        &format!("{} {arguments}", text(&served["url"])),
    );
}

fn take_the_main_paths(width: &str) {
    let (laptop, server) = pair();
    browse(&laptop, include_str!("page/main_paths.mjs"), width);
    let turns = server.log("Fix-the-login").field("turn_ended", "outcome").join(" ");
    assert_eq!(turns, "cut completed completed");
}

#[test]
fn on_a_phone_a_chat_is_created_prompted_approved_and_moved() {
    take_the_main_paths(PHONE);
}

#[test]
fn on_a_desktop_a_chat_is_created_prompted_approved_and_moved() {
    take_the_main_paths("1280");
}

#[test]
fn no_tap_acts_on_another_chat_request_or_turn_than_the_one_that_was_seen() {
    let (laptop, server) = pair();
    server.sh("mkdir ~/elsewhere");
    laptop.tote("new far --on cloud --cwd '~/elsewhere'");
    browse(
        &laptop,
        include_str!("page/wrong_actions.mjs"),
        &format!("{PHONE} {}", server.daemon_pid().unwrap()),
    );
}

#[test]
fn the_page_does_what_was_meant_on_a_slow_link_and_after_a_locked_phone() {
    let (laptop, server) = pair();
    laptop.sh(
        "git init -q; GIT_COMMITTER_DATE=2020-01-01T00:00 git commit -q --allow-empty -m first",
    );
    server.sh("mkdir ~/elsewhere");
    laptop.tote("new far --on cloud --cwd '~/elsewhere'");
    let arguments = format!("{PHONE} {}", server.daemon_pid().unwrap());
    browse(&laptop, include_str!("page/meant.mjs"), &arguments);
}

#[test]
fn the_servers_page_shows_a_stall_raises_a_limit_and_gives_the_account() {
    let (laptop, server) = pair();
    server.configure("stall_after = '2s'");
    laptop.queue("c", "p", &format!("{GATE}\nrun: until [ -e ~/more ]; do sleep 0.02; done"));
    laptop.tote("move c cloud --interrupt");
    let url = laptop.tote("web --on cloud --listen 127.0.0.1:0")["url"].take();
    assert_eq!(url, server.tote("web")["url"]);
    browse_with(&server, "stall_after = '2s'", include_str!("page/overnight.mjs"), PHONE);
}

fn no_in_the_agents_own_dialog_means_no(agent: &str, touching: fn(&str) -> String) {
    let laptop = with_agent("laptop", agent, &Model::start());
    for file in ["first", "second"] {
        laptop.write(&format!("~/{file}"), touching(file));
    }
    laptop.sh("git init -q");
    laptop.trust_project(agent);
    laptop.tote(&format!("new c --agent {agent} --terminal"));
    browse(&laptop, include_str!("page/dialog.mjs"), PHONE);
    assert_eq!(laptop.log("c").field("permission_answered", "decision"), ["deny", "deny"]);
}

#[test]
fn no_in_claude_codes_own_dialog_means_no() {
    no_in_the_agents_own_dialog_means_no("claude", |file| format!("run: touch {file}"));
}

#[test]
fn no_in_codexs_own_dialog_means_no() {
    let touching = |file: &str| call("exec_command", crate::terminal::escalated_touch(file));
    no_in_the_agents_own_dialog_means_no("codex", touching);
}

#[test]
fn a_notice_is_pushed_to_a_browser_that_has_asked_until_the_address_is_rotated() {
    let mut server = crate::machine("server");
    server.sh("cd; openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj \
               /CN=push -addext subjectAltName=IP:127.0.0.1 2>/dev/null");
    server.set_env("CURL_CA_BUNDLE", &server.path("~/cert.pem").to_string_lossy());
    server.tote("new c");
    browse(&server, include_str!("page/push.mjs"), PHONE);

    server.configure("");
    let laptop = crate::machine("laptop");
    laptop.add_machine("cloud", &server.link_command());
    let warnings = || laptop.tote("standby . cloud --cwd '~/other'")["warnings"].to_string();
    assert!(!warnings().contains("can reach nobody"));
    laptop.tote("web --on cloud --rotate");
    assert_has(warnings(), "cloud can reach nobody");
}

#[test]
fn a_refused_move_a_new_chat_and_a_dead_address_each_show_a_way_on() {
    let (laptop, server) = pair();
    laptop.sh("touch both.txt; tote move c cloud; echo ours > both.txt; tote new fresh");
    server.sh("echo theirs > both.txt; echo {} > .mcp.json");
    browse(&laptop, include_str!("page/dead_ends.mjs"), PHONE);
}

#[test]
fn the_servers_page_says_where_a_chat_is_and_can_go_on_from_a_replica() {
    let (laptop, server) = pair();
    laptop.sh(
        "mkdir ~/other; tote new left --cwd ~/other; tote move left cloud; tote move left here",
    );
    laptop.ask("c", "say: plum");
    laptop.tote("standby c cloud");
    let left = laptop.tote("show left")["id"].take();
    browse(&server, include_str!("page/on_the_server.mjs"), &format!("{PHONE} {}", text(&left)));
}

#[test]
fn long_logs_markdown_files_and_changes_can_be_read_on_a_phone() {
    let laptop = laptop();
    let long = "a-name-that-is-much-longer-than-any-phone-is-wide";
    laptop.sh(&format!(
        "mkdir -p ~/a/app ~/b/app ~/{long}; tote new a --cwd ~/a/app; tote new b --cwd ~/b/app; \
         tote new {long} --cwd ~/{long}"
    ));
    laptop.sh("git init -q; echo old > notes; git add .; git commit -qm first");
    laptop.ask(
        "c",
        "run: echo new > notes; git commit -qam 'Add the notes'; echo made by a command > 'café \
         au lait.txt'",
    );
    laptop.ask("c", &"run: true\nsay: done\n".repeat(110));
    let markdown = "first line\nsecond line\n\n> quoted\n\nSee https://example.com/a_b.\n\n| \
                    Measurement | Circumstances | Interpretation | Time |\n|---|---|---|--:|\n| \
                    Throughput | uninterrupted | satisfactory | 1250 ms |";
    let update = json!({
        "sessionUpdate": "agent_message_chunk",
        "content": {"type": "text", "text": markdown},
    });
    laptop.write(
        "~/reply",
        format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}})
        ),
    );
    laptop.sh("tote send c 'emit: ../reply'; tote daemon stop");
    browse(&laptop, include_str!("page/reading.mjs"), PHONE);
}

fn claude_codes_question_plan_and_dialog_are_answered_on_a_phone(host: &str) {
    let model = Model::start();
    let laptop = with_agent("laptop", "claude", &model);
    laptop.sh("git init -q");
    laptop.tote(&format!("new c --agent claude --policy edits --mode plan {host}"));
    let options = [("Postgres", "A store that needs a server"), ("SQLite", "One file")]
        .map(|(label, description)| json!({"label": label, "description": description}));
    let question = json!({
        "question": "Which stores?",
        "header": "Store",
        "multiSelect": true,
        "options": options,
    });
    let other = json!({
        "question": "Which cache?",
        "header": "Cache",
        "multiSelect": false,
        "options": options,
    });
    laptop.queue("c", "ask", &call("AskUserQuestion", json!({"questions": [question, other]})));
    laptop.await_status("c", "waiting");
    std::thread::scope(|scope| {
        let browsing = scope.spawn(|| browse(&laptop, include_str!("page/real_agent.mjs"), PHONE));
        until("the answer", || laptop.path("~/answered").exists() || browsing.is_finished());
        if !browsing.is_finished() {
            laptop.tote("wait c");
            let plan = json!({
                "file_path": crate::memory::paths_told(&model, "/plans/").remove(0),
                "content": "# The plan\n\n1. Add a **file**",
            });
            laptop.ask("c", &call("Write", plan));
            laptop.queue("c", "plan", &(call("ExitPlanMode", json!({})) + "say: approved"));
            laptop.write("~/planned", "");
        }
    });
    assert_has(
        model.requests().pop().unwrap().body.replace("\\\"", ""),
        "Which stores?=A flat file",
    );
    if !host.is_empty() {
        laptop.tote("keys c C-u 'by tote keys;'");
        until("the keys", || laptop.run("screen c").stdout.contains("by tote keys;"));
    } else {
        laptop.fails(2, "screen c");
    }
}

for_each_host!(claude_codes_question_plan_and_dialog_are_answered_on_a_phone);

#[test]
fn codexs_command_output_is_on_the_page_in_the_tui_and_in_the_log() {
    let model = Model::start();
    let laptop = with_agent("laptop", "codex", &model);
    laptop.tote("new c --agent codex --policy all");
    laptop.ask("c", "run: sleep 0.3; echo out$((6 * 7))\nsay: done");
    assert_has(laptop.run("log c").stdout, "\n    out42\n");
    let (url, query) = (
        laptop.tote("web --listen 127.0.0.1:0")["url"].take(),
        json!({"chat": laptop.tote("show c")["id"], "after": 0, "most": 9}),
    );
    assert_has(
        request(&format!("{}api/view", text(&url)), "", &query.to_string()),
        r#""output":"out42"#,
    );
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("done");
    tui.press("t");
    tui.await_text("out42");
}

#[test]
fn a_notice_can_leave_the_chats_words_out() {
    let laptop = laptop();
    laptop.configure(&format!("{NOTICES}\nnotify_text = false"));
    laptop.queue("c", "p", "ask: execute secret\nsay: secret");
    await_notice(&laptop, "c asks");
    laptop.tote("allow c");
    await_notice(&laptop, "c has finished");
    assert_eq!(laptop.read("~/notices"), "c asks\nc has finished\n");
}

/// With a body, a POST. `headers` may name another host.
fn request(url: &str, headers: &str, body: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let host =
        if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let method = if body.is_empty() { "GET" } else { "POST" };
    write!(
        stream,
        "{method} /{path} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Type: \
         application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn without_the_token_or_from_another_site_a_request_gets_nothing() {
    let laptop = laptop();
    let url = text(&laptop.tote("web --listen 127.0.0.1:0")["url"]).to_owned();
    let (root, list) =
        (url.trim_end_matches('/').rsplit_once('/').unwrap().0, format!("{url}api/list"));
    assert_has(request(&url, "", ""), "default-src 'none'");
    assert_has(request(&list, "", "{}"), r#""name":"c""#);
    assert_has(request(&format!("{url}api/machine_add"), "", "{}"), "cannot do that");

    let nothing = |answer: String| {
        assert!(answer.starts_with("HTTP/1.1 404") && answer.ends_with("\r\n\r\n"), "{answer}")
    };
    [("/", ""), ("/app.js", ""), ("/guess/", ""), ("/guess/api/list", "{}")]
        .iter()
        .for_each(|(path, body)| nothing(request(&format!("{root}{path}"), "", body)));
    ["Host: evil.example\r\n", "Origin: http://evil.example\r\n", "Origin: null\r\n"]
        .iter()
        .for_each(|header| assert_has(request(&list, header, "{}"), "HTTP/1.1 403"));

    assert_eq!(text(&laptop.tote("web --host proxy.example")["url"]), url);
    assert_has(request(&list, "Host: proxy.example\r\n", "{}"), "HTTP/1.1 200");
    laptop.fails(2, "web --listen nonsense");
    assert_has(request(&url, "", ""), "HTTP/1.1 200");
    let rotated = laptop.tote("web --rotate");
    nothing(request(&url, "", ""));
    assert_has(request(text(&rotated["url"]), "", ""), "HTTP/1.1 200");
}
