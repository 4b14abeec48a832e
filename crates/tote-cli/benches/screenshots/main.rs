//! `scripts/screenshots`: the real faces, showing a staged turn of the scripted agent.

mod session;

use serde_json::{Value, json};
use tote_testkit::Machine;

const PROMPT: &str = "The parser drops the last field of a line. Fix it.";

fn updates(updates: &[Value]) -> String {
    updates
        .iter()
        .map(|update| {
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}})
            )
        })
        .collect()
}

fn said(text: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
}

fn call(title: &str, content: Value) -> Value {
    json!({
        "sessionUpdate": "tool_call",
        "toolCallId": title,
        "title": title,
        "status": "completed",
        "content": content,
    })
}

fn stage(machine: &Machine) {
    let diff = json!([{
        "type": "diff",
        "path": "src/parse.rs",
        "oldText": "    }\n    fields\n",
        "newText": "    }\n    fields.push(&line[start..]);\n    fields\n",
    }]);
    let plan = [("Find the cause", "completed"), ("Run the tests", "in_progress")]
        .map(|(content, status)| json!({"content": content, "status": status}));
    machine.write(
        "~/before",
        updates(&[
            call("Read src/parse.rs", json!([])),
            said("`split_fields` only pushes a field when it sees a **comma**."),
            call("Edit src/parse.rs", diff),
        ]),
    );
    machine.write(
        "~/after",
        updates(&[
            said("The edit is here. Now the tests."),
            json!({"sessionUpdate": "plan", "entries": plan}),
            json!({"sessionUpdate": "usage_update", "used": 23_400, "size": 200_000}),
        ]),
    );
    let steps = concat!(
        r"emit: ../before\\nrun: cargo build\\nemit: ../after\\nask: execute cargo test ",
        r"--workspace",
    );
    machine.configure_agent(
        "notify_command = ['true']",
        &["sh", "-c", &format!(r"sed -u 's|Fix it\.|&\\n{steps}|' | tote scripted-agent")],
    );
}

fn main() {
    let (mut laptop, mut server) = (
        Machine::new(env!("CARGO_BIN_EXE_tote"), "laptop"),
        Machine::new(env!("CARGO_BIN_EXE_tote"), "server"),
    );
    laptop.fake("cargo", "touch ~/building; sleep 600");
    server.fake("cargo", "");
    [&laptop, &server].into_iter().for_each(stage);
    laptop.add_machine("cloud", &server.link_command());
    laptop.sh("mkdir ~/csv ~/site; tote new docs --cwd ~/site; tote new release-notes --cwd \
               ~/csv; tote send docs --no-wait 'run: sleep 600'");

    let editor = laptop.terminal(
        (96, 26),
        &format!(
            "cd ~/csv; acpx() {{ command acpx --agent 'tote acp' --approve-all \"$@\"; }}; acpx \
             exec '{PROMPT}'; sleep 600"
        ),
    );
    tote_testkit::until("the build", || laptop.path("~/building").exists());
    laptop.sh("tote move csv cloud --interrupt; rm ~/building");
    editor.await_text("end_turn");
    laptop.write("editor.ansi", editor.tmux(&["capture-pane", "-p", "-e", "-S", "3"]));

    laptop.sh(&format!(
        "tote rm csv; tote new parser --cwd ~/csv --policy edits; tote send parser --no-wait \
         '{PROMPT}'"
    ));
    tote_testkit::until("the build", || laptop.path("~/building").exists());
    laptop.sh("tote move parser cloud --interrupt; tote wait parser --until permission");
    for (name, size, keys, text) in [
        ("tui", (100, 32), "End", "y allow"),
        ("tui-small", (80, 24), "Enter", "Enter sends"),
        ("tui-help", (80, 24), "?", "Keys"),
        ("tui-move", (80, 24), "m", "Move parser to"),
    ] {
        let tui = laptop.terminal(size, "tote");
        tui.await_text("Now the tests");
        tui.press(keys);
        tui.await_text(text);
        laptop.write(&format!("{name}.ansi"), tui.tmux(&["capture-pane", "-p", "-e", "-N"]));
    }

    laptop.write("session.json", session::record().to_string());

    let everything = std::env::args().nth(1).filter(|word| !word.starts_with('-'));
    let into = everything
        .clone()
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/images").into());
    let url = laptop.tote("web --listen 127.0.0.1:0")["url"].clone();
    laptop.node(
        include_str!("shoot.mjs"),
        &format!("{url} {} {}", tote_testkit::quoted(into), everything.is_some()),
    );
}
