//! `scripts/recordings`: what each real agent's UI writes and shows in one short conversation, for
//! the replays in `tote-agents`.

use std::path::Path;

use serde_json::{Value, json};
use tote_testkit::{Machine, Model, Pane, until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tote");
/// Longer texts, and entries whose type begins so, hold an agent's instructions to its model.
const MAX_TEXT_BYTES: usize = 100;
const LEFT_OUT: [&str; 3] = ["api-request", "attachment", "world_state"];
/// The rows further above the cursor are left blank.
const ROWS_ABOVE: usize = 2;

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tote-agents/tests/recorded");
    std::fs::create_dir_all(&folder).unwrap();
    for agent in ["claude", "codex", "pi"] {
        let (model, mut laptop) = (Model::start(), Machine::new(PROGRAM, "laptop"));
        laptop.install(agent, &model);
        laptop.trust_project(agent);
        let screens = converse(&laptop, agent);
        let lines = events(&laptop).into_iter().chain(screens).map(|line| format!("{line}\n"));
        let text = String::from_iter(lines).replace(laptop.home.to_str().unwrap(), "~");
        let text = text.replace(PROGRAM, "tote");
        std::fs::write(folder.join(format!("{agent}.jsonl")), text).unwrap();
    }
}

/// Gives the screens that it has seen.
fn converse(laptop: &Machine, agent: &str) -> Vec<Value> {
    let mode = if agent == "codex" { "--mode read-only" } else { "" };
    laptop.tote(&format!("new c --agent {agent} --terminal {mode}"));
    laptop.ask("c", "run: ls\nsay: listed");
    let pane = laptop.pane_of("c");
    let mut screens = vec![screen("at rest", &pane)];

    pane.draft("say: my own");
    screens.push(screen("with a draft", &pane));
    pane.press("Enter");
    until("the person's turn", || laptop.log("c").turns().len() == 2);

    laptop.queue("c", "stopped", "run: sleep 600");
    until("the tool", || !laptop.processes("sleep 600").is_empty());
    screens.push(screen("at work", &pane));
    laptop.tote("stop c");

    let asking = json!({
        "cmd": "touch new",
        "sandbox_permissions": "require_escalated",
        "justification": "to test",
    });
    let call = match agent {
        "codex" => format!("tool: exec_command {asking}"),
        _ => "run: touch new".into(),
    };
    laptop.queue("c", "asking", &format!("{call}\nsay: touched"));
    if agent != "pi" {
        laptop.await_status("c", "waiting");
        pane.await_text("1. Yes");
        screens.push(screen("asking", &pane));
        laptop.tote("allow c");
    }
    laptop.tote("wait c");

    laptop.fails(1, "send c 'fail: 400'");
    screens
}

fn screen(name: &str, pane: &Pane) -> Value {
    let field = |name: &str| pane.tmux(&["display", "-p", &format!("#{{{name}}}")]);
    let [column, row] = ["cursor_x", "cursor_y"].map(|name| field(name).trim().parse().unwrap());
    let captured = pane.tmux(&["capture-pane", "-p", "-e"]);
    let rows = captured.lines().enumerate();
    let rows: Vec<_> =
        rows.map(|(at, text)| if at + ROWS_ABOVE < row { "" } else { text }).collect();
    json!({"screen": {
        "name": name,
        "cursor": [column, row],
        "cursor_shown": field("cursor_flag").trim() == "1",
        "captured": rows.join("\n"),
    }})
}

/// The hooks' events and the transcript's entries, in the order that they were written.
fn events(laptop: &Machine) -> Vec<Value> {
    let parse = |line: &str| serde_json::from_str::<Value>(line).ok();
    let hooks: Vec<_> = laptop.sh("cat ~/.tote/panes/*/spool").lines().filter_map(parse).collect();
    let path = hooks.iter().find_map(|event| event["transcript_path"].as_str());
    // Pi's events hold all that there is to know.
    let transcript = path.map(|path| std::fs::read_to_string(path).unwrap()).unwrap_or_default();
    let ends = transcript.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len() as u64;
        Some((*end, json!({"entry": parse(line)})))
    });
    let (mut entries, mut events) = (ends.peekable(), Vec::new());
    for hook in &hooks {
        let written = hook["transcript_bytes"].as_u64().unwrap_or(0);
        let earlier = std::iter::from_fn(|| entries.next_if(|(end, _)| *end <= written));
        events.extend(earlier.map(|(_, entry)| entry));
        events.push(json!({"hook": hook}));
    }
    events.extend(entries.map(|(_, entry)| entry));
    let kind = |event: &Value| event["entry"]["type"].as_str().unwrap_or_default().to_owned();
    events.retain(|event| !LEFT_OUT.iter().any(|start| kind(event).starts_with(start)));
    events.iter_mut().for_each(shorten);
    events
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > MAX_TEXT_BYTES => *text = "…".into(),
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
